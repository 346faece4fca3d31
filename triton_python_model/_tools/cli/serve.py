"""Start a real tritonserver on a repository."""

import argparse
import shlex
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from triton_python_model._local.repository.entry import entry_model
from triton_python_model._local.server.process import Server
from triton_python_model._tools.cli import gateway, options
from triton_python_model.errors import ConfigError, TritonModelError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repository", type=Path, metavar="REPOSITORY")
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    for name, default in (("http", 8000), ("grpc", 8001), ("metrics", None), ("web", None)):
        meaning = f"default: {default or 'off'}; 0 is any free port"
        parser.add_argument(f"--{name}-port", type=int, default=default, metavar="N", help=meaning)
    gateway.add_origins(parser)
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
    if arguments.allow_origin and arguments.web_port is None:
        raise ConfigError("--allow-origin is for the gateway. Add --web-port.")
    is_ready = False

    def show(level: str, text: str) -> None:
        # Until it is ready, errors come in the failure's own message. The rest is Triton's tables.
        is_news = (level in ("W", "E", "")) if is_ready else level == "W"
        if arguments.verbose or (is_news and text and not text.startswith(("+-", "| "))):
            print(text, file=sys.stderr, flush=True)

    options.stop_on_signals()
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
    with suppress(KeyboardInterrupt), server, ExitStack() as beside:
        is_ready, model = True, "MODEL"
        with suppress(TritonModelError):
            model = entry_model(server.repository)
        lines = _how_to_call(server, model)
        if arguments.web_port is not None:
            url, _ = beside.enter_context(gateway.running(_for_the_gateway(server, arguments)))
            lines.append(gateway.how_to_call(url, model))
        print(*lines, sep="\n", flush=True)
        server.wait()
    return 0


def _for_the_gateway(server: Server, arguments: argparse.Namespace) -> argparse.Namespace:
    gateway.add_arguments(parser := argparse.ArgumentParser())
    own = parser.parse_args([f"grpc://{server.address('grpc')}", f"--port={arguments.web_port}"])
    own.host, own.allow_origin = arguments.host, arguments.allow_origin
    return own


def _how_to_call(server: Server, model: str) -> list[str]:
    http, grpc = (f"{protocol}://{server.address(protocol)}" for protocol in ("http", "grpc"))
    lines = [
        f"Ready on {http} and {grpc}. Ctrl-C stops it.",
        f"  triton-model predict {shlex.quote(f'{http}/{model}')} PHOTO",
        f"  curl {shlex.quote(f'{http}/v2/models/{model}')}",
    ]
    if "metrics" in server.ports:
        lines.append(f"The metrics are at http://{server.address('metrics')}/metrics")
    return lines
