"""TASK_KEYPOINT."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from triton_python_model.dtypes import Array
from triton_python_model.formats.base import fill, number_texts
from triton_python_model.formats.columns import Column, ltwh_column
from triton_python_model.formats.fields import BOXES, SCORES, Field, finite_numbers
from triton_python_model.formats.objects import Objects
from triton_python_model.labels import Labels


def _write_points(keypoints: Array, _: Labels) -> list[bytes]:
    points = b",".join([b'{"x":%b,"y":%b,"v":%b}'] * keypoints.shape[1])
    return fill(b"[%b]" % points, number_texts(keypoints)) if points else [b"[]"] * len(keypoints)


_POINTS = Field(
    "keypoints",
    "keypoints",
    check=lambda values: finite_numbers("keypoints", values, (-1, 3)).astype(np.float32),
    write=_write_points,
    read=lambda found: [
        np.reshape([[point["x"], point["y"], point["v"]] for point in points], (-1, 3))
        for points in found
    ],
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Keypoints(Objects):
    """Keypoints (n, K, 3) as x, y and confidence, with a box (n, 4) and a score (n,) for each."""

    keypoints: Array
    xyxy: Array
    scores: Array

    task = "TASK_KEYPOINT"
    _fields = (_POINTS, SCORES, BOXES)
    _columns = (Column("keypoints", (-1, 3), note="as x, y, v"), ltwh_column(), Column("scores"))
