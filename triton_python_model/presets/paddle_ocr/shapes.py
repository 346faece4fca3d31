"""Padding inputs to a few fixed shapes, since a GPU plans its convolutions anew for each."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from triton_python_model.presets.kit import Array

Network = Callable[[Array], Array]

_SIDES = (256, 512, 768, 1024, 1536, 2048)
_WIDTHS = (160, 320, 480, 640, 960, 1280, 1920, 2560)


def detect(network: Network, pixels: Array) -> Array:
    """Run the detector. The padding repeats the edge, so that it adds no contour."""
    height, width = pixels.shape[2:]
    more = [(0, _at_least(side, _SIDES) - side) for side in (height, width)]
    return network(np.pad(pixels, [(0, 0), (0, 0), *more], "edge"))[..., :height, :width]


def recognise(network: Network, pixels: Array) -> Array:
    """Run the recogniser. The padding is zeros, as in training."""
    width = pixels.shape[3]
    padded = np.pad(pixels, [(0, 0)] * 3 + [(0, _at_least(width, _WIDTHS) - width)])
    steps = in_powers_of_two(network, padded)
    return steps[:, : math.ceil(steps.shape[1] * width / padded.shape[3])]


def in_powers_of_two(network: Network, pixels: Array) -> Array:
    """Run 7 rows as batches of 1, 2 and 4. A row of padding would cost a megabyte of output."""
    sizes = [2**bit for bit in range(len(pixels).bit_length()) if len(pixels) >> bit & 1]
    return np.concatenate([network(rows) for rows in np.split(pixels, np.cumsum(sizes)[:-1])])


def _at_least(size: int, sizes: Sequence[int]) -> int:
    """Round up to one of `sizes`, which continue beyond the last in steps of the last interval."""
    step = sizes[-1] - sizes[-2]
    return next((fixed for fixed in sizes if fixed >= size), size + (sizes[-1] - size) % step)


BY_ROLE = {"detection": detect, "recognition": recognise, "direction": in_powers_of_two}
