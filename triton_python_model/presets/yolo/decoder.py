"""From a YOLO head to the objects that a request wants."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from triton_python_model.backend import Context
from triton_python_model.errors import ConfigError
from triton_python_model.ops.boxes import cxcywh_to_xyxy
from triton_python_model.ops.scores import finite, probabilities
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Array
from triton_python_model.presets.yolo.head import Layout
from triton_python_model.presets.yolo.prob_iou import gaussian_nms

FRACTIONS_UP_TO = 2  # A head with no coordinate above this is not in pixels.


class Found(NamedTuple):
    picked: kit.Picked  # Its boxes are in the head's own units.
    extras: Array
    is_normalized: bool  # Whether those units are fractions of the input, and not its pixels.


def decode(model: Any, context: Context, table: Array, layout: Layout, *, oriented: bool) -> Found:
    """`table` has a row for each candidate. An `oriented` box is given as if it were not turned."""
    # With each coordinate's values side by side, NumPy's inner loops are long.
    boxes = finite(np.asfortranarray(table[:, :4]), "the boxes")
    coordinates = "normalized" if layout.head == "rt_detr" else model.coordinates
    is_in_doubt = coordinates is None and len(boxes) and boxes[-1, 0] <= FRACTIONS_UP_TO
    if is_in_doubt and 0 < boxes.max() <= FRACTIONS_UP_TO:
        raise ConfigError(
            f"no coordinate is above {FRACTIONS_UP_TO}, so they may be fractions of the input. "
            "Set the parameter 'coordinates' to normalized or pixels."
        )
    extras_start = table.shape[1] - layout.extras
    extras = table[:, extras_start:]
    suppress: Any = _by_prob_iou(boxes, finite(extras), context) if oriented else True

    if layout.is_dense:
        class_scores = table[:, extras_start - layout.class_count : extras_start]
        objectness = table[:, 4] if layout.head == "v5" else None

        def boxes_at(rows: Array) -> Array:
            return cxcywh_to_xyxy(boxes.T.take(rows, axis=1).T)

        picked = kit.pick_dense(
            model, context, boxes_at, class_scores, objectness, suppress=suppress
        )
    else:
        xyxy = cxcywh_to_xyxy(boxes) if oriented or layout.head == "rt_detr" else boxes
        scores, classes = probabilities(table[:, 4], "the scores"), _class_column(table)
        suppress = layout.head == "before_nms" and suppress
        picked = kit.pick_finished(model, context, xyxy, scores, classes, suppress=suppress)
    extras = finite(extras[picked.rows]) if layout.extras else extras[: len(picked.rows)]
    return Found(picked, extras, coordinates == "normalized")


def _class_column(table: Array) -> Array:
    classes = finite(table[:, 5])
    if (classes != np.floor(classes)).any() or np.abs(classes).max(initial=0) > 2**24:
        raise ConfigError(
            "column 5 holds no class indices. Set 'head' to v8 if there is a score for each "
            "class, or to v5 if objectness comes before those."
        )
    return classes.astype(np.int64)


def _by_prob_iou(boxes: Array, angles: Array, context: Context) -> Callable[..., Array]:
    def suppress(found: kit.Picked, rivals: Array | None, limit: int) -> Array:
        turned = np.column_stack([boxes[found.rows], angles[found.rows]])
        return gaussian_nms(turned, found.scores, context.parameters["iou"], rivals, limit)

    return suppress
