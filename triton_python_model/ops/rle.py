"""Run-length masks: COCO's uncompressed counts, joined by commas.

Counts are column-major, start with background, and sum to height x width. Sizes are (height, width)
and boxes are whole-pixel xyxy. Every function raises ValueError for invalid counts, sizes, boxes or
masks, before it allocates a mask.
"""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import ArrayLike

from triton_python_model._tensors import Array, Size
from triton_python_model.errors import InvalidInputError, describe

__all__ = [
    "area",
    "bounding_box",
    "decode",
    "encode",
    "encode_class_map",
    "from_coco",
    "from_polygons",
    "reframe",
    "to_box",
    "to_coco",
    "to_image",
]

Rle = str | bytes | Sequence[int] | Array
Box = Sequence[int] | Array

_MOST_RUNS = 5_000_000  # Of a class map. So many make 50 MB of text, and ten times that on the way.
_MAX_PIXELS = 2**32 - 1  # COCO's counts are 32-bit.


class CountedRle(str):
    """RLE whose sum is known, so that it need not be parsed each time it is checked."""

    pixel_count: int


def counted(text: str, pixel_count: int) -> CountedRle:
    rle = CountedRle(text)
    rle.pixel_count = pixel_count
    return rle


def encode(mask: ArrayLike) -> str:
    """Return the RLE of a (height, width) mask of whole numbers. Every value but 0 is set."""
    grid = _whole_numbers(mask, "a mask", "Compare it with a threshold first.")
    if grid.size == 0:
        return "0"
    grid = grid.astype(bool, copy=False)
    edges = _changes(grid)
    return _edges_to_rle(np.concatenate([[0], edges]) if grid[0, 0] else edges, grid.size)


def encode_class_map(class_map: ArrayLike) -> dict[int, str]:
    """Return each class's RLE by index, from a (height, width) map of class indices.

    Raises InvalidInputError if the map has more than 5 million runs.
    """
    grid = _whole_numbers(class_map, "a class map", "Take the argmax first.")
    if grid.size == 0:
        return {}
    starts = np.concatenate([[0], _changes(grid)])
    ends = np.append(starts[1:], grid.size)
    columns, rows = np.divmod(starts, len(grid))
    classes = grid[rows, columns]
    order = np.argsort(classes, kind="stable")
    edges = np.stack([starts[order], ends[order]], axis=1).ravel()
    classes = classes[order]
    firsts = [0, *(np.flatnonzero(classes[1:] != classes[:-1]) + 1).tolist()]
    return {
        int(classes[first]): _edges_to_rle(edges[2 * first : 2 * last], grid.size)
        for first, last in zip(firsts, [*firsts[1:], len(classes)], strict=True)
    }


def decode(rle: Rle, size: Size) -> Array:
    """Return the bool mask of this size."""
    counts = _counts(rle, size)
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(size, order="F")


def area(rle: Rle) -> int:
    """Return the number of set pixels."""
    return sum(_parse(rle)[0][1::2])


def bounding_box(rle: Rle, size: Size) -> tuple[int, int, int, int]:
    """Return the xyxy bounding box of the set pixels, which is all 0 for an empty mask."""
    columns, tops, bottoms = _column_runs(_counts(rle, size), size)
    if not len(columns):
        return 0, 0, 0, 0
    return int(columns[0]), int(tops.min()), int(columns[-1]) + 1, int(bottoms.max())


def to_image(rle: Rle, xyxy: Box, image_size: Size) -> str:
    """Take an RLE that covers the box `xyxy`, and return one that covers the image."""
    return reframe(rle, xyxy, (0, 0, image_size[1], image_size[0]))


def to_box(rle: Rle, xyxy: Box, image_size: Size) -> str:
    """Take an RLE that covers the image, and return one that covers the box `xyxy`."""
    return reframe(rle, (0, 0, image_size[1], image_size[0]), xyxy)


