"""A model in this process. As on Triton, requests are checked and batched before it sees them."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from triton_python_model._local.fake import messages
from triton_python_model._local.fake.messages import InferenceRequest, InferenceResponse
from triton_python_model._tensors import Array, object_array, shapes_agree, triton_type
from triton_python_model.backend.config import ModelConfig, TensorSpec
from triton_python_model.errors import ConfigError, InferenceError, TritonModelError, describe

# Request parameters that Triton reads itself, and does not pass on.
_KEPT_BY_SERVER = {
    *("priority", "timeout", "binary_data_output"),
    *("sequence_id", "sequence_start", "sequence_end"),
}


class LocalModel(ABC):
    config: ModelConfig
    folder: Path
    instance: Any = None  # Its `TritonPythonModel` object. An ensemble has none.
    on_answer: Callable[..., None] | None = None  # It gets the model, a request and its response.

    def execute(self, requests: Sequence[InferenceRequest]) -> list[InferenceResponse]:
        """A response for each request. Requests are batched wherever Triton could batch them."""
        responses: dict[int, InferenceResponse] = {}
        admitted: dict[int, InferenceRequest] = {}
        for index, request in enumerate(requests):
            try:
                admitted[index] = _admit(request, self.config)
            except InferenceError as error:
                responses[index] = messages.failure(error)
        for batch in _batches(admitted, self.config):
            answers = self._run([admitted[index] for index in batch])
            for index, answer in zip(batch, answers, strict=True):
                responses[index] = self._deliver(answer, admitted[index])
                if self.on_answer:
                    self.on_answer(self, admitted[index], responses[index])
        return [responses[index] for index in range(len(requests))]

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
        """Send one request as a client would, and return its outputs. Every header is forwarded."""
        sent = forwarded(parameters, headers)
        request = messages.client_request(arrays, outputs, sent, request_id)
        found = messages.arrays_of(self.execute([request])[0])
        if class_count:
            return {name: self._classify(name, a, class_count) for name, a in found.items()}
        return found

    def label_file(self, output: str) -> Path | None:
        name = self.config.outputs[output].label_filename
        return self.folder / name if name else None

    def close(self) -> None:  # noqa: B027 - only some models hold anything
        """Unload."""

    @abstractmethod
    def _run(self, requests: list[InferenceRequest]) -> list[InferenceResponse]: ...

    def _deliver(self, response: InferenceResponse, request: InferenceRequest) -> InferenceResponse:
        """Keep only the requested outputs. Like Triton, this checks none of them."""
        if response.has_error():
            return InferenceResponse(error=response.error())
        specs, full = self.config.outputs, self.config.full
        outputs = {
            name: _reshaped(array, full(specs[name].shape), full(specs[name].dims))
            for name, array in messages.arrays_of(response).items()
            if name in request.requested_output_names()
        }
        return messages.response_of(outputs)

    def _classify(self, output: str, array: Array, count: int) -> Array:
        """Triton's classification extension: "score:index:label" for the best of each image."""
        file = self.label_file(output)
        labels = file.read_bytes().split(b"\n") if file else []
        rows = array.reshape(len(array) if self.config.batched else 1, -1)
        score_form = b"%f" if array.dtype.kind == "f" else b"%d"
        found = [
            b":".join(filter(None, [score_form % row[i], b"%d" % i, *labels[i : i + 1]]))
            for row in rows
            for i in np.argsort(-row.astype(np.float64), kind="stable")[:count]
        ]
        return object_array(found, (len(rows), -1) if self.config.batched else (-1,))


def forwarded(
    parameters: Mapping[str, Any] | None, headers: Mapping[str, Any] | None
) -> list[tuple[str, Any]]:
    """Parameters and headers as a model gets them: headers last, and as text."""
    return [*(parameters or {}).items(), *((k, str(v)) for k, v in (headers or {}).items())]


