"""The `triton-model` command."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from triton_python_model import __version__
from triton_python_model._text import printable_error
from triton_python_model.errors import TritonModelError

_GROUPS = {
    "Make a model repository": ("new", "update"),
    "Test it": ("check", "run", "compare", "eval"),
    "Serve it, and call it": ("serve", "gateway", "predict"),
}
_MODULES = {
    "repositories": ("new", "update", "check"),
    "runs": ("run", "predict", "compare", "eval"),
    "serving": ("serve", "gateway"),
}


def _command(name: str) -> Callable[[argparse.ArgumentParser], object]:
    """The function that adds a command's arguments. It returns the function that runs it."""
    (module,) = [module for module, names in _MODULES.items() if name in names]
    function = "evaluate" if name == "eval" else name
    return getattr(import_module(f"{__name__}.{module}"), function)  # type: ignore[no-any-return]


def build_parser(first_word: str = "") -> argparse.ArgumentParser:
    """Build the parser. If `first_word` is a command, only that command's code is imported."""
    names = [name for group in _GROUPS.values() for name in group]
    lines = ["Build, check, run and serve vision model repositories for Triton."]
    for title, group in () if first_word in names else _GROUPS.items():
        lines += ["", f"{title}:", *(f"  {name:<9}{_command(name).__doc__}" for name in group)]
    parser = argparse.ArgumentParser(
        prog="triton-model",
        description="\n".join(lines),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True, help="see COMMAND --help")
    for name in [first_word] if first_word in names else names:
        add_arguments = _command(name)
        command = commands.add_parser(name, description=add_arguments.__doc__, allow_abbrev=False)
        command.set_defaults(main=add_arguments(command))
    return parser


def parse(words: Sequence[str]) -> argparse.Namespace:
    """Parse the arguments. They are also kept as `words`, so an error can suggest a command."""
    return build_parser(*words[:1]).parse_args(words, argparse.Namespace(words=list(words)))


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Labels and paths may not fit its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = int(arguments.main(arguments))
        sys.stdout.flush()  # At exit, a closed pipe could no longer be handled.
        return status
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (TritonModelError, OSError) as error:
        print(f"error: {printable_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
