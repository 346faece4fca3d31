"""The `triton-model` command."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from triton_python_model import __version__
from triton_python_model._tools.cli import check, compare, evaluate, new, predict, run, serve
from triton_python_model.errors import TritonModelError

_COMMANDS = {
    "run": run,
    "serve": serve,
    "new": new,
    "check": check,
    "predict": predict,
    "eval": evaluate,
    "compare": compare,
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="triton-model",
        description="Build, check, run and serve vision model repositories for Triton.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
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
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
