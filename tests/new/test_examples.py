"""`new --example`, and the replay of what it keeps."""

import json
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.new.creating import create, new, parameters
from tests.support.data import PHOTOS
from tests.support.networks import constant_network, yolo_head, yolox_head
from tests.support.recipes import IMAGENET, Recipe, example, photo_of
from triton_python_model._repository.check.repository import check_repository
from triton_python_model.errors import ConfigError
from triton_python_model.testing import load_model

LOGITS = {"logits": np.float32([[-1, 3, 2]])}
COFFEE = PHOTOS / "coffee.jpg"
LETTERBOX = Recipe((64, 64), "letterbox", order="bgr", scaling=IMAGENET, pad=(1, 2, 3))


def pixels_of(repository, photo):
    with load_model(repository / "pre") as model:
        return model.infer({"image": [[photo.read_bytes()]]})["pixels"]


def assumed(printed):
    return re.findall(r"(\w+)=", "".join(re.findall("^Assumed.*", printed, re.MULTILINE)))


@pytest.mark.parametrize("seed", [*range(22), 43, 55])
@pytest.mark.few("0", "1", "2", "3", "4", "5", "6", "7", "43", "55")
def test_a_drawn_recipe_is_solved_and_holds_on_other_photos(seed, tmp_path):
    """As a user would, it adds the examples that `new` asks for."""
    recipe, flags, size = Recipe.drawn(seed), [], (301 + seed, 187 + 3 * seed)
    network = constant_network(tmp_path / "network.onnx", LOGITS, shape=recipe.shape)
    for name in ["coffee", "chelsea", "astronaut"]:
        flags += example(tmp_path, recipe, photo_of(tmp_path, *size, name))
        try:
            made = new(tmp_path / "made", "--onnx", network, *flags, assume=False)
            break
        except ConfigError as error:
            size = tuple(map(int, re.search(r"such as (\d+) x (\d+)", str(error)).groups()))
    divisor, _, std = recipe.scaling
    for width, height in [(211, 140), (163, 200), (50, 37), (128, 128)]:
        photo = photo_of(tmp_path, width, height, "rocket")
        off = np.abs(pixels_of(made, photo) - recipe.tensor(photo))
        off = np.moveaxis(off, 1, -1) if recipe.channels_first else off
        levels = off * divisor * np.resize(std, off.shape[-1])
        assert levels.max() <= 1.01, (recipe, parameters(made / "pre"), photo.name)


def test_the_numbers_are_the_users_own_and_outrank_the_family(tmp_path, capsys):
    flags = example(tmp_path, LETTERBOX, photo_of(tmp_path, 50, 37))
    made = create(tmp_path, {"output": yolox_head()}, "--preset=yolox-detection", *flags)
    found = parameters(made / "pre")
    assert (found["mean"], found["std"]) == ("0.485,0.456,0.406", "0.229,0.224,0.225")
    assert (found["divide_by"], found["pad_value"]) == ("255", "1,2,3")
    assert "(solved from the example)" in capsys.readouterr().out


def test_it_outranks_a_side_file_even_one_that_cannot_be_followed(tmp_path, capsys):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_processor_type": "New"}))
    made = create(tmp_path, LOGITS, *example(tmp_path, Recipe((64, 64)), COFFEE))
    assert parameters(made / "pre")["resize"] == "stretch"
    printed = capsys.readouterr().out
    assert not assumed(printed)
    assert "np.save" not in printed


def test_a_photo_that_needs_no_resizing_leaves_that_open(tmp_path, capsys):
    create(tmp_path, LOGITS, *example(tmp_path, LETTERBOX, photo_of(tmp_path, 64, 64)))
    printed = capsys.readouterr().out
    assert {"resize", "interpolation"} <= set(assumed(printed))
    assert not {"mean", "channel_order"} & set(assumed(printed))
    assert re.search("Several recipes fit.*photo of another size", printed)


def test_what_the_family_does_not_state_is_left_open_too(tmp_path, capsys):
    recipe = Recipe((64, 64), "letterbox", order="bgr", scaling=(1, 0, 1), rounding=int)
    create(
        tmp_path,
        {"output": yolox_head()},
        "--preset=yolox-detection",
        *example(tmp_path, recipe, COFFEE),
    )
    assert assumed(capsys.readouterr().out) == ["upscale"]


def test_a_grey_photo_leaves_the_order_open(tmp_path, capsys):
    Image.open(COFFEE).convert("L").save(grey := tmp_path / "grey.png")
    create(tmp_path, LOGITS, *example(tmp_path, Recipe((64, 64), order="bgr"), grey))
    assert assumed(capsys.readouterr().out) == ["channel_order"]


def test_a_photos_own_statistics_are_doubted_and_two_photos_refuse_them(tmp_path, capsys):
    flags = []
    for photo in (COFFEE, PHOTOS / "chelsea.jpg"):
        flags += example(tmp_path, Recipe((64, 64)), photo)
        tensor = np.load(flags[-1])
        np.save(flags[-1], (tensor - tensor.mean()) / tensor.std())
    shutil.rmtree(create(tmp_path, LOGITS, *flags[:3]))
    assert assumed(capsys.readouterr().out) == ["mean", "std"]
    with pytest.raises(ConfigError, match="no recipe turns"):
        create(tmp_path, LOGITS, *flags)


