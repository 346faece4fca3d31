"""The work that `--uint8` and `--device gpu` move from the Python models into the graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from triton_python_model._repository.examples.fitting import Example, as_levels
from triton_python_model._repository.examples.recipes import NORMALISING
from triton_python_model._repository.network import Batching, Signature, texts_of
from triton_python_model._repository.onnx_file import (
    Edit,
    add_constant,
    add_metadata,
    opset_of,
    parts,
    read_model,
    unused_name,
)
from triton_python_model._repository.settings import FUNCTION
from triton_python_model._tensors import Shape
from triton_python_model.backend.config import TensorSpec
from triton_python_model.errors import ConfigError
from triton_python_model.parameters import ParameterResolver
from triton_python_model.preprocess import PreImageModel
from triton_python_model.preprocess.pixels_output import check_normalisation
from triton_python_model.presets.kit import ClassScores, Reading, Settings, Tensor, settings_from
from triton_python_model.presets.kit.picking import BEST_CLASS_COLUMNS
from triton_python_model.presets.kit.preset import ALL_METADATA

_FIRST_OPSET_THAT_BROADCASTS = 7
# From these opsets on, the operator takes its list as an input, and not as an attribute.
_LIST_IS_AN_INPUT = {"Split": 13, "ReduceSum": 13, "ReduceMax": 18}
_Step = tuple[str, Any, dict[str, Any]]


@dataclass(frozen=True)
class Served:
    """A network, and all that a repository's files say of it."""

    file: Path
    signature: Signature
    reading: Reading
    settings: Settings
    batching: Batching
    examples: Sequence[Example] = ()
    graph_edits: Sequence[Edit] = ()  # Applied to a copy of the file, they give `signature`.
    notes: Sequence[str] = ()  # For the user: what the layout has changed.
    function_files: Mapping[str, bytes] = field(default_factory=dict)  # Of its `input_function`.

    def with_note(self, note: str, **changes: Any) -> "Served":
        return replace(self, notes=[*self.notes, note], **changes)


class GraphEdit(ABC):
    flag: str
    key: str  # In the metadata of a graph that has this edit. Its value says what was done.

    @abstractmethod
    def apply(self, network: Served) -> Served:
        """The network with this edit, or with a note that says why it has none."""

    @abstractmethod
    def undo(self, settings: Settings, done: str) -> Settings:
        """The settings of the original network. `done` is the edited one's value of `key`."""


class Uint8Pixels(GraphEdit):
    """The graph takes HWC and RGB bytes, and normalises them."""

    flag, key = "--uint8", "preprocessing_in_graph"

    def apply(self, network: Served) -> Served:
        signature, image = network.signature, network.signature.image
        if image.data_type == "TYPE_UINT8":
            return network.with_note("The network takes UINT8 already, so --uint8 changes nothing.")
        if FUNCTION in network.settings:
            note = "Its pixels are sent as your function gives them, and not as UINT8."
            return network.with_note(note)
        texts = texts_of(network.settings)
        values = dict(ParameterResolver(PreImageModel(), texts).defaults)
        check_normalisation(values["divide_by"], values["mean"], values["std"], signature.channels)

        is_grey = values["channel_order"] == "grey"
        moving = NORMALISING if is_grey else ("channel_order", *NORMALISING)
        moved = " ".join(f"{name}={texts[name]}" for name in moving if name in texts)
        settings = {name: choice for name, choice in network.settings.items() if name not in moving}
        settings |= settings_from(self.flag, layout="hwc", divide_by=1)
        order = slice(None, None, -1 if _is_bgr(signature, values) else 1)
        if values["pad_value"][order] != values["pad_value"]:  # It follows what `pre` sends.
            settings |= settings_from(self.flag, pad_value=values["pad_value"][order])

        name = unused_name(read_model(network.file), f"{image.name}_uint8")
        dims = (*image.dims[:-3], *signature.size, signature.channels)
        edit = partial(_take_uint8, new_name=name, signature=signature, values=values)
        record = partial(add_metadata, key=self.key, value=moved)
        examples = [replace(e, planes=as_levels(e.planes, values)[order]) for e in network.examples]
        return network.with_note(
            f"The graph takes UINT8 pixels, and has {moved}; to change those, run new again.",
            signature=replace(signature, image=TensorSpec(name, "TYPE_UINT8", dims)),
            # ultralytics' client would read the usual parameters, and then send floats.
            reading=replace(network.reading, network_parameters={self.key: moved}),
            settings=settings,
            examples=examples,
            graph_edits=[*network.graph_edits, edit, record],
        )

    def undo(self, settings: Settings, done: str) -> Settings:
        before = {key: c for key, c in settings.items() if key not in ("layout", "divide_by")}
        moved = dict(pair.split("=", 1) for pair in done.split() if "=" in pair)
        if moved.get("channel_order") == "bgr" and (pad := before.get("pad_value")):
            before["pad_value"] = pad._replace(value=",".join(pad.value.split(",")[::-1]))
        return before | settings_from("", **moved)


