"""Triton's HTTP protocol.

`tritonclient` writes and reads the bodies, but does not send them: its client starts an event loop
in each thread that uses it, and that loop's files stay open after the thread has ended.
"""

import http.client
import json
import re
import selectors
import socket
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from tritonclient.http import InferenceServerClient
from tritonclient.utils import InferenceServerException

from triton_python_model import __version__
from triton_python_model.client.channel import LARGEST_MESSAGE, Call, Target
from triton_python_model.errors import InferenceError

_JSON_LENGTH = "Inference-Header-Content-Length"
_AGENT = {"user-agent": f"triton-python-model/{__version__}"}  # Firewalls may require one.
_CODES = {
    400: "INVALID_ARG",
    404: "NOT_FOUND",
    429: "UNAVAILABLE",  # From a proxy that limits the rate.
    500: "INTERNAL",
    501: "UNSUPPORTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class HttpChannel:
    def __init__(self, target: Target) -> None:
        address = target.address
        version = f"/versions/{quote(address.version)}" if address.version else ""
        self._root = f"{address.prefix}/v2"
        self._model = f"models/{quote(address.model)}{version}"
        if address.is_secure:
            context = ssl.create_default_context(cafile=target.root_certificates)
            # Python 3.13 sets this, and so refuses many a private authority's certificate.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            self._http: http.client.HTTPConnection = http.client.HTTPSConnection(
                address.host, timeout=target.timeout, context=context
            )
        else:
            self._http = http.client.HTTPConnection(address.host, timeout=target.timeout)

    def config(self, headers: Mapping[str, str]) -> Mapping[str, Any]:
        return self._get(f"{self._model}/config", headers, "name", "max_batch_size")

    def metadata(self, headers: Mapping[str, str]) -> Mapping[str, Any]:
        return self._get(self._model, headers, "name", "inputs", "outputs")

    def index(self, headers: Mapping[str, str]) -> Sequence[Mapping[str, str]]:
        response, body = self._exchange("POST", "repository/index", b"{}", headers)
        with _expecting_triton(response, body):
            models = list(json.loads(body))
            for model in models:
                _require(model, "name")
        return models

    def infer(
        self, headers: Mapping[str, str], inputs: Iterator[Any], call: Call | None, **request: Any
    ) -> Any:
        call = call or Call()
        with call.writing:
            sent, json_length = InferenceServerClient.generate_request_body([*inputs], **request)
        if json_length is not None:
            headers = {**headers, _JSON_LENGTH: str(json_length)}
        response, body = self._exchange("POST", f"{self._model}/infer", sent, headers, call)
        with _expecting_triton(response, body):
            result = InferenceServerClient.parse_response_body(
                body,
                header_length=response.getheader(_JSON_LENGTH),
                content_encoding=response.getheader("Content-Encoding"),
                max_response_size=LARGEST_MESSAGE,
            )
            _require(result.get_response(), "model_name")
        return result

    def close(self) -> None:
        self._http.close()

    def _get(self, path: str, headers: Mapping[str, str], *keys: str) -> Mapping[str, Any]:
        response, body = self._exchange("GET", path, None, headers)
        with _expecting_triton(response, body):
            document: dict[str, Any] = json.loads(body)
            _require(document, *keys)
        return document

    def _exchange(
        self,
        method: str,
        path: str,
        body: bytes | None,
        headers: Mapping[str, str],
        call: Call | None = None,
    ) -> tuple[http.client.HTTPResponse, bytes]:
        if self._http.sock is None or self._was_dropped():
            self._http.close()
            self._http.connect()
        # The plain socket's method, since TLS's may not be called while another thread reads.
        hang_up = partial(socket.socket.shutdown, self._http.sock, socket.SHUT_RDWR)
        with (call or Call()).stopped_by(hang_up):
            return self._send(method, path, body, headers)

    def _send(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> tuple[http.client.HTTPResponse, bytes]:
        # A proxy that refuses a large body hangs up while it is being sent, but answers first.
        with suppress(ConnectionError, ssl.SSLEOFError):
            self._http.request(method, f"{self._root}/{path}", body, {**_AGENT, **headers})
        try:
            response = self._http.getresponse()
        except ConnectionError:  # One of these is also a BadStatusLine.
            raise
        except (http.client.BadStatusLine, http.client.LineTooLong):
            raise InferenceError(
                "the answer is not HTTP. Is this a gRPC port?", "UNKNOWN"
            ) from None
        answer = response.read()
        if response.status != 200:
            code = _CODES.get(response.status, str(response.status))
            raise InferenceError(_tritons_message(answer) or _not_triton(response, answer), code)
        return response, answer

    def _was_dropped(self) -> bool:
        """An idle socket has something to read only if the other end has closed it."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._http.sock, selectors.EVENT_READ)
            return bool(selector.select(0))


def _require(document: object, *keys: str) -> None:
    if not (isinstance(document, dict) and document.keys() >= set(keys)):
        raise ValueError


@contextmanager
def _expecting_triton(response: http.client.HTTPResponse, body: bytes) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, InferenceServerException):
        raise InferenceError(_not_triton(response, body), "UNKNOWN") from None


def _tritons_message(body: bytes) -> str | None:
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(body.decode(errors="replace"))["error"])
    return None


def _not_triton(response: http.client.HTTPResponse, body: bytes) -> str:
    """One line on an answer from something else, such as a proxy's error page."""
    without_tags = re.sub(r"<[^>]*>?", " ", body[:2000].decode(errors="replace"))
    excerpt = " ".join(without_tags.split())[:80]
    advice = "Check the URL, and any proxy on the way."
    if response.status == http.HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        advice = "The request is too large for a proxy on the way: raise its limit."
    elif location := response.getheader("Location"):
        advice = f"It redirects to {location!r}."
    kind = response.headers.get_content_type()
    return f"the answer is not Triton's: HTTP {response.status}, {kind}, {excerpt!r}. {advice}"
