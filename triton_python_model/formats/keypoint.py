"""TASK_KEYPOINT."""

from dataclasses import dataclass

from triton_python_model._tensors import Array
from triton_python_model.formats.fields import Box, ClassId, Label, Points, Score, field_of
from triton_python_model.formats.objects import Objects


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

    keypoints: Array = field_of(Points())
    scores: Array = field_of(Score())
    xyxy: Array = field_of(Box())
    labels: Array | None = field_of(Label(optional=True))
    class_ids: Array | None = field_of(ClassId())

    def _lost_in_tensors(self) -> str | None:
        """Poses were sent as tensors before they had classes, and still may be."""
        return Objects._lost_in_tensors(self._replace_unchecked({"labels": None}))
