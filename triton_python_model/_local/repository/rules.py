"""What Triton demands of one model before it loads it. Each rule yields faults with their fix."""

import math
from collections import Counter
from collections.abc import Iterator

from triton_python_model._local.repository.config import Json
from triton_python_model._local.repository.folders import ENSEMBLE, PYTHON, PYTORCH, ModelFolder
from triton_python_model._tensors import shapes_agree
from triton_python_model._text import pointer_fault
from triton_python_model.backend.config import ModelConfig, TensorSpec

THREADS = "intra_op_thread_count"  # A parameter of NVIDIA's ONNX Runtime backend.
OWN_LABELS_FROM = "26.02"  # The first release that refuses a label file from another folder.


def folder_faults(folder: ModelFolder) -> Iterator[str]:
    config, name = folder.config, folder.path.name
    if config["name"] != name:
        yield f"the config's name is {config['name']!r}. Make it {name!r}, as the folder is."
    if not folder.versions:
        (version, *_) = config.get("version_policy", {}).get("specific", {}).get("versions") or [1]
        yield (
            f"there is no version folder to serve. Create {name}/{version}, with a file such as "
            ".gitkeep in it, since Git drops an empty folder."
        )
    elif not folder.kind:
        yield 'the backend is not known. Add backend: "python", or another, to the config.'
    for version in folder.versions if config["default_model_filename"] else ():
        yield from _model_file_faults(folder, version)
    for output in config["output"]:
        if (file := output["label_filename"]) and not (folder.path / file).is_file():
            yield f"the label file {file!r} is missing. Its path starts at the folder {name}."


def stray_label_faults(folder: ModelFolder) -> Iterator[str]:
    for file in filter(None, (output["label_filename"] for output in folder.config["output"])):
        path = folder.path / file
        if path.is_file() and not path.resolve().is_relative_to(folder.path.resolve()):
            yield (
                f"the label file {file!r} is outside the folder {folder.path.name}, or a link that "
                f"leads out of it. Triton refuses that from {OWN_LABELS_FROM}. Copy the file there."
            )


def _model_file_faults(folder: ModelFolder, version: int) -> Iterator[str]:
    file = folder.model_file(version)
    shown = file.relative_to(folder.path.parent)
    # A network may have a file for each kind of GPU, and a PyTorch one may be Python code.
    has_another = folder.kind != PYTHON and bool(folder.config["cc_model_filenames"])
    has_another |= folder.kind == PYTORCH and file.with_name("model.py").exists()
    if not file.exists() and not has_another:
        yield f"{shown} is missing. Put the model's file there."
    elif fault := pointer_fault(file, shown):
        yield fault


def config_faults(config: Json) -> Iterator[str]:
    limit = config["max_batch_size"]
    if limit < 0:
        yield "max_batch_size is negative. Use 0 for no batch axis."
    for size in config.get("dynamic_batching", {}).get("preferred_batch_size", ()):
        if not 0 < size <= limit:
            yield f"preferred_batch_size has {size}. Keep it from 1 to max_batch_size, {limit}."
    if (config["platform"] == ENSEMBLE) != ("ensemble_scheduling" in config):
        yield 'platform: "ensemble" and ensemble_scheduling go together. Give both or neither.'
    if config["platform"] == ENSEMBLE and config["instance_group"]:
        yield "an ensemble has no instances. Move instance_group to its steps' configs."
    for side in ("input", "output"):
        specs = [TensorSpec.from_dict(entry) for entry in config[side]]
        for name, count in Counter(spec.name for spec in specs).items():
            if count > 1:
                yield f"{count} {side}s are named {name!r}. Give each its own name."
        for spec in specs:
            yield from (f"{side} {spec} {fault}" for fault in _tensor_faults(spec, limit))


def _tensor_faults(spec: TensorSpec, max_batch_size: int) -> Iterator[str]:
    if not spec.name:
        yield "has no name. Give it one."
    if spec.data_type == "TYPE_INVALID":
        yield "has no data_type. Add one, such as TYPE_FP32."
    if not spec.dims:
        yield "has no dims. For one value use dims: [1]."
    elif any(size < 1 and size != -1 for size in (*spec.dims, *spec.shape)):
        yield "has a size below 1. Use -1 for any size."
    elif math.prod(spec.dims) != math.prod(spec.shape) or (not spec.shape and not max_batch_size):
        yield f"cannot be reshaped to {list(spec.shape)}. Keep the number of values."


def network_faults(config: ModelConfig, network: ModelConfig) -> Iterator[str]:
    """Where a config contradicts its ONNX file, whose tensors are `network`'s."""
    if missing := [name for name in network.inputs if name not in config.inputs]:
        yield f"the config lacks the ONNX file's inputs {missing}. Add them."
    sides = (("input", config.inputs, network.inputs), ("output", config.outputs, network.outputs))
    for side, specs, actual_specs in sides:
        for spec in specs.values():
            actual = actual_specs.get(spec.name)
            if actual is None:
                yield f"the ONNX file has no {side} {spec.name!r}. Use one of {list(actual_specs)}."
            elif spec.data_type != actual.data_type:
                yield f"{side} {spec} is {actual.data_type} in the ONNX file. Use that type."
            elif not actual.dims:
                continue  # The file does not say.
            elif config.batched and actual.dims[0] != -1:
                yield (
                    f"{side} {spec.name!r} has the fixed shape {list(actual.dims)} in the ONNX "
                    "file. Set max_batch_size: 0 and give those dims, or export a dynamic batch."
                )
            elif not shapes_agree(shape := config.full(spec.shape), actual.dims) or any(
                ours == -1 != theirs for ours, theirs in zip(shape, actual.dims, strict=True)
            ):
                dims = list(actual.dims[config.batched :])
                yield f"{side} {spec} does not fit the ONNX file. Use dims {dims}."


def unsupported_outputs(network: ModelConfig) -> Iterator[str]:
    """NVIDIA's backend refuses outputs that are not tensors, even if the config omits them."""
    for name, spec in network.outputs.items():
        if "(" in spec.data_type:
            yield f"the ONNX file's output {name!r} is not a tensor. `new` and `update` omit it."


def native_backend_faults(config: ModelConfig, network: ModelConfig) -> Iterator[str]:
    """Dims that ONNX Runtime could serve, but that NVIDIA's backend for it refuses.

    The config must be free of `network_faults`.
    """
    sides = (("input", config.inputs, network.inputs), ("output", config.outputs, network.outputs))
    for side, specs, actual_specs in sides:
        for spec in specs.values():
            actual = actual_specs[spec.name]
            if not actual.dims:  # It takes a tensor of unknown rank for a scalar.
                if set(spec.shape) - {1}:
                    yield f"{side} {spec} has no shape in the ONNX file. Export it with one."
            elif side == "output" and config.full(spec.shape) != actual.dims:
                dims = list(actual.dims[config.batched :])
                yield f"output {spec} fixes a size that the ONNX file leaves free. Use dims {dims}."


def has_dynamic_batch(network: ModelConfig) -> bool:
    specs = (*network.inputs.values(), *network.outputs.values())
    return all(spec.dims[:1] == (-1,) for spec in specs)
