"""The configs of a new repository."""

from dataclasses import replace

from triton_python_model._local.repository import pbtxt
from triton_python_model._local.repository.ensembles import Step
from triton_python_model._local.repository.onnx_file import has_dynamic_batch
from triton_python_model._local.repository.rules import THREADS
from triton_python_model._tensors import Size
from triton_python_model._tools.new.source import Batching, Names, Signature
from triton_python_model.backend.config import GEOMETRY, ModelConfig, TensorSpec, beside_geometry
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.preprocess.pixels_output import PIXELS
from triton_python_model.presets.kit import Reading, Settings, settings_from

_IMAGE = TensorSpec("image", "TYPE_STRING", (1,))
_GEOMETRY = TensorSpec(GEOMETRY, "TYPE_FP32", (8,))
_JSON = TensorSpec(JSON_OUTPUT, "TYPE_STRING", (1,))
_PIPELINE_BATCH_SIZE = 8
_DYNAMIC_BATCHING = "dynamic_batching {}"
_ONE_THREAD = pbtxt.parameters(
    {THREADS: "1"}, {THREADS: "On a CPU, more would spin. To use more cores, add instances."}
)
_WARM_UP = pbtxt.parameters({"warm_up_at_load": "true"}, {"warm_up_at_load": "new"})


def network_config(
    signature: Signature, reading: Reading, batching: Batching, warm_up_size: Size | None
) -> str:
    """For an ONNX file. Triton batches only a free first axis; any other stays in the dims."""
    limit = max(batching.limit, batching.across_requests) if batching.is_free else 0
    shapes = signature.shapes_at(warm_up_size) if warm_up_size else {}
    return pbtxt.model_config(
        'platform: "onnxruntime_onnx"',
        limit,
        [_as_configured(spec, limit) for spec in signature.inputs],
        [_as_configured(signature.outputs[output.name], limit) for output in reading.outputs],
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
        [_as_configured(spec, limit) for spec in side.values()]
        for side in (network.inputs, network.outputs)
    )
    scheduling = _DYNAMIC_BATCHING if limit else ""
    return pbtxt.model_config(
        'platform: "onnxruntime_onnx"', limit, inputs, outputs, scheduling, _ONE_THREAD
    )


def pipeline_config(settings: Settings) -> str:
    batching = Batching(_PIPELINE_BATCH_SIZE, "it takes its images in turn")
    return _python_config(batching, [_IMAGE], [_JSON], settings)


def one_model_config(batching: Batching, settings: Settings, instances: int) -> str:
    """It fills a fixed batch by itself."""
    return _python_config(replace(batching, fixed=0), [_IMAGE], [_JSON], settings, instances)


def pre_config(signature: Signature, batching: Batching, settings: Settings) -> str:
    outputs = [replace(signature.image, name=PIXELS), *signature.extra_inputs]
    outputs = [_for_python(spec, batching) for spec in outputs]
    return _python_config(
        batching, [_own(_IMAGE, batching)], [*outputs, _own(_GEOMETRY, batching)], settings
    )


def post_inputs(signature: Signature, reading: Reading, batching: Batching) -> list[TensorSpec]:
    """The network's outputs, as the post-processing model takes them."""
    return [
        replace(
            _for_python(signature.outputs[o.name], batching),
            name=beside_geometry(o.name, signature.outputs),
        )
        for o in reading.outputs
    ]


def post_config(inputs: list[TensorSpec], batching: Batching, settings: Settings) -> str:
    return _python_config(
        batching, [*inputs, _own(_GEOMETRY, batching)], [_own(_JSON, batching)], settings
    )


def ensemble_config(
    names: Names, signature: Signature, reading: Reading, batching: Batching
) -> str:
    extras = {spec.name: spec.name for spec in signature.extra_inputs}
    geometry = {GEOMETRY: GEOMETRY}
    outputs = {output.name: f"infer.{output.name}" for output in reading.outputs}
    to_post = {beside_geometry(name, signature.outputs): wire for name, wire in outputs.items()}
    steps = [
        Step(names.pre, None, {_IMAGE.name: _IMAGE.name}, {PIXELS: PIXELS} | extras | geometry),
        Step(names.network, None, {signature.image.name: PIXELS} | extras, outputs),
        Step(names.post, None, to_post | geometry, {JSON_OUTPUT: JSON_OUTPUT}),
    ]
    scheduling = pbtxt.scheduling(steps)
    return pbtxt.model_config('platform: "ensemble"', batching.limit, [_IMAGE], [_JSON], scheduling)


def _python_config(
    batching: Batching,
    inputs: list[TensorSpec],
    outputs: list[TensorSpec],
    settings: Settings,
    instances: int = 0,
) -> str:
    if batching.fixed:
        settings = settings | settings_from("the network's input", fixed_batch=batching.fixed)
    values = {name: choice.value for name, choice in settings.items()}
    comments = {name: choice.source for name, choice in settings.items()}
    limit = 0 if batching.fixed else batching.limit
    parameters = pbtxt.parameters(values, comments)
    count = f"count: {instances} " if instances else ""
    on_cpu = f"instance_group {{ {count}kind: KIND_CPU }}"  # Or there is a process for each GPU.
    return pbtxt.model_config(
        'backend: "python"', limit, inputs, outputs, on_cpu, _WARM_UP, parameters
    )


def _own(spec: TensorSpec, batching: Batching) -> TensorSpec:
    """One of the library's tensors. Round a fixed batch, the dims spell out the batch axis."""
    return replace(spec, dims=(-1, *spec.dims)) if batching.fixed else spec


def _for_python(spec: TensorSpec, batching: Batching) -> TensorSpec:
    """One of the network's tensors, in a Python model's config."""
    return replace(_as_configured(spec, 0 if batching.fixed else batching.limit), reshape=None)


def _as_configured(spec: TensorSpec, max_batch_size: int) -> TensorSpec:
    """A config leaves out the batch axis, and has no empty dims."""
    dims = spec.dims[1:] if max_batch_size else spec.dims
    return replace(spec, dims=dims or (1,), reshape=None if dims or not max_batch_size else ())
