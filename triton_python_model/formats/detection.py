"""TASK_DETECTION."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from triton_python_model.dtypes import Array
from triton_python_model.formats.columns import Column, label_column
from triton_python_model.formats.fields import BOXES, LABELS, SCORES
from triton_python_model.formats.objects import Objects


@dataclass(frozen=True, eq=False, kw_only=True)
class Detections(Objects):
    """Boxes (n, 4) in image pixels, scores (n,), and labels (n,) as text or class indices."""

    xyxy: Array
    scores: Array
    labels: Array

    task = "TASK_DETECTION"
    _fields = (LABELS, SCORES, BOXES)
    _columns = (
        Column(
            "boxes",
            (5,),
            note="as x1, y1, x2, y2, score",
            pack=lambda result, _: np.column_stack([result.xyxy, result.scores]),
            unpack=lambda rows: {"xyxy": rows[:, :4], "scores": rows[:, 4]},
        ),
        label_column(padding="0"),
    )
