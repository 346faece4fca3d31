"""`triton-model new`, and what it writes."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.new.creating import create, create_for, faults, new, parameters
from tests.support.data import DATA, EXAMPLES, PHOTOS
from tests.support.models import command
from tests.support.networks import MASK_RCNN, PLANES, constant_network, yolo_head
from tests.support.sides import Sides
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model._repository.check.repository import check_repository
from triton_python_model.errors import ConfigError
from triton_python_model.formats import parse_document
from triton_python_model.formats.base import TASKS
from triton_python_model.presets._registry import PRESETS
from triton_python_model.testing import load_model

PHOTO = PHOTOS / "astronaut.jpg"  # 512 x 512
YOLO, NAMES = ("--preset", "YoloDetection"), {"names": "{0: 'cat', 1: 'dog, \"é\"'}"}
DOG = {
    "category": 'dog, "é"',
    "score": 0.9,
    "bounding_box": {"top": 192, "left": 128, "width": 256, "height": 128},
}
EXPECTED = {"task": "TASK_DETECTION", "task_outputs": [{"detection": {"objects": [DOG]}}]}
HOSTILE = 'a"\\\n} """ #猫'
NETWORKS = {
    "fixed": ("input.1", "758", (1, 3, 64, 64)),
    "dynamic": ("geometry", "Identity:0", ("batch", 3, 64, 64)),
    "open_size": ("pixels", "geometry", ("batch", 3, "h", "w")),
    "open_channels": ("pixel_values", "logits", ("batch", "channels", "h", "w")),
    "channels_last": ("task_output", HOSTILE, (1, 64, 64, 3)),
}


@pytest.mark.parametrize("side", ["fake", pytest.param("http", marks=pytest.mark.server)])
@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.few(
    "channels_last-fake",
    "dynamic-fake",
    "fixed-fake",
    "open_channels-fake",
    "open_size-fake",
    "open_size-http",
)
def test_batches_and_names(tmp_path, kind, side):
    name, output, shape = NETWORKS[kind]
    metadata = NAMES | {"imgsz": "[64, 64]"}
    with Sides(
        create(tmp_path, {output: yolo_head()}, name=name, shape=shape, metadata=metadata)
    ) as sides:
        model = sides.named(side)["ensemble"]
        assert model._config.max_batch_size == (1 if shape[0] == 1 else 8)
        assert model.predict([PHOTO] * 3)["task_outputs"] == EXPECTED["task_outputs"] * 3


@pytest.mark.slow
def test_new_check_run_and_its_own_tests_with_no_edit(tmp_path):
    onnx = constant_network(tmp_path / "my model.onnx", {"output0": yolo_head()}, metadata=NAMES)
    made = tmp_path / "dépôt 1"
    assert (
        command("new", made, "--onnx", onnx, "--preset", "yolo-detection", "--assume").returncode
        == 0
    )
    assert "3 passed" in its_own_tests(made)
    assert "errors: 0, warnings: 0" in command("check", made).stdout
    assert json.loads(command("run", made, PHOTO).stdout) == {"source": str(PHOTO), **EXPECTED}
    written = [
        p for p in made.rglob("*") if p.suffix in (".py", ".pbtxt") or p.name == "Dockerfile"
    ]
    assert len(written) == 8
    assert max(len(path.read_text().splitlines()) for path in written) < 40


@pytest.mark.parametrize(
    "preset", [e.name for e, p in PRESETS.load_all().items() if not p.assemble]
)
def test_every_preset_finds_its_object(tmp_path, preset):
    with load_model(create_for(tmp_path, preset) / "ensemble") as model:
        (found,) = parse_document(model.predict(PHOTO))
    if preset in ("matte", "depth"):
        assert np.count_nonzero(found.alpha if preset == "matte" else found.values) == 1
    else:
        assert (
            len(found.vector[:1] if "embedding" in preset else getattr(found, "scores", found)) == 1
        )