def reframe(rle: Rle, old_box: Box, new_box: Box) -> str:
    """Take an RLE that covers `old_box`, and return one that covers `new_box`, without decoding."""
    (old_left, old_top), old_size = _corner_and_size(old_box)
    (left, top), (height, width) = _corner_and_size(new_box)
    columns, tops, bottoms = _column_runs(_counts(rle, old_size), old_size)
    columns += old_left - left
    inside = (columns >= 0) & (columns < width)
    origins = columns[inside] * height
    starts = origins + np.clip(tops[inside] + (old_top - top), 0, height)
    ends = origins + np.clip(bottoms[inside] + (old_top - top), 0, height)
    return _runs_to_rle(starts, ends, height * width)


def to_coco(rle: Rle, size: Size) -> dict[str, Any]:
    """Return pycocotools' compressed form, with `counts` as a str so that it fits in JSON."""
    from pycocotools import mask as coco_mask

    sides = [int(side) for side in size]
    plain = {"size": sides, "counts": _counts(rle, size).tolist()}
    return {"size": sides, "counts": coco_mask.frPyObjects(plain, *sides)["counts"].decode()}


def from_coco(segmentation: Mapping[str, Any]) -> str:
    """Return the RLE for COCO's {"size": [height, width], "counts": ...}, compressed or not."""
    counts, size = segmentation["counts"], tuple(segmentation["size"])
    if isinstance(counts, str | bytes):
        counts = _decompress(
            counts.encode(errors="surrogatepass") if isinstance(counts, str) else counts
        )
    edges = np.cumsum(_counts(counts, size))
    ends = edges[1::2]
    return _runs_to_rle(edges[0::2][: len(ends)], ends, int(edges[-1]))


def from_polygons(polygons: Sequence[ArrayLike], size: Size) -> str:
    """Return the RLE of the union of polygons, each (k, 2) or flat, as pycocotools draws them."""
    from pycocotools import mask as coco_mask

    pixel_count = _pixel_count(size)
    outlines = [np.asarray(polygon, dtype=np.float64).ravel() for polygon in polygons]
    # pycocotools allocates for every step along an edge, also outside the image.
    reach = 10 * max(*size, 1000)
    for outline in outlines:
        if len(outline) < 6 or len(outline) % 2 or not np.abs(outline).max() <= reach:
            raise ValueError(f"a polygon needs at least three x, y points within {reach} of 0")
    if not outlines:
        return str(pixel_count)
    parts = coco_mask.frPyObjects([outline.tolist() for outline in outlines], *size)
    return from_coco(coco_mask.merge(parts))


def total(rle: Rle) -> int:
    """The number of pixels, set or not."""
    return rle.pixel_count if isinstance(rle, CountedRle) else _parse(rle)[1]


def _parse(rle: Rle) -> tuple[list[int], int]:
    """The counts, checked to be whole numbers from 0, and their sum."""
    counts: list[Any] = []
    if isinstance(rle, str | bytes):
        text = rle.encode(errors="replace") if isinstance(rle, str) else rle
        if not text.translate(None, b"0123456789, "):
            try:
                counts = orjson.loads(b"[%b]" % text)
            except orjson.JSONDecodeError:
                counts = []
    elif np.iterable(rle) and all(map(_is_count, rle)):
        counts = [int(count) for count in rle]
    if not counts or (pixel_count := sum(counts)) > _MAX_PIXELS:
        raise ValueError(
            "RLE counts must be whole numbers from 0, with commas between them and a sum below "
            f"2**32; got {describe(rle)}"
        )
    return counts, pixel_count


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0


def _counts(rle: Rle, size: Size) -> Array:
    (counts, found), pixel_count = _parse(rle), _pixel_count(size)
    if found != pixel_count:
        raise ValueError(
            f"the RLE counts sum to {found}, but a mask {size[0]} high and {size[1]} wide "
            f"has {pixel_count} pixels"
        )
    return np.array(counts, np.int64)


