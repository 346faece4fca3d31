"""Resizing, flipping and shifting a photo, and whether an answer has moved with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array
from triton_python_model.formats import Objects, Stuffs
from triton_python_model.formats.fields import Box, Label, Mask, Points, Score
from triton_python_model.formats.maps import Map, Matte
from triton_python_model.ops import rle
from triton_python_model.ops.boxes import box_iou

WidthHeight = tuple[int, int]
_BEST = 3  # Objects judged in each photo. Those with low scores come and go with any change.
# Trained networks seldom fall below these, and wrong hooks seldom reach them.
_BOX_IOU, _MASK_IOU, _NEAR_POINTS = 0.6, 0.2, 0.25
_MAP_CORRELATION = 0.6
Verdicts = Iterator[tuple[str, bool]]  # A part of an answer, and whether it followed a change.


@dataclass(frozen=True)
class Change:
    """A transform, `copy_xy = photo_xy * scale + offset`. `placing` returns those and the size."""

    words: str
    causes: str
    placing: Callable[[int, int], tuple[tuple[float, float], tuple[int, int], WidthHeight]]
    mirrors: bool = False

    def apply(self, photo: Image.Image) -> Image.Image:
        (sx, sy), (dx, dy), size = self.placing(*photo.size)
        back = (1 / sx, 0, -dx / sx, 0, 1 / sy, -dy / sy)
        smooth = Image.Resampling.BILINEAR
        return photo.transform(size, Image.Transform.AFFINE, back, smooth, fillcolor="grey")

    def points_back(self, xy: Array, size: WidthHeight) -> Array:
        scale, offset, _ = self.placing(*size)
        points: Array = (xy - offset) / scale
        return points

    def mask_back(self, mask: Array, size: WidthHeight) -> Array:
        (sx, sy), (dx, dy), _ = self.placing(*size)
        forth = (sx, 0, dx, 0, sy, dy)
        return np.asarray(Image.fromarray(mask).transform(size, Image.Transform.AFFINE, forth))


def _resized(width: int, height: int) -> tuple[tuple[float, float], tuple[int, int], WidthHeight]:
    factor = 2 if max(width, height) < 1000 else 0.5
    return (factor, factor), (0, 0), (round(width * factor) or 1, round(height * factor) or 1)


CHANGES = (
    Change(
        "changes its size",
        "they are not mapped back to the image with context.geometry",
        _resized,
    ),
    Change(
        "is mirrored",
        "x and y are swapped, a box's form is misread, or the network gets other pixels than it "
        "was trained on, which an example would settle",
        lambda width, height: ((-1, 1), (width, 0), (width, height)),
        mirrors=True,
    ),
    Change(
        "is shifted by a border above it",
        "a letterbox's padding is not taken off, y is upside down, or x and y are swapped",
        lambda width, height: ((1, 1), (0, height // 2), (width, height + height // 2)),
    ),
)


def map_agreements(found: Map, changed: Map, change: Change, size: WidthHeight) -> Verdicts:
    """Whether the copy's map correlates with the photo's. A flat map gives no verdict."""
    copy_size = change.placing(*size)[2]
    ours = found.resized(size[::-1])._plane
    theirs = change.mask_back(changed.resized(copy_size[::-1])._plane, size)
    pairs = np.array([ours, theirs])[:, ::4, ::4].reshape(2, -1)
    pairs = pairs[:, ~np.isnan(pairs).any(axis=0)]
    if pairs.size and pairs.std(axis=1).min() > (0.1 if isinstance(found, Matte) else 0):
        yield "maps", np.corrcoef(pairs)[0, 1] >= _MAP_CORRELATION


def agreements(found: Objects, changed: Objects, change: Change, size: WidthHeight) -> Verdicts:
    """For each part of the best objects, whether the copy's answer has it in the same place."""
    copy_size = change.placing(*size)[2]

    def masks_agree(row: int, partner: int) -> bool:
        ours = _mask(found, row, size)
        theirs = change.mask_back(_mask(changed, partner, copy_size), size)
        return np.count_nonzero(ours & theirs) >= _MASK_IOU * np.count_nonzero(ours | theirs)

    if isinstance(found, Stuffs):
        # The largest class is the background, which agrees with anything.
        by_area = sorted(range(len(found)), key=lambda row: -rle.area(found.rles[row]))
        for row in by_area[1 : 1 + _BEST]:
            if rle.area(found.rles[row]) > size[0] * size[1] / 50:
                partners = np.flatnonzero(changed.values_of(Label) == found.labels[row])
                yield "masks", any(masks_agree(row, partner) for partner in partners)
        return
    boxes, scores = _boxes(found), found.values_of(Score)
    corners = change.points_back(_boxes(changed).reshape(-1, 2, 2), size)
    rivals = np.sort(corners, axis=1).reshape(-1, 4)
    ranked = np.arange(len(found)) if scores is None else np.argsort(-scores)
    # An object that the copy has lost says nothing about where objects are put.
    for row in ranked[: min(_BEST, len(changed))]:
        overlaps = box_iou(boxes[row], rivals)
        yield "boxes", overlaps.max() >= _BOX_IOU
        if overlaps.max() < _BOX_IOU:
            continue
        partner = int(overlaps.argmax())
        if found.values_of(Mask) is not None:
            yield "masks", masks_agree(row, partner)
        if (points := found.values_of(Points)) is not None and points.size:
            sure = points[row, points[row, :, 2] >= np.median(points[row, :, 2]), :2]
            theirs = change.points_back(changed.values_of(Points)[partner, :, :2], size)
            # To the nearest of any name, since a mirror makes a left eye a right one.
            distances = np.linalg.norm(sure[:, None] - theirs, axis=2).min(axis=1)
            is_near = distances < np.ptp(boxes[row].reshape(2, 2), axis=0).max() / 10
            yield "points", is_near.mean() >= _NEAR_POINTS


def _boxes(found: Objects) -> Array:
    if (boxes := found.values_of(Box)) is not None:
        return np.asarray(boxes, float)
    xy = found.values_of(Points)[..., :2]
    return np.hstack([xy.min(axis=1, initial=np.inf), xy.max(axis=1, initial=0)])


def _mask(found: Objects, row: int, size: WidthHeight) -> Array:
    shape = size[::-1]
    if isinstance(found, Stuffs):
        return found.mask(row, shape)
    whole = rle.to_image(found.values_of(Mask)[row], found.values_of(Box)[row], shape)
    return rle.decode(whole, shape)
