"""The test kit itself."""

import copy
import sys
import traceback
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import GEOMETRY, IMAGE, config, ensemble, returning, write_model
from triton_python_model._local.fake.module import before_classes_are_attached
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.formats import Instances
from triton_python_model.formats.document import make_document
from triton_python_model.preprocess import PreImageModel
from triton_python_model.task.detection import PostDetectionModel
from triton_python_model.task.unspecified import PostUnspecifiedModel
from triton_python_model.testing import (
    assert_documents_close,
    fake_backend,
    load_model,
    make_request,
    valid_inputs,
)

X, ONE = {"x": ("FP32", [1])}, {"x": np.float32([[1]])}
BACKEND = {"triton_python_backend_utils", "c_python_backend_utils"}


def failing_hook(inputs, context):
    raise ZeroDivisionError("mine")


@pytest.mark.parametrize("call", ["infer", "predict", "execute"])
def test_a_hooks_exception_reaches_the_test(call):
    argument = [make_request(ONE)] if call == "execute" else ONE
    with (
        load_model(returning(PostDetectionModel, failing_hook), config(X)) as model,
        pytest.raises(ZeroDivisionError, match="mine") as caught,
    ):
        getattr(model, call)(argument)
    assert traceback.extract_tb(caught.tb)[-1].name == "failing_hook"


def test_it_also_comes_through_an_ensemble_or_becomes_a_response(tmp_path):
    source = "class TritonPythonModel:\n def execute(self, requests): 1 / 0"
    write_model(tmp_path / "step", config(X, {"y": X["x"]}), source)
    write_model(tmp_path / "all", ensemble(X, {"y": X["x"]}, ("step", {"x": "x"}, {"y": "y"})))
    with load_model(tmp_path / "all") as model, pytest.raises(ZeroDivisionError):
        model.infer(ONE)
    with load_model(tmp_path / "all", raise_errors=False) as model:
        assert "ZeroDivisionError" in model.execute([make_request(ONE)])[0].error().message()


def test_importing_a_model_hides_the_classes_from_no_other_thread():
    with fake_backend() as utils, before_classes_are_attached(), ThreadPoolExecutor(1) as other:
        assert not hasattr(utils, "Tensor")
        assert other.submit(hasattr, utils, "Tensor").result()


def test_the_fake_is_in_sys_modules_only_for_a_while():
    path = list(sys.path)
    first, second = (load_model(PostUnspecifiedModel, config(X)) for _ in range(2))
    first.close()
    assert set(sys.modules) >= BACKEND
    second.close()
    with pytest.raises(ConfigError):
        load_model(PostDetectionModel, config(X))
    assert not BACKEND & set(sys.modules)
    assert sys.path == path
    with fake_backend() as utils:
        assert __import__("triton_python_backend_utils") is utils


def test_models_and_tests_each_keep_their_own_labels_module(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "labels", ours := types.ModuleType("labels"))
    source = """
        import labels
        from triton_python_model.task.unspecified import PostUnspecifiedModel

        class TritonPythonModel(PostUnspecifiedModel):
            def post_process_per_image(self, inputs):
                import labels as again
                return {"y": [labels.VALUE, again.VALUE]}
    """
    for value in (1, 2):
        write_model(tmp_path / str(value), config(X, {"y": ("INT32", [2])}), source)
        (tmp_path / str(value) / "1" / "labels.py").write_text(f"VALUE = {value}")
    with load_model(tmp_path / "1") as first, load_model(tmp_path / "2") as second:
        assert [model.infer(ONE)["y"].tolist() for model in (first, second)] == [[[1, 1]], [[2, 2]]]
    assert sys.modules["labels"] is ours


def test_a_folder_that_a_model_adds_to_the_path_is_its_own(tmp_path):
    source = """
        import os, sys
        sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
        import early

        class TritonPythonModel:
            def initialize(self, args):
                import late
                self.values = early.VALUE, late.VALUE
    """
    for value in (1, 2):
        folder = write_model(tmp_path / str(value), config(X), source)
        (folder / "1" / "lib").mkdir()
        for name in ("early", "late"):
            (folder / "1" / "lib" / f"{name}.py").write_text(f"VALUE = {value}")
        with load_model(folder) as model:
            assert model.instance.values == (value, value)
    assert "early" not in sys.modules