def _pixel_count(size: Size) -> int:
    if len(size) != 2 or not all(map(_is_count, size)):
        raise ValueError(f"a mask's size must be a whole height and width; got {size}")
    pixel_count = int(size[0]) * int(size[1])
    if max(pixel_count, *size) > _MAX_PIXELS:
        raise ValueError(f"a mask must have fewer than 2**32 pixels; got the size {size}")
    return pixel_count


def _corner_and_size(xyxy: Box) -> tuple[tuple[int, int], Size]:
    if len(xyxy) != 4 or not all(float(edge).is_integer() for edge in xyxy):
        raise ValueError(f"a mask's box must be four whole numbers; got {list(xyxy)}")
    left, top, right, bottom = map(int, xyxy)
    size = (bottom - top, right - left)
    _pixel_count(size)
    return (left, top), size


def _whole_numbers(values: ArrayLike, name: str, remedy: str) -> Array:
    grid = np.asarray(values)
    if grid.ndim != 2 or grid.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be numbers of shape (height, width); got {describe(grid)}")
    if grid.dtype.kind == "f" and not (np.isfinite(grid) & (grid == np.floor(grid))).all():
        raise ValueError(f"{name} must hold whole numbers, not scores. {remedy}")
    return grid


def _decompress(text: bytes) -> list[int]:
    """Read COCO's string form. pycocotools only reads it into a whole mask, and trusts it.

    A number is signed, in 5-bit groups from the lowest; bit 5 says that another group follows.
    From the fourth on, a number is the difference from the count two places before.
    """
    counts: list[int] = []
    value = shift = 0
    for byte in text:
        group = byte - ord("0")
        if not 0 <= group < 64 or shift > 30:
            raise ValueError(f"{describe(text)} is not a compressed COCO RLE")
        value |= (group & 0b11111) << shift
        shift += 5
        if not group & 0b100000:
            if group & 0b10000:
                value -= 1 << shift
            counts.append(value + counts[-2] if len(counts) > 2 else value)
            value = shift = 0
    if shift:
        raise ValueError(f"the compressed COCO RLE {describe(text)} is cut short")
    return counts


def _changes(grid: Array) -> Array:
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
        differences = grid[1:] != grid[:-1]
        if grid.size > _MOST_RUNS and (runs := np.count_nonzero(differences)) > _MOST_RUNS:
            raise InvalidInputError(
                f"the masks would have {runs:,} runs; the limit is {_MOST_RUNS:,}. "
                "Send a smaller image."
            )
        found = np.flatnonzero(differences)
    rows = found // width
    columns = found - rows * width
    column_tops = np.flatnonzero(grid[0, 1:] != grid[-1, :-1]) + 1
    positions: Array = np.concatenate([columns * height + rows + 1, column_tops * height])
    positions.sort()
    return positions


def _edges_to_rle(edges: Array, pixel_count: int) -> str:
    """RLE from the positions where a mask turns on, off, on, and so on."""
    bounds = np.empty(len(edges) + 2, np.int64)
    bounds[0], bounds[1:-1], bounds[-1] = 0, edges, pixel_count
    counts = bounds[1:] - bounds[:-1]
    if len(edges) and counts[-1] == 0:
        counts = counts[:-1]
    json_list = orjson.dumps(counts, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return counted(json_list[1:-1], pixel_count)


def _runs_to_rle(starts: Array, ends: Array, pixel_count: int) -> str:
    """RLE from runs in column-major order, which may be empty or touch. `ends` are exclusive."""
    real = starts < ends
    starts, ends = starts[real], ends[real]
    apart = np.ones(len(starts) + 1, bool)
    np.not_equal(starts[1:], ends[:-1], out=apart[1:-1])
    edges = np.empty(2 * (np.count_nonzero(apart) - 1), np.int64)
    edges[0::2], edges[1::2] = starts[apart[:-1]], ends[apart[1:]]
    return _edges_to_rle(edges, pixel_count)


def _column_runs(counts: Array, size: Size) -> tuple[Array, Array, Array]:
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