@pytest.mark.parametrize("side", ["fake", pytest.param("grpc", marks=pytest.mark.server)])
@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.few("0-fake", "2-fake", "2-grpc")
def test_a_network_with_no_batch_axis_and_any_size(tmp_path, side, count):
    outputs = {name: array.repeat(count, axis=0) for name, array in MASK_RCNN.items()}
    made = create(
        tmp_path,
        outputs,
        *("--preset", "mask-rcnn-segmentation", "--set", "size=800"),
        shape=(3, "h", "w"),
        free_rows=True,
    )
    with Sides(made) as sides:
        (found,) = parse_document(sides.named(side)["ensemble"].predict(PHOTO))
    assert found.xyxy.tolist() == [[5, 5, 26, 26]] * count


def test_a_network_that_ends_in_softmax_does_not_get_a_second(tmp_path):
    made = create(tmp_path, {"y": np.float32([[0.25, 0.75]])})
    with load_model(made / "ensemble") as model:
        assert parse_document(model.predict(PHOTO))[0].scores == [0.75]


@pytest.mark.parametrize("task", list(TASKS))
def test_a_hook_to_fill_in(tmp_path, task):
    made = create(
        tmp_path,
        {HOSTILE: np.float32([[1, 2]]), "number": np.int64([3])},
        *("--task", task),
        shape=("n", 3, 8, 8),
    )
    assert (
        f"inputs[{json.dumps(HOSTILE, ensure_ascii=False)}]"
        in (made / "post/1/model.py").read_text()
    )
    with load_model(made / "ensemble") as model:
        assert model.predict(PHOTO)["task"] == f"TASK_{task.upper()}"
    (finding,) = check_repository(made)
    assert str(finding).startswith("error: post: its hook is still as `new` wrote it")


@pytest.mark.slow
def test_the_generated_test_fails_until_the_hook_is_filled_in(tmp_path):
    made = create(tmp_path, {"rows": np.float32([[[8, 8, 40, 40, 0.9, 1]]])}, "--task=detection")
    assert "1 failed, 2 passed" in its_own_tests(made)
    code = made / "post/1/model.py"
    filled = code.read_text().replace("([])", "(inputs[0][:, :4])").replace("=[]", "=[1]")
    code.write_text(filled)  # The TODO is left in, as people do.
    assert "3 passed" in its_own_tests(made)


def its_own_tests(made):
    line = [sys.executable, "-m", "pytest", "-q"]
    return subprocess.run(line, cwd=made, capture_output=True, text=True).stdout


def test_a_label_file_and_settings_beat_the_defaults(tmp_path):
    (tmp_path / "names.txt").write_bytes("猫\r\n犬\r\n".encode("utf-16"))
    flags = ["--labels", tmp_path / "names.txt", "--set", "confidence=0.95", "--set", "pad_value=0"]
    made = create(tmp_path, {"y": yolo_head()}, *flags, metadata=NAMES)
    assert (made / "post" / "labels.txt").read_bytes() == "猫\n犬\n".encode()
    assert parameters(made / "pre")["pad_value"] == "0"
    with load_model(made / "ensemble") as model:
        assert len(parse_document(model.predict(PHOTO))[0]) == 0


@pytest.mark.parametrize(
    ("outputs", "options", "message"),
    [
        (
            {"y": np.zeros((1, 1000), np.float32)},
            {},
            "It looks like a classifier",
        ),
        (
            {"y": np.zeros((1, 77), np.float32)},
            {},
            r"(?s)expects one head.*\[4 \+ classes, n\].*FP32 \[1, 77\]",
        ),
        ({"y": yolo_head(), "z": PLANES}, {}, "expects one head"),
        ({"y": yolo_head()[:, :, :50]}, {}, "'head'"),
        ({"y": yolo_head()}, {"shape": (1, 512)}, "Expected one FP32, FP16 or UINT8 image"),
        ({"y": yolo_head()}, {"metadata": {"names": "['a', 'b', 'c']"}}, "has 3 labels"),
        ({"y": yolo_head()}, {"flags": ["--set", "confidance=1"]}, "no parameter 'confidance'"),
        (
            {"y": yolo_head()},
            {"flags": ["--task", "ocr"], "shape": (1, 3, "h", "w")},
            "--set size=",
        ),
    ],
)
def test_a_misfit_is_refused_and_leaves_nothing(tmp_path, outputs, options, message):
    with pytest.raises(ConfigError, match=message):
        network = {key: value for key, value in options.items() if key != "flags"}
        create(tmp_path, outputs, *options.get("flags", YOLO), **network)
    assert [path.name for path in tmp_path.iterdir()] == ["network.onnx"]


