"""Opening an ONNX file, and describing it as a config would."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from triton_python_model._local.repository.folders import pointer_fault
from triton_python_model._text import native_path
from triton_python_model.backend.config import ModelConfig
from triton_python_model.errors import ConfigError, needs_extra

_TYPES = {"FLOAT": "FP32", "FLOAT16": "FP16", "DOUBLE": "FP64", "BFLOAT16": "BF16"}


def open_session(path: str | os.PathLike[str], *, optimize: bool = True) -> Any:
    with needs_extra("onnx"):
        import onnxruntime

    if not os.path.isfile(native_path(path)):
        raise ConfigError(f"there is no file {path}")
    if fault := pointer_fault(Path(os.fsdecode(native_path(path))), path):
        raise ConfigError(fault)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Idle threads that spin would take the cores from pre- and post-processing.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base.
        raise ConfigError(f"ONNX Runtime cannot load {path}: {error}") from error


def describe_network(session: Any) -> ModelConfig:
    """The file's tensors, batch axis included, with its metadata as parameters."""
    metadata = session.get_modelmeta().custom_metadata_map
    return ModelConfig.from_dict(
        {
            "input": [_tensor(node) for node in session.get_inputs()],
            "output": [_tensor(node) for node in session.get_outputs()],
            "parameters": {key: {"string_value": value} for key, value in metadata.items()},
        }
    )


def read_model(path: Path) -> Any:
    """The file as an `onnx.ModelProto`. Weights that are in other files stay there."""
    with needs_extra("onnx"):
        import onnx
        from google.protobuf.message import DecodeError

    try:
        return onnx.load_model(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise ConfigError(f"{path} is not an ONNX file: {error}") from error


def parts(message: Any, kind: str) -> Iterator[Any]:
    """All of a kind, such as "TensorProto": in the graph, its nodes' attributes and subgraphs."""
    if message.DESCRIPTOR.name == kind:
        yield message
    if message.DESCRIPTOR.name != "TensorProto":  # Listing its fields would copy its weights.
        for field, value in message.ListFields():
            if field.message_type:
                for part in value if hasattr(value, "extend") else [value]:
                    yield from parts(part, kind)


def last_operators(model: Any) -> dict[str, str]:
    """For each tensor, the operator that last changed its values, and not only their shape."""
    keeping = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast"}
    found: dict[str, str] = {}
    for node in model.graph.node:  # A node comes after those that feed it.
        operator = found.get(node.input[0], "") if node.op_type in keeping else node.op_type
        found |= dict.fromkeys(node.output, operator)
    return found


def opset_of(model: Any) -> int:
    """The version of the standard operators, or 0 if it uses none."""
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    return int(max(versions, default=0))


def external_files(path: Path) -> set[str]:
    """The files that hold the network's weights, by their paths from its folder."""
    tensors = parts(read_model(path), "TensorProto")
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    names = {entry.value for entry in entries if entry.key == "location"}
    if outside := [name for name in names if os.path.isabs(name) or ".." in Path(name).parts]:
        raise ConfigError(f"{path} keeps weights outside its own folder, in {outside[0]}")
    return names


def has_dynamic_batch(network: ModelConfig) -> bool:
    specs = (*network.inputs.values(), *network.outputs.values())
    return all(spec.dims[:1] == (-1,) for spec in specs)


def _tensor(node: Any) -> dict[str, Any]:
    kind = node.type.removeprefix("tensor(").removesuffix(")").upper()
    return {
        "name": node.name,
        "data_type": f"TYPE_{_TYPES.get(kind, kind)}",
        "dims": [size if isinstance(size, int) else -1 for size in node.shape],
    }
