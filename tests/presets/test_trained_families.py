"""Trained networks, each from its file and one example, against the answers recorded for it."""

import json

import cv2
import numpy as np
import onnx
import pytest

from tests.new.creating import new
from tests.support.data import DATA, clipped
from tests.support.recipes import Recipe, example
from tests.support.trained import NETWORKS, RAW
from triton_python_model._repository.check.repository import check_repository
from triton_python_model.formats import Keypoints, parse_document
from triton_python_model.testing import load_model

pytestmark = pytest.mark.data

NANODET = (1, (103.53, 116.28, 123.675), (57.375, 57.12, 58.395))
# For each: its file, its makers' recipe, and what the reference's request would be.
DETECTORS = {
    "ultraface": (*NETWORKS["ultraface"][:2], {"confidence": 0.7}),
    "yunet": (*NETWORKS["yunet"][:2], {}),
    "retinaface": (
        "retinaface_640.onnx",
        Recipe((640, 640), order="bgr", scaling=(1, (104, 117, 123), 1)),
        {},
    ),
    "nanodet": ("nanodet_m_320.onnx", Recipe((320, 320), order="bgr", scaling=NANODET), {}),
}
MAPS = {
    "selfie": (*NETWORKS["selfie"][:2], "matte"),
    "depth": ("tcmonodepth_192x320.onnx", Recipe((192, 320), scaling=RAW), "depth"),
}
COFFEE = DATA / "photos/coffee.jpg"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    for name, (file, recipe, last) in (DETECTORS | MAPS).items():
        flags = ["--name", name, *example(folder, recipe, COFFEE)]
        flags += ["--preset", last] if name in MAPS else []
        new(folder / "models", "--onnx", DATA / "models" / file, *flags)
    return folder / "models"


def references(name):
    """For each photo, rows of a box, a score, and a class or five points."""
    for file in sorted((DATA / "recorded" / name).glob("*.json")):
        saved = json.loads(file.read_text())
        if name == "yunet":
            saved = [
                {"xyxy": [x, y, x + w, y + h], "score": score, "points": np.reshape(points, (5, 2))}
                for x, y, w, h, *points, score in saved["faces"]
            ]
        yield DATA / "photos" / f"{file.stem}.jpg", sorted(saved, key=lambda item: -item["score"])


def assert_as_recorded(model, name):
    count = 0
    for photo, expected in references(name):
        sent = DETECTORS[name][2] | {"include_class_id": True}
        (found,) = parse_document(model.predict(photo, parameters=sent))
        size = cv2.imread(str(photo)).shape[:2]
        assert len(found) == len(expected), photo
        for item in expected:
            row = np.abs(found.xyxy - item["xyxy"]).sum(axis=1).argmin()
            np.testing.assert_allclose(found.xyxy[row], clipped(item["xyxy"], size), atol=1)
            assert found.scores[row] == pytest.approx(item["score"], abs=0.01)
            if isinstance(found, Keypoints):
                np.testing.assert_allclose(found.keypoints[row, :, :2], item["points"], atol=1)
            else:
                assert found.class_ids[row] == item["class_id"]
            count += 1
    assert count >= 3


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_gives_its_recorded_answers(side, name):
    assert_as_recorded(side[name], name)


@pytest.mark.parametrize("name", DETECTORS)
def test_its_outputs_may_come_in_any_order_under_any_names(name, tmp_path):
    model = onnx.load(DATA / "models" / DETECTORS[name][0])
    outputs = list(model.graph.output)
    del model.graph.output[:]
    for number, index in enumerate(np.roll(np.arange(len(outputs))[::-1], len(outputs) > 2)):
        node = onnx.helper.make_node("Identity", [outputs[index].name], [f"y{number}"])
        model.graph.node.append(node)
        model.graph.output.add(name=f"y{number}", type=outputs[index].type)
    onnx.save(model, tmp_path / "renamed.onnx")
    with load_model(
        new(tmp_path / "made", "--onnx", tmp_path / "renamed.onnx") / "ensemble"
    ) as made:
        assert_as_recorded(made, name)


@pytest.mark.parametrize("name", MAPS)
def test_a_map_is_within_a_hundredth_of_its_range(side, name):
    files = sorted((DATA / "recorded" / name).glob("*.npz"))
    assert len(files) == 3
    for file in files:
        photo, expected = DATA / "photos" / f"{file.stem}.jpg", np.float32(np.load(file)["map"])
        for full_size in (False, True):
            (found,) = parse_document(
                side[name].predict(photo, parameters={"full_size": full_size})
            )
            if full_size:
                expected = cv2.resize(expected, cv2.imread(str(photo)).shape[1::-1])
            values = found.alpha if name == "selfie" else found.values
            np.testing.assert_allclose(values, expected, atol=np.ptp(expected) / 100)


def test_a_photo_that_is_stored_turned_gets_the_upright_map(side):
    upright, turned = (
        parse_document(side["depth"].predict(DATA / "photos" / name))[0].values
        for name in ("coco_252219.jpg", "coco_252219_exif6.jpg")
    )
    assert np.abs(turned - upright).mean() < np.ptp(upright) / 50


PEOPLE = [DATA / "photos" / f"{name}.jpg" for name in ("astronaut", "coco_252219", "coco_397133")]


def test_the_probes_give_no_false_alarm(repository):
    assert [f for f in check_repository(repository, photos=PEOPLE) if not f.is_note] == []


@pytest.mark.parametrize(
    ("name", "fault"), [("selfie", "[::-1]"), ("selfie", ".T"), ("depth", ".T")]
)
def test_the_probes_catch_a_map_that_is_turned(name, fault, tmp_path):
    file, recipe, task = MAPS[name]
    flags = ["--task", task, *example(tmp_path, recipe, COFFEE)]
    made = new(tmp_path / "made", "--onnx", DATA / "models" / file, *flags)
    stub = (made / "post/1/model.py").read_text()
    hook = stub.replace("[[0]]", f"inputs[0].squeeze(){fault}")
    (made / "post/1/model.py").write_text(hook)
    photos = sorted((DATA / "photos").glob("*.jpg"))
    (found,) = (f for f in check_repository(made, photos=photos) if not f.is_note)
    assert "the maps do not follow" in found.message
