"""How much of a region two objects each cover, and how much they cover together."""

from typing import NamedTuple

import numpy as np

from triton_python_model.formats import Objects
from triton_python_model.formats.fields import Box, Corners, Mask
from triton_python_model.ops import quads, rle
from triton_python_model.presets.kit import Array


class Areas(NamedTuple):
    """For each of some pairs of objects."""

    one: Array
    other: Array
    shared: Array


def areas_within(region: Array, found: Objects, ones: Array, others: Array) -> Areas:
    """By the truest shapes that the objects have. `ones` and `others` are rows of `found`."""
    xyxy, corners, rles = map(found.values_of, (Box, Corners, Mask))
    if rles is not None:
        return _of_masks(region, rles, xyxy, ones, others)
    if corners is not None:
        return _of_corners(region, corners[ones], corners[others])
    return of_boxes(region, xyxy[ones], xyxy[others])


def of_boxes(region: Array, ones: Array, others: Array, axes: tuple[int, ...] = (0, 1)) -> Areas:
    """With only one of the `axes`, these are lengths along it."""
    ones, others = intersections(region, ones), intersections(region, others)
    boxes = (ones, others, intersections(ones, others))
    sides = [np.maximum(xyxy[:, 2:] - xyxy[:, :2], 0) for xyxy in boxes]
    return Areas(*(lengths[:, axes].prod(axis=1) for lengths in sides))


def intersections(first: Array, second: Array) -> Array:
    """Of xyxy boxes. Where two do not meet, the result is inverted."""
    top_left = np.maximum(first[..., :2], second[..., :2])
    return np.concatenate([top_left, np.minimum(first[..., 2:], second[..., 2:])], axis=-1)


def _of_corners(region: Array, ones: Array, others: Array) -> Areas:
    window = quads.box_corners(region[None])
    one, other = quads.shared_areas(ones, window), quads.shared_areas(others, window)
    return Areas(one, other, np.minimum(quads.shared_areas(ones, others), np.minimum(one, other)))


def _of_masks(region: Array, rles: Array, xyxy: Array, ones: Array, others: Array) -> Areas:
    def seen_through(window: Array, row: int) -> str:
        return rle.reframe(rles[row], xyxy[row], window)

    counts = np.zeros((3, len(ones)))
    for pair, rows in enumerate(zip(ones, others, strict=True)):
        left, top, right, bottom = common = intersections(region, intersections(*xyxy[[*rows]]))
        if left < right and top < bottom:
            size = (int(bottom - top), int(right - left))
            one, other = (rle.decode(seen_through(common, row), size) for row in rows)
            counts[:2, pair] = [rle.area(seen_through(region, row)) for row in rows]
            counts[2, pair] = np.count_nonzero(one & other)
    return Areas(*counts)
