"""From low-resolution masks straight to RLE, with no full-size mask in between.

Each function gives what bilinear upsampling and a threshold would, as RLE that covers a box.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model.dtypes import Array
from triton_python_model.geometry import Geometry
from triton_python_model.ops.runs import runs_to_rle
from triton_python_model.ops.scores import finite

__all__ = ["logit_rles", "pasted_rles", "prototype_rles"]


def prototype_rles(
    coefficients: ArrayLike, prototypes: ArrayLike, boxes: Array, geometry: Geometry
) -> list[str]:
    """Masks that are (n, k) coefficients times (k, h, w) prototypes, set where above 0.

    The prototypes span the network's input. `boxes` are whole image pixels, xyxy.
    """
    weights, basis = finite(coefficients, "the mask coefficients"), finite(prototypes, "the masks")
    grid = _Grid(geometry, basis.shape[1:])
    rles = []
    for weight, box in zip(weights, boxes.tolist(), strict=True):
        window, rows, columns = grid.under(box)
        patch = basis[:, window[0], window[1]]  # Only what lies under the box is multiplied.
        logits = (weight @ patch.reshape(len(patch), -1)).reshape(patch.shape[1:])
        rles.append(_upsampled_rle(logits, rows, columns))
    return rles


def logit_rles(
    logits: ArrayLike, boxes: Array, geometry: Geometry, threshold: float = 0
) -> list[str]:
    """(n, h, w) masks that span the network's input, set where above `threshold`.

    `boxes` are whole image pixels, xyxy.
    """
    masks = _mask_stack(logits)
    grid = _Grid(geometry, masks.shape[1:])
    rles = []
    for mask, box in zip(masks, boxes.tolist(), strict=True):
        window, rows, columns = grid.under(box)
        values = finite(mask, "the masks")[window] - np.float32(threshold)
        rles.append(_upsampled_rle(values, rows, columns))
    return rles


def pasted_rles(
    masks: ArrayLike, xyxy: ArrayLike, boxes: Array, threshold: float = 0.5
) -> list[str]:
    """(n, h, w) masks of probabilities, each stretched over its `xyxy` box as in Mask R-CNN.

    `xyxy` is exact and unclipped; `boxes` are the whole pixels to cover.
    """
    stack = finite(_mask_stack(masks), "the masks")
    count, height, width = stack.shape
    framed = np.zeros((count, height + 2, width + 2), np.float32)  # Nothing lies outside a box.
    framed[:, 1:-1, 1:-1] = stack
    framed -= np.float32(threshold)
    exact = np.asarray(xyxy, dtype=np.float64).tolist()
    rles = []
    for mask, (x1, y1, x2, y2), (left, top, right, bottom) in zip(
        framed, exact, boxes.tolist(), strict=True
    ):
        if right == left or bottom == top:
            rles.append("0")
            continue
        rows = np.arange(top + 0.5 - y1, bottom - y1) * (height / (y2 - y1)) + 0.5
        columns = np.arange(left + 0.5 - x1, right - x1) * (width / (x2 - x1)) + 0.5
        rles.append(_upsampled_rle(mask, rows, columns))
    return rles


def _mask_stack(masks: ArrayLike) -> Array:
    stack = np.asarray(masks)
    if stack.ndim == 4 and stack.shape[1] == 1:
        stack = stack[:, 0]
    if stack.shape == (0,):
        stack = stack.reshape(0, 1, 1)
    if stack.ndim != 3 or 0 in stack.shape[1:]:
        raise ValueError(f"masks must have shape (n, h, w) or (n, 1, h, w); got {stack.shape}")
    return stack


class _Grid:
    """The positions of an image's pixels on a low-resolution grid."""

    def __init__(self, geometry: Geometry, shape: tuple[int, ...]) -> None:
        rows, columns = geometry.grid_positions(shape)
        self._rows = np.clip(rows, 0, shape[0] - 1)
        self._columns = np.clip(columns, 0, shape[1] - 1)

    def under(self, box: list[int]) -> tuple[tuple[slice, slice], Array, Array]:
        """The samples that a box's pixels need, and the pixels' positions among those."""
        left, top, right, bottom = box
        rows, columns = self._rows[top:bottom], self._columns[left:right]
        if not len(rows) or not len(columns):
            return (slice(0, 1), slice(0, 1)), rows, columns
        first_row, first_column = int(rows[0]), int(columns[0])
        window = (
            slice(first_row, math.ceil(rows[-1]) + 1),
            slice(first_column, math.ceil(columns[-1]) + 1),
        )
        return window, rows - first_row, columns - first_column


def _upsampled_rle(values: Array, rows: Array, columns: Array) -> str:
    """The RLE of `values > 0`, sampled bilinearly at rising positions within the array.

    Only x is interpolated. Down a column the result is then linear between two of the array's
    rows, so each run starts and ends where such a line crosses zero.
    """
    height, width = len(rows), len(columns)
    if not height or not width:
        return "0"
    # A row of zeros above and below closes every run within its column.
    samples = np.zeros((values.shape[1] + 1, len(values) + 2), np.float32)
    samples[:-1, 1:-1] = values.T
    slopes = samples[1:] - samples[:-1]
    before = columns.astype(np.intp)
    lines = slopes.take(before, axis=0)
    lines *= (columns - before).astype(np.float32)[:, None]
    lines += samples.take(before, axis=0)

    flat = lines.ravel()
    inside = flat > 0
    crossings = (inside[1:] != inside[:-1]).nonzero()[0]
    upper, lower = flat[crossings], flat[1:][crossings]
    column = crossings // lines.shape[1]
    y = crossings - column * lines.shape[1] - 1 + upper / (upper - lower)
    origins = column[0::2] * height
    starts = origins + rows.searchsorted(y[0::2], side="right")
    ends = origins + rows.searchsorted(y[1::2], side="left")
    return runs_to_rle(starts, ends, height * width)