@pytest.mark.parametrize(
    "call",
    [
        "requests[0].get_response_sender()",
        "pb.load_model(model_name='a')",
        "pb.Tensor.from_dlpack('a', requests[0].inputs()[0].as_numpy())",
    ],
)
def test_what_is_not_supported_says_so(tmp_path, call):
    source = f"""
        import triton_python_backend_utils as pb
        class TritonPythonModel:
            def execute(self, requests): {call}
    """
    with (
        load_model(write_model(tmp_path / "m", config(X), source)) as model,
        pytest.raises(NotImplementedError, match="does not support"),
    ):
        model.infer(ONE)


def test_a_decoupled_model_and_one_that_would_hang():
    silent = type("Silent", (), {"execute": lambda self, requests: None})
    with pytest.raises(ConfigError, match="does not support decoupled"):
        load_model(silent, config(X, more="model_transaction_policy { decoupled: true }"))
    with (
        load_model(silent, config(X)) as model,
        pytest.raises(InferenceError, match="never answer"),
    ):
        model.infer(ONE)


def test_a_config_may_be_a_dict_and_a_version_may_be_chosen(tmp_path):
    folder = write_model(tmp_path / "m", config(X), "class TritonPythonModel: number = 1")
    (folder / "10").mkdir()
    (folder / "10" / "model.py").write_text("class TritonPythonModel: number = 10")
    settings = {"version_policy": {"all": {}}, "parameters": {"a": 0.5}}
    with load_model(folder) as latest, load_model(folder, settings, version=1) as first:
        assert (latest.instance.number, first.instance.number) == (10, 1)
        assert first.config["parameters"] == {"a": {"string_value": "0.5"}}


MIXED = config(
    {"a": ("FP16", [-1, 2]), "b": ("STRING", [-1]), "c": ("BOOL", [1]), "d": ("UINT64", [2])}
    | GEOMETRY,
    batch=3,
).replace('"c"', '"c" optional: true')


@given(valid_inputs(MIXED, elements={"d": st.just(5)}))
def test_drawn_inputs_are_accepted(inputs):
    assert (inputs["d"] == 5).all()
    with load_model(PostUnspecifiedModel, MIXED) as model:
        assert len(model.predict(inputs)["task_outputs"]) == len(inputs["a"])


@given(st.data())
def test_drawn_images_are_files(data):
    with load_model(PreImageModel, config(IMAGE, {"pixels": ("FP32", [3, 4, 4])})) as model:
        assert model.infer(data.draw(valid_inputs(model)))["pixels"].shape[1:] == (3, 4, 4)


def instance_document(width=10, score=0.5, label="cat"):
    found = Instances(
        rles=[np.ones((10, width))], xyxy=[[0, 0, width, 10]], scores=[score], labels=[label]
    )
    return make_document(found.task, [found.to_json()])


def test_documents_within_the_tolerances():
    assert_documents_close(
        instance_document(9, 0.501), instance_document(), tolerance=0.01, pixels=1, mask_iou=0.9
    )


def test_each_difference_gets_a_line():
    with pytest.raises(AssertionError) as caught:
        assert_documents_close(instance_document(9, 0.6, "dog"), instance_document())
    path = "task_outputs[0].instance_segmentation.objects[0]"
    assert str(caught.value).splitlines()[1:] == [
        f"  {path}.rle: the masks' IoU is 0.900 (tolerance 1.0)",
        f"  {path}.score: its score is off by 0.1 (tolerance 1e-05)",
        f"  {path}.bounding_box.width: its width is off by 1 px (tolerance 0.01)",
        f"  {path}.category: its category is 'dog' in A and 'cat' in B",
    ]
    emptied = copy.deepcopy(instance_document())
    emptied["task_outputs"][0]["instance_segmentation"]["objects"] = []
    with pytest.raises(AssertionError, match="a list of 0 in A and a list of 1 in B"):
        assert_documents_close(emptied, instance_document())


@pytest.mark.parametrize(
    "other",
    [{"v": [2, 1e-12], "class_id": 1}, {"v": [0, 2], "class_id": 1}, {"v": [2, 0]}],
    ids=["the last digit", "the order", "a class id"],
)
def test_with_no_tolerance_nothing_is_forgiven(other):
    with pytest.raises(AssertionError):
        assert_documents_close(other, {"v": [2, 0], "class_id": 1}, tolerance=0)
