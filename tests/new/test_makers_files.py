"""Files as makers really export them: with wrong shapes, or outputs of a kind of their own."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image

from tests.new.creating import create, faults, new
from tests.support.data import PHOTOS
from tests.support.networks import OUTPUTS, constant_network, yolo_head
from tests.support.recipes import Recipe, example, photo_of
from tests.support.sides import Sides
from triton_python_model import Texts
from triton_python_model._repository.check.repository import check_repository
from triton_python_model.errors import ConfigError, InferenceError, ResultError
from triton_python_model.formats import parse_document
from triton_python_model.ops.quads import are_twisted
from triton_python_model.testing import load_model

SIDES = ["fake", pytest.param("grpc", marks=pytest.mark.server)]
COFFEE = PHOTOS / "coffee.jpg"
HEADS = """(float[10, 3, 32, 32] x) => (float[10, 1, 8, 8] heat, float[10, 3, 8, 8] sizes) {
    sizes = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (x)
    heat = ReduceMean <axes = [1]> (sizes) }"""


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(graph):
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graph}'), "n.onnx"
    )
    return "--onnx=n.onnx"


def answer(made, side, photo=COFFEE):
    with Sides(made.absolute()) as sides:
        return parse_document(sides.named(side)["ensemble"].predict(photo))[0]


def stretched_to_a_multiple(*sizes):
    flags = []
    for width, height in sizes:
        recipe = Recipe((height + -height % 32, width + -width % 32))
        flags += example(Path(), recipe, photo_of(Path(), width, height))
    return flags


@pytest.mark.parametrize("side", SIDES)
def test_dims_that_an_example_contradicts_are_freed_in_our_copy(side, capsys):
    flags = [saved(HEADS), "--task=unspecified"]
    with pytest.raises(ConfigError, match="nothing states"):
        new(Path("made"), *flags, *stretched_to_a_multiple((130, 70)), assume=False)
    made = new(Path("made"), *flags, *stretched_to_a_multiple((130, 70), (40, 200)), assume=False)
    assert "input as [10, 3, 32, 32]. Our copy has [-1, 3, -1, -1]" in capsys.readouterr().out
    hook = (made / "post/1/model.py").read_text()
    assert '["heat"] is FP32 [1, -1, -1], such as [1, 24, 40] for a 160 x 96 input' in hook
    assert answer(made, side, Image.new("RGB", (100, 20))).arrays["output"].shape == (1, 8, 32)


def test_they_stay_if_the_network_then_fails():
    graph = """(float[1, 3, 32, 32] x) => (float[1, 3072] logits) <int64[2] to = {1, 3072}>
    { logits = Reshape(x, to) }"""
    with pytest.raises(ConfigError, match=r"\[96, 160\], but the network takes \[1, 3, 32, 32\]"):
        new(Path("made"), saved(graph), *stretched_to_a_multiple((130, 70)))


def test_heads_on_one_grid_get_a_hook_that_shows_what_it_gets():
    with pytest.raises(ConfigError, match="on one grid, at stride 4") as caught:
        new(Path("made"), saved(HEADS))
    assert "matte" not in str(caught.value) and "depth" not in str(caught.value)
    hook = (new(Path("made"), saved(HEADS), "--task=detection") / "post/1/model.py").read_text()
    assert '["heat"] is FP32 [1, 8, 8]\n' in hook


@pytest.mark.parametrize("side", SIDES)
def test_an_output_gets_its_true_shape(side, capsys):
    graph = """(float[1, 1, 32, w] x) => (float[1, n] y)
    <float[4, 1, 3] steps = {9, 0, 0, 0, 9, 0, 9, 0, 0, 9, 0, 0}> { y = Identity(steps) }"""
    Path("characters.txt").write_text("a\nb\n")
    made = new(Path("made"), saved(graph), "--preset=ctc-text", "--labels=characters.txt")
    assert "'y' as [1, -1], but gives [4, 1, 3]. Our copy has [4, 1, 3]" in capsys.readouterr().out
    assert answer(made, side).texts.tolist() == ["a"]


def test_a_batch_of_copies_is_one_example():
    *flags, file = example(Path(), Recipe((64, 64)), COFFEE)
    np.save(file, np.load(file).repeat(3, 0))
    network = constant_network(
        Path("n.onnx"), {"logits": np.float32([[-1, 3]])}, shape=("n", 3, 64, 64)
    )
    assert faults(new(Path("made"), "--onnx", network, *flags, file, assume=False)) == []


def test_new_prints_its_thresholds(tmp_path, capsys):
    create(tmp_path, {"y": yolo_head()}, "--set=iou=0.45")
    printed = capsys.readouterr().out
    assert "confidence=0.25 and iou=0.45" in printed and "`triton-model compare` shows" in printed


@pytest.mark.parametrize("count", [0, 1, 2])
def test_efficient_nms_is_recognised_and_rows_past_the_count_are_dropped(count, tmp_path):
    outputs = dict(reversed(OUTPUTS["efficient-nms"].items())) | {"num_dets": np.int32([[count]])}
    found = answer(create(tmp_path, outputs), "fake", Image.new("RGB", (128, 128)))
    assert found.xyxy.tolist() == [[16, 16, 80, 80], [88, 88, 120, 120]][:count]


def test_efficient_nms_in_a_plan_and_in_fractions():
    tensors = OUTPUTS["efficient-nms"]
    Path("plan/1").mkdir(parents=True)
    Path("plan/1/model.plan").write_bytes(b"engine")
    Path("plan/config.pbtxt").write_text(
        'platform: "tensorrt_plan" max_batch_size: 4\n'
        'input { name: "x" data_type: TYPE_FP32 dims: [3, 64, 64] }\n'
        + "".join(
            f'output {{ name: "{name}" dims: {list(a.shape[1:])} '
            f"data_type: TYPE_{'INT' if a.dtype.kind == 'i' else 'FP'}32 }}\n"
            for name, a in tensors.items()
        )
    )
    inputs = tensors | {"geometry": [[64, 64, 64, 64, 1, 1, 0, 0]]}
    with load_model(new(Path("made"), "--config=plan/config.pbtxt") / "post") as model:
        assert len(parse_document(model.predict(inputs))[0]) == 1
        with pytest.raises(InferenceError, match="fractions"):
            model.predict(inputs | {"det_boxes": tensors["det_boxes"] / 64})


def test_a_hook_can_drop_a_twisted_quadrilateral():
    corners = np.float32([[[0, 0], [9, 0], [9, 9], [0, 9]], [[0, 0], [9, 9], [9, 0], [0, 9]]])
    with pytest.raises(ResultError, match="are_twisted"):
        Texts(corners=corners, texts=["a", "b"], scores=[1, 1])
    assert len(Texts(corners=corners[~are_twisted(corners)], texts=["a"], scores=[1])) == 1
    assert are_twisted([]).tolist() == []


def test_an_example_that_was_placed_by_hand_is_proof(tmp_path):
    made = create(tmp_path, {"logits": np.float32([[-1, 3]])}, "--task=classification")

    def is_doubted():
        return any(
            "nothing has verified" in f.message for f in check_repository(made, photos=[COFFEE])
        )

    assert is_doubted()
    shutil.copy(COFFEE, made / "pre/example_1.jpg")
    np.save(made / "pre/example_1.npy", Recipe((64, 64), filter="pillow BILINEAR").tensor(COFFEE))
    assert not is_doubted() and faults(made) == []
