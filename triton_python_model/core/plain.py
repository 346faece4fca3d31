"""The core in NumPy. These functions define what the compiled ones give."""

import numpy as np

from triton_python_model._tensors import Array, Size

_LOWEST_SCORE, _HIGHEST_SCORE = np.float32(-0.01), np.float32(1.01)  # Quantising may overshoot.


def all_within(values: Array, limit: float) -> bool:
    """Whether no float32 or float64 value is a NaN, or further from 0 than `limit`."""
    return not values.size or float(np.abs(values).max()) <= limit


def best_classes(
    table: Array, objectness: Array | None, confidence: float
) -> tuple[Array, Array, Array] | None:
    """From (n, classes) float32 scores, the rows whose best is above `confidence`, that score, and
    its class. `objectness` (n,) multiplies it. None if the scores are not from 0 to 1.
    """
    best = table.max(axis=1, initial=0)
    if not _LOWEST_SCORE <= table.min(initial=0) <= best.max(initial=0) <= _HIGHEST_SCORE:
        return None
    scores = best if objectness is None else best * objectness
    rows = np.flatnonzero(scores > np.float32(confidence))
    return rows, scores[rows], table[rows].argmax(axis=1)


def nms(xyxy: Array, scores: Array, classes: Array | None, iou: float, limit: int) -> Array:
    """The rows of up to `limit` float64 boxes that no better, kept box of their class overlaps by
    more than `iou`. They come best first, and ties keep their order.
    """
    areas = (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])
    waiting = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while len(waiting) and len(kept) < limit:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        places = np.arange(len(waiting))
        if classes is not None:
            places = places[classes[waiting] == classes[best]]
        rivals = xyxy[waiting[places]]
        width, height = (
            np.minimum(rivals[:, axis + 2], xyxy[best, axis + 2])
            - np.maximum(rivals[:, axis], xyxy[best, axis])
            for axis in (0, 1)
        )
        meets = (width > 0) & (height > 0)
        places, shared = places[meets], width[meets] * height[meets]
        overlaps = shared / (areas[best] + areas[waiting[places]] - shared)
        waiting = np.delete(waiting, places[overlaps > iou])
    return np.array(kept, np.int64)


def mask_rle(
    planes: Array, weights: Array, columns: Array, top: float, step: float, height: int
) -> str | None:
    """The RLE of where the weighted sum of (k, h, w) float32 planes, sampled bilinearly, is
    above 0. None if that sum is not finite.

    The mask's columns lie at `columns` in a plane, and its rows every `step` from `top`. Beyond its
    edges, a plane stays level.
    """

    def sampled(lines: Array, positions: Array) -> Array:
        positions = np.clip(positions, 0, lines.shape[1] - 1)
        before = positions.astype(np.intp)
        first, second = lines[:, before], lines.take(before + 1, axis=1, mode="clip")
        blended: Array = first + (second - first) * (positions - before).astype(np.float32)
        return blended

    with np.errstate(over="ignore", invalid="ignore"):
        values = weights @ planes.transpose(1, 0, 2)
        if not np.isfinite(values).all():
            return None
        pixels = (sampled(sampled(values, columns).T, top + step * np.arange(height)) > 0).ravel()
    edges = np.flatnonzero(np.diff(pixels, prepend=False))
    return ",".join(map(str, np.diff(edges, prepend=0, append=len(pixels)).tolist()))


def resize(
    pixels: Array, filter_name: str, size: Size, corner: Size, levels: Array, out: Array
) -> None:
    """Resize (h, w, 4) uint8 pixels to `size`, and fill the (colours, h, w) `out` with the part
    that begins at `corner`, a row and a column. A pixel of 7 becomes `levels[colour, 7]`.
    """
    if size != pixels.shape[:2] and filter_name == "opencv_bilinear":
        pixels = _opencv_bilinear(pixels, size)
    elif size != pixels.shape[:2]:
        from triton_python_model.core.rgbx import resized  # Post-processing need not load Pillow.

        pixels = resized(pixels, size, filter_name.removeprefix("pillow_"))
    part = pixels[corner[0] :, corner[1] :][: out.shape[1], : out.shape[2]]
    for colour, plane in enumerate(out):
        plane[:] = levels[colour].take(part[:, :, colour])


def _opencv_bilinear(pixels: Array, size: Size) -> Array:
    """OpenCV's weights have 11 bits. Its shifts, and so its rounding, are those below."""
    (rows, down), (columns, across) = (_taps(pixels.shape[axis], size[axis]) for axis in (0, 1))
    across = across.repeat(4, axis=1)
    quarters = np.zeros((size[0], size[1] * 4), np.int32)
    for lines, weights in zip(rows, down, strict=True):
        picked = pixels.view(np.uint32)[lines, :, 0]  # As one number, a pixel is copied faster.
        left, right = (picked.take(side, axis=1).view(np.uint8) for side in columns)
        quarters += ((left * across[0] + right * across[1]) >> 4) * weights[:, None] >> 16
    return ((quarters + 2) >> 2).astype(np.uint8).reshape(*size, 4)


def _taps(old: int, new: int) -> tuple[Array, Array]:
    """For each new pixel of an axis, its two old ones and their weights. Both are (2, new)."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    before = np.floor(centres)
    weights = np.rint(np.array([1 - (centres - before), centres - before]) * 2048)
    return np.clip([before, before + 1], 0, old - 1).astype(np.intp), weights.astype(np.int32)
