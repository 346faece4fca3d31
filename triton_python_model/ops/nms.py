"""Non-maximum suppression."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model.dtypes import Array
from triton_python_model.ops.boxes import as_boxes

__all__ = ["nms"]

_BLOCK = 64  # Candidates settled at once: a row of their overlaps fits one 64-bit integer.
_WINDOW = 1024  # Candidates in play at once. Those after the last detection are never touched.


def nms(
    xyxy: ArrayLike,
    scores: ArrayLike,
    iou: float,
    *,
    classes: ArrayLike | None = None,
    max_detections: int | None = None,
) -> Array:
    """The indices of the (n, 4) xyxy boxes to keep, best first. Ties keep their order.

    A box goes when its IoU with a better, kept box is above `iou`. With `classes`, only boxes of
    one class compete.
    """
    boxes, values = as_boxes(xyxy), np.asarray(scores, dtype=np.float64)
    if values.shape != (len(boxes),):
        raise ValueError(f"{len(boxes)} boxes need as many scores; got shape {values.shape}")
    order: Array = np.argsort(-values, kind="stable")
    table = _table(boxes, iou, classes).take(order, axis=1)
    limit = len(order) if max_detections is None else max_detections

    kept: Array = np.empty(0, np.intp)
    for start in range(0, len(order), _WINDOW):
        if len(kept) >= limit:
            break
        waiting = _survivors(table, np.arange(start, min(start + _WINDOW, len(order))), kept)
        while len(waiting) and len(kept) < limit:
            winners = _settle(table, waiting[:_BLOCK])
            kept = np.concatenate([kept, winners])
            waiting = _survivors(table, waiting[_BLOCK:], winners)
    return order.take(kept[:limit])


def _table(boxes: Array, iou: float, classes: ArrayLike | None) -> Array:
    """A column for each box: x1, y1, x2, y2, its share of the threshold and, if given, its class.

    IoU > t is the same as intersection > (area1 + area2) * t / (1 + t), which needs no division.
    """
    x1, y1, x2, y2 = boxes.T
    rows = [x1, y1, x2, y2, (x2 - x1) * (y2 - y1) * (iou / (1 + iou))]
    if iou >= 1:  # Nothing is above 1, whatever the rounding.
        rows[4] = np.full(len(boxes), np.inf)
    if classes is not None:
        rows.append(np.asarray(classes))
    return np.array(rows, dtype=np.float32)


def _overlaps(first: Array, second: Array) -> Array:
    """Whether each box of `first` (rows) suppresses each of `second` (columns)."""
    first = first[:, :, None]
    width = np.minimum(first[2], second[2])
    width -= np.maximum(first[0], second[0])
    height = np.minimum(first[3], second[3])
    height -= np.maximum(first[1], second[1])
    result: Array = width > 0  # With a positive width, a negative height fails below.
    width *= height
    result &= width > first[4] + second[4]
    if len(second) > 5:
        result &= first[5] == second[5]
    return result


def _settle(table: Array, block: Array) -> Array:
    """Greedy NMS within one block, with each box's overlaps as the bits of an integer."""
    boxes = table.take(block, axis=1)
    overlaps = np.zeros((len(block), _BLOCK), bool)
    overlaps[:, : len(block)] = _overlaps(boxes, boxes)
    winners, suppressed = [], 0
    for index, bits in enumerate(np.packbits(overlaps, bitorder="little").view("<u8").tolist()):
        if not suppressed >> index & 1:
            winners.append(index)
            suppressed |= bits
    return block[winners]


def _survivors(table: Array, candidates: Array, kept: Array) -> Array:
    """The candidates that no kept box suppresses. The best boxes thin them out for the rest."""
    for start in range(0, len(kept), _BLOCK // 2):
        if not len(candidates):
            break
        better = table.take(kept[start : start + _BLOCK // 2], axis=1)
        candidates = candidates[~_overlaps(better, table.take(candidates, axis=1)).any(axis=0)]
    return candidates
