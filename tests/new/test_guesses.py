"""With no flag, `new` writes what is stated or nothing."""

import importlib.util
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.new.creating import new, parameters
from tests.new.test_advice import answer, ending_in_a_sigmoid
from tests.support.data import PHOTOS
from tests.support.networks import OUTPUTS, constant_network, yolo_head
from tests.support.recipes import IMAGENET, Recipe, example, photo_of
from triton_python_model._cli import main
from triton_python_model.errors import ConfigError
from triton_python_model.testing import load_model

LOGITS = {"logits": np.float32([[-1, 3, 2]])}
PIXELS = [
    f"--set={pair}"
    for pair in (
        "resize=stretch",
        "interpolation=bilinear",
        "antialias=true",
        "channel_order=rgb",
        "divide_by=255",
        "mean=0",
        "std=1",
    )
]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def guesses(*flags):
    """The settings that `new` will not write."""
    with pytest.raises(ConfigError, match="nothing states") as caught:
        new("refused", *flags, assume=False)
    assert not Path("refused").exists()
    return dict(pair.split("=") for pair in str(caught.value).splitlines()[1].split())


@pytest.mark.parametrize("choice", ["example", "set", "assume"])
@pytest.mark.parametrize("layout", [[], ["--device", "cpu"], ["--device", "gpu"]])
def test_each_command_in_the_refusal_goes_through_as_it_is_pasted(choice, layout, capsys):
    constant_network(Path("my net.onnx"), LOGITS)
    Path("photo.jpg").write_bytes((PHOTOS / "coffee.jpg").read_bytes())
    np.save("input.npy", Recipe((64, 64)).tensor("photo.jpg"))
    assert main(["new", "my models", "--onnx", "my net.onnx", *layout]) == 1
    assert sorted(path.name for path in Path().iterdir()) == [
        "input.npy",
        "my net.onnx",
        "photo.jpg",
    ]
    printed = capsys.readouterr()
    (line,) = re.findall(f"^    triton-model (.* --{choice}.*)", printed.err, re.MULTILINE)
    assert printed.out == "" and main(shlex.split(line)) == 0
    configs = "".join(file.read_text() for file in Path("my models").glob("*/config.pbtxt"))
    assert ("# assumed" in configs) == (choice == "assume")


@pytest.mark.parametrize("preset", sorted(OUTPUTS.keys() - {"ctc-text"}))
def test_a_family_that_is_known_by_its_shapes_states_nothing(preset):
    file = constant_network(Path("n.onnx"), OUTPUTS[preset])
    assert guesses("--onnx", file, "--preset", preset).keys() >= {"resize", "mean", "std"}


def test_nor_does_a_task_and_a_signed_file_needs_no_flag():
    file = constant_network(Path("n.onnx"), {"y": yolo_head()}, metadata={"names": "['a', 'b']"})
    assert "resize" in guesses("--onnx", file) and "resize" in guesses(
        "--onnx", file, "--task=detection"
    )
    constant_network(file, {"y": yolo_head()}, metadata={"task": "detect"})
    new("signed", "--onnx", file, assume=False)
    new("hook", "--onnx", file, "--task=detection", assume=False)
    assert guesses("--onnx", file, "--set=resize=center_crop") == {"crop_fraction": "1"}


@pytest.mark.weights
def test_pp_ocrs_direction_classifier_needs_evidence_and_its_reader_does_not():
    models = Path(importlib.util.find_spec("rapidocr_onnxruntime").origin).with_name("models")
    (direction,), (reader,) = models.glob("*_cls_*"), models.glob("*_rec_*")
    Path("turns.txt").write_text("0\n180\n")
    assert guesses("--onnx", direction, "--labels=turns.txt").keys() >= {"resize", "size", "mean"}
    new("reader", "--onnx", reader, assume=False)


@pytest.mark.parametrize("rounding", [int, round])
def test_the_size_that_it_names_settles_a_crops_rounding(rounding, tmp_path):
    recipe = Recipe(
        (64, 64), "crop", "pillow BILINEAR", scaling=IMAGENET, rounding=rounding, before_crop=73
    )
    flags = ["--onnx", constant_network(Path("n.onnx"), LOGITS)]
    flags += example(tmp_path, recipe, PHOTOS / "coffee.jpg")
    assert "round_down" in guesses(*flags)
    with pytest.raises(ConfigError, match=r"--example photo2\.jpg input2\.npy") as caught:
        new("made", *flags, assume=False)
    size = map(int, re.search(r"such as (\d+) x (\d+)", str(caught.value)).groups())
    made = new("made", *flags, *example(tmp_path, recipe, photo_of(tmp_path, *size)), assume=False)
    assert parameters(Path(made, "pre"))["round_down"] == str(rounding is int).lower()


