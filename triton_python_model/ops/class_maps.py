"""From low-resolution class logits to a full-size class map."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model._tensors import Array
from triton_python_model.geometry import Geometry
from triton_python_model.ops.scores import finite

__all__ = ["logits_to_class_map"]

_CHUNK = 1 << 18  # Numbers worked on at once, to stay in the processor's cache.


def logits_to_class_map(logits: ArrayLike, geometry: Geometry) -> Array:
    """Upsample (classes, h, w) logits bilinearly, and return the image-sized map of their argmax.

    The logits span the network's input. Pixels that the network did not see get -1. Raises
    ResultError for a NaN or an infinity, and ValueError for another shape.

    A pixel is a weighted mean of its cell's four corners, so a class that wins all four wins the
    cell. Only the cells on a border between classes are interpolated.
    """
    values = finite(logits, "the logits")
    if values.ndim != 3 or values.size == 0:
        raise ValueError(f"logits must have shape (classes, h, w); got {values.shape}")
    left, top, right, bottom = geometry.visible_box
    dtype = np.min_scalar_type(len(values) - 1)
    if left == right or top == bottom:
        return geometry.pad_unseen(np.empty((bottom - top, right - left), dtype), -1)
    row_positions, column_positions = geometry.grid_positions(values.shape[1:])
    rows = _Cells(row_positions[top:bottom], values.shape[1])
    columns = _Cells(column_positions[left:right], values.shape[2])

    planes = np.ascontiguousarray(values.reshape(len(values), -1))
    winners = _first_best(planes, dtype)
    corners = np.array(
        [y[:, None] * values.shape[2] + x for y in rows.samples for x in columns.samples]
    )
    corner_winners = winners[corners]
    class_map = corner_winners[0].repeat(columns.sizes, axis=1).repeat(rows.sizes, axis=0)

    mixed_y, mixed_x = (corner_winners[1:] != corner_winners[0]).any(axis=0).nonzero()
    per_cell = max(rows.pixels.shape[1] * columns.pixels.shape[1], 4 * len(values))
    step = max(1, _CHUNK // per_cell)
    for start in range(0, len(mixed_y), step):
        y, x = mixed_y[start : start + step], mixed_x[start : start + step]
        class_map[rows.pixels[y][:, :, None], columns.pixels[x][:, None, :]] = _cell_winners(
            planes.take(corners[:, y, x], axis=1).transpose(1, 2, 0),
            corner_winners[:, y, x],
            rows.weights[y],
            columns.weights[x],
        )
    return geometry.pad_unseen(class_map, -1)


def _first_best(planes: Array, dtype: np.dtype[Any]) -> Array:
    """`planes.argmax(axis=0)`, without the transposed copy that takes most of its time."""
    best, winners = planes.max(axis=0), np.zeros(planes.shape[1], dtype)
    for index in reversed(range(len(planes))):
        winners[planes[index] == best] = index
    return winners


class _Cells:
    """Along one axis, the pixels grouped by the two samples that they lie between."""

    def __init__(self, positions: Array, length: int) -> None:
        before = np.clip(np.floor(positions), -1, length - 1)
        cells, starts, self.sizes = np.unique(before, return_index=True, return_counts=True)
        self.samples = np.clip([cells, cells + 1], 0, length - 1).astype(np.intp)
        # A cell with fewer pixels than the largest repeats its last one.
        steps = np.minimum(np.arange(self.sizes.max()), self.sizes[:, None] - 1)
        self.pixels = starts[:, None] + steps
        self.weights = np.clip(positions - before, 0, 1).astype(np.float32)[self.pixels]


def _cell_winners(corners: Array, winners: Array, down: Array, across: Array) -> Array:
    """The class of every pixel of some cells, from their (4, cells, classes) corner logits."""
    cells = np.arange(corners.shape[1])
    # A class that is below one corner's winner at all four corners cannot win anywhere.
    in_play = np.ones(corners.shape[1:], bool)
    for winner in winners:
        in_play &= (corners >= corners[:, cells, winner][:, :, None]).any(axis=0)
    cell, contender = in_play.nonzero()
    rank = np.arange(len(cell)) - cell.searchsorted(cell)

    best = np.full((len(cells), down.shape[1], across.shape[1]), -np.inf, np.float32)
    result = np.zeros(best.shape, winners.dtype)
    for turn in range(rank.max() + 1):
        at, classes = cell[rank == turn], contender[rank == turn]
        top_left, top_right, bottom_left, bottom_right = corners[:, at, classes][:, :, None]
        upper = top_left + (top_right - top_left) * across[at]
        lower = bottom_left + (bottom_right - bottom_left) * across[at]
        values = upper[:, None] + (lower - upper)[:, None] * down[at][:, :, None]
        so_far = best[at]
        best[at] = np.maximum(values, so_far)
        result[at] = np.where(
            values > so_far, classes[:, None, None].astype(result.dtype), result[at]
        )
    return result
