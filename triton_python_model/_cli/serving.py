"""The commands that serve a repository."""

import argparse
import os
import re
import shlex
import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, suppress
from pathlib import Path

from triton_python_model._cli import options
from triton_python_model._cli.options import Main
from triton_python_model._gateway.server import TOKEN_VARIABLE, how_to_call, running
from triton_python_model._local.repository.entry import entry_model
from triton_python_model._local.server.process import Server, ServerError
from triton_python_model.errors import ConfigError, TritonModelError

_LOOPBACK = "127.0.0.1"
_ABOUT_THE_TOKEN = f"With {TOKEN_VARIABLE} set, the gateway's callers need it as a bearer token."
# Triton's tables, and its warning about the caches that Python and pytest leave.
_NOISE = re.compile(r"\+-|\| |ignore version directory '(__pycache__|\.)")


def serve(parser: ArgumentParser) -> Main:
    """Start a real tritonserver on a repository."""
    parser.add_argument("repository", type=Path, metavar="REPOSITORY")
    meaning = f"where the gateway listens or, with no --web-port, Triton; default: {_LOOPBACK}"
    parser.add_argument("--host", default=_LOOPBACK, help=meaning)
    meaning = "where Triton's own ports listen. No token guards them"
    parser.add_argument("--triton-host", metavar="HOST", help=meaning)
    for name, default in (("http", 8000), ("grpc", 8001), ("metrics", None), ("web", None)):
        what = "the gateway and its page" if name == "web" else f"Triton's {name}"
        meaning = f"the port for {what}, or 0 for any free one; default: {default or 'off'}"
        parser.add_argument(f"--{name}-port", type=int, default=default, metavar="N", help=meaning)
    _add_origins(parser)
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
    parser.epilog = _ABOUT_THE_TOKEN
    return _serve


def gateway(parser: ArgumentParser) -> Main:
    """Put plain HTTP, and a page to try models on, before a Triton."""
    parser.add_argument("url", metavar="URL", help="Triton's, such as grpc://triton:8001")
    parser.add_argument("--host", default=_LOOPBACK, help=f"where to listen; default: {_LOOPBACK}")
    parser.add_argument(
        "--port", type=int, default=8080, metavar="N", help="its port; default: 8080"
    )
    _add_origins(parser)
    options.add_connection_options(parser)
    for flag, what, default in (
        ("--in-flight", "the most requests to work on at once", 32),
        ("--max-body-bytes", "the largest upload", 100 * 2**20),
    ):
        meaning = f"{what}; default: {default}"
        parser.add_argument(flag, type=options.positive, default=default, metavar="N", help=meaning)
    parser.epilog = _ABOUT_THE_TOKEN
    return _gateway


def _add_origins(parser: argparse.ArgumentParser) -> None:
    def origin(text: str) -> str:
        """As a browser sends it, since any other spelling would never match."""
        spelt = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", text.lower().rstrip("/"))
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/?#*\s,]+", spelt):
            raise argparse.ArgumentTypeError(f"write one as https://HOST[:PORT]; got {text!r}")
        return spelt

    meaning = "let pages from this origin call the gateway; may be repeated"
    parser.add_argument(
        "--allow-origin", type=origin, action="append", default=[], metavar="ORIGIN", help=meaning
    )


def _gateway(arguments: Namespace) -> int:
    _stop_on_signals()
    with suppress(KeyboardInterrupt), running(arguments) as (url, thread):
        print(f"Ready. Ctrl-C stops it.\n{how_to_call(url, 'MODEL')}", flush=True)
        while thread.is_alive():
            time.sleep(0.1)  # A signal that lands on another thread would not end a blocking wait.
        raise ServerError("the gateway stopped")
    return 0


def _serve(arguments: Namespace) -> int:
    if arguments.allow_origin and arguments.web_port is None:
        raise ConfigError("--allow-origin is for the gateway. Add --web-port.")
    is_ready = False

    def show(level: str, text: str) -> None:
        # Until it is ready, errors come in the failure's own message.
        is_news = (level in ("W", "E", "")) if is_ready else level == "W"
        if arguments.verbose or (is_news and text and not _NOISE.match(text)):
            print(text, file=sys.stderr, flush=True)

    _stop_on_signals()
    server = Server(
        arguments.repository,
        host=_tritons_host(arguments),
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
            url, _ = beside.enter_context(running(_for_the_gateway(server, arguments)))
            lines.append(how_to_call(url, model))
        print(*lines, sep="\n", flush=True)
        server.supervise()
    return 0


def _tritons_host(arguments: Namespace) -> str:
    if arguments.web_port is not None:
        return str(arguments.triton_host or _LOOPBACK)
    is_opened = arguments.host not in (_LOOPBACK, "localhost", "::1")
    if is_opened and arguments.triton_host not in (None, arguments.host):
        raise ConfigError("beside --triton-host, --host is for the gateway. Add --web-port.")
    if is_opened and TOKEN_VARIABLE in os.environ and not arguments.triton_host:
        raise ConfigError(
            f"{TOKEN_VARIABLE} guards only the gateway. Add --web-port or, to open Triton's own "
            "ports to anyone, use --triton-host in place of --host."
        )
    return str(arguments.triton_host or arguments.host)


def _for_the_gateway(server: Server, arguments: Namespace) -> Namespace:
    gateway(parser := argparse.ArgumentParser())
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


def _stop_on_signals() -> None:
    """Each becomes a KeyboardInterrupt. A shell starts background jobs with SIGINT ignored."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
