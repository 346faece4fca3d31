"""What `new` says when it refuses, `--output`, and the readings that only a trial settles."""

import re
import shlex

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.new.creating import create, new, parameters
from tests.support.data import DATA
from tests.support.models import run_preset
from tests.support.networks import SCORE, constant_network, on_grids
from triton_python_model import Geometry, load_model, parse_document, presets
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.presets import kit, scored_boxes

RANDOM = np.random.default_rng(0)
PLANE = np.float32(RANDOM.random((1, 1, 64, 64)))


def refusal(tmp_path, file, *flags):
    with pytest.raises(ConfigError) as caught:
        new(tmp_path / "a repository", "--onnx", file, *flags)
    return str(caught.value)


def answer(made, size=(64, 64), **sent):
    with load_model(made / "ensemble") as model:
        return parse_document(model.predict(Image.new("RGB", size), parameters=sent))[0]


def ending_in_a_sigmoid(file, outputs, **options):
    model = onnx.load(constant_network(file, outputs, **options))
    (name,), model.graph.node[-1].output[0] = outputs, "logits"
    model.graph.node.append(onnx.helper.make_node("Sigmoid", ["logits"], [name]))
    onnx.save(model, file)
    return file


REFUSED = {
    "a map": ({"y": PLANE}, ["depth", "matte", "semantic-segmentation"]),
    "depth in metres": ({"y": PLANE[0] * 80 + 2}, ["depth", "semantic-segmentation"]),
    "landmarks": (
        {"y": np.float32(RANDOM.random((1, 136)))},
        ["image-embedding", "softmax-classification"],
    ),
    "twelve outputs": (
        {f"side {n}": PLANE for n in range(12)},
        ["depth", "matte", "semantic-segmentation"],
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_each_piece_of_advice_ends_in_a_repository(name, tmp_path):
    outputs, fitting = REFUSED[name]
    file = constant_network(tmp_path / "my net.onnx", outputs)
    message = refusal(tmp_path, file)
    assert f"output {next(iter(outputs))!r}, FP32" in message
    assert "YOLO" not in message
    offers = [
        shlex.split(flags) for flags in re.findall(r"If you know .*?, pass (--.*)\.", message)
    ]
    assert [flags[-1] for flags in offers] == fitting
    for question in re.findall(r"^For .*?, pass (--preset \S+); (.*)", message, re.MULTILINE):
        for flags in re.findall(r"pass ((?:--set \S+ ?)+)\.", question[1]):
            offers.append(f"{question[0]} {flags}".split())
    for number, flags in enumerate(offers):
        assert answer(new(tmp_path / str(number), "--onnx", file, *flags))
    command, subcommand, *rest = shlex.split(message.splitlines()[-1])
    assert (command, subcommand, new(*rest)) == ("triton-model", "new", rest[0])
    assert (tmp_path / "a repository/ensemble/config.pbtxt").exists()


def test_with_a_nan_no_command_would_work_so_none_is_given(tmp_path, capsys):
    file = constant_network(tmp_path / "net.onnx", {"y": np.full((1, 84, 7), np.nan, np.float32)})
    message = refusal(tmp_path, file)
    assert "its outputs have a NaN" in message
    assert "triton-model new" not in message
    assert capsys.readouterr().err == ""


def test_one_file_of_pp_ocr_alone(tmp_path):
    file = ending_in_a_sigmoid(tmp_path / "det.onnx", {"y": PLANE}, shape=("n", 3, "h", "w"))
    assert "--preset paddle-ocr; its detection network needs" in refusal(tmp_path, file)


def test_a_column_out_of_range_is_named(tmp_path):
    head = np.float32(RANDOM.random((1, 10, 84)))
    head[0, :4] = 30
    head[0, 7] = np.linspace(-3, 7, 84)
    file = constant_network(tmp_path / "net.onnx", {"y": head})
    for flags in ([], ["--preset=yolo-detection"]):
        assert "column 7: from -3 to 7" in refusal(tmp_path, file, *flags)
    tensors = {"y": head, "geometry": Geometry.stretch((64, 64), (64, 64)).to_array()[None]}
    with pytest.raises(InferenceError, match=r"for class 3, the class scores .* from -3 to 7"):
        run_preset(presets.YoloDetection, tensors)


@pytest.mark.data
@pytest.mark.parametrize("preset", ["detr-detection", "rt-detr-detection"])
def test_scored_boxes_are_no_detr(preset, tmp_path):
    message = refusal(tmp_path, DATA / "models/ultraface_rfb_320.onnx", "--preset", preset)
    assert f"does not fit {preset}. It looks like a detector without its NMS" in message


@pytest.mark.parametrize("kind", ["--preset=matte", "--task=matte"])
def test_outputs_that_nobody_wants_are_not_sent(kind, tmp_path):
    outputs = {f"side{n}": PLANE / (n + 1) for n in range(12)}
    made = create(tmp_path, outputs, kind, "--output=side3")
    for model, side in (("infer", "output"), ("post", "input")):
        names = {tensor["name"] for tensor in ModelFolder.read(made / model).config[side]}
        assert names - {"geometry"} == {"side3"}
    if kind == "--preset=matte":
        np.testing.assert_allclose(answer(made).alpha, PLANE[0, 0] / 4, atol=0.002)
    message = refusal(tmp_path, tmp_path / "network.onnx", "--output=Side3")
    assert "it has no output 'Side3'" in message
    assert "output 'side3'" in message


def scored(background="none", classes=4, scale=64):
    """Boxes of 8 pixels on a grid, of which the tenth is of the last class."""
    y, x = np.mgrid[:64:8, :64:8].reshape(2, -1)
    boxes = np.float32(np.column_stack([x, y, x + 8, y + 8]) / 64 * scale)
    scores = np.full((64, classes), 0.01, np.float32)
    scores[9, -1] = 0.9
    rest = 1 - scores.sum(axis=1, keepdims=True)
    columns = {"none": [scores], "first": [rest, scores], "last": [scores, rest]}[background]
    return {"b": boxes[None], "a": np.hstack(columns)[None]}


@pytest.mark.parametrize("background", ["none", "first", "last"])
@pytest.mark.parametrize("scale", [1, 64])
def test_the_trial_settles_scored_boxes(background, scale, tmp_path):
    (tmp_path / "names.txt").write_text("a\nb\nc\nd\n")
    made = create(tmp_path, scored(background, scale=scale), "--labels", tmp_path / "names.txt")
    found = answer(made, (128, 64))
    assert (found.labels.tolist(), found.xyxy.tolist()) == (["d"], [[16, 8, 32, 16]])


def test_scored_boxes_that_it_cannot_settle(tmp_path):
    outputs = scored("first")
    file = constant_network(tmp_path / "a.onnx", outputs | {"a": np.roll(outputs["a"], 2, axis=2)})
    assert "Pass --set background_column=none|first|last" in refusal(tmp_path, file)
    file = constant_network(tmp_path / "b.onnx", outputs | {"b": outputs["b"][..., [1, 0, 3, 2]]})
    assert "its boxes seem to be y1, x1, y2, x2" in refusal(tmp_path, file)


def test_labels_must_put_the_background_where_the_network_does(tmp_path):
    (tmp_path / "names.txt").write_text("face\nBackground\n")
    file = constant_network(tmp_path / "a.onnx", scored("first", classes=1))
    message = refusal(tmp_path, file, "--labels", tmp_path / "names.txt")
    assert "the background is the network's first class, but not in --labels" in message


def test_with_no_trial_only_a_name_tells_four_scores_from_boxes():
    def read(*names):
        outputs = [kit.Tensor(name, "TYPE_FP32", (1, 99, 4)) for name in names]
        chosen = {"coordinates": "pixels", "background_column": "none"}
        return scored_boxes.PRESET.read(kit.Network(outputs=outputs, chosen=chosen))

    assert [output.name for output in read("Boxes", "s").outputs] == ["s", "Boxes"]
    with pytest.raises(ConfigError, match="both outputs have four columns"):
        read("b", "s")


def test_near_misses_are_not_recognised(tmp_path):
    in_pixels = on_grids(SCORE, ([90] * 4,) * 2, counts=(128, 32, 8))
    assert "scrfd" not in refusal(tmp_path, constant_network(tmp_path / "a.onnx", in_pixels))
    as_wide_as_its_cells = {"y": np.float32(RANDOM.random((1, 1, 48, 96)))}
    file = constant_network(tmp_path / "b.onnx", as_wide_as_its_cells, shape=(1, 3, 48, 96))
    assert "--preset matte" in refusal(tmp_path, file)


def distributions(classes, cells=(96, 24, 6), bins=8):
    """For a 96 x 64 input. In the finest grid, cell (3, 2) is 2 cells from each side of a box."""
    scores = [np.full((1, count, classes), 0.01, np.float32) for count in cells]
    scores[0][0, 2 * 12 + 3, -1] = 0.9
    sides = np.float32(np.tile(np.where(np.arange(bins) == 2, 15, -15), 4))
    return scores, [np.tile(sides, (1, count, 1)) for count in cells]


@pytest.mark.parametrize("classes", [1, 32, 64, 80])
@pytest.mark.parametrize("order", [1, -1])
def test_a_gfl_head_at_any_class_count_and_in_either_order(classes, order, tmp_path):
    scores, bins = distributions(classes)
    outputs = {f"y{n}": array for n, array in enumerate([*scores, *bins][::order])}
    found = answer(create(tmp_path, outputs, shape=(1, 3, 64, 96)), (96, 64))
    assert found.labels.tolist() == [str(classes - 1)]
    np.testing.assert_allclose(found.xyxy, [[12, 4, 44, 36]], atol=0.01)


def test_nanodet_and_nanodet_plus_look_alike_so_the_user_says(tmp_path):
    table = np.concatenate([np.hstack(part) for part in distributions(5, (96, 24, 6, 2))], axis=2)
    file = constant_network(tmp_path / "net.onnx", {"y": table}, shape=(1, 3, 64, 96))
    assert "Pass --set cell_offset=0 for the first" in refusal(tmp_path, file)
    found = answer(new(tmp_path / "made", "--onnx", file, "--set=cell_offset=0"), (96, 64))
    np.testing.assert_allclose(found.xyxy, [[8, 0, 40, 32]], atol=0.01)


def test_classes_with_a_sigmoid_each_may_overlap(tmp_path):
    logits = np.full((1, 3, 16, 16), -9, np.float32)
    logits[0, 0, :8], logits[0, 2, :, :4] = 9, 9
    file = ending_in_a_sigmoid(tmp_path / "net.onnx", {"y": logits})
    flags = ["--onnx", file, "--preset=semantic-segmentation"]
    found = answer(new(tmp_path / "made", *flags), (128, 32))
    y, x = np.mgrid[:32, :128]
    assert found.labels.tolist() == ["0", "2"]
    np.testing.assert_array_equal([found.mask(n, (32, 128)) for n in (0, 1)], [y < 16, x < 32])
    cropped = answer(new(tmp_path / "cropped", *flags, "--set=resize=center_crop"), (128, 32))
    np.testing.assert_array_equal(cropped.mask(1, (32, 128)), (x >= 48) & (x < 56))


def test_one_that_new_recognises_lets_each_class_stand_alone(tmp_path, capsys):
    file = ending_in_a_sigmoid(tmp_path / "net.onnx", {"y": np.tile(PLANE, (1, 2, 1, 1))})
    (tmp_path / "names.txt").write_text("a\nb\n")
    flags = ["--onnx", file, "--labels", tmp_path / "names.txt"]
    assert len(answer(new(tmp_path / "best", *flags, "--set=multi_label=no"))) == 1
    each = new(tmp_path / "each", *flags)
    assert "multi_label=true (its graph ends in Sigmoid)" in capsys.readouterr().out
    assert (len(answer(each)), parameters(each / "post")["threshold"]) == (2, "0.5")
