"""What a hook gets, what it may return, and what it is told when that is wrong."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest

from tests.support.models import GEOMETRY, JSON, config, returning, task_class
from triton_python_model._local.fake.messages import Tensor
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.formats import (
    Classification,
    Detections,
    Instances,
    Stuffs,
    Texts,
    parse_document,
)
from triton_python_model.geometry import Geometry
from triton_python_model.labels import Labels
from triton_python_model.task.detection import PostDetectionModel
from triton_python_model.task.keypoint import PostKeypointDetectionModel
from triton_python_model.task.unspecified import PostUnspecifiedModel
from triton_python_model.testing import load_model, make_request

X = {"x": ("FP32", [1])}
TENSORS = {"boxes": ("FP32", [-1, 5]), "labels": ("STRING", [-1])}
BOX, DOG = [[0, 0, 4, 4, 0.5]], ([[0, 0, 4, 4, 0.5]], ["dog"])


def answer(task, result, outputs=JSON, image_size=None, **attributes):
    inputs = {"x": [[1]]}
    if image_size:
        inputs["geometry"] = Geometry.stretch(image_size, (8, 8)).to_array()[None]
    model_class = returning(task_class(task), result, **attributes)
    with load_model(model_class, config(X | (GEOMETRY if image_size else {}), outputs)) as model:
        return parse_document(model.predict(inputs, task=task))[0]


def test_inputs_and_context():
    seen = []
    model_class = returning(
        PostDetectionModel, lambda *pair: seen.append(pair) or [], input_names=["y", "x"]
    )
    geometry = Geometry.stretch((2, 4), (8, 8))
    inputs = {"x": np.float32([[1], [2]]), "y": np.float32([[3], [4]])}
    with load_model(model_class, config(X | {"y": X["x"]} | GEOMETRY)) as model:
        model.infer(
            inputs | {"geometry": [geometry.to_array()] * 2}, request_id="r", parameters={"a": 1}
        )
    inputs, context = seen[1]
    assert isinstance(inputs, tuple)
    assert [array.tolist() for array in (*inputs, inputs["x"])] == [[4], [2], [2]]
    assert (context.index, context.request_id, context.geometry) == (1, "r", geometry)
    assert dict(context.parameters)["a"] == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        context.index = 0
    with pytest.raises(TypeError):
        context.parameters["a"] = 2


def test_requests_of_one_and_two_images_are_three_hook_calls():
    calls = []
    model_class = returning(
        PostDetectionModel, lambda _, context: calls.append(context.index) or DOG
    )
    with load_model(model_class, config(X)) as model:
        responses = model.execute(
            [make_request({"x": np.ones((n, 1), np.float32)}) for n in (1, 2)]
        )
    assert calls == [0, 0, 1]
    assert [response.output_tensors()[0].shape() for response in responses] == [[1, 1], [2, 1]]


def test_inputs_of_unequal_batch_length_are_refused_by_the_model_too():
    with load_model(returning(PostDetectionModel, DOG), config(X | {"y": X["x"]})) as model:
        request = make_request({"x": np.ones((2, 1), np.float32)}, outputs=["task_output"])
        request._inputs.append(Tensor("y", np.ones((3, 1), np.float32)))
        (response,) = model.instance.execute([request])
    assert "must share a batch length; got {'x': 2, 'y': 3}" in response.error().message()


def test_a_subclass_may_skip_super_in_init_and_use_common_names():
    class Model(PostDetectionModel):
        def __init__(self):
            self.config = self._hook = self.parameters = self.name = self._name = "mine"

        def post_process_per_image(self, inputs, *, context):
            return BOX, [self.config + self._hook + str(context.index)]

    with load_model(Model, config(X)) as model:
        assert parse_document(model.predict({"x": [[1]]}))[0].labels.tolist() == ["minemine0"]


def test_initialize_and_finalize_can_be_extended():
    events = []

    class Model(returning(PostDetectionModel, DOG)):
        def initialize(self, args):
            super().initialize(args)
            events.append(self.output_names)

        def finalize(self):
            events.append("end")
            super().finalize()

    load_model(Model, config(X, TENSORS)).close()
    assert events == [["boxes", "labels"], "end"]
    with pytest.raises(InferenceError, match=r"must call super\(\).initialize"):
        answer("detection", DOG, initialize=lambda self, args: None)


def test_only_what_was_asked_for_is_built():
    own_labels = Classification(scores=[1], labels=["a"])  # No tensor can carry this.
    outputs = {"scores": ("FP32", [-1])}
    assert answer("classification", own_labels, outputs | JSON).labels.tolist() == ["a"]
    with pytest.raises(InferenceError, match="cannot carry"):
        answer("classification", own_labels, outputs)


@pytest.mark.parametrize(
    "nothing", [[], (), ([], []), (np.array([]), np.array([])), np.zeros((0, 5))]
)
def test_ways_to_say_no_objects(nothing):
    assert len(answer("detection", nothing)) == 0


@pytest.mark.parametrize("label", ["0", b"0", 0, 0.0])
def test_a_hooks_own_padding_never_appears(label):
    padded = ([*BOX, [-1] * 5], [label, label])
    assert answer("detection", padded).labels.tolist() == ["0"]


def test_labels_may_be_text_bytes_or_whole_numbers():
    labels = answer("detection", (BOX * 4, ["猫", "é".encode(), 2, np.float32(3)])).labels
    assert labels.tolist() == ["猫", "é", "2", "3"]


def test_ocr_scores_are_optional_in_the_hook_and_the_config():
    outputs = {"boxes": ("FP32", [-1, 4]), "texts": ("STRING", [-1])}
    assert answer("ocr", ([[0, 0, 1, 1]], ["a"])).scores.tolist() == [-1]
    assert answer("ocr", ([[0, 0, 1, 1]], ["a"], [0.5]), outputs).texts.tolist() == ["a"]


def test_boxes_outside_the_image():
    outside = [[-1, 0, 4, 1]]
    assert answer("ocr", (outside, ["a"]), image_size=(2, 2)).xyxy.tolist() == [[-1, 0, 3, 1]]
    cut = answer("instance_segmentation", (["0,2,2"], outside, ["a"], [1]), image_size=(2, 2))
    assert (cut.xyxy.tolist(), cut.rles.tolist()) == ([[0, 0, 2, 1]], ["0,1,1"])


@pytest.mark.parametrize(
    ("task", "result", "message"),
    [
        ("detection", None, r"got None\nReturn Detections\(...\), or a tuple of: boxes \(n, 5\)"),
        ("detection", ([[0, 0, 1, 1]], ["a"]), r"boxes must be numbers of shape \(n, 5\)"),
        ("detection", ([[0, 0, 1, 1, 1], [0]], ["a"]), r"boxes must be numbers of shape"),
        ("detection", (BOX, ["a", "b"]), "boxes has 1, labels has 2"),
        ("detection", (BOX, "a"), "labels must be a list"),
        ("detection", (BOX, [0.5]), "labels must be text or class indices"),
        ("detection", (BOX, [None]), "labels must be text or class indices"),
        ("detection", (BOX, [-1]), "negative"),
        ("detection", (BOX, [b"\xff"]), "valid UTF-8"),
        ("detection", (BOX, ["\ud800"]), "valid UTF-8"),
        ("detection", ([[0, 0, 1, 1, np.nan]], ["a"]), "NaN or an infinity in scores"),
        ("detection", ([[0, 0, 1e39, 1, 1]], ["a"]), "NaN or an infinity in xyxy"),
        ("detection", ([[5, 5, 2, 9, 1]], ["a"]), "box 0 has a negative width or height"),
        ("detection", Texts.empty(), "got a Texts. Return Detections"),
        ("keypoint", np.array([0.9, 0.8]), r"Return Keypoints.*keypoints \(n, K, 3\)"),
        (
            "keypoint",
            [np.ones((1, 2, 5, 3)), np.ones((1, 2, 4)), np.ones((1, 2))],
            "keep_batch_axis = True",
        ),
        ("classification", np.ones((2, 3)), "a score for each class"),
        ("classification", [], "at least one score"),
        ("instance_segmentation", (["5"], [[0, 0, 2, 2]], ["a"], [1]), "its counts sum to 5"),
        (
            "instance_segmentation",
            ([np.ones((9, 9))], [[0, 0, 2, 2]], ["a"], [1]),
            "from_image_masks",
        ),
        ("instance_segmentation", (["4"], [[0.5, 0, 2, 2]], ["a"], [1]), "whole pixels"),
        ("instance_segmentation", (["-1,5"], [[0, 0, 2, 2]], ["a"], [1]), "RLE counts"),
        ("semantic_segmentation", (["4", "5"], ["a", "b"]), "mask 1 must cover"),
        ("semantic_segmentation", ([np.full((2, 2), 0.3)], ["a"]), "threshold"),
        ("ocr", ([[0, 0, 1, 1]], [7]), "texts must be text"),
        ("unspecified", None, "Return a dict of arrays"),
        ("unspecified", {"a": np.float32([np.inf])}, "NaN or an infinity in 'a'"),
        ("unspecified", {"a": np.ones(1, complex)}, "no type for complex"),
    ],
)
def test_a_wrong_result_is_explained(task, result, message):
    with pytest.raises(InferenceError, match=f"(?s)^image 0: .*{message}") as caught:
        answer(task, result)
    assert caught.value.code == "INTERNAL"


@pytest.mark.parametrize("result", [(["4"], ["a"]), Stuffs.from_class_map(np.zeros((3, 2), int))])
def test_a_semantic_mask_must_have_the_images_size(result):
    with pytest.raises(InferenceError, match="mask_to_image"):
        answer("semantic_segmentation", result, image_size=(2, 3))


def test_an_output_does_not_wrap_round():
    with pytest.raises(InferenceError, match="257 does not fit TYPE_UINT8"):
        answer("unspecified", (np.array([257]),), {"y": ("UINT8", [1])})


@pytest.mark.parametrize("nobody", ["empty arrays", "padding", "skipped"])
def test_a_keypoint_hook_for_whole_batches(nobody):
    def hook(inputs, _):
        keypoints, boxes, scores = [], [], []
        for image in inputs[0]:
            count, fill = int(image[0]), 1
            if count == 0 and nobody == "skipped":
                continue
            if count == 0 and nobody == "padding":
                count, fill = 1, -1
            keypoints.append(np.full((count, 17, 3), fill))
            boxes.append(np.full((count, 4), fill))
            scores.append(np.full(count, fill))
        return [keypoints, boxes, scores]

    outputs = {"k": ("FP32", [-1, 17, 3]), "b": ("FP32", [-1, 4]), "s": ("FP32", [-1])}
    model_class = returning(PostKeypointDetectionModel, hook, keep_batch_axis=True)
    with load_model(model_class, config(X, outputs | JSON)) as model:
        assert [len(r) for r in parse_document(model.predict({"x": [[2], [0], [1]]}))] == [2, 0, 1]
        assert model.infer({"x": [[0]]})["k"].shape == (1, 1, 17, 3)


@pytest.mark.parametrize("batch", [0, 8])
@pytest.mark.parametrize("as_results", [False, True])
def test_overriding_the_whole_request(batch, as_results):
    class Model(returning(PostDetectionModel, DOG)):
        def post_process_batch_request(self, request):
            boxes, labels = super().post_process_batch_request(request)
            boxes[..., 4] = 1
            if as_results:
                return Detections.from_tensors([boxes.reshape(1, -1, 5), labels.reshape(1, -1)])
            return boxes, labels

    with load_model(Model, config(X, batch=batch)) as model:
        (found,) = parse_document(model.predict({"x": [[1]] if batch else [1]}))
    assert (found.scores.tolist(), found.labels.tolist()) == ([1], ["dog"])


def test_an_override_keeps_unspecified_names_and_must_answer_every_image():
    class Model(PostUnspecifiedModel):
        def post_process_batch_request(self, request):
            return {name: a[:1] for name, a in super().post_process_batch_request(request).items()}

    with load_model(Model, config(X)) as model:
        assert parse_document(model.predict({"x": [[5]]}))[0]["x"].tolist() == [5]
        with pytest.raises(InferenceError, match="gave 1 results for 2 images"):
            model.infer({"x": [[1], [2]]})


@pytest.mark.parametrize(
    ("outputs", "attributes", "message"),
    [
        (
            {"boxes": TENSORS["boxes"]},
            {},
            r"has the outputs \['boxes'\]. TASK_DETECTION sends boxes",
        ),
        (TENSORS | {"boxes": ("FP32", [-1, 4])}, {}, "cannot hold the boxes"),
        (TENSORS | {"boxes": ("FP32", [100, 5])}, {}, "cannot hold the boxes"),
        (TENSORS | {"labels": ("INT32", [-1])}, {}, "cannot hold the labels"),
        ({"task_output": ("FP32", [1])}, {}, r"must be TYPE_STRING with dims \[1\]"),
        ({"task_output": ("BF16", [1])}, {}, "no NumPy form"),
        (TENSORS, {"output_names": ["a", "b"]}, "output_names has"),
        (JSON, {"input_names": ["z"]}, "input_names has"),
        (JSON, {"post_process_per_image": lambda self: None}, r"must take \(self, inputs\)"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_at_load(outputs, attributes, message):
    with pytest.raises(ConfigError, match=message):
        load_model(returning(PostDetectionModel, DOG, **attributes), config(X, outputs))


def test_where_labels_are_looked_for(tmp_path):
    for name in ("labels", "parameter", "output"):
        (tmp_path / f"{name}.txt").write_text(name)
    by_output = config(X, labels="parameter.txt").replace(
        '"task_output"', '"task_output" label_filename: "output.txt"'
    )
    for text, expected in [
        (config(X), "labels"),
        (config(X, labels="parameter.txt"), "parameter"),
        (by_output, "output"),
    ]:
        (tmp_path / "config.pbtxt").write_text(text)
        with load_model(
            returning(PostDetectionModel, (BOX, [0])), tmp_path / "config.pbtxt"
        ) as model:
            document = model.predict({"x": [[1]]}, parameters={"labels": "labels.txt"})
        assert parse_document(document)[0].labels.tolist() == [expected]


def test_labels_can_be_given_in_code():
    def initialize(self, args):
        PostDetectionModel.initialize(self, args)
        self.labels = ["cat", "dog"]

    for attributes in ({"labels": Labels(("cat", "dog"))}, {"initialize": initialize}):
        assert answer("detection", (BOX, [1]), **attributes).labels.tolist() == ["dog"]


def test_masks_of_the_networks_size_are_not_taken_for_the_images():
    found = Instances.from_image_masks([np.ones((8, 8))], scores=[1], labels=[0])
    with pytest.raises(InferenceError, match="from_input_masks"):
        answer("instance_segmentation", found[:1], image_size=(80, 80))


def test_a_triton_that_corrupts_tensors_is_refused(monkeypatch):
    monkeypatch.setattr(np, "__version__", "2.4.6")
    load_model(PostUnspecifiedModel, config(X)).close()
    monkeypatch.setattr(Tensor, "from_dlpack", lambda name, _: Tensor(name, np.float32([1, 1])))
    with pytest.raises(ConfigError, match=r"NumPy 2\.4\.6.*'numpy<2'.*24\.11"):
        load_model(PostUnspecifiedModel, config(X))


@pytest.mark.slow
def test_imports_touch_no_backend_class_and_load_nothing_unused():
    program = """
import importlib, pkgutil, sys, types
sys.modules["triton_python_backend_utils"] = types.ModuleType("empty")
import triton_python_model.task.detection
print(sorted({"PIL", "pycocotools", "tritonclient", "onnxruntime"} & set(sys.modules)))
for module in pkgutil.walk_packages(triton_python_model.__path__, "triton_python_model."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert run.stdout == "[]\n"
