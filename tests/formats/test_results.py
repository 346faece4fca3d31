"""The result classes, and how their JSON and tensors relate."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.support.models import JSON, config, returning, specs_of, task_class
from triton_python_model._tensors import NUMPY_TYPES, cast
from triton_python_model.errors import ResultError
from triton_python_model.formats import (
    Classification,
    Detections,
    Embedding,
    Instances,
    Keypoints,
    RawOutputs,
    Stuffs,
    Texts,
    parse_document,
)
from triton_python_model.ops import rle
from triton_python_model.task.unspecified import PostUnspecifiedModel
from triton_python_model.testing import load_model

names = st.one_of(st.sampled_from(["0", "", '"\\\n', "a\0"]), st.text(max_size=4))
floats = st.floats(-1000, 1000, width=32)
eighths = st.integers(0, 8000).map(lambda n: n / 8)  # Exact in either box form.


@st.composite
def results(draw, kind):
    count = draw(st.integers(0, 3))

    def each(strategy):
        return [draw(strategy) for _ in range(count)]

    if kind is Classification:
        return kind(scores=draw(arrays(np.float32, 4, elements=floats)))
    if kind is Embedding:
        return kind(vector=draw(arrays(np.float32, 3, elements=floats)))
    if kind is RawOutputs:
        return kind(
            arrays={"a": draw(arrays(np.int64, (2, 1))), "b": np.array(draw(names), object)}
        )
    if kind is Stuffs:
        return kind(rles=each(arrays(bool, (3, 2))), labels=each(names))
    if kind is Instances:
        masks = each(arrays(bool, (4, 5)))
        return kind.from_image_masks(masks, scores=each(floats), labels=each(names))
    xyxy = np.sort(np.reshape(each(st.tuples(*[eighths] * 4)), (-1, 2, 2)), axis=1).reshape(-1, 4)
    own = {
        Detections: {"labels": each(names)},
        Texts: {"texts": each(names)},
        Keypoints: {"keypoints": each(arrays(np.float32, (2, 3), elements=floats))},
    }
    return kind(xyxy=xyxy, scores=each(floats), **own[kind])


@pytest.mark.parametrize(
    "kind", [Classification, Detections, Keypoints, Instances, Stuffs, Texts, RawOutputs, Embedding]
)
@given(data=st.data(), as_tuples=st.booleans())
def test_the_batch_changes_nothing_and_json_agrees_with_tensors(kind, data, as_tuples):
    batch = data.draw(st.lists(results(kind), min_size=1, max_size=4))
    form = kind.tensor_form or [("a", "TYPE_INT64", (2, 1)), ("b", "TYPE_STRING", (1,))]
    outputs = {name: (data_type[5:], dims) for name, data_type, dims, *_ in form}
    text = config({"x": ("INT32", [1])}, outputs | JSON)
    if kind is RawOutputs:
        batch = [kind(arrays={"a": item["a"], "b": item["b"][None]}) for item in batch]
    returned = [item.to_tuple() if as_tuples else item for item in batch]
    model_class = returning(task_class(kind.task), lambda inputs, _: returned[inputs[0].item()])
    with load_model(model_class, text) as model:
        request = {"x": [[index] for index in range(len(batch))]}
        document = model.predict(request)
        alone = [model.predict({"x": [row]})["task_outputs"][0] for row in request["x"]]
        from_tensors = model.predict(request, task=kind.task, outputs=list(outputs))
    assert document["task_outputs"] == alone == [item.to_json() for item in batch]
    assert from_tensors == document
    assert [item.to_json() for item in parse_document(json.dumps(document))] == alone


@pytest.mark.parametrize("data_type", NUMPY_TYPES)
@given(data=st.data(), shape=array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=2))
def test_unspecified_carries_every_type_and_rank(data_type, data, shape):
    dtype = np.dtype(NUMPY_TYPES[data_type])
    elements = {"O": st.binary(max_size=3), "f": {"allow_nan": False, "allow_infinity": False}}
    array = data.draw(arrays(dtype, (1, *shape), elements=elements.get(dtype.kind)))
    with load_model(
        PostUnspecifiedModel, config({"x": (data_type[5:], [-1] * len(shape))})
    ) as model:
        document = model.predict({"x": array})
    (raw,) = document["task_outputs"][0]["unspecified"]["raw_outputs"]
    assert (raw["data_type"], raw["shape"]) == (data_type[5:], list(shape))
    np.testing.assert_array_equal(parse_document(document)[0]["x"], array[0], strict=True)


def test_unspecified_scalars_and_memory_order():
    result = RawOutputs(
        arrays={"f": np.asfortranarray(np.arange(6).reshape(2, 3)), "s": np.float32(0.1)}
    )
    matrix, scalar = result.to_json()["unspecified"]["raw_outputs"]
    assert (matrix["data"], scalar["data"], scalar["shape"]) == ([[0, 1, 2], [3, 4, 5]], 0.1, [])


def test_unspecified_without_a_hook_renames_by_position():
    tensors = {"x": np.float32([[1]]), "y": np.int32([[2]])}
    outputs = {"a": ("FP32", [1]), "b": ("UINT8", [1])}
    with load_model(PostUnspecifiedModel, config(specs_of(tensors), outputs)) as model:
        assert {name: a.item() for name, a in model.infer(tensors).items()} == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("values", "data_type"),
    [
        ([257], "UINT8"),
        ([-1], "UINT64"),
        (np.uint64([2**63]), "INT64"),
        ([1.5], "INT32"),
        ([np.nan], "INT32"),
        ([2], "BOOL"),
        ([1e5], "FP16"),
        (["1"], "FP32"),
        ([1], "STRING"),
    ],
)
def test_a_cast_never_changes_a_value(values, data_type):
    with pytest.raises(ValueError, match=f"{data_type}|text"):
        cast(values, f"TYPE_{data_type}")


def test_a_cast_keeps_large_integers():
    assert cast([1, 2**63 + 1], "TYPE_UINT64").tolist() == [1, 2**63 + 1]


def test_results_index_like_arrays():
    found = Detections(xyxy=[[0, 0, 1, 1], [0, 0, 2, 2]], scores=[0.1, 0.9], labels=["a", 3])
    assert found[found.scores > 0.5].labels.tolist() == [3]
    assert [len(found[0]), len(found[:0]), len(found[[]]), len(Detections.empty())] == [1, 0, 0, 0]
    assert [item.xyxy.shape for item in found] == [(1, 4), (1, 4)]


def test_a_result_does_not_share_the_hooks_buffers():
    buffer = np.ones((1, 4))
    found, raw = Texts(xyxy=buffer, texts=["a"]), RawOutputs(arrays={"a": buffer})
    buffer[:] = 2
    assert found.xyxy.max() == raw["a"].max() == 1
    assert found.scores.tolist() == [-1]


def test_widths_survive_the_change_of_box_form():
    box = {"top": 610.0058, "left": 1052.8419, "width": 0.1, "height": 33.3}
    found = Texts.from_tuple((np.float32([[1052.8419, 610.0058, 0.1, 33.3]]), ["a"]))
    assert found.to_json()["ocr"]["objects"][0]["bounding_box"] == box


MASK = np.pad([[1, 0, 1], [1, 1, 1]], ((1, 2), (2, 1))).astype(bool)
ONE = {"scores": [1], "labels": ["a"]}


@pytest.mark.parametrize(
    "made",
    [
        Instances(rles=[MASK[1:3, 2:5]], xyxy=[[2, 1, 5, 3]], **ONE),
        Instances.from_tuple((MASK[None, 1:3, 2:5], [[2, 1, 3, 2]], ["a"], [1])),
        Instances.from_image_masks(iter([MASK]), **ONE),
        Instances.from_image_masks(MASK[None], xyxy=[[1.8, 0.6, 5.4, 3.2]], **ONE),
        Instances.from_coco_rles([rle.to_coco(rle.encode(MASK), MASK.shape)], **ONE),
        Instances.from_small_masks([MASK[1:3, 2:5]], xyxy=[[2, 1, 5, 3]], image_size=(5, 6), **ONE),
        Instances.from_polygons(
            [[(2, 1), (3, 1), (3, 2), (4, 2), (4, 1), (5, 1), (5, 3), (2, 3)]],
            image_size=(5, 6),
            **ONE,
        ),
    ],
)
def test_ways_to_make_one_instance(made):
    assert (made.xyxy.tolist(), made.rles.tolist()) == ([[2, 1, 5, 3]], ["0,2,1,3"])
    np.testing.assert_array_equal(made.mask(0, MASK.shape), MASK)


def test_a_box_is_clipped_before_its_mask_is_cut():
    made = Instances.from_image_masks([np.ones((2, 3))], xyxy=[[-4, -4, 2, 9]], **ONE)
    assert (made.xyxy.tolist(), made.rles.tolist()) == ([[0, 0, 2, 2]], ["0,4"])


def test_a_class_map_gives_each_class_that_is_present():
    stuffs = Stuffs.from_class_map([[0, 7, 7], [0, 255, 7]], ignore=[255])
    assert (stuffs.labels.tolist(), stuffs.rles.tolist()) == ([0, 7], ["0,2,4", "2,1,1,2"])
    assert stuffs[1].mask(0).tolist() == [[0, 1, 1], [0, 0, 1]]


@pytest.mark.parametrize("document", ["{", {}, {"task": "TASK_OCR", "task_outputs": [{"ocr": {}}]}])
def test_what_is_not_a_document(document):
    with pytest.raises(ResultError, match="not a TASK_"):
        parse_document(document)
