"""From low-resolution masks straight to RLE, with no full-size mask in between.

Each function gives what bilinear upsampling and a threshold would, as RLE that covers a box.
`boxes` are whole image pixels, xyxy, as `whole_pixel_boxes` gives them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model.dtypes import Array
from triton_python_model.geometry import Geometry
from triton_python_model.ops.crossings import EMPTY, Patch, upsampled_rles
from triton_python_model.ops.scores import finite

__all__ = ["logit_rles", "pasted_rles", "prototype_rles"]


def prototype_rles(
    coefficients: ArrayLike, prototypes: ArrayLike, boxes: Array, geometry: Geometry
) -> list[str]:
    """Masks that are (n, k) coefficients times (k, h, w) prototypes, set where above 0.

    The prototypes span the network's input.
    """
    weights, basis = finite(coefficients, "the mask coefficients"), finite(prototypes, "the masks")
    by_row = basis.transpose(1, 0, 2)

    def logits(weight: Array, rows: slice, columns: slice) -> Array:
        product: Array = weight @ by_row[rows, :, columns]  # Only what lies under the box.
        return product

    masks = [partial(logits, weight) for weight in weights]
    return upsampled_rles(_patches_on_grid(masks, basis.shape[1:], boxes, geometry))


def logit_rles(
    logits: ArrayLike, boxes: Array, geometry: Geometry, threshold: float = 0
) -> list[str]:
    """(n, h, w) masks that span the network's input, set where above `threshold`."""
    stack = _mask_stack(logits)

    def values(mask: Array, rows: slice, columns: slice) -> Array:
        window: Array = finite(mask, "the masks")[rows, columns]
        return window - np.float32(threshold)

    masks = [partial(values, mask) for mask in stack]
    return upsampled_rles(_patches_on_grid(masks, stack.shape[1:], boxes, geometry))


def pasted_rles(
    masks: ArrayLike, xyxy: ArrayLike, boxes: Array, threshold: float = 0.5
) -> list[str]:
    """(n, h, w) masks of probabilities, each stretched over its `xyxy` box as in Mask R-CNN.

    `xyxy` is exact and unclipped.
    """
    stack = finite(_mask_stack(masks), "the masks")
    count, height, width = stack.shape
    framed = np.zeros((count, height + 2, width + 2), np.float32)  # Nothing lies outside a box.
    framed[:, 1:-1, 1:-1] = stack
    framed -= np.float32(threshold)

    def patch(mask: Array, exact: list[float], box: list[int]) -> Patch:
        (x1, y1, x2, y2), (left, top, right, bottom) = exact, box
        if right == left or bottom == top:
            return EMPTY
        columns = (np.arange(left, right) + (0.5 - x1)) * (width / (x2 - x1)) + 0.5
        step = height / (y2 - y1)
        return Patch(mask, columns, (top + 0.5 - y1) * step + 0.5, step, bottom - top)

    rows = zip(framed, np.asarray(xyxy, dtype=np.float64).tolist(), boxes.tolist(), strict=True)
    return upsampled_rles(patch(*row) for row in rows)


def _mask_stack(masks: ArrayLike) -> Array:
    stack = np.asarray(masks)
    if stack.ndim == 4 and stack.shape[1] == 1:
        stack = stack[:, 0]
    if stack.shape == (0,):
        stack = stack.reshape(0, 1, 1)
    if stack.ndim != 3 or 0 in stack.shape[1:]:
        raise ValueError(f"masks must have shape (n, h, w) or (n, 1, h, w); got {stack.shape}")
    return stack


def _patches_on_grid(
    masks: Sequence[Callable[[slice, slice], Array]],
    grid_size: tuple[int, ...],
    boxes: Array,
    geometry: Geometry,
) -> Iterator[Patch]:
    """Each mask gives its values for a window of the grid: the one that its box's pixels need."""
    rows, columns = geometry.grid_positions(grid_size)
    last_row, columns = grid_size[0] - 1, np.clip(columns, 0, grid_size[1] - 1)
    step = (rows[-1] - rows[0]) / (len(rows) - 1) if rows[-1] > rows[0] else 1
    for mask, (left, top, right, bottom) in zip(masks, boxes.tolist(), strict=True):
        if not (0 <= left <= right <= len(columns) and 0 <= top <= bottom <= len(rows)):
            raise ValueError(f"the box {[left, top, right, bottom]} is not within the image")
        if right == left or bottom == top:
            yield EMPTY
            continue
        row, column = min(max(int(rows[top]), 0), last_row), int(columns[left])
        values = mask(
            slice(row, max(math.ceil(rows[bottom - 1]), row) + 1),
            slice(column, math.ceil(columns[right - 1]) + 1),
        )
        yield Patch(values, columns[left:right] - column, rows[top] - row, step, bottom - top)
