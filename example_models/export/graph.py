"""A small helper for writing an ONNX graph node by node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Dims = Sequence[int | str]


class Graph:
    """Values are the names of tensors. Anything else that an operator gets becomes a constant."""

    def __init__(self, weights: dict[str, Any]) -> None:
        self.weights = weights
        # Old enough for the ONNX Runtime in Triton 24.10.
        self._model = helper.make_model(
            helper.make_graph([], "network", [], []),
            ir_version=8,
            opset_imports=[helper.make_opsetid("", 17)],
        )

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        graph = self._model.graph
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        output = f"{kind}_{len(graph.node)}"
        graph.node.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"constant_{len(self._model.graph.initializer)}"
        self._model.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def linear(self, x: str, name: str) -> str:
        product = self.op("MatMul", x, self.weights[f"{name}.weight"].T)
        return self.op("Add", product, self.weights[f"{name}.bias"])

    def finish(
        self, inputs: Mapping[str, Dims], outputs: Mapping[str, tuple[str, Dims]]
    ) -> onnx.ModelProto:
        graph, kind = self._model.graph, onnx.TensorProto.FLOAT
        for name, dims in inputs.items():
            graph.input.append(helper.make_tensor_value_info(name, kind, dims))
        for name, (value, dims) in outputs.items():
            graph.node.append(helper.make_node("Identity", [value], [name]))
            graph.output.append(helper.make_tensor_value_info(name, kind, dims))
        return self._model
