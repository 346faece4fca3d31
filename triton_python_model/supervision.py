"""Converting results to and from supervision's `Detections`, for its annotators and trackers."""

import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import triton_python_model.formats.fields as fields
from triton_python_model._tensors import Array, Size
from triton_python_model.draw.canvas import VISIBLE
from triton_python_model.errors import InvalidInputError, describe, needs_extra
from triton_python_model.formats import Detections, Instances, Keypoints, Objects, Stuffs, Texts
from triton_python_model.formats.columns import label_names
from triton_python_model.formats.detection import NO_SCORE
from triton_python_model.formats.objects import fields_of
from triton_python_model.ops import rle
from triton_python_model.ops.boxes import whole_pixel_boxes
from triton_python_model.ops.quads import upright_hulls

with needs_extra("supervision"):
    import supervision as sv

__all__ = ["from_supervision", "to_supervision"]

# The keys of `sv.Detections.data` that hold no attribute. These are supervision's own.
_CLASS_NAME = "class_name"
_CORNERS = "xyxyxyxy"
_POINTS = "keypoints_xy"
_POINT_CONFIDENCES = "keypoints_confidence"
_POINT_NAMES = "keypoints_class_name"
_POINT_SLOTS = "keypoints_class_id"
_POINTS_VISIBLE = "keypoints_visible"
_TEXT = "ocr_text"  # Ours: supervision has no key for text.
_RESERVED = {
    *(_CLASS_NAME, _CORNERS, _TEXT),
    *(_POINTS, _POINT_CONFIDENCES, _POINT_NAMES, _POINT_SLOTS, _POINTS_VISIBLE),
}
_TRACKER_ID = "tracker_id"  # The attribute that stands for `sv.Detections.tracker_id`.

ClassNames = Sequence[str] | Mapping[int, str]
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")  # How a model with no label file names a class.


def to_supervision(
    result: Objects, image_size: Size | None = None, class_names: ClassNames | None = None
) -> sv.Detections:
    """Convert one image's objects, with their masks, corners, keypoints, text and attributes.

    Masks need `image_size`, as (height, width). A class's id is its index in `class_names`, or else
    the model's own id, or else a hash of its name. Raises TypeError if `result` is not an
    `Objects`, and InvalidInputError if it lacks boxes or contradicts the other arguments.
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
    if (texts := result.values_of(fields.Text)) is not None:
        data[_TEXT] = texts.copy()
        names = texts.tolist() if names is None else names  # So that annotators write the text.
    if names is not None:
        data[_CLASS_NAME] = np.array(names, str)
    if (corners := result.values_of(fields.Corners)) is not None:
        data[_CORNERS] = corners.astype(np.float32)
    if (points := result.values_of(fields.Points)) is not None:
        data |= _points_data(points)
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
    xyxy, rles = result.values_of(fields.Box), result.values_of(fields.Mask)
    if rles is not None:
        return xyxy, _pasted(rles, xyxy, _image_size(result, image_size))
    if xyxy is not None:
        return xyxy, None
    if (corners := result.values_of(fields.Corners)) is not None:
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
    """Return each object's class id, and its name if any. Without classes, every id is 0."""
    table = None if class_names is None else _ClassTable(class_names)
    labels, own_ids = result.values_of(fields.Label), result.values_of(fields.ClassId)
    if labels is None:
        labels = np.zeros(len(result), np.int64)
        if table is None:
            return labels.tolist(), None
    names = label_names(labels)
    if own_ids is None:
        known = [None if isinstance(label, str) else label for label in labels.tolist()]
    else:
        known = own_ids.tolist()
    pairs = list(zip(names, known, strict=True))
    if table is None:
        return [_id_from_name(name) if own is None else own for name, own in pairs], names
    ids = {pair: table.id_of(*pair) for pair in dict.fromkeys(pairs)}
    return [ids[pair] for pair in pairs], [table.names[ids[pair]] for pair in pairs]


