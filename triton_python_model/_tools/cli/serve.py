"""Start a real tritonserver on a repository."""

import argparse
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

from triton_python_model._local.repository.entry import entry_model
from triton_python_model._local.server.process import Server
from triton_python_model.errors import TritonModelError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repository", type=Path, metavar="REPOSITORY")
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    for name, default in (("http", 8000), ("grpc", 8001), ("metrics", None)):
        meaning = f"default: {default or 'off'}; 0 is any free port"
        parser.add_argument(f"--{name}-port", type=int, default=default, metavar="N", help=meaning)
    parser.add_argument(
        "--header-pattern", metavar="REGEX", help="forward matching headers as request parameters"
    )
    parser.add_argument("--verbose", action="store_true", help="show Triton's whole log")
    parser.add_argument(
        "--triton-arg",
        action="append",
        default=[],
        metavar="FLAG",
        help="pass a flag on, as in --triton-arg=--log-verbose=1; may be repeated",
    )


def main(arguments: argparse.Namespace) -> int:
    is_ready = False

    def show(level: str, text: str) -> None:
        # Until it is ready, errors come in the failure's own message. The rest is Triton's tables.
        is_news = (level in ("W", "E", "")) if is_ready else level == "W"
        if arguments.verbose or (is_news and text and not text.startswith(("+-", "| "))):
            print(text, file=sys.stderr, flush=True)

    # A shell starts background jobs with SIGINT ignored, so that one is set too.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    server = Server(
        arguments.repository,
        host=arguments.host,
        http_port=arguments.http_port,
        grpc_port=arguments.grpc_port,
        metrics_port=arguments.metrics_port,
        header_pattern=arguments.header_pattern,
        arguments=arguments.triton_arg,
        on_log=show,
    )
    with suppress(KeyboardInterrupt), server:
        is_ready = True
        print(_how_to_call(server), flush=True)
        server.wait()
    return 0


def _how_to_call(server: Server) -> str:
    model = "MODEL"
    with suppress(TritonModelError):
        model = entry_model(server.repository)
    http, grpc = (f"{protocol}://{server.address(protocol)}" for protocol in ("http", "grpc"))
    return (
        f"Ready on {http} and {grpc}. Ctrl-C stops it.\n"
        f"  triton-model predict {shlex.quote(f'{http}/{model}')} PHOTO\n"
        f"  curl {shlex.quote(f'{http}/v2/models/{model}')}"
    )
