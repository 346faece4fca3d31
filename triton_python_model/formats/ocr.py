"""TASK_OCR."""

from dataclasses import dataclass

from triton_python_model._tensors import Array
from triton_python_model.formats.fields import Box, Corners, Score, Text, field_of
from triton_python_model.formats.objects import Objects

NO_SCORE = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class Texts(Objects):
    """Boxes (n, 4) or corners (n, 4, 2), the text in each, and scores, which are -1 if left out.

    Examples:
        >>> Texts(xyxy=[[0, 0, 40, 10]], texts=["EXIT"]).scores.tolist()
        [-1.0]
    """

    task = "TASK_OCR"
    tuple_order = ("xyxy", "texts", "scores")

    texts: Array = field_of(Text())
    scores: Array = field_of(Score(default=NO_SCORE))
    xyxy: Array = field_of(Box(optional=True))
    corners: Array | None = field_of(Corners(optional=True))
