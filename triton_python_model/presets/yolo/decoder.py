"""From a YOLO head to the objects that a request wants."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.backend import Context
from triton_python_model.errors import ConfigError
from triton_python_model.labels import Labels
from triton_python_model.ops.boxes import cxcywh_to_xyxy
from triton_python_model.ops.oriented import gaussian_nms
from triton_python_model.ops.scores import finite, probabilities
from triton_python_model.presets.selection import (
    Picked,
    Suppress,
    by_overlap,
    pick_dense,
    pick_finished,
)
from triton_python_model.presets.yolo.head import Layout

FRACTIONS_UP_TO = 2  # A head with no coordinate above this is not in pixels.


class Found(NamedTuple):
    picked: Picked  # Its boxes are in the head's own units.
    extras: Array
    is_normalized: bool  # Whether those units are fractions of the input, and not its pixels.


def decode(
    table: Array,
    layout: Layout,
    coordinates: str | None,
    context: Context,
    labels: Labels,
    *,
    oriented: bool = False,
) -> Found:
    """`table` has a row for each candidate. An `oriented` box is given as if it were not turned."""
    # With each coordinate's values side by side, NumPy's inner loops are long.
    boxes = finite(np.asfortranarray(table[:, :4]), "the boxes")
    if layout.head == "rt_detr":
        coordinates = "normalized"
    if coordinates is None and 0 < boxes.max(initial=0) <= FRACTIONS_UP_TO:
        raise ConfigError(
            f"no coordinate is above {FRACTIONS_UP_TO}, so they may be fractions of the input. "
            "Set the parameter 'coordinates' to normalized or pixels."
        )
    extras_start = table.shape[1] - layout.extras
    extras = table[:, extras_start:]
    suppress = _by_prob_iou(boxes, finite(extras), context) if oriented else by_overlap(context)

    if layout.is_dense:
        class_scores = table[:, extras_start - layout.class_count : extras_start]
        objectness = table[:, 4] if layout.head == "v5" else None
        picked = pick_dense(
            lambda rows: cxcywh_to_xyxy(boxes.T.take(rows, axis=1).T),
            class_scores,
            objectness,
            context,
            labels,
            suppress,
        )
    else:
        is_centred = oriented or layout.head == "rt_detr"
        picked = pick_finished(
            cxcywh_to_xyxy(boxes) if is_centred else boxes,
            probabilities(table[:, 4], "the scores"),
            _class_column(table),
            context,
            labels,
            suppress if layout.head == "before_nms" else None,
        )
    return Found(picked, finite(extras[picked.rows]), coordinates == "normalized")


def _class_column(table: Array) -> Array:
    classes = finite(table[:, 5])
    if (classes != np.floor(classes)).any() or np.abs(classes).max(initial=0) > 2**24:
        raise ConfigError(
            "column 5 holds no class indices. Set 'head' to v8 if there is a score for each "
            "class, or to v5 if objectness comes before those."
        )
    return classes.astype(np.int64)


def _by_prob_iou(boxes: Array, angles: Array, context: Context) -> Suppress:
    def suppress(found: Picked, rivals: Array | None, limit: int) -> Array:
        turned = np.column_stack([boxes[found.rows], angles[found.rows]])
        return gaussian_nms(turned, found.scores, context.parameters["iou"], rivals, limit)

    return suppress
