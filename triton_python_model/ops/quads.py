"""Quadrilaterals, such as oriented boxes and lines of text: (n, 4, 2) corners as x, y.

The functions that take `ArrayLike` corners raise ValueError for another shape.
"""

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model._tensors import Array
from triton_python_model.ops.nearby import Grid, nearby_pairs
from triton_python_model.ops.nms import class_codes

__all__ = [
    "are_twisted",
    "box_corners",
    "nearby_pairs",
    "oriented_corners",
    "quad_iou",
    "quad_nms",
    "shared_areas",
    "upright_hulls",
]

_ROUNDING = 1e-9  # An IoU that equals the threshold must not round to above it.


def upright_hulls(corners: ArrayLike) -> Array:
    """Return the (n, 4) xyxy bounding box of each quadrilateral."""
    quads = _as_quads(corners)
    return np.concatenate([quads.min(axis=1), quads.max(axis=1)], axis=1)


def box_corners(xyxy: Array) -> Array:
    """Return the (n, 4, 2) corners of (n, 4) xyxy boxes, clockwise from the top left."""
    return xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]


def are_twisted(corners: ArrayLike) -> Array:
    """Return (n,) bools: whether two of a quadrilateral's sides cross. Results reject those."""
    quads = _as_quads(corners)
    sides = np.roll(quads, -1, axis=1) - quads
    turns = _cross(np.roll(sides, 1, axis=1), sides)
    # Such an outline turns twice each way. Rounding must not count as a turn.
    noise = 1e-3 * np.ptp(quads, axis=1).max(axis=1, keepdims=True) ** 2
    twisted: Array = ((turns > noise).sum(axis=1) == 2) & ((turns < -noise).sum(axis=1) == 2)
    return twisted


def signed_areas(quads: Array) -> Array:
    """The areas, which are negative where the corners run anticlockwise on screen."""
    return _cross(quads[:, 2] - quads[:, 0], quads[:, 3] - quads[:, 1]) / 2


def quad_iou(first: ArrayLike, second: ArrayLike) -> Array:
    """Return the exact IoU of each of `first` with its row of `second`, or of one with many."""
    ones, others = _as_quads(first), _as_quads(second)
    shared = shared_areas(ones, others)
    union = np.abs(signed_areas(ones)) + np.abs(signed_areas(others)) - shared
    overlap: Array = np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)
    return np.clip(overlap, 0, 1)


def quad_nms(
    corners: ArrayLike, scores: ArrayLike, iou: float, *, classes: ArrayLike | None = None
) -> Array:
    """Run `nms.nms` on quadrilaterals' exact overlap. Return the indices to keep, best first."""
    order = np.argsort(-np.asarray(scores, np.float64), kind="stable")
    quads = _as_quads(corners)[order]
    if not len(quads):
        return order
    grid = Grid(upright_hulls(quads), None if classes is None else class_codes(classes)[order])
    is_kept = np.ones(len(quads), bool)
    for best in range(len(quads)):
        if is_kept[best]:
            # The exact overlap is costly, so it is worked out only where the hulls meet.
            rivals = grid.after(best)
            if len(rivals := rivals[is_kept[rivals]]):
                is_kept[rivals[quad_iou(quads[best], quads[rivals]) > iou + _ROUNDING]] = False
    kept: Array = order[is_kept]
    return kept


def _as_quads(corners: ArrayLike) -> Array:
    quads = np.asarray(corners, np.float64)
    if quads.shape != (0,) and quads.shape[-2:] != (4, 2):
        raise ValueError(f"corners must have shape (n, 4, 2); got {quads.shape}")
    return quads.reshape(-1, 4, 2)


def _cross(first: Array, second: Array) -> Array:
    product: Array = first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
    return product


def shared_areas(first: Array, second: Array) -> Array:
    """Return the intersection area of each pair. Shapes may be concave, and may share sides.

    On a vertical line, two intervals [a, b] and [c, d] share the length
    (|a - d| + |b - c| - |a - c| - |b - d|) / 2. Each of those ends lies on a side, and an upper
    side runs the opposite way to a lower one. So the shared area is half the signed sum of the
    areas between each side of one shape and each side of the other.
    """
    ones = first[:, :, None], np.roll(first, -1, axis=1)[:, :, None]
    others = second[:, None], np.roll(second, -1, axis=1)[:, None]
    (one_left, one_right), (other_left, other_right) = _x_range(*ones), _x_range(*others)
    left, right = np.maximum(one_left, other_left), np.minimum(one_right, other_right)

    left_gap = _y_at(left, *ones) - _y_at(left, *others)
    right_gap = _y_at(right, *ones) - _y_at(right, *others)
    # Between two sides lies a trapezium or, where they cross, two triangles.
    gaps = np.abs(left_gap) + np.abs(right_gap)
    crosses = left_gap * right_gap < 0
    np.divide(left_gap**2 + right_gap**2, gaps, out=gaps, where=crosses)
    between = np.maximum(right - left, 0) * gaps / 2

    signs = _direction(*ones) * _direction(*others)
    areas: Array = np.abs((signs * between).sum(axis=(1, 2))) / 2
    return areas


def _x_range(start: Array, end: Array) -> tuple[Array, Array]:
    return np.minimum(start[..., 0], end[..., 0]), np.maximum(start[..., 0], end[..., 0])


def _direction(start: Array, end: Array) -> Array:
    sign: Array = np.sign(end[..., 0] - start[..., 0])
    return sign


def _y_at(x: Array, start: Array, end: Array) -> Array:
    """The height of sides at x. A vertical side spans no area, so any value does for it."""
    run, rise = end[..., 0] - start[..., 0], end[..., 1] - start[..., 1]
    share = np.clip((x - start[..., 0]) / np.where(run == 0, 1, run), 0, 1)
    y: Array = start[..., 1] + share * rise
    return y


def oriented_corners(boxes: Array) -> Array:
    """Take (n, 5) boxes of centre x, centre y, width, height and an angle in radians, and return
    their (n, 4, 2) corners, clockwise on screen from the one that is top left at angle 0.
    """
    centres, (width, height, angle) = boxes[:, :2], boxes[:, 2:].T
    cos, sin = np.cos(angle), np.sin(angle)
    right = np.column_stack([cos, sin]) * width[:, None] / 2
    down = np.column_stack([-sin, cos]) * height[:, None] / 2
    offsets = np.stack([-right - down, right - down, right + down, down - right], axis=1)
    corners: Array = centres[:, None] + offsets
    return corners
