"""Masks as runs: arrays of `starts` and `ends` (exclusive) in column-major pixel order."""

import numpy as np
import orjson

from triton_python_model._tensors import Array, Size


class CountedRle(str):
    """RLE whose sum is known, so that it need not be parsed each time it is checked."""

    pixel_count: int


def counted(text: str, pixel_count: int) -> CountedRle:
    rle = CountedRle(text)
    rle.pixel_count = pixel_count
    return rle


def changes(grid: Array) -> Array:
    """The column-major positions of the pixels that differ from the one before them.

    Comparing neighbouring rows reads memory in order, and sorting the few changes costs far less
    than transposing the image.
    """
    height, width = grid.shape
    if grid.flags.f_contiguous:
        pixels = grid.ravel(order="F")
        return np.flatnonzero(pixels[1:] != pixels[:-1]) + 1
    if grid.dtype == bool:  # Packed, the search reads an eighth of the memory.
        packed = np.packbits(grid, axis=1)
        differences = (packed[1:] ^ packed[:-1]).ravel()
        in_bytes = (differences != 0).nonzero()[0]
        bits = np.unpackbits(differences[in_bytes]).view(bool).nonzero()[0]
        found, width = in_bytes[bits >> 3] * 8 + (bits & 7), packed.shape[1] * 8
    else:
        found = np.flatnonzero(grid[1:] != grid[:-1])
    rows = found // width
    columns = found - rows * width
    column_tops = np.flatnonzero(grid[0, 1:] != grid[-1, :-1]) + 1
    positions: Array = np.concatenate([columns * height + rows + 1, column_tops * height])
    positions.sort()
    return positions


def edges_to_rle(edges: Array, pixel_count: int) -> str:
    """RLE from the positions where a mask turns on, off, on, and so on."""
    bounds = np.empty(len(edges) + 2, np.int64)
    bounds[0], bounds[1:-1], bounds[-1] = 0, edges, pixel_count
    counts = bounds[1:] - bounds[:-1]
    if len(edges) and counts[-1] == 0:
        counts = counts[:-1]
    json_list = orjson.dumps(counts, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return counted(json_list[1:-1], pixel_count)


def runs_to_rle(starts: Array, ends: Array, pixel_count: int) -> str:
    """RLE from runs in order, which may be empty or touch each other."""
    real = starts < ends
    starts, ends = starts[real], ends[real]
    apart = np.ones(len(starts) + 1, bool)
    np.not_equal(starts[1:], ends[:-1], out=apart[1:-1])
    edges = np.empty(2 * (np.count_nonzero(apart) - 1), np.int64)
    edges[0::2], edges[1::2] = starts[apart[:-1]], ends[apart[1:]]
    return edges_to_rle(edges, pixel_count)


def column_runs(counts: Array, size: Size) -> tuple[Array, Array, Array]:
    """A mask's runs, cut where they wrap to the next column: columns, tops and bottoms."""
    height = max(size[0], 1)
    edges = np.cumsum(counts)
    ends = edges[1::2]
    starts = edges[0::2][: len(ends)]
    starts, ends = starts[starts < ends], ends[starts < ends]
    first = starts // height
    spans = (ends - 1) // height - first + 1
    run = np.repeat(np.arange(len(starts)), spans)
    columns = first[run] + np.arange(len(run)) - (np.cumsum(spans) - spans)[run]
    origins = columns * height
    return columns, np.maximum(starts[run] - origins, 0), np.minimum(ends[run] - origins, height)
