"""From a result to `sv.Detections`."""

from typing import Any

import numpy as np
import supervision as sv

from triton_python_model._tensors import Array, Size
from triton_python_model.draw.shapes import VISIBLE
from triton_python_model.errors import InvalidInputError, describe
from triton_python_model.formats import Objects, Stuffs
from triton_python_model.formats.columns import label_names
from triton_python_model.formats.description import fields_of
from triton_python_model.formats.fields import (
    Box,
    ClassId,
    Corners,
    Label,
    Mask,
    Number,
    Points,
    Score,
    Text,
)
from triton_python_model.formats.ocr import NO_SCORE
from triton_python_model.labels import Labels
from triton_python_model.ops import rle
from triton_python_model.ops.quads import upright_hulls
from triton_python_model.supervision import keys
from triton_python_model.supervision.classes import ClassNames, ClassTable, id_from_name


def to_supervision(
    result: Objects, image_size: Size | None = None, class_names: ClassNames | None = None
) -> sv.Detections:
    """One image's objects, with their masks, corners, keypoints, text and attributes.

    Masks need `image_size`, as (height, width). A class's id is its place in `class_names`, or
    else the model's own id, or else a number that is made from its name.
    """
    if not isinstance(result, Objects):
        raise TypeError(
            "to_supervision takes one result that lists objects, such as parse_document(...)[0]; "
            f"got {describe(result)}"
        )
    xyxy, masks = _boxes_and_masks(result, image_size)
    class_ids, names = _classes(result, class_names)
    data = _attributes(result)
    tracker_ids = _take_tracker_ids(data)
    if (texts := result.values_of(Text)) is not None:
        data[keys.TEXT] = texts.copy()
        names = texts.tolist() if names is None else names  # So that annotators write the text.
    if names is not None:
        data[keys.CLASS_NAME] = np.array(names, str)
    if (corners := result.values_of(Corners)) is not None:
        data[keys.CORNERS] = corners.astype(np.float32)
    if (points := result.values_of(Points)) is not None:
        data |= _points(points)
    return sv.Detections(
        xyxy=xyxy.astype(np.float32),
        mask=masks,
        confidence=_confidences(result),
        class_id=np.array(class_ids, np.int64),
        tracker_id=tracker_ids,
        data=data,
    )


def _boxes_and_masks(result: Objects, image_size: Size | None) -> tuple[Array, Array | None]:
    if isinstance(result, Stuffs):
        size = _image_size(result, image_size)
        boxes = [rle.bounding_box(mask, size) for mask in result.rles]
        masks = np.zeros((len(result), *size), bool)
        for index in range(len(result)):
            masks[index] = result.mask(index, size)
        return np.reshape(boxes, (-1, 4)), masks
    xyxy, rles = result.values_of(Box), result.values_of(Mask)
    if rles is not None:
        return xyxy, _pasted(rles, xyxy, _image_size(result, image_size))
    if xyxy is not None:
        return xyxy, None
    if (corners := result.values_of(Corners)) is not None:
        return upright_hulls(corners), None
    raise InvalidInputError(f"supervision needs boxes, which {type(result).__name__} lacks")


def _image_size(result: Objects, given: Size | None) -> Size:
    own: Size | None = getattr(result, "image_size", None)
    size = own if given is None else given
    if size is None:
        raise InvalidInputError(
            "masks need image_size=(height, width): a document does not carry it"
        )
    if np.shape(size) != (2,) or np.asarray(size).dtype.kind not in "iu" or min(size) < 1:
        raise InvalidInputError(f"image_size must be (height, width), in pixels; got {size!r}")
    if own is not None and tuple(own) != tuple(size):
        raise InvalidInputError(f"image_size is {size}, but the masks are of an image of {own}")
    return int(size[0]), int(size[1])


def _pasted(rles: Array, xyxy: Array, image_size: Size) -> Array:
    height, width = image_size
    masks = np.zeros((len(rles), height, width), bool)
    for index, (left, top, right, bottom) in enumerate(xyxy.tolist()):
        if min(left, top) < 0 or right > width or bottom > height:
            raise InvalidInputError(
                f"mask {index} has the box {xyxy[index].tolist()}, which reaches beyond an image "
                f"{height} high and {width} wide. image_size is (height, width)."
            )
        masks[index, top:bottom, left:right] = rle.decode(rles[index], (bottom - top, right - left))
    return masks


def _classes(result: Objects, class_names: ClassNames | None) -> tuple[list[int], list[str] | None]:
    """Each object's class id and, if there are any, name. A task without classes has only 0."""
    table = None if class_names is None else ClassTable(class_names)
    labels, own_ids = result.values_of(Label), result.values_of(ClassId)
    if labels is None:
        labels = np.zeros(len(result), np.int64)
        if table is None:
            return labels.tolist(), None
    names = label_names(labels, Labels())
    if own_ids is None:
        known = [None if isinstance(label, str) else label for label in labels.tolist()]
    else:
        known = own_ids.tolist()
    pairs = list(zip(names, known, strict=True))
    if table is None:
        return [id_from_name(name) if own is None else own for name, own in pairs], names
    ids = {pair: table.id_of(*pair) for pair in dict.fromkeys(pairs)}
    return [ids[pair] for pair in pairs], [table.names[ids[pair]] for pair in pairs]


def _confidences(result: Objects) -> Array | None:
    scores: Array | None = result.values_of(Score)
    if scores is None or (len(scores) and (scores == NO_SCORE).all()):
        return None
    return scores.copy()


def _attributes(result: Objects) -> dict[str, Any]:
    """With the further numbers that a user's own task declares."""
    columns = dict(result.attributes)
    for field in fields_of(type(result)):
        if isinstance(field, Number) and not isinstance(field, Score):
            columns.setdefault(field.name, getattr(result, field.name))
    if taken := sorted(keys.RESERVED & columns.keys()):
        raise InvalidInputError(f"rename the attribute {taken[0]!r}: that key has another meaning")
    return {name: column.copy() for name, column in columns.items()}


def _take_tracker_ids(data: dict[str, Any]) -> Array | None:
    if keys.TRACKER_ID in data and all(type(item) is int for item in data[keys.TRACKER_ID]):
        return np.array(data.pop(keys.TRACKER_ID), np.int64)
    return None


def _points(points: Array) -> dict[str, Array]:
    """As `sv.KeyPoints.from_detections` reads them. A point with no name would be padding."""
    slots = np.indices(points.shape[:2])[1]
    return {
        keys.POINTS: points[..., :2].copy(),
        keys.POINT_CONFIDENCES: points[..., 2].copy(),
        keys.POINTS_VISIBLE: points[..., 2] >= VISIBLE,
        keys.POINT_SLOTS: slots,
        keys.POINT_NAMES: slots.astype(str).astype(object),
    }
