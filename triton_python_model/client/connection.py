"""A transport to a server, over HTTP or gRPC, that threads and processes can share."""

import importlib
import os
import ssl
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from http.client import HTTPException
from itertools import starmap
from typing import Any, TypeVar

import numpy as np

from triton_python_model._tensors import Array, triton_type
from triton_python_model.backend.config import ModelConfig
from triton_python_model.backend.triton import DEAD_PROCESS
from triton_python_model.client.channel import LARGEST_MESSAGE, Call, Channel, Pool, Target
from triton_python_model.errors import InferenceError, InvalidInputError, describe, needs_extra

T = TypeVar("T")


class Connection:
    def __init__(self, target: Target, *, retries: int, headers: Mapping[str, Any]) -> None:
        self._address, self._retries, self._headers = target.address, retries, dict(headers)
        self._target = target
        self.versions_seen: set[str] = set()  # Those of the model that have answered.
        self._pool = Pool(partial(_channel_type(target), target))
        self._raw_clients = _RawClients(target)
        if target.address.model:  # Without a model, it can only call `index`.
            self.read_config()

    def read_config(self) -> None:
        sent = self._headers_with(None)
        try:
            self.config = ModelConfig.from_dict(self._with_retries(partial(_config, headers=sent)))
        except InferenceError as error:
            if error.code == "NOT_FOUND" and self._address.model == "models":
                advice = "If that is a gateway, give Triton's own port, and /MODEL."
                error.args = (f"{error}. {advice}",)
            raise

    def index(self) -> Sequence[Mapping[str, str]]:
        """The server's models: the `name` of each, and its `state` once it has been tried."""
        sent = self._headers_with(None)
        return self._with_retries(lambda channel: channel.index(sent))

    def version(self) -> str:
        """The model's version that would answer now."""
        sent = self._headers_with(None)
        metadata = self._with_retries(lambda channel: channel.metadata(sent))
        return str(max(metadata.get("versions") or [""], key=lambda text: (len(text), text)))

    def to_model(self, name: str) -> "Connection":
        """A new connection, to another model of the same server."""
        target = replace(self._target, address=replace(self._address, model=name, version=""))
        return Connection(target, retries=self._retries, headers=self._headers)

    @property
    def api(self) -> Any:
        """`tritonclient`'s module for the protocol."""
        protocol = "grpc" if self._address.is_grpc else "http"
        return importlib.import_module(f"tritonclient.{protocol}")

    @property
    def client(self) -> Any:
        """This thread's `InferenceServerClient`."""
        self._require_open()
        return self._raw_clients.get()

    def close(self) -> None:
        self._pool.close()
        self._raw_clients.close()

    def infer(
        self,
        arrays: Mapping[str, Array | Callable[[], Array]],
        *,
        outputs: Sequence[str] = (),
        parameters: Mapping[str, Any] | None = None,
        headers: Mapping[str, Any] | None = None,
        request_id: str = "",
        class_count: int = 0,
        call: Call | None = None,
    ) -> dict[str, Array]:
        """Send one request. An input that is a function is made only to write that request."""
        names = list(outputs or self.config.outputs)
        wanted = [self.api.InferRequestedOutput(name, class_count=class_count) for name in names]
        plain = {key: _plain_value(key, value) for key, value in (parameters or {}).items()}
        sent = self._headers_with(headers)
        result = self._with_retries(
            lambda channel: channel.infer(
                sent,
                starmap(self._input, arrays.items()),
                call,
                outputs=wanted,
                request_id=request_id,
                parameters=plain,
            )
        )
        response = result.get_response()
        version = (
            response.model_version if self._address.is_grpc else response.get("model_version", "")
        )
        self.versions_seen.add(version)
        if call:
            call.version = version
        found = {name: result.as_numpy(name) for name in names}
        # tritonclient's arrays are read-only views of the response.
        return {name: array.copy() for name, array in found.items() if array is not None}

    def _input(self, name: str, given: Array | Callable[[], Array]) -> Any:
        array = given() if callable(given) else given
        data_type = triton_type(array.dtype)
        if data_type is None:
            raise InvalidInputError(f"input {name!r}: Triton has no type for {array.dtype}")
        wire_type = "BYTES" if data_type == "TYPE_STRING" else data_type.removeprefix("TYPE_")
        return self.api.InferInput(name, list(array.shape), wire_type).set_data_from_numpy(array)

    def _headers_with(self, more: Mapping[str, Any] | None) -> dict[str, str]:
        """As lower-case text, since gRPC takes no other."""
        pairs = (*self._headers.items(), *(more or {}).items())
        headers = {key.lower(): str(value) for key, value in pairs}
        for key, value in headers.items():
            is_token = key.isascii() and key.translate(str.maketrans("", "", "-_.")).isalnum()
            if not (is_token and value.isascii() and value.isprintable()):
                raise InvalidInputError(
                    f"the header {key!r} must be printable ASCII. Send other text as a parameter."
                )
        if "transfer-encoding" in headers or "content-length" in headers:
            raise InvalidInputError("the client sets Transfer-Encoding and Content-Length itself")
        if plugin := self._raw_clients.plugin():
            plugin(request := self.api.Request(headers))
            return dict(request.headers)
        return headers

    def _require_open(self) -> None:
        if self._pool.is_closed:
            raise InferenceError(f"{self._address}: the client is closed", "UNAVAILABLE")

    def _with_retries(self, call: Callable[[Channel], T]) -> T:
        """Make a call, and again after a growing pause for as long as the server is unavailable."""
        tries, refused = 0, self.api.InferenceServerException
        while True:
            self._require_open()
            try:
                with self._pool.borrowed() as channel:
                    return call(channel)
            except (InferenceError, OSError, HTTPException, refused) as error:
                code, message = _code_and_message(error)
                # A server that is stopping or reloading says this of a model that it had.
                if message.startswith("Request for unknown model") and hasattr(self, "config"):
                    code = "UNAVAILABLE"
                is_hopeless = isinstance(error, ssl.SSLCertVerificationError | FileNotFoundError)
                if code != "UNAVAILABLE" or is_hopeless or tries >= self._retries:
                    raise InferenceError(f"{self._address}: {message}", code) from None
            time.sleep(min(0.25 * 2**tries, 4))
            tries += 1


