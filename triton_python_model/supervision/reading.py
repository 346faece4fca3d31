"""From `sv.Detections` to a result."""

from typing import Any

import numpy as np
import supervision as sv

from triton_python_model._tensors import Array
from triton_python_model.draw.shapes import VISIBLE
from triton_python_model.errors import InvalidInputError, describe
from triton_python_model.formats import Detections, Instances, Keypoints, Texts
from triton_python_model.formats.fields import BOXES
from triton_python_model.formats.ocr import NO_SCORE
from triton_python_model.ops import rle
from triton_python_model.ops.boxes import whole_pixel_boxes
from triton_python_model.ops.quads import upright_hulls
from triton_python_model.supervision import keys
from triton_python_model.supervision.classes import id_from_name


def from_supervision(
    detections: sv.Detections | sv.KeyPoints,
) -> Detections | Instances | Keypoints | Texts:
    """The result class that holds what is there. Tracker ids and other data become attributes."""
    if isinstance(detections, sv.KeyPoints):
        detections = sv.Detections.from_key_points(detections)
    if not isinstance(detections, sv.Detections):
        raise TypeError(
            f"from_supervision takes sv.Detections or sv.KeyPoints; got {describe(detections)}"
        )
    _refuse_a_mixture(detections)
    data, scores = detections.data, detections.confidence
    attributes: dict[str, Any] = {k: v for k, v in data.items() if k not in keys.RESERVED}
    if detections.tracker_id is not None:
        attributes[keys.TRACKER_ID] = detections.tracker_id
    common: dict[str, Any] = {
        "scores": np.full(len(detections), NO_SCORE) if scores is None else scores,
        "attributes": attributes,
    }
    if detections.mask is not None:
        return Instances(**_masks(detections), **_classes(detections), **common)
    if keys.POINTS in data:
        # Keypoints have no field for a class.
        if keys.CLASS_NAME in data or (
            detections.class_id is not None and detections.class_id.any()
        ):
            attributes.setdefault("category", _classes(detections)["labels"])
        return Keypoints(keypoints=_points(detections), xyxy=detections.xyxy, **common)
    if keys.TEXT in data:
        if not np.array_equal(data.get(keys.CLASS_NAME, data[keys.TEXT]), data[keys.TEXT]):
            attributes.setdefault("category", data[keys.CLASS_NAME])
        return Texts(texts=np.asarray(data[keys.TEXT]), **_outlines(detections), **common)
    return Detections(**_outlines(detections), **_classes(detections), **common)


def _refuse_a_mixture(detections: sv.Detections) -> None:
    present = [] if detections.mask is None else ["mask"]
    for group in ([keys.POINTS], [keys.CORNERS, keys.TEXT]):
        present += [f"data[{key!r}]" for key in group if key in detections.data][:1]
    if len(present) > 1:
        raise InvalidInputError(
            f"no result class holds both {present[0]} and {present[1]}. Remove one of them."
        )


def _classes(detections: sv.Detections) -> dict[str, Any]:
    ids, names = detections.class_id, detections.data.get(keys.CLASS_NAME)
    if names is None:
        return {"labels": ["object"] * len(detections) if ids is None else ids}
    # Ids that were made from the names are not a model's, so they must not pass for them.
    if ids is None or ids.tolist() == [id_from_name(str(name)) for name in names]:
        return {"labels": names}
    return {"labels": names, "class_ids": ids}


def _outlines(detections: sv.Detections) -> dict[str, Any]:
    if keys.CORNERS not in detections.data or not len(detections):
        return {"xyxy": detections.xyxy}
    corners = np.asarray(detections.data[keys.CORNERS])
    hulls = upright_hulls(corners)
    within = np.clip(detections.xyxy, np.tile(hulls[:, :2], 2), np.tile(hulls[:, 2:], 2))
    return {"corners": corners, "xyxy": within, "boxes_are_clipped": True}


def _masks(detections: sv.Detections) -> dict[str, Any]:
    """A box grows to hold its mask. In supervision, one often ends a pixel short of it."""
    assert detections.mask is not None
    _, height, width = detections.mask.shape
    size = (height, width)
    boxes, rles = whole_pixel_boxes(BOXES.check(detections.xyxy), size), []
    for box, mask in zip(boxes, detections.mask, strict=True):
        whole = rle.encode(mask)
        if rle.area(whole):
            tight = rle.bounding_box(whole, size)
            box[:2], box[2:] = np.minimum(box[:2], tight[:2]), np.maximum(box[2:], tight[2:])
        rles.append(rle.to_box(whole, box, size))
    return {"rles": rles, "xyxy": boxes, "image_size": size}


def _points(detections: sv.Detections) -> Array:
    found = sv.KeyPoints.from_detections(detections)
    confidences = found.keypoint_confidence
    if confidences is None:
        confidences = found.xy.any(axis=-1).astype(np.float32)  # A missing point is at 0, 0.
    if found.visible is not None:
        confidences = np.where(~found.visible & (confidences >= VISIBLE), 0, confidences)
    return np.dstack([found.xy, confidences])
