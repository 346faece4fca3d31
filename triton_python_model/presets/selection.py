"""Picking the objects that a request wants from a network's candidates."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.backend import Context
from triton_python_model.labels import Labels
from triton_python_model.ops.boxes import has_inverted, sound_rows
from triton_python_model.ops.nms import nms
from triton_python_model.ops.scores import above, best_classes
from triton_python_model.parameters import Parameter, Setting


class ObjectSettings:
    """What every preset that finds objects declares."""

    max_detections_limit = Setting(int, 10_000, minimum=1)

    confidence = Parameter(float, 0.5, minimum=0, maximum=1)
    max_detections = Parameter(int, 300, minimum=1, maximum=max_detections_limit)
    classes = Parameter(tuple[str, ...], ())


class Picked(NamedTuple):
    """Objects, best first."""

    rows: Array  # Where each is among the candidates.
    xyxy: Array
    scores: Array
    classes: Array

    def only(self, positions: Array) -> Picked:
        return Picked(*[array[positions] for array in self])


# From candidates, the classes that compete (None: all do) and a limit, the positions that stay.
Suppress = Callable[[Picked, "Array | None", int], Array]


def pick_finished(
    xyxy: Array,
    scores: Array,
    classes: Array,
    context: Context,
    labels: Labels,
    suppress: Suppress | None = None,
) -> Picked:
    """From candidates that each have one score and one class."""
    rows = above(scores, context.parameters["confidence"])
    found = _usable(Picked(rows, xyxy[rows], scores[rows], classes[rows]), context, labels)
    if suppress:
        return _suppressed(found, context, suppress)
    best_first = np.argsort(-found.scores, kind="stable")
    return found.only(best_first[: context.parameters["max_detections"]])


def pick_dense(
    boxes_at: Callable[[Array], Array],
    class_scores: Array,
    objectness: Array | None,
    context: Context,
    labels: Labels,
    suppress: Suppress,
) -> Picked:
    """From candidates that have a score for every class. `boxes_at` gives some rows' xyxy boxes."""
    labels.expect(class_scores.shape[1])
    rows, scores, classes = best_classes(class_scores, context.parameters["confidence"], objectness)
    found = _usable(Picked(rows, boxes_at(rows), scores, classes), context, labels)
    return _suppressed(found, context, suppress)


def by_overlap(context: Context) -> Suppress:
    """Plain NMS, at the request's `iou`."""

    def suppress(found: Picked, rivals: Array | None, limit: int) -> Array:
        iou = context.parameters["iou"]
        return nms(found.xyxy, found.scores, iou, classes=rivals, max_detections=limit)

    return suppress


def _suppressed(found: Picked, context: Context, suppress: Suppress) -> Picked:
    rivals = None if context.parameters["agnostic"] else found.classes
    return found.only(suppress(found, rivals, context.parameters["max_detections"]))


def _usable(found: Picked, context: Context, labels: Labels) -> Picked:
    """Those whose box is sound, and whose class is wanted."""
    if has_inverted(found.xyxy):
        found = found.only(sound_rows(found.xyxy))
    if wanted := context.parameters["classes"]:
        found = found.only(np.flatnonzero(np.isin(found.classes, labels.indices(wanted))))
    return found
