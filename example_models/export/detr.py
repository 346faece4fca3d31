"""DETR (Carion et al., 2020), from weights under transformers' names, for images of any size."""

from __future__ import annotations

import numpy as np
import onnx

from example_models.export.graph import Graph
from example_models.export.resnet import backbone

WIDTH, HEADS, LAYERS = 256, 8, 6


def detector(graph: Graph) -> onnx.ModelProto:
    op, weights = graph.op, graph.weights
    features = backbone(graph, "pixels", "model.backbone.conv_encoder.model.")
    projection = [weights[f"model.input_projection.{part}"] for part in ("weight", "bias")]
    features = op("Conv", features, *projection)
    places = _positions(graph, features)
    memory = op("Transpose", op("Reshape", features, [0, WIDTH, -1]), perm=[0, 2, 1])
    for layer in (f"model.encoder.layers.{index}" for index in range(LAYERS)):
        memory = _attend(graph, f"{layer}.self_attn", memory, places, memory, places)
        memory = _feed_forward(graph, layer, memory)

    query_weights = weights["model.query_position_embeddings.weight"][None]
    queries, x = graph.constant(query_weights), graph.constant(np.zeros_like(query_weights))
    for layer in (f"model.decoder.layers.{index}" for index in range(LAYERS)):
        x = _attend(graph, f"{layer}.self_attn", x, queries, x, queries)
        x = _attend(graph, f"{layer}.encoder_attn", x, queries, memory, places)
        x = _feed_forward(graph, layer, x)
    x = _norm(graph, "model.decoder.layernorm", x)

    logits = graph.linear(x, "class_labels_classifier")
    for index in range(3):
        x = op(
            "Relu" if index < 2 else "Sigmoid", graph.linear(x, f"bbox_predictor.layers.{index}")
        )
    return graph.finish(
        {"pixels": ["batch", 3, "height", "width"]},
        {"logits": (logits, ["batch", 100, 92]), "pred_boxes": (x, ["batch", 100, 4])},
    )


def _positions(graph: Graph, features: str) -> str:
    """Sines and cosines of each cell's row, then of its column: (1, cells, WIDTH)."""
    op = graph.op
    size = op("Shape", features, start=2)
    ones = op("Unsqueeze", op("Expand", 1.0, size), [2])
    index = np.arange(WIDTH // 2)
    frequencies, phases = 2 * np.pi / 10000 ** (4 * (index // 2) / WIDTH), index % 2 * np.pi / 2
    waves = []
    for axis in (0, 1):
        counts = op("CumSum", ones, axis)
        fractions = op("Div", counts, op("Add", op("ReduceMax", counts), 1e-6))
        waves.append(op("Sin", op("Add", op("Mul", fractions, frequencies), phases)))
    return op("Reshape", op("Concat", *waves, axis=2), [1, -1, WIDTH])


def _attend(graph: Graph, name: str, x: str, x_places: str, source: str, places: str) -> str:
    op = graph.op

    def heads(values: str, part: str, order: list[int]) -> str:
        projected = graph.linear(values, f"{name}.{part}_proj")
        return op("Transpose", op("Reshape", projected, [0, 0, HEADS, WIDTH // HEADS]), perm=order)

    query = op("Mul", heads(op("Add", x, x_places), "q", [0, 2, 1, 3]), (WIDTH / HEADS) ** -0.5)
    key = heads(op("Add", source, places), "k", [0, 2, 3, 1])
    mixed = op("MatMul", op("Softmax", op("MatMul", query, key)), heads(source, "v", [0, 2, 1, 3]))
    joined = op("Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    total = op("Add", x, graph.linear(joined, f"{name}.out_proj"))
    return _norm(graph, f"{name}_layer_norm", total)


def _feed_forward(graph: Graph, layer: str, x: str) -> str:
    hidden = graph.op("Relu", graph.linear(x, f"{layer}.fc1"))
    total = graph.op("Add", x, graph.linear(hidden, f"{layer}.fc2"))
    return _norm(graph, f"{layer}.final_layer_norm", total)


def _norm(graph: Graph, name: str, x: str) -> str:
    weights = graph.weights
    return graph.op("LayerNormalization", x, weights[f"{name}.weight"], weights[f"{name}.bias"])