def _admit(request: InferenceRequest, config: ModelConfig) -> InferenceRequest:
    """The request as the model gets it. Raises InferenceError for one that Triton refuses."""
    arrays = {tensor.name(): tensor._received() for tensor in request.inputs()}
    _check_names("input", arrays, config.inputs, config.name)
    _check_names("output", request._outputs, config.outputs, config.name)
    required = [name for name, spec in config.inputs.items() if not spec.optional]
    # Triton only counts, so an optional input can stand in for a required one.
    if len(arrays) < len(required):
        _refuse(f"model {config.name!r} needs the inputs {required}; got {list(arrays)}")
    for name, array in arrays.items():
        _check_array(array, config.inputs[name], config)
    if config.batched:
        sizes = {name: len(array) for name, array in arrays.items()}
        if len(set(sizes.values())) > 1:
            _refuse(f"the inputs of model {config.name!r} differ in batch size: {sizes}")
        if not 1 <= (size := max(sizes.values(), default=0)) <= config.max_batch_size:
            # A pipeline reads the limit from these last words, which are Triton's.
            limit = f"batch-size must be <= {config.max_batch_size} for '{config.name}'"
            _refuse(f"got a batch of {size}; it cannot be empty, and {limit}")
    for name, array in arrays.items():
        spec = config.inputs[name]
        arrays[name] = _reshaped(array, config.full(spec.dims), config.full(spec.shape))
    outputs = request._outputs or config.outputs
    admitted = messages.client_request(arrays, outputs, _parameters(request), request.request_id())
    admitted._correlation_id, admitted._flags = request.correlation_id(), request.flags()
    return admitted


def _reshaped(array: Array, old: Sequence[int], new: Sequence[int]) -> Array:
    """Apply a config's `reshape`: the free sizes carry over in their order."""
    if old == new or not shapes_agree(array.shape, old):
        return array
    free = (actual for size, actual in zip(old, array.shape, strict=True) if size == -1)
    return array.reshape([next(free) if size == -1 else size for size in new])


def _batches(requests: Mapping[int, InferenceRequest], config: ModelConfig) -> Iterator[list[int]]:
    """The keys of the requests that the dynamic batcher could put in one `execute`."""
    batch: list[int] = []
    size, shapes = 0, None
    for key, request in requests.items():
        inputs = {tensor.name(): tensor.shape() for tensor in request.inputs()}
        own_size = next(iter(inputs.values()))[0] if config.batched else 1
        own_shapes = {
            name: None if config.inputs[name].allow_ragged_batch else shape[1:]
            for name, shape in inputs.items()
        }
        if batch and (size + own_size > config.max_batch_size or own_shapes != shapes):
            yield batch
            batch, size = [], 0
        batch.append(key)
        size, shapes = size + own_size, own_shapes
    if batch:
        yield batch


def _check_names(side: str, names: Iterable[str], specs: Collection[str], model: str) -> None:
    for name in names:
        if name not in specs:
            _refuse(f"model {model!r} has no {side} {name!r}; it has {list(specs)}")


def _check_array(array: Array, spec: TensorSpec, config: ModelConfig) -> None:
    shape = config.full(spec.dims)
    if triton_type(array.dtype) != spec.data_type or not shapes_agree(array.shape, shape):
        _refuse(
            f"the input {spec.name!r} of model {config.name!r} must be {spec.data_type} with shape "
            f"{list(shape)}{', batch axis first' if config.batched else ''}; got {describe(array)}"
        )


def _parameters(request: InferenceRequest) -> list[tuple[str, Any]]:
    for key, value in request._parameters:
        if key.startswith("triton_"):
            _refuse(f"parameter names that start with 'triton_' are reserved; got {key!r}")
        if not isinstance(value, bool | int | float | str):
            _refuse(f"parameter {key!r} must be a str, int, float or bool; got {describe(value)}")
    return [(key, value) for key, value in request._parameters if key not in _KEPT_BY_SERVER]


def _refuse(message: str) -> NoReturn:
    raise InferenceError(message, "INVALID_ARG")


class LoadError(ConfigError):
    """A model did not load, for each of these reasons."""

    def __init__(self, model: str, faults: list[str]) -> None:
        super().__init__(f"model {model!r} failed to load: " + "\n".join(faults))
        self.model, self.faults = model, faults

    @classmethod
    def raise_if_any(cls, model: str, faults: Iterable[str]) -> None:
        if found := list(faults):
            raise cls(model, found)


def explain(error: BaseException, repository: Path) -> str:
    """An exception's place and message."""
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    kind = "" if isinstance(error, TritonModelError) else f"{type(error).__name__}: "
    return f"{location(error, repository)}{kind}{message}"


def location(error: BaseException, repository: Path) -> str:
    """The last line of the repository's own code that an exception passed, as "file:line: "."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    for file, line in reversed(frames):
        if Path(file).is_relative_to(repository):
            return f"{Path(file).relative_to(repository)}:{line}: "
    return ""
