"""Making one object of the sightings of it."""

from dataclasses import replace

import numpy as np

from triton_python_model.formats import Objects
from triton_python_model.formats.fields import Box, Corners, Mask, Score
from triton_python_model.ops import rle
from triton_python_model.presets.kit import Array
from triton_python_model.presets.tiled.matching import MAX_PAIRS, Sightings


def joined(sightings: Sightings, max_pairs: int = MAX_PAIRS) -> Objects:
    """Best first. An object that some tile shows whole is that tile's; any other is its pieces."""
    found, groups = sightings.found, sightings.groups(max_pairs)
    wholes = [sightings.whole_among(group) for group in groups]
    best = [
        group[0] if whole is None else whole for group, whole in zip(groups, wholes, strict=True)
    ]
    # Indexing copies, so these arrays may be written to. They are checked again below.
    objects = found[np.array(best, np.intp)]
    xyxy, corners, rles = map(found.values_of, (Box, Corners, Mask))
    for row, (group, whole) in enumerate(zip(groups, wholes, strict=True)):
        if whole is not None or len(group) == 1:
            continue
        objects.values_of(Box)[row] = box = sightings.extent(group)
        if rles is not None:
            objects.values_of(Mask)[row] = _united_mask(rles[group], xyxy[group], box)
        elif corners is not None:
            objects.values_of(Corners)[row] = _enclosing_rectangle(corners[group])
    checked = replace(objects, boxes_are_clipped=False)
    return checked[np.argsort(-checked.values_of(Score), kind="stable")]


def _united_mask(rles: Array, xyxy: Array, box: Array) -> str:
    left, top, right, bottom = box.tolist()
    united = np.zeros((bottom - top, right - left), bool)
    for counts, (x1, y1, x2, y2) in zip(
        rles, (xyxy - [left, top, left, top]).tolist(), strict=True
    ):
        united[y1:y2, x1:x2] |= rle.decode(counts, (y2 - y1, x2 - x1))
    return rle.encode(united)


def _enclosing_rectangle(pieces: Array) -> Array:
    """The smallest rectangle round (n, 4, 2) corners that is turned as one of the pieces is."""
    rectangles = []
    for piece in pieces:
        x, y = piece[1] - piece[0]
        angle = np.arctan2(y, x)
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        along = pieces.reshape(-1, 2) @ axes.T
        (x1, y1), (x2, y2) = along.min(axis=0), along.max(axis=0)
        corners = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]]) @ axes
        rectangles.append(((x2 - x1) * (y2 - y1), corners))
    smallest: Array = min(rectangles, key=lambda pair: pair[0])[1]
    return smallest
