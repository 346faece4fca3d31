"""`triton-model run --dump`."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.new.creating import create, new
from tests.support.data import PHOTOS
from tests.support.networks import constant_network, yolo_head
from tests.support.recipes import IMAGENET, Recipe, example
from triton_python_model._cli import main

COFFEE = PHOTOS / "coffee.jpg"


def run(*arguments):
    return main(["run", *map(str, arguments)])


@pytest.mark.parametrize("flags", [[], ["--uint8"]])
def test_it_saves_what_the_network_saw_and_each_steps_tensors(flags, tmp_path, capfd):
    recipe = Recipe((64, 64), "letterbox", order="bgr", scaling=IMAGENET)
    made = create(tmp_path, {"file": yolo_head()}, *flags, *example(tmp_path, recipe, COFFEE))
    capfd.readouterr()
    assert run(made, COFFEE, "--dump", tmp_path / "inside") == 0
    folder = tmp_path / "inside/coffee.jpg.dump"
    assert sorted(p.name for p in folder.iterdir()) == [
        *("infer.input.png", "infer.npz", "post.npz", "pre.npz")
    ]
    plain = Recipe((64, 64), "letterbox", scaling=(1, 0, 1), channels_first=False)
    np.testing.assert_array_equal(Image.open(folder / "infer.input.png"), plain.tensor(COFFEE)[0])
    with np.load(folder / "infer.npz") as infer, np.load(folder / "post.npz") as post:
        np.testing.assert_array_equal(infer["file"], yolo_head())
        if not flags:
            np.testing.assert_allclose(infer["images"], recipe.tensor(COFFEE), atol=1e-5)
        sent = json.loads(post["task_output"].item())
    assert {"source": str(COFFEE), **sent} == json.loads(capfd.readouterr().out)


def test_a_failing_hook_leaves_its_inputs_and_a_second_run_leaves_nothing_stale(tmp_path):
    made = create(tmp_path, {"y": yolo_head()})
    (photos := tmp_path / "photos").mkdir()
    Image.open(COFFEE).save(photos / "a.png")
    assert run(made, photos, "--dump", photos) == 0
    (photos / "a.png.dump/old.npz").touch()
    code = made / "post/1/model.py"
    code.write_text(code.read_text().replace("pass", "def post_process_per_image(self, x): 1 / 0"))
    assert run(made, photos, "--dump", photos) == 1
    assert sorted(p.name for p in photos.iterdir()) == ["a.png", "a.png.dump"]
    assert not (photos / "a.png.dump/old.npz").exists()
    with np.load(photos / "a.png.dump/post.npz") as post:
        assert sorted(post.files) == ["geometry", "y"]


def test_each_call_of_a_pipeline_and_each_namesake_is_kept(tmp_path):
    onnx = constant_network(tmp_path / "n.onnx", {"y": yolo_head()})
    made = new(tmp_path / "made", "--onnx", onnx, "--name", "d")
    new(made, "--tiled", "d", "--set", "tile_size=400")
    Image.open(COFFEE).save(tmp_path / "coffee.jpg")
    assert run(made, COFFEE, tmp_path / "coffee.jpg", "--dump", tmp_path / "in") == 0
    for name in ("coffee.jpg.dump", "coffee.jpg-2.dump"):
        pictures = sorted(p.name for p in (tmp_path / "in" / name).glob("*.png"))
        assert pictures == ["d_infer.input-2.png", "d_infer.input.png"]
