"""`--preprocess`, and a `prepare` that gives pixels alone."""

import os
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.new.creating import faults, new, parameters
from tests.new.own_code import JPEG_LETTERBOX, PLAIN, assert_same_pixels, function
from tests.support.data import PHOTOS
from tests.support.networks import constant_network, yolo_head
from tests.support.recipes import Recipe, example
from tests.support.sides import Sides
from triton_python_model import Parameter
from triton_python_model._cli import main
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.formats import parse_document
from triton_python_model.geometry import Geometry
from triton_python_model.preprocess import PreImageModel
from triton_python_model.testing import load_model

SIGNED = {"task": "detect", "names": "['cat', 'dog']"}
MIRRORED = f"image = ImageOps.mirror(image)\n{PLAIN}"
FOUND = {
    "boxes": np.float32([[[16, 40, 48, 56]]]),
    "labels": np.int64([[1]]),
    "scores": np.float32([[0.9]]),
}


@pytest.fixture(autouse=True)
def a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    constant_network(Path("n.onnx"), {"y": yolo_head()}, metadata=SIGNED)


def made_with(text, *flags):
    return new(Path("made"), "--onnx=n.onnx", "--preprocess", text, *flags, assume=False)


def refusal(text, *flags):
    with pytest.raises(ConfigError) as caught:
        made_with(text, *flags)
    assert not Path("made").exists()
    return str(caught.value)


@pytest.mark.parametrize("side", ["fake", pytest.param("grpc", marks=pytest.mark.server)])
@pytest.mark.parametrize("layout", ["any", "cpu", "gpu"])
@pytest.mark.few("gpu-fake", "any-grpc", "cpu-grpc")
def test_it_is_served_with_its_helpers_and_boxes_map_back(side, layout, capsys):
    constant_network(Path("n.onnx"), FOUND)
    text, to_tensor = function(JPEG_LETTERBOX, file="model.py")
    Path("helpers.py").write_text("import cv2\nimport json")
    Path("model.py").write_text(f"import helpers\n{Path('model.py').read_text()}")
    made = made_with(text, "--preset=box-detection", *[f"--device={layout}"] * (layout != "any"))
    assert "needs opencv-python-headless. Add that to the Dockerfile" in capsys.readouterr().out
    assert sorted(os.listdir()) == ["helpers.py", "made", "model.py", "n.onnx"]
    for file in ("helpers.py", "model.py"):
        os.remove(file)
    assert faults(made) == []
    assert_same_pixels(made / ("pre" if layout == "any" else "ensemble"), to_tensor)
    with Sides(made.absolute()) as sides:
        (found,) = parse_document(
            sides.named(side)["ensemble"].predict(Image.new("RGB", (640, 320)))
        )
    np.testing.assert_allclose(found.xyxy, [[160, 80, 480, 240]], atol=0.01)


@pytest.mark.parametrize("ending", ["return x", "return np.float64(x[None].repeat(3, 0))"])
def test_settings_that_give_its_pixels_are_served_in_its_place(ending, capsys):
    made = made_with(function(ending=ending)[0])
    assert "served in its place" in capsys.readouterr().out
    assert parameters(made / "pre")["resize"] == "stretch"
    assert not list(made.rglob("mine.py"))


def test_one_in_a_package_keeps_its_package():
    Path("shop").mkdir()
    Path("shop/__init__.py").touch()
    Path("shop/sizes.py").write_text("SIDE = 64")
    text, to_tensor = function(JPEG_LETTERBOX, file="shop/mine.py")
    Path("shop/mine.py").write_text(f"from .sizes import SIDE\n{Path('shop/mine.py').read_text()}")
    made = made_with(text)
    Path("shop").rename("gone")
    assert_same_pixels(made / "pre", to_tensor)


def test_one_in_a_folder_imports_from_beside_it_and_from_the_working_folder(capsys):
    Path("utils").mkdir()
    for file in ("utils/near.py", "utils/named.py", "top.py"):
        Path(file).touch()
    text, to_tensor = function(JPEG_LETTERBOX, file="utils/mine.py")
    with open("utils/mine.py", "a") as file:
        file.write("import near, top, utils.named\nif __name__ == '__main__':\n    import cv2")
    made = made_with(text)
    assert "Dockerfile" not in capsys.readouterr().out
    copied = sorted(path.name for path in made.glob("pre/1/preprocess/**/*.py"))
    assert copied == ["mine.py", "named.py", "near.py", "top.py"]
    assert_same_pixels(made / "pre", to_tensor)


