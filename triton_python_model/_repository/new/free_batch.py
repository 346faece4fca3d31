"""Freeing the batch of a graph that was exported for one image. Only a trial shows if it worked."""

from typing import Any

import numpy as np

from triton_python_model._repository.onnx_file import add_constant, unused_name
from triton_python_model._tensors import Array
from triton_python_model.errors import ConfigError

# What these do depends on the values, so a few photos prove nothing about the next.
_UNPROVABLE = {"NonMaxSuppression", "NonZero", "Compress", "Unique", "If", "Loop", "Scan"}
_LARGEST_SHAPE = 8


def free_batch(model: Any) -> None:
    """The 1 stands in the inputs, the outputs, and the constants that nodes take for a shape."""
    from onnx import helper

    graph, prefix = model.graph, unused_name(model, "free_batch")
    if found := _UNPROVABLE & {node.op_type for node in graph.node}:
        raise ConfigError(f"it has {found.pop()}")
    constants = {tensor.name: tensor for tensor in graph.initializer}
    inputs = [item for item in graph.input if item.name not in constants]
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
    for described in (*inputs, *graph.output):
        for first in described.type.tensor_type.shape.dim[:1]:
            if first.dim_value == 1:
                first.dim_param = "batch"
    del graph.value_info[:]

    nodes, names = [], (f"{prefix}/{number}" for number in range(2**31))

    def constant(values: Any) -> str:
        add_constant(model, name := next(names), np.array(values, np.int64))
        return name

    def added(operator: str, *operands: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, operands, [name := next(names)], **attributes))
        return name

    def with_batch_of(tensor: str, rest: Any) -> str:
        batch = added("Gather", added("Shape", tensor), constant([0]))
        return added("Concat", batch, constant(rest), axis=0)

    of_the_image = {item.name for item in inputs}
    for node in graph.node:
        if sources := [name for name in node.input if name in of_the_image]:
            of_the_image.update(node.output)
            shape = _shape_in(constants.get(node.input[-1]))
            if node.op_type == "Reshape" and shape[0] > 0 and -1 not in shape:
                node.input[-1] = constant([-1, *shape[1:]])
            elif node.op_type == "Reshape" and shape[0] == 1:
                node.input[-1] = constant([0, *shape[1:]])  # A 0 keeps the input's size.
                del node.attribute[:]  # Unless `allowzero` is set.
            elif node.op_type == "Resize" and shape[0] == 1:
                node.input[-1] = with_batch_of(sources[0], shape[1:])
            elif node.op_type == "Concat" and node.attribute[0].i:
                for place, name in enumerate(node.input):  # Such as a transformer's class token.
                    if name in constants and (dims := constants[name].dims)[1:] and dims[0] == 1:
                        rows = with_batch_of(sources[0], dims[1:])
                        node.input[place] = added("Expand", name, rows)
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


def _shape_in(tensor: Any) -> Array:
    """Its values if they can be a shape, and otherwise [0]."""
    from onnx import TensorProto, numpy_helper

    is_list = tensor and len(tensor.dims) == 1 and 0 < tensor.dims[0] <= _LARGEST_SHAPE
    if is_list and tensor.data_type == TensorProto.INT64 and not tensor.external_data:
        return np.asarray(numpy_helper.to_array(tensor))
    return np.zeros(1)
