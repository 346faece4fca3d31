"""A transport over `tritonclient`, for HTTP or gRPC, that threads can share."""

from __future__ import annotations

import importlib
import ssl
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from http.client import HTTPException
from typing import Any, TypeVar

import numpy as np

from triton_python_model.backend.config import ModelConfig
from triton_python_model.dtypes import Array, triton_type
from triton_python_model.errors import InferenceError, InvalidInputError, describe, needs_extra

T = TypeVar("T")

SCHEMES = ("http", "https", "grpc", "grpcs")
_LARGEST_RESPONSE = 2**31 - 1  # gRPC's limit, so that both protocols take the same.
# Triton's error codes, from HTTP's and from those of gRPC that it names differently.
_CODES = {
    "400": "INVALID_ARG",
    "404": "NOT_FOUND",
    "500": "INTERNAL",
    "501": "UNSUPPORTED",
    "502": "UNAVAILABLE",
    "503": "UNAVAILABLE",
    "504": "DEADLINE_EXCEEDED",
    "INVALID_ARGUMENT": "INVALID_ARG",
    "UNIMPLEMENTED": "UNSUPPORTED",
}


class Connection:
    def __init__(
        self,
        scheme: str,
        url: str,
        model: str,
        *,
        version: str,
        timeout: float | None,
        retries: int,
        headers: Mapping[str, Any],
        root_certificates: str | None,
    ) -> None:
        self._is_grpc, self._is_secure = scheme.startswith("grpc"), scheme.endswith("s")
        with needs_extra("client"):
            self.api = importlib.import_module(
                f"tritonclient.{'grpc' if self._is_grpc else 'http'}"
            )
        self._url, self._model, self._version = url, model, version
        self._where = f"model {model!r} at {scheme}://{url}"
        self._timeout, self._retries, self._headers = timeout, retries, dict(headers)
        self._root_certificates = root_certificates
        # The HTTP client works only in the thread that made it, and cannot be freed while that
        # thread ends. So each thread has its own, and they are kept here.
        self._clients: dict[threading.Thread, Any] = {}
        self._is_closed = False
        self.config = ModelConfig.from_dict(self._attempt(self._fetch_config))

    @property
    def client(self) -> Any:
        """This thread's `InferenceServerClient`."""
        if self._is_closed:
            raise InferenceError(f"{self._where}: the client is closed", "UNAVAILABLE")
        thread = threading.current_thread()
        if thread not in self._clients:
            self._disconnect([other for other in list(self._clients) if not other.is_alive()])
            self._clients[thread] = self._connect()
        return self._clients[thread]

    def close(self) -> None:
        self._is_closed = True
        self._disconnect(list(self._clients))

    def _disconnect(self, threads: list[threading.Thread]) -> None:
        for client in filter(None, (self._clients.pop(thread, None) for thread in threads)):
            client.close()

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
        result = self._attempt(
            lambda: self.client.infer(
                self._model,
                inputs,
                model_version=self._version,
                outputs=wanted,
                request_id=request_id,
                parameters=plain,
                **self._options(headers),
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

    def _fetch_config(self) -> Any:
        fetch = self.client.get_model_config
        if self._is_grpc:
            return fetch(self._model, self._version, as_json=True, **self._options())["config"]
        return fetch(self._model, self._version, **self._options())

    def _options(self, headers: Mapping[str, Any] | None = None) -> dict[str, Any]:
        # A new dict of lower-case text: the HTTP client writes into it, and gRPC takes no other.
        pairs = (*self._headers.items(), *(headers or {}).items())
        options: dict[str, Any] = {"headers": {key.lower(): str(value) for key, value in pairs}}
        for key, value in options["headers"].items():
            is_token = key.isascii() and key.translate(str.maketrans("", "", "-_.")).isalnum()
            if not (is_token and value.isascii() and value.isprintable()):
                raise InvalidInputError(
                    f"the header {key!r} must be printable ASCII. Send other text as a parameter."
                )
        return options | ({"client_timeout": self._timeout} if self._is_grpc else {})

    def _connect(self) -> Any:
        if self._is_grpc:
            return self.api.InferenceServerClient(
                self._url,
                ssl=self._is_secure,
                root_certificates=self._root_certificates,
                channel_args=[
                    ("grpc.max_send_message_length", _LARGEST_RESPONSE),
                    ("grpc.max_receive_message_length", _LARGEST_RESPONSE),
                    ("grpc.use_local_subchannel_pool", 1),  # A new channel really reconnects.
                ],
            )
        return self.api.InferenceServerClient(
            self._url,
            connection_timeout=self._timeout,
            network_timeout=self._timeout,
            ssl=self._is_secure,
            ssl_context_factory=self._tls_context if self._is_secure else None,
            max_response_size=_LARGEST_RESPONSE,
        )

    def _tls_context(self, **_: object) -> Any:
        context = importlib.import_module("gevent.ssl").SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self._root_certificates:
            context.load_verify_locations(self._root_certificates)
        else:
            context.load_default_certs()
        return context

    def _attempt(self, call: Callable[[], T]) -> T:
        """Make a call, and again after a growing pause for as long as the server is unavailable."""
        tries = 0
        while True:
            try:
                return call()
            except (self.api.InferenceServerException, OSError, HTTPException) as error:
                code, message = _read_error(error)
                # A server that is stopping or reloading says this of a model that it had.
                if message.startswith("Request for unknown model") and hasattr(self, "config"):
                    code = "UNAVAILABLE"
                if code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                    self._disconnect([threading.current_thread()])  # Its state is unknown.
                is_hopeless = isinstance(error, ssl.SSLCertVerificationError | FileNotFoundError)
                if code != "UNAVAILABLE" or is_hopeless or tries >= self._retries:
                    raise InferenceError(f"{self._where}: {message}", code) from None
            time.sleep(min(0.25 * 2**tries, 4))
            tries += 1


def _read_error(error: Any) -> tuple[str, str]:
    if isinstance(error, TimeoutError):
        return "DEADLINE_EXCEEDED", "no answer within the timeout"
    if isinstance(error, OSError | HTTPException):
        return "UNAVAILABLE", f"cannot reach the server: {error}"
    # With no status, the client itself refused the request.
    status = (error.status() or "400").removeprefix("StatusCode.")
    return _CODES.get(status, status), error.message()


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