def _confidences(result: Objects) -> Array | None:
    scores: Array | None = result.values_of(fields.Score)
    if scores is None or (len(scores) and (scores == NO_SCORE).all()):
        return None
    return scores.copy()


def _attributes(result: Objects) -> dict[str, Any]:
    """Return the attributes, and any extra number fields that a custom task declares."""
    columns = dict(result.attributes)
    for field in fields_of(type(result)):
        if isinstance(field, fields.Number) and not isinstance(field, fields.Score):
            columns.setdefault(field.name, getattr(result, field.name))
    if taken := sorted(_RESERVED & columns.keys()):
        raise InvalidInputError(f"rename the attribute {taken[0]!r}: that key has another meaning")
    return {name: column.copy() for name, column in columns.items()}


def _take_tracker_ids(data: dict[str, Any]) -> Array | None:
    if _TRACKER_ID in data and all(type(item) is int for item in data[_TRACKER_ID]):
        return np.array(data.pop(_TRACKER_ID), np.int64)
    return None


def _points_data(points: Array) -> dict[str, Array]:
    """Lay out keypoints for `sv.KeyPoints.from_detections`, which takes unnamed ones as padding."""
    slots = np.indices(points.shape[:2])[1]
    return {
        _POINTS: points[..., :2].copy(),
        _POINT_CONFIDENCES: points[..., 2].copy(),
        _POINTS_VISIBLE: points[..., 2] >= VISIBLE,
        _POINT_SLOTS: slots,
        _POINT_NAMES: slots.astype(str).astype(object),
    }


def _id_from_name(name: str) -> int:
    """Return an int32 that is the same in every frame and, unlike `hash`, in every process."""
    return int(name) if _INDEX.fullmatch(name) else zlib.crc32(name.encode()) >> 1


class _ClassTable:
    """The classes that a caller listed."""

    def __init__(self, class_names: ClassNames) -> None:
        pairs = class_names.items() if isinstance(class_names, Mapping) else enumerate(class_names)
        self.names = dict(pairs)
        if isinstance(class_names, str) or not all(
            isinstance(index, int) and isinstance(name, str) for index, name in self.names.items()
        ):
            raise InvalidInputError(
                "class_names must be a list of names, or a dict from index to name; "
                f"got {describe(class_names)}"
            )

    def id_of(self, name: str, known_id: int | None) -> int:
        """`known_id` is the model's own index, which tells apart two classes with one name."""
        matches = [index for index, listed in self.names.items() if listed == name]
        if known_id is not None and (known_id in matches or name == str(known_id)):
            matches = [known_id] if known_id in self.names else []
        elif not matches and self._is_index(name):
            matches = [int(name)]
        if not matches:
            raise InvalidInputError(
                f"the class {describe(name)} is not among the {len(self.names)} class_names"
            )
        if len(matches) > 1:
            raise InvalidInputError(
                f"class_names has {describe(name)} at each of {matches}. "
                "Ask the model for its ids, with the parameter include_class_id."
            )
        return matches[0]

    def _is_index(self, name: str) -> bool:
        """Whether `name` stands for an index. It never does if some class is named by a number."""
        has_numbers = any(map(_INDEX.fullmatch, self.names.values()))
        return not has_numbers and bool(_INDEX.fullmatch(name)) and int(name) in self.names


