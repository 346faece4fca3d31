"""Non-maximum suppression."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model.dtypes import Array
from triton_python_model.ops.boxes import as_boxes

__all__ = ["nms"]

_BLOCK = 192  # Candidates settled at once, each against each.
_GROUP = 64  # Kept boxes that thin out the candidates before the next ones are tried.
_LARGEST_WINDOW = 2048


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
    end = 0
    while end < len(order) and len(kept) < limit:
        # A window that grows: candidates after the last detection are hardly touched, and a long
        # tail still takes few calls.
        start, end = end, min(end + min(max(_BLOCK, end // 2), _LARGEST_WINDOW), len(order))
        waiting = _survivors(table, np.arange(start, end), kept)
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
    overlaps = np.packbits(_overlaps(boxes, boxes), axis=1, bitorder="little")
    rows, length = overlaps.tobytes(), overlaps.shape[1]
    winners, waiting = [], (1 << len(block)) - 1
    while waiting:
        best = waiting & -waiting  # The lowest bit.
        winners.append(index := best.bit_length() - 1)
        waiting &= ~(best | int.from_bytes(rows[index * length : (index + 1) * length], "little"))
    return block[winners]


def _survivors(table: Array, candidates: Array, kept: Array) -> Array:
    """The candidates that no kept box suppresses. The best boxes thin them out for the rest."""
    for start in range(0, len(kept), _GROUP):
        if not len(candidates):
            break
        better = table.take(kept[start : start + _GROUP], axis=1)
        candidates = candidates[~_overlaps(better, table.take(candidates, axis=1)).any(axis=0)]
    return candidates
