"""Making one object of the sightings of it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.formats import Detections, Instances
from triton_python_model.ops import rle
from triton_python_model.presets.tiled.matching import Sightings


def joined(sightings: Sightings) -> Detections | Instances:
    """Best first. An object that some tile shows whole is that tile's; any other is its pieces."""
    found, groups = sightings.found, sightings.groups()
    wholes = [sightings.whole_among(group) for group in groups]
    best = [
        group[0] if whole is None else whole for group, whole in zip(groups, wholes, strict=True)
    ]
    # Indexing copies, so these arrays may be written to. They are checked again below.
    objects: Any = found[np.array(best, np.intp)]
    for row, (group, whole) in enumerate(zip(groups, wholes, strict=True)):
        if whole is not None or len(group) == 1:
            continue
        boxes = found.xyxy[group]
        objects.xyxy[row] = box = np.concatenate(
            [boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)]
        )
        if isinstance(found, Instances):
            objects.rles[row] = _united_mask(found, group, box)
        elif found.corners is not None:
            objects.corners[row] = _enclosing_rectangle(found.corners[group])
    checked: Detections | Instances = replace(objects, boxes_are_clipped=False)
    return checked[np.argsort(-checked.scores, kind="stable")]


def _united_mask(found: Instances, group: list[int], box: Array) -> str:
    left, top, right, bottom = box.tolist()
    united = np.zeros((bottom - top, right - left), bool)
    for row in group:
        x1, y1, x2, y2 = found.xyxy[row] - [left, top, left, top]
        united[y1:y2, x1:x2] |= found.mask(row)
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
