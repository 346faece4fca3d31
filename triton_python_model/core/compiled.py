"""The core in C: the functions of `plain`, as calls that give each kernel room for its result."""

import numpy as np

import triton_python_model.core._kernels as _kernels
from triton_python_model._tensors import Array, Size

_FILTERS = ("opencv_bilinear", "pillow_bilinear", "pillow_bicubic")  # As `Filter` in c/core.h.


def all_within(values: Array, limit: float) -> bool:
    return bool(_kernels.all_within(_aligned(values.ravel("K")), limit))


def best_classes(
    table: Array, objectness: Array | None, confidence: float
) -> tuple[Array, Array, Array] | None:
    rows, classes = np.empty((2, len(table)), np.int64)
    scores = np.empty(len(table), np.float32)
    found = _kernels.best_classes(
        _aligned(table), _aligned(objectness), confidence, rows, scores, classes
    )
    return None if found is None else (rows[:found], scores[:found], classes[:found])


def nms(xyxy: Array, scores: Array, classes: Array | None, iou: float, limit: int) -> Array:
    kept = np.empty(max(0, min(limit, len(xyxy))), np.int64)
    return kept[: _kernels.nms(_aligned(xyxy), _aligned(scores), _aligned(classes), iou, kept)]


def mask_rle(
    planes: Array, weights: Array, columns: Array, top: float, step: float, height: int
) -> str | None:
    return _kernels.mask_rle(_aligned(planes), _aligned(weights), columns, top, step, height)


def resize(
    pixels: Array, filter_name: str, size: Size, corner: Size, levels: Array, out: Array
) -> None:
    _kernels.resize(pixels, _FILTERS.index(filter_name), size, corner, levels, out)


def _aligned(array: Array | None) -> Array | None:
    """A tensor that was cut from a message may start at any byte."""
    return array if array is None or array.flags.aligned else array.copy()
