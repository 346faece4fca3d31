"""What passes between Triton and a model: `pb_utils` tensors, requests, responses and errors."""

import enum
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from triton_python_model._local.fake.scope import current_scope
from triton_python_model._tensors import NUMPY_TYPES, Array, object_array, triton_type
from triton_python_model.errors import HookError, InferenceError

ErrorCode = enum.Enum(
    "ErrorCode",
    "UNKNOWN INTERNAL NOT_FOUND INVALID_ARG UNAVAILABLE UNSUPPORTED ALREADY_EXISTS CANCELLED",
    start=0,
)


class TritonModelException(Exception):
    pass


def unsupported(what: str) -> NoReturn:
    raise NotImplementedError(
        f"the in-process backend does not support {what}. Test that with `triton-model serve`."
    )


class Tensor:
    __slots__ = ("_array", "_name", "_strings")

    def __init__(self, name: str, array: Array, /) -> None:
        if not isinstance(name, str | bytes) or not isinstance(array, np.ndarray):
            raise TypeError(f"Tensor() takes a str and a NumPy array; got {type(array).__name__}")
        if not name:
            raise TritonModelException("Tensor name cannot be an empty string.")
        if array.dtype.kind == "U" or triton_type(array.dtype) not in NUMPY_TYPES:
            raise TritonModelException(
                f"NumPy dtype is not supported: {array.dtype}. For text, use dtype=object."
            )
        self._name = name if isinstance(name, str) else name.decode()
        # As on the server, contiguous numbers are shared with the caller and text is captured.
        self._array = np.asarray(array, order="C")
        self._strings = None
        if array.dtype.kind in "OS":
            items = array.ravel().tolist()
            encoded = [item if type(item) is bytes else str(item).encode() for item in items]
            self._strings = object_array(encoded, array.shape)

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def is_cpu(self) -> bool:
        return True

    def triton_dtype(self) -> NoReturn:
        raise TypeError("Unable to convert function return value to a Python type!")

    def to_dlpack(self) -> Any:
        if self._strings is not None:
            raise TritonModelException("DLPack does not have support for string tensors.")
        return self._array.__dlpack__()

    def __dlpack__(self, stream: object = None) -> Any:
        return self.to_dlpack()

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    @staticmethod
    def from_dlpack(name: str, source: Any, /) -> "Tensor":
        if isinstance(source, np.ndarray):
            unsupported("a NumPy array in Tensor.from_dlpack, which kills Triton 24.10's stub")
        exporter = source if hasattr(source, "__dlpack__") else _Capsule(source)
        return Tensor(name, np.from_dlpack(exporter).copy())

    def _received(self) -> Array:
        """The array as a receiver gets it: a copy, with text as bytes."""
        return (self._array if self._strings is None else self._strings).copy()


class _Capsule:
    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # The CPU.


class TritonError:
    __slots__ = ("_cause", "_code", "_message")

    def __init__(self, message: str, code: Any = ErrorCode["INTERNAL"]) -> None:
        if isinstance(message, bytes):
            message = message.decode()
        is_text = isinstance(message, str) and message == message.encode(errors="ignore").decode()
        if not is_text or not isinstance(code, ErrorCode):
            raise TypeError(
                "TritonError() takes valid text and a code such as TritonError.INTERNAL"
            )
        self._message, self._code = message, code
        # If a hook's exception is being handled, keep it, so that a user's test can see it.
        handled = sys.exc_info()[1]
        self._cause = handled.__cause__ if isinstance(handled, HookError) else None

    def message(self) -> str:
        return self._message

    def code(self) -> Any:
        return self._code


for _code in ErrorCode:
    setattr(TritonError, _code.name, _code)


class InferenceResponse:
    __slots__ = ("_error", "_tensors")

    def __init__(
        self, output_tensors: Sequence[Tensor] = (), error: TritonError | None = None
    ) -> None:
        if not isinstance(output_tensors, list | tuple) or not all(
            tensor is None or isinstance(tensor, Tensor) for tensor in output_tensors
        ):
            raise TypeError("InferenceResponse() takes a list of Tensor")
        if error is not None and not isinstance(error, TritonError):
            raise TypeError(f"error must be a TritonError; got {type(error).__name__}")
        if None in output_tensors:
            raise TritonModelException("Output tensor for inference response should not be empty.")
        self._tensors, self._error = list(output_tensors), error

    def output_tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error


