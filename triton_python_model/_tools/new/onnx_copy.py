"""The copy of an ONNX network that `new` writes, and changes to its graph."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from triton_python_model._local.repository.onnx_file import (
    external_files,
    opset_of,
    parts,
    read_model,
)
from triton_python_model._tensors import Array
from triton_python_model.errors import ConfigError

Edit = Callable[[Any], None]  # It changes an onnx.ModelProto in place.
_FIRST_OPSET_THAT_BROADCASTS = 7


@dataclass(frozen=True)
class Normalisation:
    """From UINT8 pixels, HWC and RGB, to a network's input."""

    is_channels_first: bool
    is_bgr: bool
    divide_by: float
    mean: Sequence[float]  # This and `std` are in the network's order of channels.
    std: Sequence[float]


def state_rank(model: Any, name: str, rank: int) -> None:
    """Give an output a shape of free sizes. NVIDIA's backend refuses one that has none."""
    output = next(output for output in model.graph.output if output.name == name)
    output.type.tensor_type.ClearField("shape")
    for _ in range(rank):
        output.type.tensor_type.shape.dim.add()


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


def take_uint8(model: Any, old_name: str, new_name: str, how: Normalisation) -> None:
    """Replace an input by a UINT8 one. The new nodes end in its name, so no other node changes."""
    from onnx import TensorProto, helper

    if opset_of(model) < _FIRST_OPSET_THAT_BROADCASTS:
        raise ConfigError(f"--uint8 needs opset {_FIRST_OPSET_THAT_BROADCASTS} or later")
    image = next(item for item in model.graph.input if item.name == old_name)
    tensor = image.type.tensor_type
    steps = _steps(how, len(tensor.shape.dim), tensor.elem_type)

    latest = new_name
    for index, (operator, operand, attributes) in enumerate(steps):
        name, inputs = f"{new_name}/{index}", [latest]
        if operand is not None:
            inputs.append(f"{name}/operand")
            add_constant(model, inputs[-1], operand)
        latest = old_name if index == len(steps) - 1 else name
        node = helper.make_node(operator, inputs, [latest], name, **attributes)
        model.graph.node.insert(index, node)

    image.name, tensor.elem_type = new_name, TensorProto.UINT8
    if how.is_channels_first:
        tensor.shape.dim.append(tensor.shape.dim.pop(-3))


def add_constant(model: Any, name: str, values: Array) -> None:
    from onnx import helper, numpy_helper

    tensor = numpy_helper.from_array(values, name)
    model.graph.initializer.append(tensor)
    if model.ir_version < 4:  # Until then, each initializer had to be an input too.
        model.graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))


def _steps(how: Normalisation, rank: int, float_type: int) -> list[tuple[str, Any, dict[str, Any]]]:
    """Each operator, its constant and its attributes. The arithmetic is that of `pre`."""
    from onnx import TensorProto

    steps: list[tuple[str, Any, dict[str, Any]]] = [("Cast", None, {"to": TensorProto.FLOAT})]
    if how.is_channels_first:
        steps.append(("Transpose", None, {"perm": [0, 3, 1, 2] if rank == 4 else [2, 0, 1]}))
    if how.is_bgr:
        channel_axis = rank - 3 if how.is_channels_first else rank - 1
        steps.append(("Gather", np.array([2, 1, 0], np.int64), {"axis": channel_axis}))
    per_channel = (-1, 1, 1) if how.is_channels_first else (-1,)
    arithmetic = (("Div", [how.divide_by], 1), ("Sub", how.mean, 0), ("Div", how.std, 1))
    for operator, values, neutral in arithmetic:
        if set(values) != {neutral}:
            steps.append((operator, np.array(values, np.float32).reshape(per_channel), {}))
    if float_type != TensorProto.FLOAT:
        steps.append(("Cast", None, {"to": float_type}))
    return steps


_MODEL_FILE = "model.onnx"


def copy_network(file: Path, version_folder: Path, edits: Sequence[Edit] = ()) -> None:
    """The graph, and any files that hold its weights."""
    version_folder.mkdir(parents=True, exist_ok=True)
    model = read_model(file)
    others = [o for o in model.graph.output if not o.type.HasField("tensor_type")]
    if edits or others:
        for output in others:  # NVIDIA's backend refuses a file with a sequence or a map.
            model.graph.output.remove(output)
        for edit in edits:
            edit(model)
        (version_folder / _MODEL_FILE).write_bytes(model.SerializeToString())
    else:
        shutil.copyfile(file, version_folder / _MODEL_FILE)
    for name in external_files(file):
        if (version_folder / name).exists():
            raise ConfigError(f"the weights are in {name}, which another file must be called")
        (version_folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file.parent / name, version_folder / name)
