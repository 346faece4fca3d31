"""From low-resolution masks straight to RLE, with no full-size mask in between.

Each function returns what bilinear upsampling and a threshold would, as an RLE string for each of
`boxes`. Those are xyxy in whole image pixels, as `whole_pixel_boxes` returns them. A NaN or an
infinity raises ResultError, and a wrong shape raises ValueError.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model import core
from triton_python_model._tensors import Array
from triton_python_model.errors import ResultError
from triton_python_model.geometry import Geometry
from triton_python_model.ops.rle import counted
from triton_python_model.ops.scores import as_float32, finite

__all__ = ["logit_rles", "pasted_rles", "prototype_rles"]

_EMPTY = counted("0", pixel_count=0)
_ONE_PLANE = np.ones(1, np.float32)


def prototype_rles(
    coefficients: ArrayLike, prototypes: ArrayLike, boxes: Array, geometry: Geometry
) -> list[str]:
    """Encode where (n, k) coefficients times (k, h, w) prototypes are above 0.

    The prototypes span the network's input. Raises ValueError for a box outside the image.
    """
    weights, basis = finite(coefficients, "the mask coefficients"), as_float32(prototypes)
    grid = _Grid(basis.shape[1:], geometry)
    return [grid.rle(basis, own, box) for own, box in zip(weights, boxes.tolist(), strict=True)]


def logit_rles(
    logits: ArrayLike, boxes: Array, geometry: Geometry, threshold: float = 0
) -> list[str]:
    """Encode where (n, h, w) masks that span the network's input are above `threshold`."""
    stack = _mask_stack(logits)
    grid = _Grid(stack.shape[1:], geometry)
    return [
        grid.rle(finite(mask, "the masks")[None] - np.float32(threshold), _ONE_PLANE, box)
        for mask, box in zip(stack, boxes.tolist(), strict=True)
    ]


def pasted_rles(
    masks: ArrayLike, xyxy: ArrayLike, boxes: Array, threshold: float = 0.5
) -> list[str]:
    """Stretch (n, h, w) probabilities over their exact, unclipped `xyxy` boxes, as Mask R-CNN does,
    and encode where they are above `threshold`.
    """
    stack = finite(_mask_stack(masks), "the masks")
    count, height, width = stack.shape
    framed = np.zeros((count, height + 2, width + 2), np.float32)  # Nothing lies outside a box.
    framed[:, 1:-1, 1:-1] = stack
    framed -= np.float32(threshold)

    def pasted(mask: Array, exact: list[float], box: list[int]) -> str:
        (x1, y1, x2, y2), (left, top, right, bottom) = exact, box
        if right == left or bottom == top:
            return _EMPTY
        columns = (np.arange(left, right) + (0.5 - x1)) * (width / (x2 - x1)) + 0.5
        step = height / (y2 - y1)
        first_row = (top + 0.5 - y1) * step + 0.5
        return _rle(mask[None], _ONE_PLANE, columns, first_row, step, bottom - top)

    rows = zip(framed, np.asarray(xyxy, dtype=np.float64).tolist(), boxes.tolist(), strict=True)
    return [pasted(*row) for row in rows]


def _rle(
    planes: Array, weights: Array, columns: Array, top: float, step: float, height: int
) -> str:
    if (text := core.mask_rle(planes, weights, columns, top, step, height)) is None:
        raise ResultError("there is a NaN or an infinity in the masks")
    return counted(text, height * len(columns))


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
    """Where an image's pixels lie on planes that span the network's input."""

    def __init__(self, size: tuple[int, ...], geometry: Geometry) -> None:
        rows, columns = geometry.grid_positions(size)
        self._rows, self._columns = rows, columns.clip(0, size[1] - 1)
        self._step = float(rows[-1] - rows[0]) / (len(rows) - 1) if rows[-1] > rows[0] else 1

    def rle(self, planes: Array, weights: Array, box: list[int]) -> str:
        """Encode the planes' weighted sum in a box. Only what lies under the box is read."""
        left, top, right, bottom = box
        if not (0 <= left <= right <= len(self._columns) and 0 <= top <= bottom <= len(self._rows)):
            raise ValueError(f"the box {box} is not within the image")
        if right == left or bottom == top:
            return _EMPTY
        # As Python's floats, these are several times quicker to calculate with.
        columns, first, last = self._columns[left:right], *map(self._rows.item, (top, bottom - 1))
        row, column = min(max(int(first), 0), planes.shape[1] - 1), int(columns.item(0))
        stop = math.ceil(columns.item(-1)) + 1
        window = planes[:, row : max(math.ceil(last), row) + 1, column:stop]
        return _rle(window, weights, columns - column, first - row, self._step, bottom - top)
