"""`new --device gpu`: only each candidate's best class leaves the network's graph."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from triton_python_model._local.repository.onnx_file import opset_of, parts
from triton_python_model._tools.new.onnx_copy import add_constant, add_metadata, unused_name
from triton_python_model._tools.new.onnx_network import OnnxNetwork
from triton_python_model._tools.new.plan import Plan
from triton_python_model._tools.new.source import BEST_CLASS_IN_GRAPH
from triton_python_model.presets.kit import ClassScores, Tensor, settings_from
from triton_python_model.presets.kit.picking import BEST_CLASS_COLUMNS
from triton_python_model.presets.kit.preset import ALL_METADATA

# From these opsets on, the operator takes its list as an input, and not as an attribute.
_LIST_IS_AN_INPUT = {"Split": 13, "ReduceSum": 13, "ReduceMax": 18}


def reduced_outputs(plan: Plan) -> list[Tensor] | None:
    """The outputs as they would be. None if the preset offers no reduction, or nothing is saved."""
    scores = plan.reading.class_scores
    if scores is None or scores.count <= BEST_CLASS_COLUMNS:
        return None
    shape = list(scores.output.shape)
    shape[scores.axis] += BEST_CLASS_COLUMNS - scores.count
    reduced = Tensor(scores.output.name, "TYPE_FP32", tuple(shape))
    return [reduced if output.name == reduced.name else output for output in plan.reading.outputs]


def with_best_class(plan: Plan) -> tuple[Plan, str]:
    """The plan for the edited network, and a line that tells the user."""
    scores, outputs, network = plan.reading.class_scores, reduced_outputs(plan), plan.source
    if not (scores and outputs and isinstance(network, OnnxNetwork)):
        return plan, "Its outputs stay whole: they have no table of class scores to reduce."
    name, signature = scores.output.name, network.signature
    dims = list(signature.outputs[name].dims)
    if dims[scores.axis] != -1:
        dims[scores.axis] += BEST_CLASS_COLUMNS - scores.count
    spec = replace(signature.outputs[name], data_type="TYPE_FP32", dims=tuple(dims))
    edited = network.edited(
        replace(signature, outputs={**signature.outputs, name: spec}),
        partial(_keep_best_class, scores=scores),
        partial(add_metadata, key=BEST_CLASS_IN_GRAPH, value=f"the best of {scores.count} classes"),
    )
    # ultralytics' client would read the usual parameters, and then misread the head.
    for_client = {k: v for k, v in plan.reading.network_parameters.items() if k != ALL_METADATA}
    reading = replace(plan.reading, outputs=outputs, network_parameters=for_client)
    settings = plan.settings | settings_from("--device gpu", best_class_of=scores.count)
    line = f"{plan.names.network} sends only each candidate's best of {scores.count} classes."
    return replace(plan, source=edited, reading=reading, settings=settings), line


def _keep_best_class(model: Any, scores: ClassScores) -> None:
    """In place of the class scores: the best, its class, and their sum, in which a NaN shows."""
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