@pytest.mark.parametrize(
    "saved", [lambda x: x[0], np.float16, np.float64, np.asfortranarray, lambda x: x.astype(">f4")]
)
def test_the_tensor_may_be_saved_in_any_plain_way(saved, tmp_path):
    *flags, file = example(tmp_path, LETTERBOX, COFFEE)
    np.save(file, saved(np.load(file)))
    found = parameters(create(tmp_path, LOGITS, *flags, file) / "pre")
    assert (found["mean"], found["channel_order"]) == ("0.485,0.456,0.406", "bgr")


def _changed(change):
    return lambda file: np.save(file, change(np.load(file)))


def _one_pixel(x):
    x[0, 0, 30, 40] += 0.04
    return x


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: np.save(f, LETTERBOX.tensor(PHOTOS / "chelsea.jpg")), "of another photo"),
        (_changed(lambda x: x[..., :32]), "no recipe turns"),
        (_changed(lambda x: x.transpose(0, 2, 3, 1)), r"is \[64, 64, 3\]"),
        (_changed(lambda x: np.vstack([x, -x])), "for one photo"),
        (_changed(lambda x: np.where(x > 2, np.nan, x)), "NaN"),
        (_changed(lambda x: x * 0), "nearly blank"),
        (_changed(lambda x: x.astype(str)), "must have 1 to"),
        (_changed(lambda x: np.array([x, None], object)), "not a complete .npy file of numbers"),
        (lambda f: f.write_bytes(pickle.dumps(np.load(f))), "not a complete .npy"),
        (lambda f: f.write_bytes(f.read_bytes()[:-100]), "not a complete .npy"),
        (lambda f: f.write_bytes(f.read_bytes()[:20]), "not a complete .npy"),
        (lambda f: f.write_bytes(b""), "not a complete .npy"),
        (_changed(lambda x: np.sign(x) * np.abs(x) ** 0.9), "nearest is resize=letterbox"),
        (_changed(lambda x: np.roll(x, 1, axis=2)), "no recipe turns"),
        (_changed(_one_pixel), "2.3 grey levels, in 1 of 4,096 pixels, within rows 30 to 30"),
    ],
)
def test_what_fits_no_recipe_is_refused_and_nothing_is_written(spoil, message, tmp_path):
    flags = example(tmp_path, LETTERBOX, COFFEE)
    spoil(flags[-1])
    with pytest.raises(ConfigError, match=message):
        create(tmp_path, LOGITS, *flags)
    assert not (tmp_path / "made").exists()


def test_a_tensor_of_a_photo_that_was_not_set_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(COFFEE).save(turned := tmp_path / "turned.png", exif=exif)
    flags = example(tmp_path, Recipe((64, 64)), COFFEE)
    with pytest.raises(ConfigError, match="has an EXIF rotation"):
        create(tmp_path, LOGITS, "--example", turned, flags[-1])


@pytest.mark.parametrize("typed", ["channel_order=rgb", "resize=stretch", "std=1", "pad_value=9"])
def test_a_typed_setting_that_the_example_contradicts_is_refused(typed, tmp_path):
    with pytest.raises(ConfigError, match=f"(?s)no recipe turns.*{typed}"):
        create(tmp_path, LOGITS, "--set", typed, *example(tmp_path, LETTERBOX, COFFEE))


def test_a_typed_setting_settles_a_tie(tmp_path, capsys):
    flags = ["--set=upscale=false", "--set=round_down=false"]
    made = create(tmp_path, LOGITS, *flags, *example(tmp_path, LETTERBOX, COFFEE))
    assert parameters(made / "pre")["upscale"] == "false"
    assert "Several" not in capsys.readouterr().out


@pytest.mark.parametrize("flags", [[], ["--uint8"]])
def test_check_replays_the_example(flags, tmp_path):
    made = create(tmp_path, LOGITS, *flags, *example(tmp_path, LETTERBOX, COFFEE))
    assert (made / "pre/example_1.jpg").read_bytes() == COFFEE.read_bytes()
    config = made / "pre/config.pbtxt"
    config.write_text(config.read_text().replace('"top_left"', '"center"'))
    (finding,) = check_repository(made)
    assert re.match("error: pre: example_1.npy does not match: .* grey levels", str(finding))


@pytest.mark.slow
def test_the_generated_test_replays_it_too(tmp_path):
    made = create(tmp_path, LOGITS, *example(tmp_path, LETTERBOX, COFFEE))
    config = made / "pre/config.pbtxt"
    config.write_text(config.read_text().replace('"bgr"', '"rgb"'))
    done = subprocess.run([sys.executable, "-m", "pytest", made], capture_output=True, text=True)
    assert "1 failed, 2 passed" in done.stdout
    assert "example_1.npy does not match" in done.stdout


def test_an_example_in_fp16_settles_plain_numbers(tmp_path):
    recipe, photo = Recipe((64, 64), scaling=(255, 0.5, 0.5)), PHOTOS / "chelsea.jpg"
    np.save(tmp_path / "x.npy", recipe.tensor(photo).astype(np.float16))
    made = create(tmp_path, {"y": yolo_head()}, "--example", photo, tmp_path / "x.npy")
    assert [parameters(made / "pre")[name] for name in ("mean", "std")] == ["0.5", "0.5"]
