"""What looks only at nearby boxes gives what comparing all pairs does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import twins
from triton_python_model.formats import Instances
from triton_python_model.ops.quads import nearby_pairs, oriented_corners, quad_nms
from triton_python_model.presets.tiled.matching import of_masks
from triton_python_model.presets.yolo import prob_iou

EDGES = st.integers(-20, 20) | st.sampled_from([-np.inf, -1e300, 0.5, 1e6, np.inf])
SPANS = st.tuples(EDGES, EDGES).map(sorted)


@given(st.lists(st.tuples(SPANS, SPANS, st.sampled_from([-1, 2**62])), max_size=30))
def test_each_pair_that_meets_comes_once(items):
    boxes = [[x[0], y[0], x[1], y[1]] for x, y, _ in items]
    chunks = nearby_pairs(boxes, np.array([group for *_, group in items]))
    assert sorted(pair for chunk in chunks for pair in zip(*chunk, strict=True)) == [
        (i, j)
        for i, a in enumerate(boxes)
        for j, b in enumerate(boxes[:i])
        if items[i][2] == items[j][2] and all(a[k] <= b[k + 2] and b[k] <= a[k + 2] for k in (0, 1))
    ]


def test_a_crowd_comes_in_bounded_chunks():
    sizes = [len(later) for later, _ in nearby_pairs([[0, 0, 5, 5]] * 1000)]
    assert sum(sizes) == 1000 * 999 // 2
    assert max(sizes) <= 2**14


def test_a_box_of_nans_meets_nothing():
    ((later, earlier),) = nearby_pairs([[0, 0, 5, 5], [np.nan] * 4, [1, 1, 2, 2]])
    assert (later.tolist(), earlier.tolist()) == ([2], [0])


def candidates(count, side):
    rng = np.random.default_rng(0)
    boxes = rng.uniform([0, 0, 1, 1, -3], [side, side, 40, 40, 3], (count, 5))
    boxes[::17, 2] *= 10
    return boxes, rng.integers(0, 50, count) / 50, rng.integers(0, 2, count)


@pytest.mark.parametrize("threshold", [0, 0.3, 1])
@pytest.mark.parametrize("side", [20, 200])
def test_quad_nms_equals_its_twin(side, threshold):
    boxes, scores, classes = candidates(50, side)
    corners = oriented_corners(boxes).round(2)
    expected = twins.nms(corners.tolist(), scores, threshold, classes, twins.polygon_iou)
    assert quad_nms(corners, scores, threshold, classes=classes).tolist() == expected
    assert quad_nms([], [], threshold).tolist() == []


@pytest.mark.parametrize("threshold", [0, 0.1, 0.45, 0.9, 1])
@pytest.mark.parametrize("scale", [1, 1 / 640])  # At the second, ProbIoU's epsilon counts.
@pytest.mark.parametrize("side", [20, 640])
def test_gaussian_nms_equals_all_pairs(side, scale, threshold):
    boxes, scores, classes = candidates(400, side)
    boxes[:, :4] *= scale
    boxes[::50, 2:4], boxes[1::50, 2] = 0, 0
    order = np.argsort(-scores, kind="stable")
    gaussians = prob_iou._gaussians(boxes[order])
    overlaps = prob_iou._prob_iou(gaussians[:, :, None], gaussians[:, None])
    beats = np.triu(overlaps > threshold, 1) & (classes[order, None] == classes[order])
    expected = order[~beats.any(axis=0)].tolist()
    for limit in (1, 20, 400):
        kept = prob_iou.gaussian_nms(boxes, scores, threshold, classes, limit)
        assert kept.tolist() == expected[:limit]


@pytest.mark.parametrize("threshold", [0.001, 0.05, 0.2, 0.45, 0.9])
def test_boxes_just_out_of_reach_do_not_overlap(threshold):
    rng = np.random.default_rng(0)
    boxes = np.zeros((20_000, 5))
    boxes[:, 2], boxes[:, 3] = np.exp(rng.uniform(0, 6, 20_000)), 10
    boxes[0, 0] = 1e6  # No reach is longer than the boxes are far apart.
    gaussians = prob_iou._gaussians(boxes)
    one, other = gaussians[:, 2::2], gaussians[:, 3::2]
    rights = prob_iou._reaches(gaussians, threshold)[:, 2]
    other[0] = rights[2::2] + rights[3::2]
    assert prob_iou._prob_iou(one, other).max() <= threshold


def test_a_cluster_takes_a_few_comparisons_a_box(monkeypatch):
    counts, compare = [], prob_iou._prob_iou
    monkeypatch.setattr(
        prob_iou, "_prob_iou", lambda a, b: counts.append(len(a.T)) or compare(a, b)
    )
    boxes = np.random.default_rng(0).normal([50, 50, 30, 20, 1], 0.1, (8400, 5))
    assert prob_iou.gaussian_nms(boxes, np.arange(8400), 0.45, None, 10_000).tolist() == [8399]
    assert sum(counts) < 4 * 8400


def test_areas_from_runs_equal_those_from_pixels():
    masks = np.random.default_rng(0).random((5, 12, 14)) < np.linspace(0, 1, 5)[:, None, None]
    masks[2, :, :6] = False
    found = Instances.from_image_masks(masks, scores=[1] * 5, labels=[0] * 5)
    ones, others = np.indices((5, 5)).reshape(2, -1)
    one, other = masks[ones, 2:11, 3:9], masks[others, 2:11, 3:9]
    areas = of_masks(np.array([3.0, 2, 9, 11]), found, ones, others)
    np.testing.assert_array_equal(areas, np.sum([one, other, one & other], axis=(2, 3)))
