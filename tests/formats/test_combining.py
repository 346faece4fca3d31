"""Joining, moving, suppressing and annotating results: the same laws for every task with boxes."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.support import twins
from triton_python_model.errors import ResultError
from triton_python_model.formats import (
    Classification,
    Detections,
    Embedding,
    Instances,
    Keypoints,
    Stuffs,
    Texts,
)
from triton_python_model.ops.nms import nms

KINDS = ["detections", "oriented", "keypoints", "instances", "texts", "slanted"]
every_kind = pytest.mark.parametrize("kind", KINDS)

# Eighths are exact in float32 in either box form, so that "changes nothing" can mean equality.
eighths = st.integers(-80, 160).map(lambda n: n / 8)
scores = st.floats(0, 1, width=32)
names = st.sampled_from(["a", "b", '"猫\n'])
plain_values = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63),
    st.floats(-1e9, 1e9),
    st.text(max_size=3),
)


@st.composite
def boxes(draw, coordinates=eighths):
    xs, ys = (sorted([draw(coordinates), draw(coordinates)]) for _ in "xy")
    return [xs[0], ys[0], xs[1], ys[1]]


@st.composite
def rectangles(draw):
    corner = np.array([draw(eighths), draw(eighths)])
    along = np.array([draw(st.integers(1, 12)), draw(st.integers(-12, 12))])
    across = along[::-1] * [-1, 1] * draw(st.sampled_from([0.25, 1, 2]))
    return [corner, corner + along, corner + along + across, corner + across]


@st.composite
def results(draw, kind, most=4, nested=True):
    count = draw(st.integers(0, most))

    def each(strategy):
        return [draw(strategy) for _ in range(count)]

    if kind == "instances":
        xyxy = each(boxes(st.integers(-2, 6)))
        masks = [draw(arrays(bool, (y2 - y1, x2 - x1))) for x1, y1, x2, y2 in xyxy]
        found = Instances(rles=masks, xyxy=xyxy, scores=each(scores), labels=each(names))
    elif kind == "keypoints":
        points = each(arrays(np.float32, (2, 3), elements=eighths))
        found = Keypoints(keypoints=points, xyxy=each(boxes()), scores=each(scores))
    else:
        is_turned = kind in ("oriented", "slanted")
        place = {"corners": each(rectangles())} if is_turned else {"xyxy": each(boxes())}
        if kind in ("texts", "slanted"):
            found = Texts(texts=each(names), scores=each(scores), **place)
        else:
            found = Detections(labels=each(names), scores=each(scores), **place)
    values = plain_values
    if nested:
        inner = st.sampled_from(KINDS).flatmap(lambda kind: results(kind, 2, nested=False))
        whole = [Classification(scores=[0.25, 0.75], top_k=2), Embedding(vector=[0.1, -2])]
        values = st.one_of(plain_values, inner, st.sampled_from(whole))
    keys = draw(st.lists(st.sampled_from(["kind", "self", '"']), unique=True, max_size=2))
    return found.with_attributes(**{key: each(values) for key in keys})


def listed(result):
    (body,) = result.to_json().values()
    return body["objects"]


@every_kind
@given(data=st.data())
def test_json_and_back_changes_nothing(kind, data):
    result = data.draw(results(kind))
    back = type(result).from_json(json.loads(json.dumps(result.to_json())))
    assert back.to_json() == result.to_json()
    np.testing.assert_array_equal(back.xyxy, result.xyxy)
    np.testing.assert_array_equal(back.scores, result.scores)
    for name, column in back.attributes.items():
        assert list(map(type, column)) == list(map(type, result.attributes[name]))


def positions(item):
    """Every x and y in a piece of JSON."""
    if isinstance(item, list):
        return [point for part in item for point in positions(part)]
    if not isinstance(item, dict):
        return []
    if "left" in item or "x" in item:
        return [[item.get("left", item.get("x")), item.get("top", item.get("y"))]]
    return positions(list(item.values()))


@every_kind
@given(data=st.data(), dx=st.integers(-4000, 4000), dy=st.integers(-4000, 4000))
def test_moving_there_and_back_changes_nothing(kind, data, dx, dy):
    result = data.draw(results(kind))
    before = result.to_json()
    there = result.moved(dx, dy)
    assert positions(there.to_json()) == [[x + dx, y + dy] for x, y in positions(before)]
    assert there.moved(-dx, -dy).to_json() == result.to_json() == before


@every_kind
@given(data=st.data())
def test_indexing_a_concatenation_gives_the_parts(kind, data):
    parts = data.draw(st.lists(results(kind), min_size=1, max_size=3))
    joined, start = type(parts[0]).concatenate(parts), 0
    assert len(joined) == sum(map(len, parts))
    for part in parts:
        assert joined[start : start + len(part)].to_json() == part.to_json()
        start += len(part)


@every_kind
@given(data=st.data(), iou=st.sampled_from([0, 0.1, 0.3, 0.5, 0.7, 1]), agnostic=st.booleans())
def test_nms_agrees_with_a_plain_twin(kind, data, iou, agnostic):
    result = data.draw(results(kind, most=12, nested=False))
    is_turned = getattr(result, "corners", None) is not None
    shapes, overlap = (result.corners, twins.polygon_iou) if is_turned else (result.xyxy, twins.iou)
    has_classes = getattr(result, "labels", None) is not None and not agnostic
    classes = result.labels if has_classes else [0] * len(result)
    kept = twins.nms(shapes.tolist(), result.scores, iou, classes, overlap)
    assert listed(result.nms(iou=iou, agnostic=agnostic)) == [listed(result)[i] for i in kept]


DIAGONALS = [[[0, 2], [2, 0], [100, 98], [98, 100]], [[98, 0], [100, 2], [2, 100], [0, 98]]]
TWO = Detections(xyxy=[[0, 0, 4, 4], [0, 0, 4, 5]], scores=[0.5, 0.75], labels=["a", "a"])


def test_corners_that_only_cross_do_not_suppress_each_other():
    crossing = Detections(corners=DIAGONALS, scores=[0.9, 0.8], labels=[0, 0])
    assert crossing.xyxy.tolist() == [[0, 0, 100, 100]] * 2
    assert (len(crossing.nms()), len(replace(crossing, corners=None).nms())) == (2, 1)


def test_corners_are_put_clockwise_and_must_not_cross():
    square = [[0, 0], [4, 0], [4, 4], [0, 4]]
    assert Texts(corners=[square[:1] + square[:0:-1]], texts=["a"]).corners.tolist() == [square]
    with pytest.raises(ResultError, match="the sides of object 0 cross"):
        Texts(corners=[[[0, 0], [4, 0], [0, 4], [4, 4]]], texts=["a"])
    with pytest.raises(ResultError, match="give xyxy, or corners"):
        Texts(texts=["a"])


def test_the_box_follows_a_change_of_corners():
    found = Detections(corners=DIAGONALS[:1], scores=[1], labels=[0])
    assert replace(found, corners=found.corners * 2).xyxy.tolist() == [[0, 0, 200, 200]]
    read_back = Detections.from_json(found.to_json())
    with pytest.raises(ResultError, match="give xyxy=None"):
        replace(read_back, corners=found.corners / 2)
    found.corners[:] *= 3
    assert listed(found)[0]["bounding_box"]["width"] == 300


def test_upright_boxes_join_oriented_ones():
    turned = Detections(corners=DIAGONALS[:1], scores=[1], labels=[3])
    joined = Detections.concatenate([TWO[0], Detections.empty(), turned])
    assert joined.corners.tolist() == [[[0, 0], [4, 0], [4, 4], [0, 4]], DIAGONALS[0]]
    assert joined.labels.tolist() == ["a", 3]
    assert len(Keypoints.concatenate([])) == 0


def test_classes_that_share_a_name_do_not_compete():
    assert (len(TWO.nms()), len(replace(TWO, class_ids=[134, 517]).nms())) == (1, 2)


@pytest.mark.parametrize("classes", [["a", "b", "a"], [2**24, 2**24 + 1, 2**24], [0.5, 0.25, 0.5]])
def test_nms_takes_classes_of_any_type(classes):
    assert nms([[0, 0, 4, 4]] * 3, [3, 2, 1], 0.5, classes=classes).tolist() == [0, 1]


def test_attributes_keep_their_values():
    dog = Classification(scores=[0.9], labels=["beagle"])
    found = TWO.with_attributes(kind=[dog, None]).with_attributes(area=np.float32([0.98, 4]))
    assert found.attributes["kind"][0] is dog
    assert [item["attributes"] for item in listed(found)] == [
        {"kind": {"classification": {"category": "beagle", "score": 0.9}}, "area": 0.98},
        {"area": 4},
    ]
    assert TWO.attributes == {}
    assert "attributes" not in listed(TWO.with_attributes(kind=[None, 1]))[0]


def test_masks_of_tiles_join_into_a_larger_image():
    tile = Instances.from_image_masks([np.ones((2, 2))], scores=[1], labels=[0])
    joined = Instances.concatenate([tile, tile.moved(2, 0)])
    assert joined.image_size is None
    assert joined.mask(1, (2, 4)).tolist() == [[0, 0, 1, 1]] * 2


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: TWO.with_attributes(a=[1]), "'a' has 1 values for 2 objects"),
        (lambda: TWO.with_attributes(a="ab"), "must be a list"),
        (lambda: TWO.with_attributes(a=TWO), "must be a list"),
        (lambda: TWO.with_attributes(a=[1, np.nan]), "NaN"),
        (lambda: TWO.with_attributes(a=[1, [2]]), "text, numbers, bools or results"),
        (lambda: TWO.with_attributes(a=[1, 2**64]), "text, numbers, bools or results"),
        (lambda: TWO.with_attributes(a=[1, 2]).to_tuple(), "no place for attributes"),
        (lambda: TWO.nms(iou=50), "from 0 to 1"),
        (lambda: Detections.concatenate([TWO, replace(TWO, class_ids=[1, 2])]), "only some"),
        (lambda: TWO.moved(np.nan, 0), "NaN"),
        (lambda: Detections.concatenate([TWO, Texts.empty()]), "one class"),
        (lambda: Instances.empty().moved(0.5, 0), "whole pixels"),
        (lambda: Stuffs.from_class_map([[1]]).moved(1, 0), "cannot be moved"),
        (lambda: Stuffs.from_class_map([[1]]).nms(), "needs boxes"),
        (
            lambda: Stuffs.concatenate(map(Stuffs.from_class_map, ([[1, 1]], [[1], [1]]))),
            "one size",
        ),
        (
            lambda: Keypoints.concatenate(
                Keypoints(keypoints=np.ones((1, k, 3)), xyxy=[[0, 0, 1, 1]], scores=[1])
                for k in (2, 3)
            ),
            "cannot join keypoints",
        ),
    ],
)
def test_what_cannot_be_done_says_why(attempt, message):
    with pytest.raises(ResultError, match=message):
        attempt()


@dataclass(frozen=True, eq=False, kw_only=True)
class Tracked(Detections):
    ids: np.ndarray
    camera: str = "left"


def test_an_array_with_no_kind_is_not_left_out_of_step_with_its_objects():
    tracked = Tracked(xyxy=TWO.xyxy, scores=TWO.scores, labels=TWO.labels, ids=np.array([7, 8]))
    for change in (tracked.nms, lambda: Tracked.concatenate([tracked, tracked])):
        with pytest.raises(ResultError, match=r"declare Tracked\.ids with field_of"):
            change()
    assert replace(tracked, ids=None).nms().camera == "left"
    assert tracked.to_json() == TWO.to_json()
