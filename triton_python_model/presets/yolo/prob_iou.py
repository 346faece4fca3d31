"""NMS for oriented boxes, (n, 5): centre x, centre y, width, height, and the angle in radians."""

import numpy as np

from triton_python_model.presets.kit import Array

_BLOCK = 128  # Candidates judged at once, which bounds the memory.
_EPSILON = 1e-7


def gaussian_nms(
    boxes: Array, scores: Array, threshold: float, classes: Array | None, limit: int
) -> Array:
    """The indices to keep, best first, by ultralytics' rule for oriented boxes.

    Overlap is ProbIoU. A box goes if any better one overlaps it, even one that itself has gone.
    """
    order = np.argsort(-scores, kind="stable")
    gaussians = _gaussians(boxes[order].astype(np.float64))
    ranked_classes = np.zeros(len(order)) if classes is None else classes[order]
    is_kept = np.zeros(len(order), bool)
    for start in range(0, len(order), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(order)))
        earlier = np.arange(block[-1])
        competes = (earlier < block[:, None]) & (
            ranked_classes[earlier] == ranked_classes[block, None]
        )
        worse, better = competes.nonzero()
        overlaps = _prob_iou(gaussians[:, block[worse]], gaussians[:, better])
        is_kept[block] = True
        is_kept[block[worse[overlaps > threshold]]] = False
        if np.count_nonzero(is_kept) >= limit:
            break
    kept: Array = order[is_kept][:limit]
    return kept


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
