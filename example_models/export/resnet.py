"""ResNets of any depth, from weights under torchvision's and timm's names."""

from __future__ import annotations

import numpy as np
import onnx

from example_models.export.graph import Graph


def classifier(graph: Graph) -> onnx.ModelProto:
    pooled = graph.op("GlobalAveragePool", backbone(graph, "pixels"))
    logits = graph.linear(graph.op("Flatten", pooled), "fc")
    return graph.finish({"pixels": ["batch", 3, 224, 224]}, {"logits": (logits, ["batch", 1000])})


def backbone(graph: Graph, x: str, prefix: str = "") -> str:
    x = graph.op("Relu", _conv(graph, x, f"{prefix}conv1", f"{prefix}bn1", stride=2))
    x = graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        index = 0
        while f"{prefix}layer{stage}.{index}.conv1.weight" in graph.weights:
            stride = 2 if stage > 1 and index == 0 else 1
            x = _block(graph, x, f"{prefix}layer{stage}.{index}", stride)
            index += 1
    return x


def _block(graph: Graph, x: str, name: str, stride: int) -> str:
    shortcut = x
    if f"{name}.downsample.0.weight" in graph.weights:
        shortcut = _conv(graph, x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    # The first 3 x 3 convolution has the stride: the second of three, or the first of two.
    strides = (1, stride, 1) if f"{name}.conv3.weight" in graph.weights else (stride, 1)
    for number, step in enumerate(strides, 1):
        x = _conv(graph, x, f"{name}.conv{number}", f"{name}.bn{number}", step)
        x = graph.op("Relu", x if number < len(strides) else graph.op("Add", x, shortcut))
    return x


def _conv(graph: Graph, x: str, conv: str, norm: str, stride: int) -> str:
    """A convolution with its batch normalisation folded in."""
    weights, kernel = graph.weights, graph.weights[f"{conv}.weight"]
    gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
    scaled, padding = kernel * gain[:, None, None, None], kernel.shape[-1] // 2
    return graph.op("Conv", x, scaled, bias, strides=[stride] * 2, pads=[padding] * 4)
