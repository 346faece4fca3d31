"""Put plain HTTP, and a page to try models on, before a Triton."""

import argparse
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from triton_python_model._local.server.process import ServerError, local_address, reserved_ports
from triton_python_model._tools.cli import options
from triton_python_model.client.address import parse_server
from triton_python_model.client.channel import Target
from triton_python_model.errors import ConfigError, needs_extra

TOKEN_VARIABLE = "TRITON_MODEL_TOKEN"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="Triton's, such as grpc://triton:8001")
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    parser.add_argument("--port", type=int, default=8080, metavar="N", help="default: 8080")
    add_origins(parser)
    options.add_connection_options(parser)
    for flag, default in (("--in-flight", 32), ("--max-body-bytes", 100 * 2**20)):
        meaning = f"default: {default}"
        parser.add_argument(flag, type=options.positive, default=default, metavar="N", help=meaning)
    parser.epilog = f"With {TOKEN_VARIABLE} set, calls to models need it as a bearer token."


def add_origins(parser: argparse.ArgumentParser) -> None:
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


def main(arguments: argparse.Namespace) -> int:
    options.stop_on_signals()
    with suppress(KeyboardInterrupt), running(arguments) as (url, thread):
        print(f"Ready. Ctrl-C stops it.\n{how_to_call(url, 'MODEL')}", flush=True)
        while thread.is_alive():
            time.sleep(0.1)  # A signal that lands on another thread would not end a blocking wait.
        raise ServerError("the gateway stopped")
    return 0


def how_to_call(url: str, model: str) -> str:
    token = f' -H "Authorization: Bearer ${TOKEN_VARIABLE}"' * (TOKEN_VARIABLE in os.environ)
    return f"The page is {url}/\n  curl{token} -F file=@PHOTO '{url}/models/{model}'"


@contextmanager
def running(arguments: argparse.Namespace) -> Iterator[tuple[str, threading.Thread]]:
    """The gateway in a thread, and its URL. Leaving lets the requests in flight finish."""
    with needs_extra("web"):
        import python_multipart  # noqa: F401 - Starlette would miss it only at the first form.
        import uvicorn

        from triton_python_model._tools.gateway.app import make_app
        from triton_python_model._tools.gateway.catalogue import Catalogue
        from triton_python_model._tools.gateway.door import Door

    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if TOKEN_VARIABLE in os.environ and not re.fullmatch("[!-~]+", token):
        # An empty one is most likely a secret that is missing, and must not open the door.
        raise ConfigError(f"{TOKEN_VARIABLE} must be printable ASCII without spaces, or be unset")
    seconds = arguments.timeout
    triton = Target(parse_server(arguments.url), seconds, arguments.root_certificates)
    door = Door(token, arguments.in_flight, seconds, arguments.max_body_bytes)
    app = make_app(Catalogue(triton, dict(arguments.header)), door, arguments.allow_origin)
    with reserved_ports(arguments.host, [arguments.port]) as (port,):
        config = uvicorn.Config(
            app, arguments.host, port, log_level="warning", timeout_graceful_shutdown=seconds
        )
        server = uvicorn.Server(config)
        (thread := threading.Thread(target=server.run, daemon=True)).start()
        try:
            while thread.is_alive() and not server.started:
                time.sleep(0.01)
            if not server.started:
                raise ServerError(f"the gateway did not start on {arguments.host}:{port}")
            yield f"http://{local_address(arguments.host, port)}", thread
        finally:
            server.should_exit = True
            thread.join()