def test_one_example_does_not_fix_a_free_size(tmp_path):
    file = constant_network(Path("n.onnx"), LOGITS, shape=(1, 3, "h", "w"))
    assert "size" in guesses(
        "--onnx", file, *example(tmp_path, Recipe((64, 96)), PHOTOS / "coffee.jpg")
    )


def classifier(ending):
    """Its logits are those of 0.99, 0.95 and 0.002."""
    graph = f"""<ir_version: 8, opset_import: ["" : 17]>
    g (float[1, 3, 16, 16] x) => (float[1, 3] probabilities)
    <float[1, 3] z = {{4.595, 2.944, -6.213}}, float scale = {{0.00390625}}, uint8 zero = {{0}},
     float[1, 2] a = {{4.595, 2.944}}, float[1, 1] b = {{-6.213}}, float one = {{1}},
     float[3, 3] small = {{0.1, 0, 0, 0, 0.1, 0, 0, 0, -0.1}}> {{ {ending} }}"""
    onnx.save(onnx.parser.parse_model(graph), "n.onnx")
    return ["--onnx", "n.onnx", *PIXELS]


def scores_of(made):
    with load_model(Path(made, "ensemble")) as model:
        (entry,) = model.predict(PHOTOS / "chelsea.jpg", parameters={"top_k": 3})["task_outputs"]
    return [item["score"] for item in entry["classification"]["top_k"]]


@pytest.mark.parametrize(
    "ending",
    [
        "s = Sigmoid(z) q = QuantizeLinear(s, scale, zero) "
        "probabilities = DequantizeLinear(q, scale, zero)",
        "s = Sigmoid(a) t = Sigmoid(b) probabilities = Concat <axis = 1> (s, t)",
    ],
)
def test_sigmoids_get_no_softmax_on_top(ending):
    made = new("made", *classifier(ending), assume=False)
    np.testing.assert_allclose(scores_of(made), [0.99, 0.95, 0.002], atol=0.004)


def test_where_logits_and_probabilities_look_alike_the_softmax_is_not_stated():
    assert guesses(*classifier("s = Sigmoid(z) probabilities = Mul(s, one)")) == {
        "softmax": "false"
    }
    made = new("made", *classifier("probabilities = MatMul(z, small)"), assume=False)
    assert sum(scores_of(made)) == pytest.approx(1)


@pytest.mark.parametrize(("logits", "found"), [([-5, -6], []), ([4.6, 4.6], ["cat", "dog"])])
def test_a_segmenter_that_ends_in_sigmoid(logits, found):
    Path("names.txt").write_text("cat\ndog\n")
    maps = np.zeros((1, 2, 64, 64), np.float32) + np.float32(logits)[:, None, None]
    flags = ["--labels=names.txt", *PIXELS, "--onnx"]
    made = new(Path("made"), *flags, ending_in_a_sigmoid(Path("n.onnx"), {"y": maps}), assume=False)
    assert answer(made).labels.tolist() == found
    unsaid = constant_network(Path("m.onnx"), {"y": 1 / (1 + np.exp(-maps))})
    assert guesses(*flags, unsaid) == {"multi_label": "false"}


@pytest.mark.parametrize("outputs", [{"y": np.float32([[-1, 3]])}, {"y": yolo_head()}])
def test_class_names_under_the_key_character(outputs):
    file = constant_network(Path("n.onnx"), outputs, metadata={"character": "0\r\n180\r\n"})
    assert Path(new("made", "--onnx", file), "post/labels.txt").read_text() == "0\n180\n"


@pytest.mark.parametrize(
    "metadata",
    [{"kpt_shape": "[17, 3]"}, {"kpt_shape": "[17, 3]", "task": "pose"}, {"task": "pose"}],
)
def test_the_metadata_of_a_pose_head_outranks_its_zeros(metadata):
    head = np.zeros((1, 56, 8400), np.float32)
    head[0, :, 100] = [320, 320, 100, 200, 0.9, *[300, 300, 1] * 17]
    file = constant_network(Path("n.onnx"), {"y": head}, shape=(1, 3, 640, 640), metadata=metadata)
    found = answer(new(Path("made"), "--onnx", file), (640, 640))
    assert found.keypoints.shape == (1, 17, 3) and found.xyxy.tolist() == [[270, 220, 370, 420]]
