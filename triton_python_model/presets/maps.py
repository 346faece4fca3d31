"""Networks that give one number for each pixel: a matte, or depth."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from triton_python_model import Context, Inputs, Setting
from triton_python_model.errors import ResultError
from triton_python_model.ops.scores import finite, probabilities, sigmoid
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Array, Shape
from triton_python_model.task.depth import Depth, PostDepthModel
from triton_python_model.task.matte import Matte, PostMatteModel

_EXPECTED = kit.Expected(1, "one channel of floats that spans the input, such as [1, h, w]")


class ImageMatte(PostMatteModel):
    """Takes one channel of alpha that spans the input. Set `sigmoid` to true if it holds logits."""

    sigmoid = Setting(bool, False)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, _fits)

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Matte:
        alpha = _plane(self, inputs)
        if self.sigmoid:
            alpha = sigmoid(finite(alpha, "the matte"))
        elif _is_alpha(alpha):
            alpha = alpha.clip(0, 1)
        else:  # This raises, and says why.
            probabilities(alpha, "the matte")
        return Matte(alpha=kit.geometry_of(context).map_to_image(alpha, fill=0))


class ImageDepth(PostDepthModel):
    """Takes one channel of depth that spans the input, and keeps its units: metres or relative."""

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, _fits)

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Depth:
        plane = _plane(self, inputs)
        plane = np.where(np.isinf(plane), np.nan, plane)  # Some give that for the sky.
        return Depth(values=kit.geometry_of(context).map_to_image(plane))


def _plane(model: Any, inputs: Inputs) -> Array:
    (tensor,) = kit.tensors_of(model, inputs)
    if tensor.dtype.kind != "f" or tensor.squeeze().ndim != 2:
        raise ResultError(str(_EXPECTED.misfit(tensor.shape)))
    return tensor.squeeze()


def _is_alpha(values: Array) -> bool:
    """Whether values are about 0 to 1. A cubic filter in the graph overshoots at edges."""
    return bool(-0.25 <= values.min() <= values.max() <= 1.25)


def _fits(shape: Shape) -> bool:
    sizes = [size for size in shape if size != 1]
    return len(sizes) >= 2 >= len(sizes) - sizes.count(-1)


def _only_map(network: kit.Network) -> kit.Tensor | None:
    output = network.outputs[0]
    sides = tuple(size for size in output.shape if size != 1)
    if len(network.outputs) != 1 or network.task or not (output.is_float and _fits(sides)):
        return None
    return output if -1 in sides or kit.spans_input(sides, network.input_size) else None


def _pixels(network: kit.Network) -> kit.Settings:
    usual = kit.preprocessing_from(kit.ASSUMED, size=network.input_size, antialias=False)
    return kit.stated_preprocessing(network) or usual


def _read_matte(network: kit.Network) -> kit.Reading | None:
    """Read a matte, but give no evidence: masks, depth and text maps look the same."""
    if (output := _only_map(network)) is None:
        return None
    are_logits = not all(map(_is_alpha, network.values))
    # The logits of a background lie far below 0.
    if are_logits and network.values[0].min() > -1 and "sigmoid" not in network.chosen:
        return None
    source = kit.ASSUMED if output.values is None else kit.TRIAL
    settings = _pixels(network) | kit.settings_from(source, sigmoid=are_logits)
    return kit.Reading(None, [output], settings)


def _read_depth(network: kit.Network) -> kit.Reading | None:
    if (output := _only_map(network)) is None:
        return None
    evidence = None
    if network.stated("task") == "depth":
        evidence = "its metadata has the task depth"
    elif "ForDepthEstimation" in network.architecture:
        evidence = f"config.json has the architecture {network.architecture}"
    return kit.Reading(evidence, [output], _pixels(network))


MATTE = kit.Preset("a matte, for removing the background", ImageMatte, _EXPECTED.text, _read_matte)
DEPTH = kit.Preset("a depth map", ImageDepth, _EXPECTED.text, _read_depth)