def test_yoloxs_own_rounding_is_measured():
    constant_network(Path("n.onnx"), FOUND, shape=(1, 3, 416, 416))
    steps = """
ratio = min(416 / image.height, 416 / image.width)
image = image.resize([int(side * ratio) for side in image.size]).crop((0, 0, 416, 416))
"""
    made = made_with(function(steps, "return x ** 2")[0], "--preset=box-detection")
    assert parameters(made / "pre")["input_placement"] == "fit:inside,rounding:int"


def test_an_input_of_free_size():
    constant_network(Path("n.onnx"), FOUND, shape=("n", 3, "h", "w"))
    text, to_tensor = function("image = ImageOps.equalize(image)\nimage.thumbnail((96, 96))")
    made = made_with(text, "--preset=box-detection")
    assert_same_pixels(made / "pre", to_tensor)
    with load_model(made / "ensemble") as model:
        (found,) = parse_document(model.predict(Image.new("RGB", (960, 640))))
    np.testing.assert_allclose(found.xyxy, [[160, 400, 480, 560]], atol=0.01)
    assert main(["update", "made", "--onnx=n.onnx"]) == 0


@pytest.mark.parametrize(
    ("steps", "ending", "message"),
    [
        (MIRRORED, "return x", "cannot tell where mine.py:to_tensor puts an image"),
        (f"image = image.crop(image.getbbox())\n{JPEG_LETTERBOX}", "return x", "cannot tell where"),
        (PLAIN, "return x + np.random.random()", "differs from what mine.py:to_tensor first gave"),
        (PLAIN, "return x, 0.5", "the network's input alone, as an array; got a tuple of 2"),
        (PLAIN, "pass", "got None"),
        (PLAIN, "return x * np.nan", "NaN"),
        (PLAIN, "return x * 0", "nearly blank"),
        (f"import helper\n{PLAIN}", "return x", "at the top of the file"),
        (
            JPEG_LETTERBOX,
            "return x + len(open('n.onnx', 'rb').read(0))",
            "once it is copied.*n.onnx",
        ),
        (PLAIN, "return x.T", r"is \[64, 64, 3\], but the network takes \[1, 3, 64, 64\]"),
        ("image.shape", "return x", "raised AttributeError.* upright RGB Pillow image"),
    ],
)
def test_a_function_that_cannot_be_served(steps, ending, message):
    assert re.search(message, refusal(function(steps, ending)[0]))


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        ("mine.py", "", "expected FILE:FUNCTION"),
        ("gone.py:f", "", "there is no file gone.py"),
        ("mine.py:f", "f = 1", "mine.py has no function 'f'"),
        ("mine.py:f", "import no_such", "Install what it imports"),
        ("mine.py:f", "import sys; open(sys.argv[1])", "__main__"),
        ("mine.py:f", "raise SystemExit(2)", "__main__"),
    ],
)
def test_a_file_that_cannot_be_loaded(text, code, message):
    Path("mine.py").write_text(code)
    assert message in refusal(text)


def test_without_positions_no_rule_is_needed():
    constant_network(Path("n.onnx"), {"logits": np.float32([[-1, 3, 2]])})
    text, to_tensor = function(MIRRORED)
    assert_same_pixels(made_with(text) / "pre", to_tensor)


def test_it_must_match_an_example_and_takes_no_pixel_setting(tmp_path):
    text, _ = function(JPEG_LETTERBOX)
    assert "differs from" in refusal(
        text, *example(tmp_path, Recipe((64, 64)), PHOTOS / "coffee.jpg")
    )
    assert "mean does nothing" in refusal(text, "--set=mean=0.5")


