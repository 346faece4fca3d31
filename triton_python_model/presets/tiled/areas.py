"""How much of a region two objects each cover, and how much they cover together."""

from functools import cache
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
        return of_masks(region, found, ones, others)
    if corners is not None:
        return _of_corners(region, corners[ones], corners[others])
    return of_boxes(region, xyxy[ones], xyxy[others])


def of_boxes(region: Array, ones: Array, others: Array, axes: tuple[int, ...] = (0, 1)) -> Areas:
    """With only one of the `axes`, these are lengths along it."""
    ones, others = intersections(region, ones), intersections(region, others)
    boxes = (ones, others, intersections(ones, others))
    sides = [np.maximum(xyxy[:, 2:] - xyxy[:, :2], 0) for xyxy in boxes]
    return Areas(*(lengths[:, axes].prod(axis=1) for lengths in sides))


def of_masks(
    region: Array, found: Objects, ones: Array, others: Array, axes: tuple[int, ...] = (0, 1)
) -> Areas:
    """With only one of the `axes`, these are lengths along each mask's line nearest the region."""
    xyxy, rles = found.values_of(Box), found.values_of(Mask)

    @cache
    def runs(row: int) -> tuple[Array, Array]:
        """Where each run ends in the region's pixel order, and how many are set up to there."""
        window = region.copy()
        for across in {0, 1}.difference(axes):
            low, high = xyxy[row, across::2]
            line = min(max(region[across::2].sum() // 2, low), high - 1)
            window[across::2] = line, line + 1
        counts = np.array(rle.reframe(rles[row], xyxy[row], window).split(","), np.float64)
        ends = counts.cumsum()
        counts[::2] = 0
        return ends, counts.cumsum()

    areas = np.zeros((3, len(ones)))
    for pair, rows in enumerate(zip(ones.tolist(), others.tolist(), strict=True)):
        (one_ends, one_set), (other_ends, other_set) = map(runs, rows)
        passed = np.interp(other_ends, one_ends, one_set)
        areas[:, pair] = one_set[-1], other_set[-1], (passed[1::2] - passed[:-1:2]).sum()
    return Areas(*areas)


def intersections(first: Array, second: Array) -> Array:
    """Of xyxy boxes. Where two do not meet, the result is inverted."""
    top_left = np.maximum(first[..., :2], second[..., :2])
    return np.concatenate([top_left, np.minimum(first[..., 2:], second[..., 2:])], axis=-1)


def _of_corners(region: Array, ones: Array, others: Array) -> Areas:
    window = quads.box_corners(region[None])
    one, other = quads.shared_areas(ones, window), quads.shared_areas(others, window)
    return Areas(one, other, np.minimum(quads.shared_areas(ones, others), np.minimum(one, other)))
