"""Reading an ONNX file's graph."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from triton_python_model.backend.config import ModelConfig
from triton_python_model.errors import ConfigError, needs_extra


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