@pytest.mark.parametrize("layout", [[], ["--device=cpu"], ["--device=gpu"]])
@pytest.mark.few("layout1", "layout2")
def test_update_brings_a_function_keeps_it_and_replaces_it(layout):
    made = new(Path("made"), "--onnx=n.onnx", *layout, assume=False)
    text, to_tensor = function(JPEG_LETTERBOX)

    def updated(number, *flags):
        head = yolo_head() * np.float32(1 - number / 1000)
        constant_network(Path("new.onnx"), {"y": head}, metadata=SIGNED)
        assert main(["update", "made", "--onnx=new.onnx", "--accept-changes", *flags]) == 0
        return made / ("ensemble" if layout else f"pre_v{number}")

    assert_same_pixels(updated(2, "--preprocess", text), to_tensor)
    function()
    assert_same_pixels(updated(3), to_tensor)
    last = updated(4, "--preprocess", text)
    assert "input_function" not in parameters(last) and not list(last.glob("[14]/preprocess"))
    assert main(["update", "made", "--to-version=2"]) == 0
    assert_same_pixels(made / ("ensemble" if layout else "pre_v2"), to_tensor)


CONFIG = """backend: "python" max_batch_size: 1
input { name: "image" data_type: TYPE_STRING dims: [1] }
output { name: "pixels" data_type: TYPE_UINT8 dims: [%d, %d, 3] }
output { name: "geometry" data_type: TYPE_FP32 dims: [8] }
"""


def placing(seed):
    """Gives an input's size, and a function from an image's to its new size and corner there."""
    random = np.random.default_rng(seed)
    room = random.choice([96, 160, 224], 2) if seed % 3 else np.array([128, 128])
    anchor, grown = random.choice([0, 0.5, 1], 2), room + random.integers(0, 2) * 32
    rounding, shifting = random.choice([np.floor, np.rint, np.ceil], 2)
    scale_of = [
        lambda size: min(room / size),
        lambda size: min(1, *(room / size)),
        lambda size: max(grown / size),
        lambda size: grown / size,
        lambda size: 1,
    ][seed % 5]

    def place(size):
        resized = np.maximum(rounding(np.round(size * scale_of(size), 6)), 1).astype(int)
        return resized, shifting(anchor * (room - resized)).astype(int)

    return room, place


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.few(*map(str, range(10)))
def test_a_marked_box_comes_back_within_a_pixel(seed):
    (room, place), how = (
        placing(seed),
        [cv2.INTER_LINEAR, cv2.INTER_AREA, cv2.INTER_CUBIC][seed % 3],
    )

    class Own(PreImageModel):
        def prepare(self, image):
            resized, corner = place(np.array(image.size))
            canvas = Image.new("RGB", tuple(room), (seed,) * 3)
            pixels = cv2.resize(np.asarray(image), resized, interpolation=how)
            canvas.paste(Image.fromarray(pixels), tuple(corner))
            return np.asarray(canvas)

    Path("config.pbtxt").write_text(CONFIG % tuple(room[::-1]))
    with load_model(Own, "config.pbtxt") as model:
        for size in np.random.default_rng(seed).integers(40, 900, (12, 2)):
            Image.new("RGB", tuple(size)).save("photo.bmp")
            answer = model.infer({"image": [[Path("photo.bmp").read_bytes()]]})
            geometry, (resized, corner) = Geometry.from_array(answer["geometry"]), place(size)
            seen = np.array([np.maximum(corner, 0), np.minimum(corner + resized, room)])
            marked = (seen - corner) * size / resized
            off = abs(geometry.points_to_image(seen, clip=False) - marked)
            assert (off * np.minimum(resized / size, 1)).max().round(3) <= 1, size


@pytest.mark.parametrize("declared", [90, Parameter(int, 0)])
def test_a_prepare_whose_place_cannot_be_told_says_so(declared):
    class Own(PreImageModel):
        degrees = declared

        def prepare(self, image):
            return np.asarray(image.rotate(self.degrees).resize((64, 64)))

    Path("config.pbtxt").write_text(CONFIG % (64, 64))
    with (
        load_model(Own, "config.pbtxt") as model,
        pytest.raises(InferenceError, match="a Geometry"),
    ):
        model.infer({"image": [[(PHOTOS / "coffee.jpg").read_bytes()]]})


@pytest.mark.parametrize("rule", ["inside", "fit:in", "fit:inside,z:1", "fit:inside,x:left"])
def test_a_rule_that_cannot_be_read(rule):
    message = refusal(function(JPEG_LETTERBOX)[0], f"--set=input_placement={rule}")
    assert "cannot read the input_placement" in message