def from_supervision(
    detections: sv.Detections | sv.KeyPoints,
) -> Detections | Instances | Keypoints | Texts:
    """Return the result class that fits the data. Tracker ids and other data become attributes.

    Raises TypeError for another type, and InvalidInputError if no one class can hold the data, such
    as masks together with keypoints.
    """
    if isinstance(detections, sv.KeyPoints):
        detections = sv.Detections.from_key_points(detections)
    if not isinstance(detections, sv.Detections):
        raise TypeError(
            f"from_supervision takes sv.Detections or sv.KeyPoints; got {describe(detections)}"
        )
    _refuse_a_mixture(detections)
    data, scores = detections.data, detections.confidence
    attributes: dict[str, Any] = {k: v for k, v in data.items() if k not in _RESERVED}
    if detections.tracker_id is not None:
        attributes[_TRACKER_ID] = detections.tracker_id
    common: dict[str, Any] = {
        "scores": np.full(len(detections), NO_SCORE) if scores is None else scores,
        "attributes": attributes,
    }
    if detections.mask is not None:
        return Instances(**_read_masks(detections), **_read_classes(detections), **common)
    if _POINTS in data:
        # Keypoints have no field for a class.
        if _CLASS_NAME in data or (detections.class_id is not None and detections.class_id.any()):
            attributes.setdefault("category", _read_classes(detections)["labels"])
        return Keypoints(keypoints=_read_points(detections), xyxy=detections.xyxy, **common)
    if _TEXT in data:
        if not np.array_equal(data.get(_CLASS_NAME, data[_TEXT]), data[_TEXT]):
            attributes.setdefault("category", data[_CLASS_NAME])
        return Texts(texts=np.asarray(data[_TEXT]), **_read_outlines(detections), **common)
    return Detections(**_read_outlines(detections), **_read_classes(detections), **common)


def _refuse_a_mixture(detections: sv.Detections) -> None:
    present = [] if detections.mask is None else ["mask"]
    for group in ([_POINTS], [_CORNERS, _TEXT]):
        present += [f"data[{key!r}]" for key in group if key in detections.data][:1]
    if len(present) > 1:
        raise InvalidInputError(
            f"no result class holds both {present[0]} and {present[1]}. Remove one of them."
        )


def _read_classes(detections: sv.Detections) -> dict[str, Any]:
    ids, names = detections.class_id, detections.data.get(_CLASS_NAME)
    if names is None:
        return {"labels": ["object"] * len(detections) if ids is None else ids}
    # Ids that were made from the names are not a model's, so they are not passed on.
    if ids is None or ids.tolist() == [_id_from_name(str(name)) for name in names]:
        return {"labels": names}
    return {"labels": names, "class_ids": ids}


def _read_outlines(detections: sv.Detections) -> dict[str, Any]:
    if _CORNERS not in detections.data or not len(detections):
        return {"xyxy": detections.xyxy}
    corners = np.asarray(detections.data[_CORNERS])
    hulls = upright_hulls(corners)
    within = np.clip(detections.xyxy, np.tile(hulls[:, :2], 2), np.tile(hulls[:, 2:], 2))
    return {"corners": corners, "xyxy": within, "boxes_are_clipped": True}


def _read_masks(detections: sv.Detections) -> dict[str, Any]:
    """Grow each box to hold its mask, since supervision's boxes often end a pixel short."""
    assert detections.mask is not None
    _, height, width = detections.mask.shape
    size = (height, width)
    boxes, rles = whole_pixel_boxes(fields.BOXES.check(detections.xyxy), size), []
    for box, mask in zip(boxes, detections.mask, strict=True):
        whole = rle.encode(mask)
        if rle.area(whole):
            tight = rle.bounding_box(whole, size)
            box[:2], box[2:] = np.minimum(box[:2], tight[:2]), np.maximum(box[2:], tight[2:])
        rles.append(rle.to_box(whole, box, size))
    return {"rles": rles, "xyxy": boxes, "image_size": size}


def _read_points(detections: sv.Detections) -> Array:
    found = sv.KeyPoints.from_detections(detections)
    confidences = found.keypoint_confidence
    if confidences is None:
        confidences = found.xy.any(axis=-1).astype(np.float32)  # A missing point is at 0, 0.
    if found.visible is not None:
        confidences = np.where(~found.visible & (confidences >= VISIBLE), 0, confidences)
    return np.dstack([found.xy, confidences])
