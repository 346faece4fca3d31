"""NMS for oriented boxes, (n, 5): centre x, centre y, width, height, and the angle in radians."""

import numpy as np

from triton_python_model.ops.quads import nearby_pairs
from triton_python_model.presets.kit import Array

_EPSILON = 1e-7


def gaussian_nms(
    boxes: Array, scores: Array, threshold: float, classes: Array | None, limit: int
) -> Array:
    """Return the indices to keep, best first, by ultralytics' rule for oriented boxes.

    Overlap is ProbIoU. A box is dropped if any better one overlaps it, even a dropped one.
    """
    order = np.argsort(-scores, kind="stable")
    if threshold >= 1:  # Nothing is suppressed, so a cluster would cost all of its pairs.
        return order[:limit]
    is_kept = np.zeros(0, bool)
    # Worse boxes change nothing for better ones, so the best few may be all that need judging.
    while len(is_kept) < len(order) and np.count_nonzero(is_kept) < limit:
        judged = len(is_kept)
        best = order[: max(2 * limit, 4 * judged)]
        gaussians = _gaussians(boxes[best].astype(np.float64))
        is_kept = np.concatenate([is_kept, np.ones(len(best) - judged, bool)])
        before = np.arange(len(best))
        before[:judged] = 0
        groups = None if classes is None else classes[best]
        for worse, better in nearby_pairs(_reaches(gaussians, threshold), groups, before):
            overlaps = _prob_iou(gaussians.take(worse, axis=1), gaussians.take(better, axis=1))
            beaten = worse[overlaps > threshold]
            is_kept[beaten], before[beaten] = False, 0
    kept: Array = order[np.flatnonzero(is_kept)[:limit]]
    return kept


def _reaches(gaussians: Array, threshold: float) -> Array:
    """An xyxy box round each centre. Two that do not meet have a ProbIoU within the threshold.

    The Bhattacharyya distance is at least that along x alone, with deviations s and t:
    dx² / 4 (s² + t²) + ln((s² + t²) / 2st) / 2. For that to be below D, dx² must be below
    max(2D, 4D - 2) (s + t)². Likewise along y.
    """
    centres, (xx, yy, xy) = gaussians[:2], gaussians[2:]
    # The epsilons in `_prob_iou` loosen that bound a little, and void it for boxes of no area.
    distance = 1e-3 - 1.001 * np.log(1 - (1 - threshold) ** 2 + _EPSILON)
    reach = np.sqrt(max(2 * distance, 4 * distance - 2) * gaussians[2:4])
    reach[:, xx * yy - xy**2 < 1e-3] = np.inf
    reach = np.fmin(reach, np.fmax.reduce(centres, None) - np.fmin.reduce(centres, None))
    xyxy: Array = np.concatenate([centres - reach, centres + reach]).T
    return xyxy


def _gaussians(boxes: Array) -> Array:
    """Each box as the Gaussian of its mean and covariance: rows x, y, xx, yy and xy."""
    x, y, width, height, angle = boxes.T
    along, across = width**2 / 12, height**2 / 12
    cos, sin = np.cos(angle), np.sin(angle)
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    return np.array([x, y, xx, yy, (along - across) * cos * sin])


def _prob_iou(first: Array, second: Array) -> Array:
    """One minus the Hellinger distance of each pair, by way of their Bhattacharyya distance."""

    def determinant(xx: Array, yy: Array, xy: Array) -> Array:
        value: Array = np.maximum(xx * yy - xy**2, 0)
        return value

    dx, dy = first[:2] - second[:2]
    xx, yy, xy = first[2:] + second[2:]
    joint = determinant(xx, yy, xy)
    by_place = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (4 * (joint + _EPSILON))
    apart = 4 * np.sqrt(determinant(*first[2:]) * determinant(*second[2:]))
    by_shape = np.log(joint / (apart + _EPSILON) + _EPSILON) / 2
    distance = np.clip(by_place + by_shape, _EPSILON, 100)
    overlap: Array = 1 - np.sqrt(1 - np.exp(-distance) + _EPSILON)
    return overlap
