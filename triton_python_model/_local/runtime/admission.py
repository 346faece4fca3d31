"""What Triton does with requests before a model sees them: refuse some, and batch the rest."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from triton_python_model._local.fake.messages import InferenceRequest, client_request
from triton_python_model._tensors import Array, shapes_agree, triton_type
from triton_python_model.backend.config import ModelConfig, TensorSpec
from triton_python_model.errors import InferenceError, describe

_SERVERS_OWN = {
    *("priority", "timeout", "binary_data_output"),
    *("sequence_id", "sequence_start", "sequence_end"),
}


def admit(request: InferenceRequest, config: ModelConfig) -> InferenceRequest:
    """The request as the model gets it, or an InferenceError."""
    arrays = {tensor.name(): tensor._received() for tensor in request.inputs()}
    _check_names("input", list(arrays), config.inputs, config)
    _check_names("output", request._outputs, config.outputs, config)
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
        arrays[name] = reshaped(array, config.full(spec.dims), config.full(spec.shape))
    admitted = client_request(
        arrays, request._outputs or config.outputs, _parameters(request), request.request_id()
    )
    admitted._correlation_id, admitted._flags = request.correlation_id(), request.flags()
    return admitted


def reshaped(array: Array, old: Sequence[int], new: Sequence[int]) -> Array:
    """Apply a config's `reshape`: the free sizes carry over in their order."""
    if old == new or not shapes_agree(array.shape, old):
        return array
    free = (actual for size, actual in zip(old, array.shape, strict=True) if size == -1)
    return array.reshape([next(free) if size == -1 else size for size in new])


def batches(requests: Mapping[int, InferenceRequest], config: ModelConfig) -> Iterator[list[int]]:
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


def _check_names(
    side: str, names: Sequence[str], specs: Mapping[str, TensorSpec], config: ModelConfig
) -> None:
    for name in names:
        if name not in specs:
            _refuse(f"model {config.name!r} has no {side} {name!r}; it has {list(specs)}")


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
    return [(key, value) for key, value in request._parameters if key not in _SERVERS_OWN]


def _refuse(message: str) -> NoReturn:
    raise InferenceError(message, "INVALID_ARG")
