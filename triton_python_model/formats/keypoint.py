"""TASK_KEYPOINT."""

from __future__ import annotations

from dataclasses import dataclass

from triton_python_model._tensors import Array
from triton_python_model.formats.fields import Box, Points, Score, field_of
from triton_python_model.formats.objects import Objects


@dataclass(frozen=True, eq=False, kw_only=True)
class Keypoints(Objects):
    """Keypoints (n, K, 3) as x, y and confidence, with a box (n, 4) and a score (n,) for each."""

    task = "TASK_KEYPOINT"
    tuple_order = ("keypoints", "xyxy", "scores")

    keypoints: Array = field_of(Points())
    scores: Array = field_of(Score())
    xyxy: Array = field_of(Box())
