"""The tasks that give a box and no mask: TASK_DETECTION, TASK_KEYPOINT and TASK_OCR."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.formats import fields
from triton_python_model.formats.columns import Column, LabelColumn
from triton_python_model.formats.fields import field_of
from triton_python_model.formats.objects import Objects
from triton_python_model.labels import Labels

NO_SCORE = -1


class _ScoredBoxColumn(Column):
    @property
    def field_names(self) -> tuple[str, ...]:
        return "xyxy", "scores"

    def pack(self, result: Any, labels: Labels) -> Array:
        return np.column_stack([result.xyxy, result.scores]).astype(np.float32)

    def unpack(self, rows: Array) -> dict[str, Any]:
        return {"xyxy": rows[:, :4], "scores": rows[:, 4]}


@dataclass(frozen=True, eq=False, kw_only=True)
class Detections(Objects):
    """Boxes (n, 4) or corners (n, 4, 2), scores (n,), and labels (n,) as text or class indices.

    Examples:
        >>> found = Detections(xyxy=[[0, 0, 9, 9], [0, 0, 9, 8]], scores=[0.6, 0.9], labels=[0, 0])
        >>> found.nms(iou=0.5).xyxy.tolist()
        [[0.0, 0.0, 9.0, 8.0]]
    """

    task = "TASK_DETECTION"

    labels: Array = field_of(fields.Label())
    class_ids: Array | None = field_of(fields.ClassId())
    scores: Array = field_of(fields.Score())
    xyxy: Array = field_of(fields.Box(optional=True))
    corners: Array | None = field_of(fields.Corners(optional=True))

    # This task's tensor form is irregular: the score shares the box's array, and padding is "0".
    _columns = (
        _ScoredBoxColumn("boxes", (5,), note="as x1, y1, x2, y2, score"),
        LabelColumn("labels", blank="0"),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Keypoints(Objects):
    """Keypoints (n, K, 3) as x, y and confidence, with a box (n, 4) and a score (n,) for each.

    `labels` are for a network with several classes. The tensor form has no place for them.

    Examples:
        >>> pose = Keypoints(keypoints=[[[2, 3, 1]]], xyxy=[[0, 0, 9, 9]], scores=[0.9])
        >>> pose.moved(10, 0).keypoints.tolist()
        [[[12.0, 3.0, 1.0]]]
    """

    task = "TASK_KEYPOINT"
    tuple_order = ("keypoints", "xyxy", "scores")

    keypoints: Array = field_of(fields.Points())
    scores: Array = field_of(fields.Score())
    xyxy: Array = field_of(fields.Box())
    labels: Array | None = field_of(fields.Label(optional=True))
    class_ids: Array | None = field_of(fields.ClassId())

    def _lost_in_tensors(self) -> str | None:
        """The labels do not count: poses may be sent as tensors without them."""
        return Objects._lost_in_tensors(self._replace_unchecked({"labels": None}))


@dataclass(frozen=True, eq=False, kw_only=True)
class Texts(Objects):
    """Boxes (n, 4) or corners (n, 4, 2), the text in each, and scores, which are -1 if left out.

    Examples:
        >>> Texts(xyxy=[[0, 0, 40, 10]], texts=["EXIT"]).scores.tolist()
        [-1.0]
    """

    task = "TASK_OCR"
    tuple_order = ("xyxy", "texts", "scores")

    texts: Array = field_of(fields.Text())
    scores: Array = field_of(fields.Score(default=NO_SCORE))
    xyxy: Array = field_of(fields.Box(optional=True))
    corners: Array | None = field_of(fields.Corners(optional=True))
