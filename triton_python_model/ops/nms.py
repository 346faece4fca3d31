"""Non-maximum suppression."""

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model import core
from triton_python_model._tensors import Array
from triton_python_model.ops.boxes import as_boxes

__all__ = ["nms"]


def nms(
    xyxy: ArrayLike,
    scores: ArrayLike,
    iou: float,
    *,
    classes: ArrayLike | None = None,
    max_detections: int | None = None,
) -> Array:
    """Return the indices of the (n, 4) xyxy boxes to keep, best first. Ties keep their order.

    A box is dropped when its IoU with a better, kept box is above `iou`. With `classes` (numbers or
    text), only boxes of one class compete. Raises ValueError if the shapes do not match.
    """
    boxes, values = as_boxes(xyxy), np.asarray(scores, dtype=np.float64)
    if values.shape != (len(boxes),):
        raise ValueError(f"{len(boxes)} boxes need as many scores; got shape {values.shape}")
    codes = None if classes is None else class_codes(classes)
    if codes is not None and codes.shape != values.shape:
        raise ValueError(f"{len(boxes)} boxes need as many classes; got shape {codes.shape}")
    limit = len(boxes) if max_detections is None else max_detections
    return core.nms(boxes, values, codes, iou, limit)


def class_codes(classes: ArrayLike) -> Array:
    """Return an int64 code for each class, which may be a number or text."""
    given = np.asarray(classes)
    if given.dtype.kind in "iu":
        return given.astype(np.int64, copy=False)
    codes: dict[object, int] = {}
    return np.array([codes.setdefault(item, len(codes)) for item in given.tolist()], np.int64)
