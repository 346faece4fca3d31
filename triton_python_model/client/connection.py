"""A transport to a server, over HTTP or gRPC, that threads and processes can share."""

import importlib
import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from http.client import HTTPException
from typing import Any, TypeVar

import numpy as np

from triton_python_model._tensors import Array, triton_type
from triton_python_model.backend.config import ModelConfig
from triton_python_model.client.channel import Channel, Pool, Target
from triton_python_model.client.raw_clients import RawClients
from triton_python_model.errors import InferenceError, InvalidInputError, describe, needs_extra

T = TypeVar("T")


class Connection:
    def __init__(self, target: Target, *, retries: int, headers: Mapping[str, Any]) -> None:
        self._address, self._retries, self._headers = target.address, retries, dict(headers)
        self._pool = Pool(partial(_channel_type(target), target))
        self._raw_clients = RawClients(target)
        if target.address.model:  # Without one, it can only list them.
            self.read_config()

    def read_config(self) -> None:
        sent = self._headers_with(None)
        self.config = ModelConfig.from_dict(self._attempt(partial(_config, headers=sent)))

    def index(self) -> Sequence[Mapping[str, str]]:
        """The server's models: the `name` of each, and its `state` once it has been tried."""
        sent = self._headers_with(None)
        return self._attempt(lambda channel: channel.index(sent))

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
        arrays: Mapping[str, Array],
        *,
        outputs: Sequence[str] = (),
        parameters: Mapping[str, Any] | None = None,
        headers: Mapping[str, Any] | None = None,
        request_id: str = "",
        class_count: int = 0,
    ) -> dict[str, Array]:
        names = list(outputs or self.config.outputs)
        inputs = [self._input(name, array) for name, array in arrays.items()]
        wanted = [self.api.InferRequestedOutput(name, class_count=class_count) for name in names]
        plain = {key: _plain_value(key, value) for key, value in (parameters or {}).items()}
        sent = self._headers_with(headers)
        result = self._attempt(
            lambda channel: channel.infer(
                sent, inputs=inputs, outputs=wanted, request_id=request_id, parameters=plain
            )
        )
        found = {name: result.as_numpy(name) for name in names}
        # tritonclient's arrays are read-only views of the response.
        return {name: array.copy() for name, array in found.items() if array is not None}

    def _input(self, name: str, array: Array) -> Any:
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

    def _attempt(self, call: Callable[[Channel], T]) -> T:
        """Make a call, and again after a growing pause for as long as the server is unavailable."""
        tries = 0
        while True:
            self._require_open()
            try:
                with self._pool.borrowed() as channel:
                    return call(channel)
            except (
                InferenceError,
                self.api.InferenceServerException,
                OSError,
                HTTPException,
            ) as error:
                code, message = _read_error(error)
                # A server that is stopping or reloading says this of a model that it had.
                if message.startswith("Request for unknown model") and hasattr(self, "config"):
                    code = "UNAVAILABLE"
                is_hopeless = isinstance(error, ssl.SSLCertVerificationError | FileNotFoundError)
                if code != "UNAVAILABLE" or is_hopeless or tries >= self._retries:
                    raise InferenceError(f"{self._address}: {message}", code) from None
            time.sleep(min(0.25 * 2**tries, 4))
            tries += 1


def is_restricted(error: InferenceError) -> bool:
    return error.code == "403" or "is restricted" in str(error)


def _config(channel: Channel, headers: Mapping[str, str]) -> Mapping[str, Any]:
    """Where the server keeps configs to itself, the model's metadata has its tensors.

    It has no batch size, so the dims keep their batch axis and images go one at a time.
    """
    try:
        return channel.config(headers)
    except InferenceError as error:
        if not is_restricted(error):
            raise
    told = channel.metadata(headers)
    tensors = {
        side: [
            {
                "name": tensor["name"],
                "data_type": "TYPE_" + tensor["datatype"].replace("BYTES", "STRING"),
                "dims": tensor.get("shape", ()),
            }
            for tensor in told.get(f"{side}s", ())
        ]
        for side in ("input", "output")
    }
    return {"name": told["name"], **tensors}


def _channel_type(target: Target) -> Callable[[Target], Channel]:
    """Each is imported only when it is needed: both are slow to load."""
    with needs_extra("client"):
        if target.address.is_grpc:
            from triton_python_model.client.grpc_channel import GrpcChannel

            return GrpcChannel
        from triton_python_model.client.http_channel import HttpChannel

        return HttpChannel


def _read_error(error: Any) -> tuple[str, str]:
    if isinstance(error, InferenceError):
        return error.code, str(error)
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
