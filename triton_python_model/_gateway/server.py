"""Starting and stopping the gateway."""

import argparse
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from triton_python_model._local.server.process import ServerError, local_address, reserved_ports
from triton_python_model.client.address import parse_server
from triton_python_model.client.channel import Target
from triton_python_model.errors import ConfigError, needs_extra

TOKEN_VARIABLE = "TRITON_MODEL_TOKEN"


def how_to_call(url: str, model: str) -> str:
    token = f' -H "Authorization: Bearer ${TOKEN_VARIABLE}"' * (TOKEN_VARIABLE in os.environ)
    return f"The page is {url}/\n  curl{token} -F file=@PHOTO '{url}/models/{model}'"


@contextmanager
def running(arguments: argparse.Namespace) -> Iterator[tuple[str, threading.Thread]]:
    """The gateway in a thread, and its URL. Leaving lets the requests in flight finish."""
    with needs_extra("web"):
        import python_multipart  # noqa: F401 - Starlette would miss it only at the first form.
        import uvicorn

        from triton_python_model._gateway.app import make_app
        from triton_python_model._gateway.catalogue import Catalogue
        from triton_python_model._gateway.middleware import Admission

    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if TOKEN_VARIABLE in os.environ and not re.fullmatch("[!-~]+", token):
        # An empty one is most likely a secret that is missing, and must not let everyone in.
        raise ConfigError(f"{TOKEN_VARIABLE} must be printable ASCII without spaces, or be unset")
    seconds = arguments.timeout
    triton = Target(parse_server(arguments.url), seconds, arguments.root_certificates)
    admission = Admission(token, arguments.in_flight, seconds, arguments.max_body_bytes)
    app = make_app(Catalogue(triton, dict(arguments.header)), admission, arguments.allow_origin)
    with reserved_ports(arguments.host, [arguments.port]) as (port,):
        config = uvicorn.Config(
            app,
            arguments.host,
            port,
            log_level="warning",
            timeout_graceful_shutdown=seconds,
            http="h11",  # The other parser holds a header of any size.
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
