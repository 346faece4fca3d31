"""`new --device gpu`: the graph sends only each candidate's best class, and nothing is lost."""

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.new.creating import create, faults, new, parameters
from tests.support.data import PHOTOS
from tests.support.networks import OUTPUTS, constant_network
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.testing import load_model

PHOTO, CLASSES = PHOTOS / "rocket.jpg", 9


def table(rows=84, objectness=0, extras=0, dtype=np.float32):
    """Its scores have two decimals, so a row's best often ties."""
    rng = np.random.default_rng(0)
    boxes = rng.uniform(8, 56, (rows, 4))
    scores = (rng.random((rows, objectness + CLASSES)) ** 4).round(2)
    return np.hstack([boxes, scores, rng.uniform(0, 1, (rows, extras))]).astype(dtype)[None]


def first(array):
    return np.ascontiguousarray(array.transpose(0, 2, 1))


PROTOTYPES = np.random.default_rng(1).normal(size=(1, 2, 16, 16)).astype(np.float32)
V8 = ["--set=head=v8", "--set=axis_order=channels_first"]
HEADS = {
    "v8": ({"y": first(table())}, ["--preset=yolo-detection"]),
    "v8 in FP16": ({"y": first(table(dtype=np.float16))}, ["--preset=yolo-detection"]),
    "v8, transposed": ({"y": table()}, ["--preset=yolo-detection", "--set=head=v8"]),
    "v5": ({"y": table(252, objectness=1)}, ["--preset=yolo-detection"]),
    "oriented": ({"y": first(table(extras=1))}, ["--preset=yolo-obb"]),
    "masks": ({"y": first(table(extras=2)), "z": PROTOTYPES}, ["--preset=yolo-segmentation"]),
    "pose": ({"y": first(table(extras=6))}, ["--preset=yolo-pose", *V8]),
    "YOLOX": ({"y": table(objectness=1)}, ["--preset=yolox-detection"]),
}


def both(tmp_path, file, *flags):
    (tmp_path / "names.txt").write_text("\n".join("abcdefghi"))
    flags = ["--onnx", file, "--labels", tmp_path / "names.txt", *flags]
    return new(tmp_path / "whole", *flags), new(tmp_path / "reduced", *flags, "--device=gpu")


def assert_same_answers(whole, reduced):
    assert parameters(reduced / "ensemble")["best_class_of"] == str(CLASSES)
    with load_model(whole / "ensemble") as one, load_model(reduced / "ensemble") as other:
        for sent in [{"confidence": c} for c in (0, 0.001, 0.25)] + [{"classes": "c,i"}]:
            sent = {"confidence": 0.1, "include_class_id": True, **sent}
            expected = one.predict(PHOTO, parameters=sent)
            (body,) = expected["task_outputs"][0].values()
            assert len(body["objects"]) > 1
            assert other.predict(PHOTO, parameters=sent) == expected


@pytest.mark.parametrize("name", HEADS)
def test_the_answers_are_the_same_at_any_confidence(name, tmp_path):
    outputs, flags = HEADS[name]
    file = constant_network(tmp_path / "net.onnx", outputs, shape=("n", 3, 64, 64))
    whole, reduced = both(tmp_path, file, *flags)
    assert_same_answers(whole, reduced)
    assert faults(reduced) == []
    sizes = [
        np.prod(ModelFolder.read(made / "infer").config["output"][0]["dims"], dtype=int)
        for made in (whole, reduced)
    ]
    assert sizes[0] - sizes[1] == (CLASSES - 3) * max(outputs["y"].shape)


@pytest.mark.parametrize("opset", [9, 11, 13, 18, 21])
def test_in_any_opset_and_where_another_node_reads_the_output(opset, tmp_path):
    model = onnx.load(constant_network(tmp_path / "net.onnx", {"y": first(table())}))
    model.opset_import[0].version, model.ir_version = opset, 10
    model.graph.node.append(helper.make_node("Relu", ["y"], ["best_class"]))
    onnx.save(model, tmp_path / "net.onnx")
    whole, reduced = both(tmp_path, tmp_path / "net.onnx")
    assert_same_answers(whole, reduced)
    onnx.checker.check_model(reduced / "infer/1/model.onnx", full_check=True)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["v8", "YOLOX"])
def test_a_nan_in_any_class_is_still_an_error(name, bad, tmp_path):
    outputs, flags = HEADS[name]
    _, reduced = both(tmp_path, constant_network(tmp_path / "net.onnx", outputs), *flags)
    file = reduced / "infer/1/model.onnx"
    for column in (-CLASSES, -4, -1):
        model, head = onnx.load(file), outputs["y"].copy()
        head[(0, column, 7) if name == "v8" else (0, 7, column)] = bad
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(head, "value0"))
        onnx.save(model, file)
        with load_model(reduced / "ensemble") as served, pytest.raises(InferenceError) as caught:
            served.predict(PHOTO)
        assert "a NaN or an infinity in the class scores" in str(caught.value)


PLUGIN = """
from triton_python_model import Detections, PostDetectionModel
from triton_python_model.presets import kit

class Parts(kit.NmsSettings, PostDetectionModel):
    def post_process_per_image(self, inputs, context):
        found = kit.pick_dense(self, context, inputs["boxes"].__getitem__, inputs["scores"][:, 1:])
        return Detections(xyxy=found.xyxy, scores=found.scores, labels=found.classes)

def read(network):
    scores = network.output("scores")
    offer = kit.ClassScores(scores, axis=-1, start=1, count=scores.shape[-1] - 1)
    return kit.Reading(None, network.outputs, class_scores=offer)

PRESET = kit.Preset("a finder of parts", Parts, "boxes and scores", read)
"""


def test_a_plugin_offers_it_too(tmp_path, monkeypatch):
    (tmp_path / "acme_parts.py").write_text(PLUGIN)
    monkeypatch.chdir(tmp_path)
    head = table(objectness=1)
    outputs = {"boxes": np.sort(head[..., :4]), "scores": np.ascontiguousarray(head[..., 4:])}
    file = constant_network(tmp_path / "net.onnx", outputs)
    assert_same_answers(*both(tmp_path, file, "--preset=acme_parts:PRESET"))


@pytest.mark.parametrize("preset", ["yolo-detection", "detr-detection"])
def test_with_nothing_to_reduce_only_the_pixels_change(preset, tmp_path, capsys):
    made = create(tmp_path, OUTPUTS[preset], "--preset", preset, "--device=gpu")
    assert "Its outputs stay whole" in capsys.readouterr().out
    assert "best_class_of" not in parameters(made / "ensemble")
    assert ModelFolder.read(made / "infer").config["input"][0]["data_type"] == "TYPE_UINT8"


def test_the_setting_and_the_graph_must_go_together(tmp_path):
    whole, reduced = both(tmp_path, constant_network(tmp_path / "net.onnx", {"y": first(table())}))
    line = 'parameters { key: "best_class_of" value { string_value: "9" } }'
    config = (whole / "post/config.pbtxt").read_text()
    (whole / "post/config.pbtxt").write_text(f"{config}{line}\n")
    assert "the network gives 9 class scores and not their best" in faults(whole)[0].message
    config = (reduced / "ensemble/config.pbtxt").read_text()
    (reduced / "ensemble/config.pbtxt").write_text(config.replace(line, ""))
    assert "3 classes" in faults(reduced)[0].message
    with pytest.raises(ConfigError, match="written by --device gpu, and has the best of 9 classes"):
        new(tmp_path / "again", "--onnx", reduced / "infer/1/model.onnx")
