"""Box formats. Each function takes (..., 4) boxes, and raises ValueError for another shape."""

import sys

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model import core
from triton_python_model._tensors import Array, Size
from triton_python_model.errors import ResultError

__all__ = ["cxcywh_to_xyxy", "ltwh_to_xyxy", "whole_pixel_boxes", "xyxy_to_ltwh"]


def as_boxes(boxes: ArrayLike) -> Array:
    """Return a float64 copy, in which float32 boxes convert and back without rounding."""
    result = np.array(boxes, dtype=np.float64)
    if result.shape == (0,):
        return result.reshape(0, 4)
    if result.shape[-1:] != (4,):
        raise ValueError(f"boxes must have shape (n, 4); got {result.shape}")
    return result


def cxcywh_to_xyxy(boxes: ArrayLike) -> Array:
    """Convert centre x, centre y, width, height to float64 left, top, right, bottom."""
    given = as_boxes(boxes)
    centres, half_sizes = given[..., :2], given[..., 2:] / 2
    return np.concatenate([centres - half_sizes, centres + half_sizes], axis=-1)


def ltwh_to_xyxy(boxes: ArrayLike) -> Array:
    """Convert left, top, width, height to float64 left, top, right, bottom."""
    result = as_boxes(boxes)
    result[..., 2:] += result[..., :2]
    return result


def xyxy_to_ltwh(boxes: ArrayLike) -> Array:
    """Convert left, top, right, bottom to float64 left, top, width, height."""
    result = as_boxes(boxes)
    result[..., 2:] -= result[..., :2]
    return result


def box_iou(box: Array, others: Array) -> Array:
    """Return the IoU of one xyxy box with each of (n, 4) others."""
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(axis=1)
    both = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1)
    overlaps: Array = shared / np.maximum(both - shared, 1e-9)
    return overlaps


def has_inverted(xyxy: Array) -> bool:
    return bool(np.count_nonzero(xyxy[:, 2:] < xyxy[:, :2]))


def refuse_inverted(xyxy: Array) -> None:
    if has_inverted(xyxy):
        row = int((xyxy[:, 2:] < xyxy[:, :2]).any(axis=1).argmax())
        raise ResultError(
            f"box {row} has a negative width or height: as x1, y1, x2, y2 it is "
            f"{xyxy[row].tolist()}. Is it in another box form?"
        )


def sound_rows(xyxy: Array) -> Array:
    """Return the indices of the (n, 4) boxes that are not inverted.

    A network may give a stray inverted box. If most are, the format is wrong: a ResultError.
    """
    is_inverted = (xyxy[:, 2:] < xyxy[:, :2]).any(axis=1)
    if 2 * np.count_nonzero(is_inverted) > len(xyxy):
        refuse_inverted(xyxy)
    return np.flatnonzero(~is_inverted)


def whole_pixel_boxes(xyxy: ArrayLike, image_size: Size) -> Array:
    """Return the int64 xyxy boxes of the pixels whose centres lie inside, clipped to the image.

    `image_size` is (height, width). Raises ResultError for an inverted or non-finite box.
    """
    boxes = as_boxes(xyxy)
    if not core.all_within(boxes, sys.float_info.max):
        raise ResultError("there is a NaN or an infinity in the boxes")
    refuse_inverted(boxes.reshape(-1, 4))
    return clipped(np.ceil(boxes - 0.5), image_size).astype(np.int64)


def clipped(xyxy: Array, image_size: Size) -> Array:
    inside: Array = np.minimum(np.maximum(xyxy, 0), tuple(image_size[::-1]) * 2)
    return inside
