"""Scoring oriented boxes by their true overlap. pycocotools knows only upright ones."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pycocotools.cocoeval import COCOeval

from triton_python_model._tensors import Array
from triton_python_model.ops.quads import oriented_corners, quad_iou


def rotated_box(item: Mapping[str, Any]) -> Array | None:
    """The corners of an annotation's `bbox`, if CVAT has turned it about its centre."""
    attributes = item.get("attributes")
    if not (isinstance(attributes, dict) and attributes.get("rotation") and item.get("bbox")):
        return None
    left, top, width, height = item["bbox"]
    angle = math.radians(attributes["rotation"])
    corners: Array = oriented_corners(
        np.array([[left + width / 2, top + height / 2, width, height, angle]])
    )[0]
    return corners


def polygon_box(item: Mapping[str, Any]) -> Array | None:
    """An annotation's polygon if it has four corners, and else the smallest rectangle round it."""
    if not (isinstance(polygons := item.get("segmentation"), list) and polygons):
        return None
    points = np.concatenate([np.reshape(polygon, (-1, 2)) for polygon in polygons]).astype(float)
    if len(polygons) == 1 and len(np.unique(points, axis=0)) == 4 and len(points) <= 5:
        return np.array(points[:4])
    angles = np.radians(np.arange(0, 90, 0.1))
    axes = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]])
    along = np.einsum("pc,aci->iap", points, axes)
    best = np.ptp(along, axis=2).prod(axis=1).argmin()
    low, high = along[best].min(axis=1), along[best].max(axis=1)
    centre = (low + high) / 2 @ axes[:, :, best]
    corners: Array = oriented_corners(np.array([[*centre, *(high - low), angles[best]]]))[0]
    return corners


class OrientedEval(COCOeval):  # type: ignore[misc, unused-ignore]
    """Where a row and an annotation both have `corners`, their overlap is that of those."""

    def computeIoU(self, image_id: Any, category_id: Any) -> Any:
        overlaps = super().computeIoU(image_id, category_id)
        rows = sorted(self._dts[image_id, category_id], key=lambda row: -row["score"])
        for column, item in enumerate(self._gts[image_id, category_id]):
            if item.get("corners") is not None and not item["iscrowd"]:
                for index, row in enumerate(rows[: len(overlaps)]):
                    if "corners" in row and overlaps[index, column]:
                        overlaps[index, column] = quad_iou(row["corners"], item["corners"])[0]
        return overlaps