class BestClass(GraphEdit):
    """Of each candidate's class scores, only the best leaves the graph."""

    flag, key = "--device gpu", "reduction_in_graph"

    def apply(self, network: Served) -> Served:
        reading, signature = network.reading, network.signature
        scores = reading.class_scores
        if scores is None or scores.count <= BEST_CLASS_COLUMNS:
            note = "Its outputs stay whole: they have no table of class scores to reduce."
            return network.with_note(note)

        def reduced(shape: Shape) -> Shape:
            sizes = list(shape)
            if sizes[scores.axis] != -1:
                sizes[scores.axis] += BEST_CLASS_COLUMNS - scores.count
            return tuple(sizes)

        name, done = scores.output.name, f"the best of {scores.count} classes"
        spec = TensorSpec(name, "TYPE_FP32", reduced(signature.outputs[name].dims))
        tensor = Tensor(name, "TYPE_FP32", reduced(scores.output.shape))
        outputs = [tensor if output.name == name else output for output in reading.outputs]
        # ultralytics' client would read the usual parameters, and then misread the head.
        parameters = {k: v for k, v in reading.network_parameters.items() if k != ALL_METADATA}
        edit = partial(_keep_best_class, scores=scores)
        record = partial(add_metadata, key=self.key, value=done)
        return network.with_note(
            f"For each candidate, the network sends only {done}.",
            signature=replace(signature, outputs={**signature.outputs, name: spec}),
            reading=replace(reading, outputs=outputs, network_parameters=parameters),
            settings=network.settings | settings_from(self.flag, best_class_of=scores.count),
            graph_edits=[*network.graph_edits, edit, record],
        )

    def undo(self, settings: Settings, done: str) -> Settings:
        return {key: choice for key, choice in settings.items() if key != "best_class_of"}


UINT8, BEST_CLASS = EDITS = (Uint8Pixels(), BestClass())


def _is_bgr(signature: Signature, values: Mapping[str, Any]) -> bool:
    return bool(values["channel_order"] == "bgr" and signature.channels == 3)


def _take_uint8(model: Any, new_name: str, signature: Signature, values: Mapping[str, Any]) -> None:
    """Replace an input by a UINT8 one. The new nodes end in its name, so no other node changes."""
    from onnx import TensorProto, helper

    if opset_of(model) < _FIRST_OPSET_THAT_BROADCASTS:
        raise ConfigError(f"--uint8 needs opset {_FIRST_OPSET_THAT_BROADCASTS} or later")
    old_name = signature.image.name
    image = next(item for item in model.graph.input if item.name == old_name)
    tensor = image.type.tensor_type
    steps = _steps(signature, values, tensor.elem_type)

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
    if signature.is_channels_first:
        tensor.shape.dim.append(tensor.shape.dim.pop(-3))


def _steps(signature: Signature, values: Mapping[str, Any], float_type: int) -> list[_Step]:
    """Each operator, its constant and its attributes. The arithmetic is that of `pre`."""
    from onnx import TensorProto

    rank = len(signature.image.dims)
    steps: list[_Step] = [("Cast", None, {"to": TensorProto.FLOAT})]
    if signature.is_channels_first:
        steps.append(("Transpose", None, {"perm": [0, 3, 1, 2] if rank == 4 else [2, 0, 1]}))
    if _is_bgr(signature, values):
        channel_axis = rank - 3 if signature.is_channels_first else rank - 1
        steps.append(("Gather", np.array([2, 1, 0], np.int64), {"axis": channel_axis}))
    per_channel = (-1, 1, 1) if signature.is_channels_first else (-1,)
    for operator, name, neutral in (("Div", "divide_by", 1), ("Sub", "mean", 0), ("Div", "std", 1)):
        if ((operand := np.float32(values[name]).reshape(per_channel)) != neutral).any():
            steps.append((operator, operand, {}))
    if float_type != TensorProto.FLOAT:
        steps.append(("Cast", None, {"to": float_type}))
    return steps


def _keep_best_class(model: Any, scores: ClassScores) -> None:
    """Replace the class scores with the best score, its class, and their sum, to show a NaN."""
    from onnx import TensorProto, helper

    name, shape = scores.output.name, scores.output.shape
    axis, prefix = scores.axis % len(shape), unused_name(model, "best_class")

    def node(operator: str, *inputs: str, count: int = 1, **attributes: Any) -> list[str]:
        own = f"{prefix}/{len(model.graph.node)}"
        if opset_of(model) >= _LIST_IS_AN_INPUT.get(operator, np.inf):
            values = attributes.pop("split" if operator == "Split" else "axes")
            add_constant(model, f"{own}/list", np.array(values, np.int64))
            inputs += (f"{own}/list",)
        outputs = [f"{own}/{index}" for index in range(count)]
        model.graph.node.append(helper.make_node(operator, inputs, outputs, own, **attributes))
        return outputs

    # The output keeps its name, so the whole table gets another.
    for other in parts(model, "NodeProto"):
        for names in (other.input, other.output):
            names[:] = [prefix if item == name else item for item in names]
    for described in model.graph.value_info:
        described.name = prefix if described.name == name else described.name

    sizes = [scores.start, scores.count, shape[axis] - scores.start - scores.count]
    sizes, place = [size for size in sizes if size], int(scores.start > 0)
    table = node("Cast", prefix, to=TensorProto.FLOAT)
    columns = node("Split", *table, count=len(sizes), axis=axis, split=sizes)
    columns[place : place + 1] = [
        *node("ReduceMax", columns[place], axes=[axis]),
        *node("Cast", *node("ArgMax", columns[place], axis=axis), to=TensorProto.FLOAT),
        *node("ReduceSum", columns[place], axes=[axis]),
    ]
    model.graph.node.append(helper.make_node("Concat", columns, [name], f"{prefix}/", axis=axis))

    tensor = next(output for output in model.graph.output if output.name == name).type.tensor_type
    tensor.elem_type = TensorProto.FLOAT
    if len(tensor.shape.dim) > axis and tensor.shape.dim[axis].HasField("dim_value"):
        tensor.shape.dim[axis].dim_value += BEST_CLASS_COLUMNS - scores.count
