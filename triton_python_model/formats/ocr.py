"""TASK_OCR."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from triton_python_model.dtypes import Array
from triton_python_model.formats import fields
from triton_python_model.formats.columns import Column, ltwh_column
from triton_python_model.formats.objects import Objects

_TEXTS = fields.Field("texts", "text", partial(fields.texts, "texts"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Texts(Objects):
    """Boxes (n, 4), the text in each, and scores (n,), which are -1 if left out."""

    xyxy: Array
    texts: Array
    scores: Array = None  # type: ignore[assignment]  # An array once it is made.

    task = "TASK_OCR"
    _fields = (_TEXTS, fields.SCORES, fields.BOXES)
    _columns = (
        ltwh_column(),
        Column("texts", padding=""),
        Column("scores", marks_padding=False, optional=True, note="if you have them"),
    )

    def __post_init__(self) -> None:
        if vars(self)["scores"] is None:
            vars(self)["scores"] = np.full(len(fields.items("texts", self.texts)), -1)
        super().__post_init__()
