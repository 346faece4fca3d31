"""`new --device cpu`: one model that does what the ensemble does."""

import json
import os
import subprocess
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.new.creating import create, create_for, faults, new, parameters
from tests.support.data import DATA, PHOTOS
from tests.support.models import COMMAND
from tests.support.networks import OUTPUTS, constant_network, yolo_head
from tests.support.processes import after
from tests.support.recipes import IMAGENET, Recipe, example
from tests.support.sides import caught
from tests.support.trained import hook_for
from triton_python_model._cli import main
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._tensors import object_array
from triton_python_model.backend.onnx_session import usable_cores
from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.testing import load_model

COFFEE, CPU, GPU = PHOTOS / "coffee.jpg", "--device=cpu", "--device=gpu"
HOOKS = """
import triton_python_backend_utils as utils
from triton_python_model import Parameter, PostUnspecifiedModel, PreImageModel

class Pre(PreImageModel):
    brightness = Parameter(float, 1)

    def prepare(self, image):
        pixels, geometry = super().prepare(image)
        return pixels * 0 + self.brightness, geometry

class TritonPythonModel(PostUnspecifiedModel):
    preprocessor = Pre
    gain = Parameter(float, 1)

    def post_process_per_image(self, inputs, context):
        return {"mean": inputs["network_geometry"] * self.gain, "size": context.geometry.image_size}

    def post_process_batch_request(self, request):
        means = utils.get_input_tensor_by_name(request, "network_geometry").as_numpy()
        return {**super().post_process_batch_request(request), "again": means}
"""


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    import onnx.parser

    folder = tmp_path_factory.mktemp("one")
    graph = "mean (float[3,3,8,8] x) => (float[3] geometry) "
    graph += "{ geometry = ReduceMean<axes=[1,2,3], keepdims=0>(x) }"
    text = f'<ir_version: 8, opset_import: ["": 17]> {graph}'
    onnx.save(onnx.parser.parse_model(text), folder / "mean.onnx")
    made = new(folder / "made", "--onnx", folder / "mean.onnx", "--task=unspecified", CPU)
    (made / "ensemble/1/model.py").write_text(HOOKS)
    edit(made / "ensemble/config.pbtxt", "instance_group", "dynamic_batching {}\ninstance_group")
    file = constant_network(folder / "yolo.onnx", {"output0": yolo_head()})
    new(made, "--onnx", file, "--name=find", CPU)
    new(made, "--onnx", file, "--name=three", CPU, "--set=intra_op_thread_count=3")
    new(made, "--tiled=find", "--name=tiled")
    new(made, "--cascade", "find", "find", "--name=cascade")
    return made


def test_the_users_hooks_run_round_a_fixed_batch_with_the_requests_parameters(side):
    images = [Image.new("RGB", size) for size in ((30, 20), (5, 9))]
    document = side["ensemble"].predict(images, parameters={"brightness": 3, "gain": 2})
    found = [
        {raw["name"]: raw["data"] for raw in entry["unspecified"]["raw_outputs"]}
        for entry in document["task_outputs"]
    ]
    assert found == [{"mean": [6], "size": size, "again": [3]} for size in ([20, 30], [9, 5])]
    assert "[1.0]" in json.dumps(side["ensemble"].predict(images[0]))


def test_a_bad_image_fails_only_its_own_request(side):
    files = [COFFEE.read_bytes(), b"no image", COFFEE.read_bytes()]
    calls = [({"image": object_array([file], (1, 1))}, {}) for file in files]
    first, bad, last = side.together("ensemble", calls)
    assert (bad.code, "image 0: the file is not a known kind" in str(bad)) == ("INVALID_ARG", True)
    assert first["task_output"].item() == last["task_output"].item()
    assert caught(side["find"].predict, COFFEE, parameters={"iou": 7}).code == "INVALID_ARG"


def test_pipelines_call_it(side, repository):
    assert parameters(repository / "tiled")["tile_size"] == "64,64"
    image = Image.new("RGB", (64, 64))
    (alone,), (tiled,), (nested,) = (
        side[name].predict(image)["task_outputs"][0]["detection"]["objects"]
        for name in ("find", "tiled", "cascade")
    )
    assert tiled == alone
    assert len(nested.pop("attributes")["find"]["detection"]["objects"]) == 1
    assert nested == alone


@pytest.mark.server
def test_the_instances_share_the_cores(sides):
    count = ModelFolder.read(sides.repository / "find").config["instance_group"][0]["count"]
    assert count == min(usable_cores(), 8)
    children = psutil.Process(sides.server.process.pid).children(True)
    find, three = (
        [p for p in children if "stub" in p.name() and f" {name}_0" in " ".join(p.cmdline())]
        for name in ("find", "three")
    )
    assert len(find) == count
    assert three[0].num_threads() - find[0].num_threads() == 3 - usable_cores() // count


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it needs CPU affinity")
def test_the_cores_are_those_that_the_process_may_use(tmp_path):
    file = constant_network(tmp_path / "yolo.onnx", {"output0": yolo_head()})
    one_core = {min(os.sched_getaffinity(0))}
    line = [*COMMAND, "new", tmp_path / "made", "--onnx", file, CPU, "--assume"]
    subprocess.run(after(f"os.sched_setaffinity(0, {one_core})", line), check=True)
    assert "count: 1 " in (tmp_path / "made/ensemble/config.pbtxt").read_text()


