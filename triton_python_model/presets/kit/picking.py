"""Selecting objects from a network's candidates: thresholds, class filters and NMS."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.backend import Context
from triton_python_model.errors import ConfigError
from triton_python_model.formats import Detections, Keypoints
from triton_python_model.ops.boxes import has_inverted, sound_rows
from triton_python_model.ops.nms import nms
from triton_python_model.ops.scores import above, best_classes, finite
from triton_python_model.parameters import Parameter, Setting
from triton_python_model.presets.kit.serving import geometry_of
from triton_python_model.task.base import PostModel, labels_of
from triton_python_model.task.confidence import are_confident, lowest_confidence, own_confidences

BEST_CLASS_COLUMNS = 3  # The best score, its class, and the sum of all scores.


class ObjectSettings:
    """A mixin that declares the thresholds, class filter and limits that `pick_*` apply."""

    max_detections_limit = Setting(int, 10_000, minimum=1)
    confidence = Parameter(float, 0.5, minimum=0, maximum=1)
    class_confidence = Parameter(tuple[str, ...], ())
    max_detections = Parameter(int, 300, minimum=1, maximum=max_detections_limit)
    classes = Parameter(tuple[str, ...], ())
    best_class_of = Setting(int, minimum=BEST_CLASS_COLUMNS + 1)


class NmsSettings(ObjectSettings):
    """`ObjectSettings` plus `iou` and `agnostic`, for a network that needs NMS."""

    iou = Parameter(float, 0.45, minimum=0, maximum=1)
    agnostic = Parameter(bool, False)


class Picked(NamedTuple):
    """The selected objects, best first. `rows` holds their indices among the candidates."""

    rows: Array
    xyxy: Array
    scores: Array
    classes: Array


# Takes the candidates, their classes (None if agnostic) and a limit. Returns the indices to keep.
Suppress = Callable[[Picked, "Array | None", int], Array]


def class_count(model: PostModel, columns: int) -> int:
    """Return the number of classes that this many columns of class scores stand for.

    The two differ if `new --device gpu` reduced the columns in the graph. Raises ConfigError if the
    setting `best_class_of` says so, but the columns are not reduced.
    """
    count: int | None = getattr(model, "best_class_of", None)
    if count and columns != BEST_CLASS_COLUMNS:
        raise ConfigError(
            f"best_class_of is set, but the network gives {columns} class scores and not their "
            "best. Run new --device gpu on it, or remove that parameter."
        )
    return count or columns


def pick_finished(
    model: PostModel,
    context: Context,
    xyxy: Array,
    scores: Array,
    classes: Array,
    *,
    suppress: bool | Suppress = False,
) -> Picked:
    """Select the request's objects from (n, 4) boxes that each have one score and one class.

    With `suppress=True`, NMS runs, and the model needs `NmsSettings`. A function in its place takes
    the candidates, their classes (None if agnostic) and a limit, and returns the indices to keep.
    Raises InvalidInputError for an unknown class, and ResultError if most boxes are inverted.
    """
    rows = above(scores, lowest_confidence(model, context))
    found = Picked(rows, xyxy[rows], scores[rows], classes[rows])
    return _wanted(model, context, found, suppress)


def pick_dense(
    model: PostModel,
    context: Context,
    boxes_at: Callable[[Array], Array],
    class_scores: Array,
    objectness: Array | None = None,
    *,
    suppress: bool | Suppress = True,
) -> Picked:
    """Select the request's objects from (n, classes) scores, without a background column, by NMS.

    `boxes_at(rows)` returns xyxy boxes, so that only confident rows are decoded. `objectness` (n,)
    multiplies the scores. Raises as `pick_finished` does, and also ResultError for scores outside 0
    to 1 and ConfigError for the wrong number of labels.
    """
    labels, confidence = labels_of(model), lowest_confidence(model, context)
    count = class_count(model, class_scores.shape[1])
    labels.expect(count)
    if count == class_scores.shape[1]:
        rows, scores, classes = best_classes(class_scores, confidence, objectness)
    else:
        finite(class_scores[:, 2], "the class scores")  # A maximum may pass over a NaN.
        rows, scores, _ = best_classes(class_scores[:, :1], confidence, objectness)
        classes = class_scores[rows, 1].astype(np.int64)
    return _wanted(model, context, Picked(rows, boxes_at(rows), scores, classes), suppress)


def detections_of(context: Context, picked: Picked, *, normalized: bool = False) -> Detections:
    """Return `Detections` in image pixels, from boxes in input pixels or `normalized` ones."""
    xyxy = geometry_of(context).boxes_to_image(picked.xyxy, normalized=normalized)
    return Detections(xyxy=xyxy, scores=picked.scores, labels=picked.classes)


def keypoints_of(context: Context, picked: Picked, xy: Array) -> Keypoints:
    """Return `Keypoints` in image pixels, from (n, K, 2) points in input pixels. Each `v` is 1."""
    geometry = geometry_of(context)
    points = geometry.points_to_image(np.dstack([xy, np.ones(xy.shape[:2])]))
    return Keypoints(
        keypoints=points, xyxy=geometry.boxes_to_image(picked.xyxy), scores=picked.scores
    )


def _wanted(model: PostModel, context: Context, found: Picked, suppress: bool | Suppress) -> Picked:
    parameters = context.parameters
    if has_inverted(found.xyxy):
        found = _only(found, sound_rows(found.xyxy))
    if own_confidences(model, context):
        found = _only(found, are_confident(model, context, found.scores, found.classes))
    if classes := parameters["classes"]:
        is_wanted = np.isin(found.classes, labels_of(model).indices(classes))
        found = _only(found, np.flatnonzero(is_wanted))
    limit = parameters["max_detections"]  # One more than that shows whether any is dropped.
    rivals = found.classes if suppress and not parameters["agnostic"] else None
    if callable(suppress):
        kept = suppress(found, rivals, limit + 1)
    elif suppress:
        iou = parameters["iou"]
        kept = nms(found.xyxy, found.scores, iou, classes=rivals, max_detections=limit + 1)
    else:
        kept = np.argsort(-found.scores, kind="stable")
    if len(kept) > limit:
        context._truncations.append(limit)
    return _only(found, kept[:limit])


def _only(found: Picked, positions: Array) -> Picked:
    return Picked(*[array[positions] for array in found])