class _RawClients:
    """`tritonclient`'s own clients, for callers who ask for `triton_client`.

    The HTTP client works only in the thread and process that made it, and cannot be freed while
    that thread ends. So each thread has its own, and they are kept here.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        self._by_process: dict[int, dict[threading.Thread, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_process": {}}

    def get(self) -> Any:
        clients, thread = self._own(), threading.current_thread()
        if thread not in clients:
            self._close([other for other in list(clients) if not other.is_alive()])
            clients[thread] = self._connect()
        return clients[thread]

    def plugin(self) -> Any:
        """What the caller has registered on this thread's client to add headers, if anything."""
        client = self._own().get(threading.current_thread())
        return client and client.plugin()

    def close(self) -> None:
        self._close(list(self._own()))

    def _own(self) -> dict[threading.Thread, Any]:
        return self._by_process.setdefault(os.getpid(), {})

    def _close(self, threads: list[threading.Thread]) -> None:
        for client in filter(None, (self._own().pop(thread, None) for thread in threads)):
            client.close()

    def _connect(self) -> Any:
        address, timeout = self._target.address, self._target.timeout
        if address.is_grpc:
            from triton_python_model.client.grpc_channel import grpc_client

            return grpc_client(self._target)
        if len(self._by_process) > 1:  # A forked child has its parent's event loop.
            importlib.import_module("gevent").reinit()
        return importlib.import_module("tritonclient.http").InferenceServerClient(
            address.server,
            connection_timeout=timeout,
            network_timeout=timeout,
            ssl=address.is_secure,
            ssl_context_factory=self._tls_context if address.is_secure else None,
            max_response_size=LARGEST_MESSAGE,
        )

    def _tls_context(self, **_: object) -> Any:
        context = importlib.import_module("gevent.ssl").SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self._target.root_certificates:
            context.load_verify_locations(self._target.root_certificates)
        else:
            context.load_default_certs()
        return context


def is_restricted(error: InferenceError) -> bool:
    return error.code == "403" or "is restricted" in str(error)


def _config(channel: Channel, headers: Mapping[str, str]) -> Mapping[str, Any]:
    """The model's config or, where the server restricts that, one made from its metadata.

    The metadata has no batch size, so the dims keep their batch axis and images go singly.
    """
    try:
        return channel.config(headers)
    except InferenceError as error:
        if not is_restricted(error):
            raise
    metadata = channel.metadata(headers)
    tensors = {
        side: [
            {
                "name": tensor["name"],
                "data_type": "TYPE_" + tensor["datatype"].replace("BYTES", "STRING"),
                "dims": tensor.get("shape", ()),
            }
            for tensor in metadata.get(f"{side}s", ())
        ]
        for side in ("input", "output")
    }
    return {"name": metadata["name"], **tensors}


def _channel_type(target: Target) -> Callable[[Target], Channel]:
    """The protocol's channel class. Both are slow to import, so only the one in use is."""
    with needs_extra("client"):
        if target.address.is_grpc:
            from triton_python_model.client.grpc_channel import GrpcChannel

            return GrpcChannel
        from triton_python_model.client.http_channel import HttpChannel

        return HttpChannel


def _code_and_message(error: Any) -> tuple[str, str]:
    if isinstance(error, InferenceError):
        is_dead = error.code == "INTERNAL" and DEAD_PROCESS.search(str(error))
        return "UNAVAILABLE" if is_dead else error.code, str(error)  # Another instance may answer.
    if isinstance(error, TimeoutError):
        return "DEADLINE_EXCEEDED", "no answer within the timeout"
    if isinstance(error, OSError | HTTPException):
        return "UNAVAILABLE", f"cannot reach the server: {error}"
    return "INVALID_ARG", error.message()  # tritonclient refused to write the request.


def _plain_value(key: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return str(value)  # Triton would round it, or gRPC refuse it.
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)  # JSON has no such number.
    if not isinstance(value, bool | int | float | str):
        raise InvalidInputError(
            f"parameter {key!r} must be a str, int, float or bool; got {describe(value)}. "
            "Send a list as text with commas."
        )
    return value
