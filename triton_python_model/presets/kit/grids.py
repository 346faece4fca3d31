"""Networks that answer for each cell of several grids, one grid for each stride."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

import numpy as np

from triton_python_model._tensors import Array, Size
from triton_python_model.ops.scores import finite


@lru_cache(maxsize=64)
def grid_cells(
    input_size: Size,
    count: int,
    anchors: int = 1,
    strides: tuple[tuple[int, ...], ...] = ((8, 16, 32), (8, 16, 32, 64)),
) -> Array | None:
    """The column, row and stride of each of `count` candidates, with `anchors` in each cell.

    The finest grid comes first, row by row. It is None if no set of `strides` has that many.

    Examples:
        >>> grid_cells((32, 64), count=42)[[1, 8, 41]].tolist()
        [[1, 0, 8], [0, 1, 8], [1, 0, 32]]
    """
    for of_each_grid in strides:
        grids = []
        for stride in of_each_grid:
            rows, columns = np.indices([-(-side // stride) for side in input_size]).reshape(2, -1)
            grids.append(np.column_stack([columns, rows, np.full(len(rows), stride)]))
        cells: Array = np.concatenate(grids).repeat(anchors, axis=0)
        if len(cells) == count:
            cells.flags.writeable = False
            return cells
    return None


def join_grids(arrays: Sequence[Array]) -> list[Array]:
    """From each grid's tables (cells, columns), in any order, one float32 table of each kind.

    The narrowest comes first, and its rows are in the order of `grid_cells`. A NaN is an error.
    The list is empty if the grids do not all have the same kinds.

    Examples:
        >>> shapes = [(4, 1), (16, 4), (16, 1), (4, 4)]
        >>> [table.shape for table in join_grids([np.zeros(shape) for shape in shapes])]
        [(20, 1), (20, 4)]
    """
    tables = [finite(array).reshape(-1, array.shape[-1]) for array in arrays]
    tables.sort(key=lambda table: (-len(table), table.shape[1]))
    grids = [list(of_one_grid) for _, of_one_grid in groupby(tables, key=len)]
    if len({tuple(table.shape[1] for table in grid) for grid in grids}) != 1:
        return []
    return grids[0] if len(grids) == 1 else list(map(np.concatenate, zip(*grids, strict=True)))


def boxes_round(cells: Array, distances: Array) -> Array:
    """Boxes in input pixels, from (n, 4) distances to the left, top, right and bottom, in cells.

    Examples:
        >>> boxes_round(np.array([[2, 3, 8]]), np.array([[1, 1, 2, 2]])).tolist()
        [[8, 16, 32, 40]]
    """
    boxes: Array = (cells[:, [0, 1, 0, 1]] + distances * (-1, -1, 1, 1)) * cells[:, 2:]
    return boxes
