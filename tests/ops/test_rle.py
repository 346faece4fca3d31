import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from tests.support import twins
from tests.support.data import DATA
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import Instances
from triton_python_model.ops import rle

shapes = array_shapes(min_dims=2, max_dims=2, max_side=12)
masks = arrays(bool, shapes)


@pytest.mark.parametrize(
    ("mask", "counts"),
    [
        ([[0, 1, 1], [0, 0, 1]], "2,1,1,2"),
        ([[1, 0], [1, 1]], "0,2,1,1"),
        (np.ones((2, 3)), "0,6"),
        (np.zeros((2, 3)), "6"),
        (np.zeros((0, 3)), "0"),
    ],
)
def test_known_masks(mask, counts):
    assert rle.encode(mask) == counts
    np.testing.assert_array_equal(rle.decode(counts, np.shape(mask)), mask)


def test_values_and_memory_order_make_no_difference():
    mask = np.uint8([[0, 1, 255], [0, 0, 1]])
    strided = np.repeat(mask, 2, axis=1)[:, ::2]
    forms = [mask, mask.astype(bool), np.asfortranarray(mask), mask.astype(float), strided]
    assert {rle.encode(form) for form in forms} == {"2,1,1,2"}


def test_the_two_coco_forms():
    plain, compressed = ({"size": [4, 4], "counts": c} for c in ([2, 3, 4, 5, 2], "2342N"))
    assert rle.from_coco(plain) == rle.from_coco(compressed) == "2,3,4,5,2"
    assert json.loads(json.dumps(rle.to_coco("2,3,4,5,2", (4, 4)))) == compressed


@given(masks)
def test_agrees_with_pycocotools_and_the_slow_twin(mask):
    counts, theirs = rle.encode(mask), coco_mask.encode(np.asfortranarray(mask, np.uint8))
    assert counts == twins.rle(mask) == rle.from_coco(theirs)
    assert rle.to_coco(counts, mask.shape)["counts"] == theirs["counts"].decode()
    assert rle.area(counts) == coco_mask.area(theirs)
    left, top, width, height = coco_mask.toBbox(theirs)
    assert rle.bounding_box(counts, mask.shape) == (left, top, left + width, top + height)
    np.testing.assert_array_equal(rle.decode(counts, mask.shape), mask)


@given(masks, st.tuples(*[st.integers(-3, 12)] * 2), st.tuples(*[st.integers(0, 12)] * 2))
def test_boxes_cut_and_paste_as_arrays_do(mask, corner, size):
    (left, top), (height, width) = corner, size
    box, canvas = (left, top, left + width, top + height), np.pad(mask, 30)
    window = np.s_[30 + top : 30 + top + height, 30 + left : 30 + left + width]
    cut = rle.to_box(rle.encode(mask), box, mask.shape)
    assert cut == twins.rle(canvas[window])
    kept = np.zeros_like(canvas)
    kept[window] = canvas[window]
    assert rle.to_image(cut, box, mask.shape) == twins.rle(kept[30:-30, 30:-30])


@given(arrays(np.int16, shapes, elements=st.integers(-1, 3)), st.sampled_from("CF"))
def test_a_class_map_is_a_mask_for_each_class(class_map, order):
    expected = {int(index): twins.rle(class_map == index) for index in np.unique(class_map)}
    assert rle.encode_class_map(np.asarray(class_map, order=order)) == expected


@pytest.mark.parametrize(
    "counts",
    [
        *("", "a", "-1,7", "1.5,4.5", "1,,5", "5", "7", "1,true,4", "1e1", "\uff16", "[6]", "6,"),
        *("4000000000", "9" * 5000, f"{2**64},6", [7, -1], [6.0], [True, 5], [[6]], ["6"], None),
    ],
    ids=lambda counts: repr(counts)[:20],
)
def test_bad_counts_are_refused_before_any_allocation(counts):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="RLE counts"):
            rle.decode(counts, (2, 3))
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("counts", ["\udcba", "", "o", "o" * 99, "2342", "23N", b"\xff"])
def test_bad_compressed_counts(counts):
    with pytest.raises(ValueError, match="RLE"):
        rle.from_coco({"size": [4, 4], "counts": counts})


def test_scores_are_not_a_mask():
    with pytest.raises(ValueError, match="threshold"):
        rle.encode([[0.2, 0.9]])


@pytest.mark.parametrize("polygon", [[0, 0, 4, 4], [0, 0, 4, 4, 1e12, 0], [0, 0, 4, 4, np.nan, 0]])
def test_polygons_that_pycocotools_would_misread(polygon):
    with pytest.raises(ValueError, match="polygon"):
        rle.from_polygons([polygon], (8, 8))


@pytest.mark.data
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_coco_annotation_round_trips():
    coco = COCO(DATA / "coco" / "instances.json")
    assert {item["iscrowd"] for item in coco.anns.values()} == {0, 1}
    for item in coco.anns.values():
        expected, shape = coco.annToMask(item), item["segmentation"]
        size, rest = expected.shape, {"scores": [1], "labels": ["x"]}
        if item["iscrowd"]:
            made = Instances.from_coco_rles([shape], **rest)
        else:
            made = Instances.from_polygons([shape], image_size=size, **rest)
        read = Instances.from_json(json.loads(json.dumps(made.to_json())))
        np.testing.assert_array_equal(read.mask(0, size), expected)
        whole = rle.to_coco(rle.to_image(read.rles[0], read.xyxy[0], size), size)
        np.testing.assert_array_equal(coco_mask.decode(whole), expected)


def test_a_class_map_of_too_many_runs_is_refused():
    stripes = np.tile(np.uint8([[0], [1]]), (1001, 2500))
    with pytest.raises(InvalidInputError, match="5,002,500 runs; the limit is 5,000,000"):
        rle.encode_class_map(stripes)
