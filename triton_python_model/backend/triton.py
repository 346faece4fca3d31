"""Everything that this library asks of `triton_python_backend_utils`.

Triton attaches that module's classes only after `model.py` is imported, and tests swap the whole
module, so nothing is looked up before it is used.
"""

import ctypes
import json
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from itertools import starmap
from typing import Any

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.errors import CalleeError, ConfigError, InvalidInputError, TritonModelError

# gRPC drops a message beyond 8 KB, and spends three bytes on each one that is not ASCII.
_MAX_MESSAGE_BYTES = 1800
# A request parameter: the pipelines that the request has come through, with slashes between.
CALLERS = "pipeline_callers"
# BLS reports every error as INTERNAL. So an error for a pipeline carries its code in its text.
_CODE_TAG = re.compile(r" \[(INVALID_ARG|INTERNAL|UNAVAILABLE|CANCELLED)\]$")
_NOT_LOADED = re.compile(
    r"Failed for execute the inference request|Request for unknown model|Server (not ready|exiting)"
)
# Triton's words for an instance whose process has died. It gives them the code INTERNAL.
DEAD_PROCESS = re.compile(r"Stub process ('[^']*' )?is not healthy")
# An absolute path, up to its last name. A folder's name may have a few spaces. A URL is no path.
_FOLDERS = re.compile(r"""(?<![\w./)\]])(?<!\w:(?=//[^/]))/+([^/'"\s]+( [^/'"\s:,]+){0,4}/+)+""")


class RefusalError(CalleeError):
    """An error without that tag: most likely Triton's, before the callee saw the request."""


def _utils() -> Any:
    import triton_python_backend_utils

    return triton_python_backend_utils


def is_real() -> bool:
    """Whether this is a model's own process under Triton."""
    return "c_python_backend_utils" in sys.builtin_module_names


def tensors(arrays: Mapping[str, Array]) -> list[Any]:
    return list(starmap(_utils().Tensor, arrays.items()))


def input_arrays(request: Any) -> dict[str, Array]:
    return {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}


def version_folder() -> str:
    return str(_utils().get_model_dir())


def warn(message: str) -> None:
    _utils().Logger.log_warn(_encodable(message).decode())


def counter_family(name: str, description: str) -> Any:
    family = _utils().MetricFamily
    return _immortal(family(name=name, description=description, kind=family.COUNTER))


def counter(family: Any, labels: dict[str, str]) -> Any:
    return _immortal(family.Metric(labels=labels))


def _immortal(metric: Any) -> Any:
    """A model's instances share each metric, and so do the old and the new one in a reload.
    Destroying it in one process, even at exit, would free it under the others.
    """
    if is_real():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(metric))
    return metric


def request_parameters(request: Any) -> dict[str, Any]:
    """Parameters and forwarded headers. Of two with one name, the header comes last and wins."""
    try:
        text = request.parameters()
        return {} if text == "{}" else dict(json.loads(text))
    except ValueError:
        raise InvalidInputError("a parameter or header is not valid UTF-8 or JSON") from None


def response(arrays: Mapping[str, Array]) -> Any:
    utils = _utils()
    return utils.InferenceResponse(list(starmap(utils.Tensor, arrays.items())))


def error_code(error: BaseException) -> str:
    if isinstance(error, CalleeError):
        return error.code
    return "INVALID_ARG" if isinstance(error, InvalidInputError) else "INTERNAL"


def error_response(error: BaseException, model_name: str, request: Any = None) -> Any:
    """The reply to a failed request. A traceback goes to the server's log, never to the caller."""
    utils, code = _utils(), error_code(error)
    if code not in ("INVALID_ARG", "CANCELLED"):
        details = "".join(traceback.format_exception(error))
        heading = f"model {model_name!r} failed{_on_request(request)}"
        utils.Logger.log_error(_encodable(f"{heading}:\n{details}").decode())
    message = _encodable(summary(error))
    if len(message) > _MAX_MESSAGE_BYTES:
        # The end of a message holds its advice.
        message = message[: _MAX_MESSAGE_BYTES - 400] + b" ... " + message[-395:]
    if request is not None and _is_from_a_pipeline(request):
        message += f" [{code}]".encode()
    reply = utils.TritonError(message.decode(errors="ignore"), getattr(utils.TritonError, code))
    return utils.InferenceResponse([], error=reply)


def new_request(
    name: str,
    inputs: Mapping[str, Array],
    outputs: Iterable[str],
    parameters: Mapping[str, Any] | None = None,
    parent: Any = None,
) -> Any:
    """A request to a model. It shares the id and the trace of the one that it is made for."""
    utils = _utils()
    return utils.InferenceRequest(
        model_name=name,
        inputs=tensors(inputs),
        requested_output_names=list(outputs),
        parameters=dict(parameters or {}),
        # A network on a GPU would otherwise leave its outputs there.
        preferred_memory=utils.PreferredMemory(utils.TRITONSERVER_MEMORY_CPU, 0),
        **({} if parent is None else {"request_id": parent.request_id(), "trace": parent.trace()}),
    )


def _output_arrays(name: str, answer: Any) -> dict[str, Array]:
    """What the model of this name has answered to a call."""
    if answer.has_error():
        message = f"model {name!r} failed: {answer.error().message()}"
        if tag := _CODE_TAG.search(message):
            raise CalleeError(message[: tag.start()], tag[1])
        if DEAD_PROCESS.search(message):
            raise CalleeError(message, "UNAVAILABLE")
        raise RefusalError(message, "UNAVAILABLE" if _NOT_LOADED.search(message) else "INTERNAL")
    return {tensor.name(): tensor.as_numpy() for tensor in answer.output_tensors()}


def call_when_loaded(name: str, call: Callable[[], Any], loaded_by: float) -> dict[str, Array]:
    """The outputs of `call`. Until the time `loaded_by`, it waits for the model to be loaded."""
    while True:
        try:
            return _output_arrays(name, call())
        except RefusalError as refusal:
            if refusal.code != "UNAVAILABLE" or time.monotonic() > loaded_by:
                raise
        time.sleep(0.1)


def _on_request(request: Any) -> str:
    try:
        request_id = "" if request is None else request.request_id()
    except UnicodeDecodeError:
        return ""
    return f" on request {request_id[:200]!r}" if request_id else ""


def _is_from_a_pipeline(request: Any) -> bool:
    try:
        return CALLERS in request_parameters(request)
    except InvalidInputError:
        return False


def summary(error: BaseException) -> str:
    """What a caller may know of an exception: its message, without the server's folders."""
    if error_code(error) == "INVALID_ARG":  # It may quote the caller's own text.
        return str(error)
    detail = error.strerror if isinstance(error, OSError) and error.strerror else error
    text = (
        str(error) if isinstance(error, TritonModelError) else f"{type(error).__name__}: {detail}"
    )
    return _FOLDERS.sub("", text)


def _encodable(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def require_intact_tensors() -> None:
    """Refuse a Triton whose Python backend was built before NumPy 2, under NumPy 2.

    Only a trip through DLPack shows the fault. It must get the capsule: an array kills the stub.
    """
    if np.__version__.startswith("1."):
        return
    tensor = _utils().Tensor
    probe = tensor("probe", np.array([1, 2], np.float32))
    if tensor.from_dlpack("probe", probe.to_dlpack()).as_numpy().tolist() != [1, 2]:
        raise ConfigError(
            f"this Triton silently corrupts tensors under NumPy {np.__version__}: releases up to "
            "24.10 were built for NumPy 1. Either install 'numpy<2' in the model's environment, "
            "or use Triton 24.11 or later."
        )
