"""The RLE of an upsampled, thresholded array, without the upsampled array.

Only x is interpolated. Down a pixel column, the values are then linear between two of the array's
rows, so each run starts and ends where such a line crosses zero.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from triton_python_model.dtypes import Array
from triton_python_model.ops.runs import edges_to_rle, joined_edges

_AT_ONCE = 16  # Masks whose crossings become runs together: fewer calls, and still in the cache.


class Patch(NamedTuple):
    """A small array, and where a box's pixels lie on it. Beyond its rows it stays level."""

    values: Array
    columns: Array  # The position of each pixel column, rising, within the array.
    top: float  # The position of the first pixel row,
    step: float  # the distance to the next,
    height: int  # and how many there are.


EMPTY = Patch(np.zeros((1, 1), np.float32), np.empty(0), 0, 1, 0)


def upsampled_rles(patches: Iterable[Patch]) -> list[str]:
    """For each patch, the RLE of `values > 0`, sampled bilinearly."""
    remaining, rles = iter(patches), []
    while group := list(islice(remaining, _AT_ONCE)):
        rles += _group_rles(group)
    return rles


def _crossings(patch: Patch) -> tuple[Array, Array, Array]:
    """Where the sign changes in the (pixel columns, rows + 2) lines, and the values either side."""
    rows, columns = patch.values.shape
    # A row of zeros above and below closes every run within its column.
    samples = np.zeros((columns + 1, rows + 2), np.float32)
    samples[:-1, 1:-1] = patch.values.T
    before = patch.columns.astype(np.intp)
    lines = (samples[1:] - samples[:-1]).take(before, axis=0)
    lines *= (patch.columns - before).astype(np.float32)[:, None]
    lines += samples.take(before, axis=0)
    flat = lines.ravel()
    inside = flat > 0
    found = (inside[1:] != inside[:-1]).nonzero()[0]
    return found, flat[found], flat[1:][found]


def _group_rles(patches: list[Patch]) -> list[str]:
    crossings = [_crossings(patch) for patch in patches]
    found, upper, lower = map(np.concatenate, zip(*crossings, strict=True))
    # The masks lie one after another, with a pixel between them so that no run joins two.
    sizes = [patch.height * len(patch.columns) for patch in patches]
    firsts = np.cumsum([0, *(size + 1 for size in sizes)])
    facts = [(len(p.values), p.top, p.step, p.height) for p in patches]
    # Crossings come in pairs: a run's start, then its end.
    rows, top, step, height, first = np.repeat(
        np.vstack([np.transpose(facts), firsts[:-1]]), [len(c[0]) // 2 for c in crossings], axis=1
    )
    column = np.floor(found[0::2] / (rows + 2))
    line_start, fractions = column * (rows + 2) + 1, upper / (upper - lower)
    start_y = found[0::2] - line_start + fractions[0::2]
    end_y = found[1::2] - line_start + fractions[1::2]
    # A run that reaches a row of zeros goes on to the box's edge.
    starts = np.where(start_y < 0, 0, np.floor((start_y - top) / step) + 1)
    ends = np.where(end_y > rows - 1, height, np.ceil((end_y - top) / step))
    origins = first + column * height
    edges = joined_edges(origins + np.maximum(starts, 0), origins + np.minimum(ends, height))
    cuts = edges.searchsorted(firsts).tolist()
    return [
        edges_to_rle(edges[cuts[index] : cuts[index + 1]] - firsts[index], size)
        for index, size in enumerate(sizes)
    ]
