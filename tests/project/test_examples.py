"""The example repositories, from photo to JSON."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.support.data import DATA, EXAMPLES, PHOTOS, clipped, recordings
from tests.support.models import encoded
from tests.support.sides import Sides
from triton_python_model._local.repository.entry import entry_model
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.photos import PHOTOS as OWN_PHOTOS
from triton_python_model.formats import parse_document
from triton_python_model.formats.base import TASKS
from triton_python_model.ops.boxes import ltwh_to_xyxy
from triton_python_model.testing import assert_documents_close, load_model

pytestmark = pytest.mark.weights

NAMES = [*(task for task in TASKS if task not in ("matte", "depth")), "fastestdet", "cascade"]
WEIGHTS = {"fastestdet": "FastestDet.onnx", "keypoint": "yunet_n_640_640.onnx"}
SIDES = ["fake", pytest.param("grpc", marks=pytest.mark.server)]


def example(name, tmp_path):
    """The example, with the weights that its README has users fetch."""
    if name not in WEIGHTS:
        return EXAMPLES / name
    copy = shutil.copytree(EXAMPLES / name, tmp_path / name)
    shutil.copyfile(DATA / "models" / WEIGHTS[name], copy / "infer" / "1" / "model.onnx")
    return copy


def answers(name, recorded, side, tmp_path, **parameters):
    with Sides(example(name, tmp_path)) as sides:
        for photo, _, reference in recordings(recorded):
            document = sides.named(side)["ensemble"].predict(
                DATA / "photos" / f"{photo}.jpg", parameters=parameters
            )
            yield parse_document(document)[0], reference


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.data] * (n in WEIGHTS)) for n in NAMES]
)
def test_check_passes_and_there_is_a_test(name, tmp_path):
    # DETR takes half a minute to probe, so that is left to the zoo.
    photos = () if name in ("detection", "cascade") else OWN_PHOTOS
    findings = check_repository(example(name, tmp_path), photos=photos)
    assert [found for found in findings if not found.is_note] == []
    assert list((EXAMPLES / name).glob("*/test_*.py"))


@pytest.mark.data
@pytest.mark.breadth
def test_detr_finds_what_transformers_does(tmp_path):
    for found, reference in answers("detection", "detr", "fake", tmp_path):
        objects = reference["threshold_0.5"]
        assert len(found) == len(objects)
        boxes = clipped([item["xyxy"] for item in objects], reference["orig_hw"])
        for item, box in zip(objects, boxes, strict=True):
            nearest = found[int(np.abs(found.xyxy - box).max(axis=1).argmin())]
            assert nearest.labels[0] == item["category"]
            assert abs(nearest.scores[0] - item["score"]) <= 0.005
            assert np.abs(nearest.xyxy - box).max() <= 1


def test_a_photo_stored_on_its_side_gives_the_upright_ones_document():
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(PHOTOS / "coffee.jpg") as photo:
        stored = encoded(photo.transpose(Image.Transpose.ROTATE_90), exif=exif)
    with load_model(EXAMPLES / "detection" / "ensemble") as model:
        assert model.predict(stored) == model.predict(PHOTOS / "coffee.jpg")


@pytest.mark.data
@pytest.mark.breadth
def test_a_rotated_jpeg_gives_the_upright_ones_confident_objects():
    # This file was compressed again, by three grey levels on average. That moves doubtful objects'
    # scores across 0.5, so it is compared at the reference's other threshold.
    files = [DATA / "photos" / f"coco_252219{suffix}.jpg" for suffix in ("", "_exif6")]
    with load_model(EXAMPLES / "detection" / "ensemble") as model:
        both = parse_document(model.predict(files, parameters={"confidence": 0.9}))
    upright, rotated = (found[np.argsort(found.xyxy[:, 0])] for found in both)
    assert len(upright) == 5
    assert rotated.labels.tolist() == upright.labels.tolist()
    np.testing.assert_allclose(rotated.xyxy, upright.xyxy, atol=1)


@pytest.mark.server
@pytest.mark.parametrize("name", ["detection", "classification", "cascade"])
@pytest.mark.few("classification")
def test_in_process_http_and_grpc_give_the_same_json(name):
    photos = [PHOTOS / "coffee.jpg", PHOTOS / "astronaut.jpg"]
    with Sides(EXAMPLES / name) as sides:
        local, http, grpc = (
            sides.named(side)[entry_model(EXAMPLES / name)].predict(photos)
            for side in ("fake", "http", "grpc")
        )
    assert_documents_close(http, local, tolerance=0, pixels=0)
    assert grpc == http
    assert ("cup" if name == "detection" else "espresso") in str(local)


@pytest.mark.data
def test_resnet_agrees_with_timm(tmp_path):
    for found, reference in answers("classification", "resnet18", "fake", tmp_path, top_k=5):
        assert found.labels.tolist() == [item["category"] for item in reference["top5"]]
        np.testing.assert_allclose(
            found.scores, [item["score"] for item in reference["top5"]], atol=1e-4
        )


@pytest.mark.data
@pytest.mark.parametrize("side", SIDES)
def test_fastestdet(side, tmp_path):
    names = (EXAMPLES / "fastestdet" / "post" / "labels.txt").read_text().splitlines()
    for found, reference in answers("fastestdet", "fastestdet", side, tmp_path):
        rows = np.reshape(reference["detections"], (-1, 6))
        assert found.labels.tolist() == [names[int(index)] for index in rows[:, 5]]
        np.testing.assert_allclose(found.scores, rows[:, 4], atol=0.01)
        # The reference cuts its boxes down to whole pixels.
        np.testing.assert_allclose(
            found.xyxy, clipped(rows[:, :4] + 0.5, reference["orig_hw"]), atol=1.5
        )


@pytest.mark.data
@pytest.mark.parametrize("side", SIDES)
def test_yunet(side, tmp_path):
    for found, reference in answers("keypoint", "yunet", side, tmp_path):
        rows = np.reshape(reference["faces"], (-1, 15))
        assert len(found) == len(rows)
        np.testing.assert_allclose(found.scores, rows[:, 14], atol=1e-4)
        np.testing.assert_allclose(found.xyxy, ltwh_to_xyxy(rows[:, :4]), atol=0.02)
        np.testing.assert_allclose(
            found.keypoints[:, :, :2].reshape(-1, 10), rows[:, 4:14], atol=0.02
        )
