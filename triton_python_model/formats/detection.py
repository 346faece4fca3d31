"""TASK_DETECTION."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.formats.columns import Column, LabelColumn
from triton_python_model.formats.fields import Box, ClassId, Corners, Label, Score, field_of
from triton_python_model.formats.objects import Objects
from triton_python_model.labels import Labels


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

    labels: Array = field_of(Label())
    class_ids: Array | None = field_of(ClassId())
    scores: Array = field_of(Score())
    xyxy: Array = field_of(Box(optional=True))
    corners: Array | None = field_of(Corners(optional=True))

    # This task's tensor form is irregular: the score shares the box's array, and padding is "0".
    _columns = (
        _ScoredBoxColumn("boxes", (5,), note="as x1, y1, x2, y2, score"),
        LabelColumn("labels", blank="0"),
    )
