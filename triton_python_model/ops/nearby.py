"""Which boxes meet, without comparing each with every other. `quads` exports the function."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model._tensors import Array
from triton_python_model.ops.boxes import as_boxes

_CHUNK = 2**14  # Pairs at once, which bounds the memory.
_MOST_CELLS = 2**18  # Along a side, so that a group and a cell make one int64.
_FAR = 1e15  # Boxes beyond it share the outermost cells.


def nearby_pairs(
    xyxy: ArrayLike, groups: Array | None = None, before: Array | None = None
) -> Iterator[tuple[Array, Array]]:
    """Yield each pair of (n, 4) boxes that touch or overlap, once, in chunks of a bounded size.

    A chunk is two index arrays: the later rows, and the earlier. Another shape raises ValueError.

    Args:
        groups: An integer for each box. Only boxes of one group are paired.
        before: For each box, the row before which its partners lie; by default its own. Set a
            box's to 0 between chunks, and no more of its earlier partners are looked for.

    Examples:
        >>> boxes = [[0, 0, 2, 2], [7, 7, 9, 9], [1, 1, 3, 3]]
        >>> [(later.tolist(), earlier.tolist()) for later, earlier in nearby_pairs(boxes)]
        [([2], [0])]
    """
    boxes = as_boxes(xyxy)
    if not len(boxes):
        return
    before = np.arange(len(boxes)) if before is None else before
    grid = Grid(boxes, groups)
    rows, starts = grid.rows, grid.starts
    ordered = starts * len(boxes)
    left = np.searchsorted(ordered + rows, ordered + before[rows]) - starts
    # In rounds of growing width, so that a box in a crowd may be dropped after a few partners.
    entries, done, width = np.arange(len(rows)), 0, 2
    while len(entries := entries[(left[entries] > done) & (before[rows[entries]] > 0)]):
        for first in range(0, len(entries), _CHUNK // width):
            part = entries[first : first + _CHUNK // width]
            index, steps = _spread(np.minimum(left[part] - done, width))
            later, earlier = grid.meeting(part[index], (starts[part] + done)[index] + steps)
            if len(later):
                yield later, earlier
        done, width = done + width, min(2 * width, _CHUNK)


class Grid:
    """An entry for each cell that each box covers, in order of group, cell and row.

    `rows` has each entry's box, and `starts` the first entry of its cell.
    """

    def __init__(self, xyxy: Array, groups: Array | None) -> None:
        self._edges = np.ascontiguousarray(xyxy.T)
        placed = np.nan_to_num(self._edges.clip(-_FAR, _FAR))
        placed -= placed.min()
        sides = np.maximum(placed[2:] - placed[:2], 0)
        # At this size there are a few entries a box, however large or thin some boxes are.
        cell = max(sides.mean(), np.sqrt((sides[0] * sides[1]).mean()), placed.max() / _MOST_CELLS)
        cells = (placed / (cell or 1)).astype(np.int64)
        wide, high = np.maximum(cells[2:] - cells[:2], 0) + 1
        rows, steps = _spread(wide * high)
        down, across = np.divmod(steps, wide[rows])
        side = cells.max() + 1
        keys = (cells[1, rows] + down) * side + cells[0, rows] + across
        if groups is not None:
            keys += np.unique(groups, return_inverse=True)[1][rows] * side**2
        # A small type sorts by radix.
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        self.rows = rows[order]
        sizes = np.diff(np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1)))
        self.starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        self._stops = self.starts + np.repeat(sizes, sizes)
        self._is_first = ((across == 0) + 2 * (down == 0)).astype(np.uint8)[order]
        self._entries_by_row = np.empty_like(order)
        self._entries_by_row[order] = np.arange(len(order))
        self._bounds = np.concatenate([[0], np.cumsum(wide * high)])

    def after(self, row: int) -> Array:
        """The later boxes that meet this one."""
        own = self._entries_by_row[self._bounds[row] : self._bounds[row + 1]]
        index, steps = _spread(self._stops[own] - own - 1)
        return self.meeting(own[index], own[index] + 1 + steps)[1]

    def meeting(self, ones: Array, others: Array) -> tuple[Array, Array]:
        """Take pairs of entries that share a cell, and return the rows whose boxes meet."""
        # Two boxes may share several cells. Count the pair only in the top left of those.
        once = np.flatnonzero(self._is_first[ones] | self._is_first[others] == 0b11)
        ones, others = self.rows[ones[once]], self.rows[others[once]]
        one, other = self._edges.take(ones, axis=1), self._edges.take(others, axis=1)
        along = (one[:2] <= other[2:]) & (other[:2] <= one[2:])
        meet = np.flatnonzero(along[0] & along[1])
        return ones[meet], others[meet]


def _spread(counts: Array) -> tuple[Array, Array]:
    """Repeat each index as often as its count says, and number its repeats from 0."""
    index = np.arange(len(counts)).repeat(counts)
    return index, np.arange(len(index)) - (counts.cumsum() - counts)[index]