def test_it_never_overwrites(tmp_path):
    onnx = constant_network(tmp_path / "network.onnx", {"y": yolo_head()})
    for target in (tmp_path, onnx):
        run = command("new", target, "--onnx", onnx, "--preset", "yolo-detection", "--assume")
        assert (run.returncode, "exists" in run.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == [onnx]


@pytest.mark.data
@pytest.mark.parametrize("name", ["FastestDet.onnx", "selfie_segmentation.onnx"])
def test_real_files(tmp_path, name):
    with pytest.raises(ConfigError, match=r"(?s)known family.*output .*--task NAME"):
        new(tmp_path, "--onnx", DATA / "models" / name)
    new(tmp_path, "--onnx", DATA / "models" / name, "--task", "detection")
    assert faults(tmp_path) == []


@pytest.mark.data
def test_yolox_scores_on_coco_with_no_flag_but_its_labels(tmp_path):
    labels, coco = DATA / "labels" / "coco80_official.txt", DATA / "coco"
    new(tmp_path, "--onnx", DATA / "models" / "yolox_nano.onnx", "--labels", labels)
    files = ["--annotations", coco / "instances.json", "--images", coco / "images"]
    run = command("eval", tmp_path, *files, "-p", "confidence=0.01", "--json")
    assert json.loads(run.stdout)["metrics"]["boxes"]["mAP"] >= 0.35


@pytest.mark.data
@pytest.mark.parametrize("flags", [[], ["--set", "head=v5"], ["--set", "head=v8"]])
def test_yolox_is_never_served_as_another_yolo(tmp_path, flags):
    with pytest.raises(ConfigError, match=r"It looks like YOLOX.*leave out --preset"):
        new(tmp_path, "--onnx", DATA / "models" / "yolox_nano.onnx", *YOLO, *flags)


def test_python_models_stay_off_the_gpus(tmp_path):
    made = new(create(tmp_path, {"y": yolo_head()}, *YOLO), "--tiled", "ensemble")
    examples = [file.parents[1] for file in EXAMPLES.glob("*/*/1/model.py")]
    for folder in [made / "pre", made / "post", made / "tiled", *examples]:
        groups = ModelFolder.read(folder).config["instance_group"]
        assert [group["kind"] for group in groups] == ["KIND_CPU"], folder
    assert ModelFolder.read(made / "infer").config["instance_group"] == []


@pytest.mark.parametrize(
    ("shape", "flags", "limits"),
    [
        ((1, 3, 64, 64), [], (1, 0)),
        (("n", 3, 64, 64), [], (8, 8)),
        (("n", 3, "h", "w"), ["--set", "size=64", "--set", "resize=shortest_edge"], (1, 8)),
    ],
)
@pytest.mark.parametrize("side", ["fake", pytest.param("grpc", marks=pytest.mark.server)])
@pytest.mark.few(
    "fake-shape0-flags0-limits0",
    "fake-shape1-flags1-limits1",
    "fake-shape2-flags2-limits2",
    "grpc-shape0-flags0-limits0",
)
def test_a_free_batch_is_shared_between_requests(tmp_path, shape, flags, limits, side):
    made = create(tmp_path, {"logits": np.float32([[0, 9]])}, *flags, shape=shape)
    ensemble, network = (ModelFolder.read(made / name).config for name in ("ensemble", "infer"))
    assert (ensemble["max_batch_size"], network["max_batch_size"]) == limits
    assert ("dynamic_batching" in network) == (limits[1] > 1)
    with Sides(made) as sides:
        document = sides.named(side)["ensemble"].predict([PHOTO, PHOTOS / "rocket.jpg"])
    assert [found.labels for found in parse_document(document)] == [["1"], ["1"]]