class InferenceRequest:
    __slots__ = (
        *("_correlation_id", "_flags", "_id", "_inputs", "_model_name", "_model_version"),
        *("_outputs", "_parameters", "_timeout"),
    )

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Sequence[Tensor] | None = None,
        requested_output_names: Sequence[str] | None = None,
        model_name: str | None = None,
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: object = None,
        trace: object = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        """A request that a model makes to another (BLS)."""
        if inputs is None or requested_output_names is None or model_name is None:
            raise TypeError(
                "InferenceRequest() needs inputs, requested_output_names and model_name"
            )
        if not all(isinstance(tensor, Tensor) for tensor in inputs):
            raise TypeError("inputs must be a list of Tensor")
        for key, value in (parameters or {}).items():
            if not isinstance(key, str) or not isinstance(value, bool | int | str):
                raise TritonModelException(
                    f"Expect parameters values to have type bool/int/str, found type {type(value)}"
                )
        self._inputs, self._outputs = list(inputs), list(requested_output_names)
        self._id, self._model_name, self._model_version = request_id, model_name, model_version
        self._correlation_id, self._flags, self._timeout = correlation_id, flags, timeout
        self._parameters = list((parameters or {}).items())

    def inputs(self) -> list[Tensor]:
        return list(self._inputs)

    def request_id(self) -> str:
        return self._id

    def correlation_id(self) -> int | str:
        return self._correlation_id

    def flags(self) -> int:
        return self._flags

    def timeout(self) -> int:
        return self._timeout

    def is_cancelled(self) -> bool:
        return False

    def requested_output_names(self) -> set[str]:
        return set(self._outputs)

    def parameters(self) -> str:
        """JSON text. A header and a parameter of one name are both in it, as on the server."""
        pairs = (
            f"{json.dumps(key, ensure_ascii=False)}:{json.dumps(value, ensure_ascii=False)}"
            for key, value in self._parameters
        )
        return "{" + ",".join(pairs) + "}"

    def exec(self, decoupled: bool = False) -> Any:
        response = current_scope().call_model(self)
        return iter([response]) if decoupled else response

    async def async_exec(self, decoupled: bool = False) -> Any:
        return self.exec(decoupled)

    def get_response_sender(self) -> NoReturn:
        unsupported("response senders (decoupled models)")

    def set_release_flags(self, flags: int) -> NoReturn:
        unsupported("rescheduling requests")

    def trace(self) -> "_Trace":
        return _Trace()


class _Trace:
    """The trace of a request on a server that has tracing switched off."""

    def get_context(self, mode: str = "opentelemetry") -> None:
        return None


def client_request(
    arrays: Mapping[str, Array],
    outputs: Iterable[str] = (),
    parameters: Iterable[tuple[str, Any]] = (),
    request_id: str = "",
) -> InferenceRequest:
    """Build a client's request. Unlike a BLS request, it may have float parameters."""
    tensors = [Tensor(name, array) for name, array in arrays.items()]
    request = InferenceRequest(request_id, 0, tensors, list(outputs), "")
    request._parameters = list(parameters)
    return request


def response_of(arrays: Mapping[str, Array]) -> InferenceResponse:
    return InferenceResponse([Tensor(name, array) for name, array in arrays.items()])


def failure(error: InferenceError) -> InferenceResponse:
    """The response for an error. `arrays_of` turns it back."""
    triton_error = TritonError(str(error).encode(errors="replace").decode(), ErrorCode[error.code])
    triton_error._cause = error.__cause__
    return InferenceResponse(error=triton_error)


def arrays_of(response: InferenceResponse) -> dict[str, Array]:
    """Copy a response's arrays. An error response raises InferenceError, with its cause."""
    if (error := response.error()) is not None:
        raise InferenceError(error.message(), error.code().name) from error._cause
    return {tensor.name(): tensor._received() for tensor in response.output_tensors()}
