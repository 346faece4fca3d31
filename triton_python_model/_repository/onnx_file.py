"""Reading an ONNX file's graph, and writing the copy that a repository holds."""

import filecmp
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from triton_python_model._tensors import Array, Shape
from triton_python_model.errors import ConfigError, needs_extra
from triton_python_model.presets.kit import Network, class_names

Edit = Callable[[Any], None]  # It changes an onnx.ModelProto in place.
MODEL_FILE = "model.onnx"
RECORD = "stated_names.json"  # Beside the weights: the class names that they had when copied.
# Probabilities that go through one of these are still probabilities.
_PASSING_ON = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split"),
    *("Gather", "Cast", "QuantizeLinear", "DequantizeLinear", "Resize", "Upsample"),
}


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
    """Yield each message of a kind, such as "TensorProto", even in attributes and subgraphs."""
    if message.DESCRIPTOR.name == kind:
        yield message
    if message.DESCRIPTOR.name != "TensorProto":  # Listing its fields would copy its weights.
        for field, value in message.ListFields():
            if field.message_type:
                for part in value if hasattr(value, "extend") else [value]:
                    yield from parts(part, kind)


def last_operators(model: Any) -> dict[str, str]:
    """For each tensor, the operator that last changed what its values mean."""
    found: dict[str, str] = {}
    for node in model.graph.node:  # A node comes after those that feed it.
        operator = node.op_type.removeprefix("QLinear")
        if operator in _PASSING_ON or operator == "Concat":
            sources = {found.get(n, "") for n in node.input[: None if operator == "Concat" else 1]}
            operator = sources.pop() if len(sources) == 1 else operator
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


def have_same_weights(first: Path, second: Path) -> bool:
    """Whether two files have one graph, whatever shapes and metadata they declare."""
    if first == second:
        return True
    one, other = read_model(first).graph, read_model(second).graph
    if one.node != other.node or one.initializer != other.initializer:
        return False
    names = external_files(first)
    return len(filecmp.cmpfiles(first.parent, second.parent, names, shallow=False)[0]) == len(names)


def state_shape(model: Any, name: str, dims: Shape | None) -> None:
    """Declare an input's or an output's dims, where -1 is any size, or declare none."""
    for described in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        if described.name == name:
            described.type.tensor_type.ClearField("shape")
            for size in dims or ():
                described.type.tensor_type.shape.dim.add(dim_value=None if size == -1 else size)


def declared_shapes(model: Any) -> dict[str, Shape]:
    """The outputs' dims."""
    return {
        output.name: tuple(max(dim.dim_value, 0) or -1 for dim in output.type.tensor_type.shape.dim)
        for output in model.graph.output
    }


def inferred_shapes(model: Any) -> dict[str, Shape]:
    """The outputs' dims as the nodes give them, where they do. What the file declares is erased."""
    from onnx import shape_inference

    del model.graph.value_info[:]
    for output in model.graph.output:
        state_shape(model, output.name, None)
    return declared_shapes(shape_inference.infer_shapes(model, data_prop=True))


def free_input(model: Any, name: str, dims: Shape) -> None:
    """Declare an input anew, and the outputs as they then are."""
    state_shape(model, name, dims)
    for output, shape in inferred_shapes(model).items():
        state_shape(model, output, shape)


def add_metadata(model: Any, key: str, value: str) -> None:
    model.metadata_props.add(key=key, value=value)


def unused_name(model: Any, wanted: str) -> str:
    """A name that no tensor's or node's name begins with, so that it may also be a prefix."""
    nodes = list(parts(model, "NodeProto"))
    described = [*parts(model, "ValueInfoProto"), *parts(model, "TensorProto"), *nodes]
    taken = {item.name for item in described} | {name for node in nodes for name in node.output}
    while any(name.startswith(wanted) for name in taken):
        wanted += "_"
    return wanted


def add_constant(model: Any, name: str, values: Array) -> None:
    from onnx import helper, numpy_helper

    tensor = numpy_helper.from_array(values, name)
    model.graph.initializer.append(tensor)
    if model.ir_version < 4:  # Until then, each initializer had to be an input too.
        model.graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))


def copy_network(file: Path, version_folder: Path, edits: Sequence[Edit] = ()) -> None:
    """Copy the graph, with these edits, and its weights, and record its class names."""
    version_folder.mkdir(parents=True, exist_ok=True)
    model = read_model(file)
    if names := names_in({entry.key: entry.value for entry in model.metadata_props}):
        (version_folder / RECORD).write_text(json.dumps(names), encoding="utf-8")
    others = [o for o in model.graph.output if not o.type.HasField("tensor_type")]
    if edits or others:
        for output in others:  # NVIDIA's backend refuses a file with a sequence or a map.
            model.graph.output.remove(output)
        for edit in edits:
            edit(model)
        (version_folder / MODEL_FILE).write_bytes(model.SerializeToString())
    else:
        shutil.copyfile(file, version_folder / MODEL_FILE)
    for name in external_files(file):
        if (version_folder / name).exists():
            raise ConfigError(
                f"the weights are in {name}, but that name is needed for another file"
            )
        (version_folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file.parent / name, version_folder / name)


def names_in(metadata: Mapping[str, str]) -> list[str]:
    with suppress(ConfigError):  # `--labels` may have stood in for names that cannot be read.
        return list(class_names(Network(metadata=metadata), from_side_files=False).names)
    return []


def stated_names(weights: Path, *, as_recorded: bool = False) -> list[str]:
    if as_recorded and (record := weights.with_name(RECORD)).exists():
        try:
            return list(json.loads(record.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"{record} is damaged. To go on without it, delete it.") from error
    return names_in({entry.key: entry.value for entry in read_model(weights).metadata_props})
