"""The configs of a new repository."""

from collections.abc import Sequence
from dataclasses import replace

from triton_python_model._local.repository import pbtxt
from triton_python_model._local.repository.onnx_file import has_dynamic_batch
from triton_python_model._local.repository.rules import THREADS
from triton_python_model._repository.network import Batching, Signature
from triton_python_model.backend.config import ModelConfig, TensorSpec
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.presets.kit import Reading, Settings

IMAGE = TensorSpec("image", "TYPE_STRING", (1,))
JSON = TensorSpec(JSON_OUTPUT, "TYPE_STRING", (1,))
_PIPELINE_BATCH_SIZE = 8
_DYNAMIC_BATCHING = "dynamic_batching {}"
_ONE_THREAD = pbtxt.parameters(
    {THREADS: "1"}, {THREADS: "On a CPU, more would spin. To use more cores, add instances."}
)
_WARM_UP = pbtxt.parameters({"warm_up_at_load": "true"}, {"warm_up_at_load": "new"})


def network_config(signature: Signature, reading: Reading, batching: Batching) -> str:
    """For an ONNX file. Triton batches only a free first axis; any other stays in the dims."""
    limit = max(batching.limit, batching.across_requests) if batching.is_free else 0
    shapes = signature.shapes_at(batching.warm_up_size) if batching.warm_up_size else {}
    return pbtxt.model_config(
        'platform: "onnxruntime_onnx"',
        limit,
        [as_configured(spec, limit) for spec in signature.inputs],
        [as_configured(signature.outputs[output.name], limit) for output in reading.outputs],
        _DYNAMIC_BATCHING if limit > 1 else "",
        pbtxt.parameters(reading.network_parameters),
        _ONE_THREAD,
        pbtxt.warm_up(
            [replace(s, dims=shapes[s.name][bool(limit) :]) for s in signature.inputs if shapes]
        ),
    )


def bare_network_config(network: ModelConfig) -> str:
    """For an ONNX file that a pipeline calls with tensors of any size."""
    limit = _PIPELINE_BATCH_SIZE if has_dynamic_batch(network) else 0
    inputs, outputs = (
        [as_configured(spec, limit) for spec in side.values()]
        for side in (network.inputs, network.outputs)
    )
    scheduling = _DYNAMIC_BATCHING if limit else ""
    return pbtxt.model_config(
        'platform: "onnxruntime_onnx"', limit, inputs, outputs, scheduling, _ONE_THREAD
    )


def pipeline_config(settings: Settings) -> str:
    return python_config(_PIPELINE_BATCH_SIZE, [IMAGE], [JSON], settings)


def python_config(
    max_batch_size: int,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    settings: Settings,
    instances: int = 0,
) -> str:
    """Each setting has its source as a comment."""
    values = {name: choice.value for name, choice in settings.items()}
    parameters = pbtxt.parameters(values, {name: c.source for name, c in settings.items()})
    count = f"count: {instances} " if instances else ""
    on_cpu = f"instance_group {{ {count}kind: KIND_CPU }}"  # Or there is a process for each GPU.
    return pbtxt.model_config(
        'backend: "python"', max_batch_size, inputs, outputs, on_cpu, _WARM_UP, parameters
    )


def as_configured(spec: TensorSpec, max_batch_size: int) -> TensorSpec:
    """A config leaves out the batch axis, and has no empty dims."""
    dims = spec.dims[1:] if max_batch_size else spec.dims
    return replace(spec, dims=dims or (1,), reshape=None if dims or not max_batch_size else ())
