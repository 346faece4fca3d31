"""Making the batch axis dynamic in a graph exported for one image. A test run then checks it."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from triton_python_model._repository.onnx_file import add_constant, unused_name
from triton_python_model.errors import ConfigError

# What these do depends on the values, so a few photos prove nothing about the next.
_UNPROVABLE = {"NonMaxSuppression", "NonZero", "Compress", "Unique", "If", "Loop", "Scan"}


def free_batch(model: Any) -> None:
    """Replace the batch size of 1 in the inputs, the outputs and some nodes' constants."""
    graph = model.graph
    if found := _UNPROVABLE & {node.op_type for node in graph.node}:
        raise ConfigError(f"a test run cannot verify that for a graph with {min(found)}")
    rewriter = _Rewriter(model)
    inputs = [item for item in graph.input if item.name not in rewriter.constants]
    for described in (*inputs, *graph.output):
        for first in described.type.tensor_type.shape.dim[:1]:
            if first.dim_value == 1:
                first.dim_param = "batch"
    del graph.value_info[:]

    rules = {"Reshape": rewriter.reshape, "Resize": rewriter.resize, "Concat": rewriter.concat}
    batched = {item.name for item in inputs}
    for node in graph.node:
        sources = [name for name in node.input if name in batched]
        if sources and node.op_type != "Shape":
            batched.update(node.output)
            if rule := rules.get(node.op_type):
                rule(node, sources[0])
        rewriter.nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(rewriter.nodes)


class _Rewriter:
    """Each rule gets a node and one of its inputs that has the batch. It may add `nodes`."""

    def __init__(self, model: Any) -> None:
        self._model, prefix = model, unused_name(model, "free_batch")
        self._names = (f"{prefix}/{number}" for number in count())
        self.nodes: list[Any] = []
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in model.graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t

    def reshape(self, node: Any, source: str) -> None:
        """Keep the target shape constant, so that a runtime still knows the other sizes."""
        if not (shape := self._shape_in(node.input[-1])):
            return
        if shape[0] > 0 and -1 not in shape:
            node.input[-1] = self._constant([-1, *shape[1:]])
        elif shape[0] == 1:
            node.input[-1] = self._constant([0, *shape[1:]])
            del node.attribute[:]  # Without `allowzero`, a 0 keeps the input's size.

    def resize(self, node: Any, source: str) -> None:
        if (sizes := self._shape_in(node.input[-1]))[:1] == [1]:
            node.input[-1] = self._with_batch_of(source, sizes[1:])

    def concat(self, node: Any, source: str) -> None:
        """A constant that joins each image, as a transformer's class token does, is repeated."""
        (axis,) = node.attribute
        for place, name in enumerate(node.input):
            dims = self.constants[name].dims if name in self.constants else []
            if axis.i != 0 and len(dims) > 1 and dims[0] == 1:
                shape = self._with_batch_of(source, dims[1:])
                node.input[place] = self._node("Expand", name, shape)

    def _shape_in(self, name: str) -> list[int]:
        """The values of a constant list of integers. For any other tensor, it is empty."""
        from onnx import TensorProto, numpy_helper

        tensor = self.constants.get(name)
        if not tensor or tensor.data_type != TensorProto.INT64 or tensor.external_data:
            return []
        return list(numpy_helper.to_array(tensor).flat)

    def _with_batch_of(self, source: str, rest: Sequence[int]) -> str:
        batch = self._node("Gather", self._node("Shape", source), self._constant([0]))
        return self._node("Concat", batch, self._constant(rest), axis=0)

    def _constant(self, values: Sequence[int]) -> str:
        add_constant(self._model, name := next(self._names), np.array(values, np.int64))
        return name

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        from onnx import helper

        name = next(self._names)
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name