@pytest.mark.parametrize("preset", OUTPUTS)
def test_each_preset_gives_the_ensembles_answer(preset, tmp_path):
    outputs = {f"{name}, [é]": array for name, array in OUTPUTS[preset].items()}
    outputs = outputs if preset.startswith("yolo") else OUTPUTS[preset]
    made = create_for(tmp_path, preset, outputs)
    new(made, "--onnx", tmp_path / "network.onnx", "--preset", preset, "--name=one", CPU)
    new(made, "--onnx", tmp_path / "network.onnx", "--preset", preset, "--name=front", GPU)
    assert faults(made) == []
    with load_model(made / "ensemble") as ensemble:
        for name in ("one", "front"):
            with load_model(made / name) as model:
                assert model.predict(COFFEE) == ensemble.predict(COFFEE)


@pytest.fixture
def proved(tmp_path):
    recipe = Recipe((64, 64), "letterbox", order="bgr", scaling=IMAGENET)
    return create(tmp_path, {"output0": yolo_head()}, CPU, *example(tmp_path, recipe, COFFEE))


def test_it_is_one_folder_and_the_dockerfile_installs_the_runtime(proved):
    assert sorted(p.name for p in proved.iterdir()) == ["Dockerfile", "ensemble", "pytest.ini"]
    dockerfile = (proved / "Dockerfile").read_text()
    assert dockerfile.count("COPY") == dockerfile.count('"/library[cpu]"') == 1


def test_check_replays_its_example(proved):
    edit(proved / "ensemble/config.pbtxt", '"bgr"', '"rgb"')
    (fault,) = faults(proved)
    assert fault.message.startswith(
        "example_1.npy does not match: the network's input would be off"
    )


def test_a_misspelt_parameter_of_either_step_is_named(proved):
    edit(proved / "ensemble/config.pbtxt", '"axis_order"', '"axis_ordre"')
    edit(proved / "ensemble/config.pbtxt", '"pad_position"', '"pad_positoin"')
    found = " ".join(fault.message for fault in faults(proved))
    assert "Did you mean 'axis_order'?" in found
    assert "Did you mean 'pad_position'?" in found


def test_dump_shows_what_its_network_saw(proved, tmp_path):
    assert main(["run", str(proved), str(COFFEE), "--dump", str(tmp_path / "inside")]) == 0
    folder = tmp_path / "inside/coffee.jpg.dump"
    plain = Recipe((64, 64), "letterbox", scaling=(1, 0, 1), channels_first=False)
    np.testing.assert_array_equal(
        Image.open(folder / "ensemble.input.png"), plain.tensor(COFFEE)[0]
    )
    with np.load(folder / "ensemble.npz") as tensors:
        assert sorted(tensors) == ["geometry", "images", "output0", "task_output"]
        np.testing.assert_array_equal(tensors["output0"], yolo_head())


@pytest.mark.slow
def test_its_generated_test_passes(proved):
    run = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=proved, capture_output=True)
    assert b"3 passed" in run.stdout


@pytest.mark.data
def test_probes_catch_a_wrong_hook_in_it(tmp_path):
    file, labels = DATA / "models/FastestDet.onnx", DATA / "labels/coco80.txt"
    flags = ["--task=detection", "--labels", labels, "--set=channel_order=bgr", CPU]
    made, hook = new(tmp_path / "made", "--onnx", file, *flags), hook_for("fastestdet")
    photos = sorted(PHOTOS.glob("*.jpg"))
    (made / "ensemble/1/model.py").write_text(hook)
    assert [f for f in check_repository(made, photos=photos) if not f.is_note] == []
    (made / "ensemble/1/model.py").write_text(hook.replace("normalized=True", "normalized=False"))
    assert "top left corner" in " ".join(map(str, check_repository(made, photos=photos)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_batch_size: 1", "max_batch_size: 2", "set max_batch_size to the network's batch, 1"),
        ('"output0"', '"head"', r"has \['head'\], but the network has \['output0'\]"),
        ('"model.onnx"', '"other.onnx"', "there is no file .*other.onnx"),
    ],
)
def test_a_config_that_cannot_work_is_refused_at_load(proved, old, new, message):
    edit(proved / "ensemble/config.pbtxt", old, new)
    with pytest.raises(ConfigError, match=message):
        load_model(proved / "ensemble")


def test_it_is_for_one_onnx_file(proved, tmp_path):
    for flags in (["--tiled=ensemble"], ["--config", proved / "ensemble/config.pbtxt"]):
        with pytest.raises(InvalidInputError, match="--device cpu is for one --onnx network"):
            new(proved, *flags, "--name=more", CPU)


def test_without_a_device_new_says_what_they_would_save(tmp_path, capsys):
    head = np.full((1, 84, 8400), 0.125, np.float32)
    head[0, :4] = 100
    create(tmp_path, {"output0": head}, shape=(1, 3, 640, 640))
    said = "7.7 MB between these models for each image. With --device gpu it would be 1.5 MB"
    assert said in capsys.readouterr().out
