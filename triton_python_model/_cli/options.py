"""Options that several commands have."""

import argparse
import re
from collections.abc import Callable

from triton_python_model.formats.base import TASK_PLUGINS

Main = Callable[[argparse.Namespace], int]  # It runs a command, and returns its exit status.


def add_pairs(parser: argparse.ArgumentParser, *flags: str, help: str, signs: str = "=") -> None:
    """An option that takes NAME=VALUE, any number of times."""

    def pair(text: str) -> tuple[str, str]:
        name, *value = re.split(f"[{signs}]", text, maxsplit=1)
        if not value or not name.strip():
            raise argparse.ArgumentTypeError(f"write NAME{signs[0]}VALUE; got {text!r}")
        return name.strip(), value[0].strip()

    metavar = f"NAME{signs[0]}VALUE"
    parser.add_argument(*flags, type=pair, action="append", default=[], metavar=metavar, help=help)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_request_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="the model to call (default: the outermost, or the URL's)")
    tasks = ", ".join(entry.name for entry in TASK_PLUGINS.entries()).replace("%", "%%")
    parser.add_argument("--task", help=f"the task of a model that has no task_output: {tasks}")
    add_pairs(parser, "-p", "--parameter", help="a request parameter; may be repeated")


def add_connection_options(parser: argparse.ArgumentParser) -> None:
    add_pairs(parser, "-H", "--header", help="a header for Triton; may be repeated", signs=":=")
    meaning = "how long to wait for an answer (default: 60)"
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help=meaning)
    parser.add_argument("--root-certificates", metavar="FILE", help="a PEM file to trust for TLS")


def add_server_options(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    add_count(parser, "--model-version", None, "the version to call (default: the latest)")
    add_count(parser, "--in-flight", 4, "how many requests to send at once (default: 4)")
    meaning = "how often to repeat a request while the server is unavailable (default: 3)"
    parser.add_argument("--retries", type=int, default=3, metavar="N", help=meaning)


def add_count(parser: argparse.ArgumentParser, flag: str, default: int | None, help: str) -> None:
    parser.add_argument(flag, type=positive, default=default, metavar="N", help=help)
