"""Faults planted in trained networks' hooks and recipes. The manual says what catches each."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from tests.new.creating import new
from tests.support import trained
from tests.support.data import DATA, ROOT, clipped, recordings
from tests.support.recipes import IMAGENET, Recipe
from tests.support.sides import Sides
from triton_python_model._cli import main
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.photos import PHOTOS
from triton_python_model.formats import parse_document
from triton_python_model.ops.boxes import ltwh_to_xyxy

pytestmark = pytest.mark.data

COCO = sorted((DATA / "coco/images").glob("*.jpg"))[::3]
PEOPLE = [DATA / f"photos/{name}.jpg" for name in ("astronaut", "coco_252219", "coco_397133")]
HOOK, RECIPE = "post/1/model.py", "pre/config.pbtxt"
MAPPING = "context.geometry.boxes_to_image(boxes[kept], normalized=True)"
GRID = "cells = finite(inputs[0])"
POINTS = "context.geometry.points_to_image(np.dstack([points[kept], confidences]))"
# By the manual's name: the network, its file, the change, and the words of a probe's finding.
FAULTS = {
    "Boxes not mapped back": ("fastestdet", HOOK, MAPPING, "boxes[kept] * 352", "changes its size"),
    "Fractions taken as pixels": ("fastestdet", HOOK, ", normalized=True", "", "top left corner"),
    "x and y swapped": ("fastestdet", HOOK, "boxes[kept]", "boxes[kept][:, [1, 0, 3, 2]]", "mirr"),
    "No NMS": ("fastestdet", HOOK, 'context.parameters["iou"]', "1", "are duplicates"),
    "Centres taken as corners": (
        *("fastestdet", HOOK, "cxcywh_to_xyxy(np.hstack([centres,"),
        *("cxcywh_to_xyxy(np.hstack([centres + sigmoid(cells[found, 3:5]) / 2,", "mirrored"),
    ),
    "y upside down": (
        *("fastestdet", HOOK, "boxes[kept],"),
        *("boxes[kept][:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, 1, 0, 1],", "shifted"),
    ),
    "The hook reads an old tensor": (
        *("fastestdet", HOOK, GRID),
        *("cells = vars(self).setdefault('old', np.load(__file__ + '.npy'))", "the same answer"),
    ),
    "The hook keeps state between images": (
        *("fastestdet", HOOK, GRID),
        "self.mean = 0.05 * getattr(self, 'mean', inputs[0]) + 0.95 * inputs[0]\n        "
        "cells = self.mean",
        "another answer in a batch",
    ),
    "Classes off by one": ("fastestdet", HOOK, "5:].argmax", "4:-1].argmax", None),
    "Another formula for the score": ("fastestdet", HOOK, "** 0.4", "** 0.5", None),
    "Points left in their grid's cells": (
        *("yunet", HOOK, POINTS),
        *("np.dstack([points[kept] / 8, confidences])", "points do not follow"),
    ),
    "A letterbox taken for a stretch": (
        *("yunet", HOOK, "context.geometry.boxes_to_image(boxes[kept])"),
        *("boxes[kept] / 640 * (context.geometry.image_size[::-1] * 2)", "boxes do not follow"),
    ),
    "A mask transposed": ("selfie", HOOK, "[:, :, 0] >", "[:, :, 0].T >", "masks do not follow"),
    "RGB for BGR": ("yolox", RECIPE, '"bgr"', '"rgb"', None),
    "Pixels from 0 to 1, for 0 to 255": (
        *("yolox", RECIPE, '"divide_by" value { string_value: "1"'),
        *('"divide_by" value { string_value: "255"', None),
    ),
    "Pillow's filter for OpenCV's": (
        *("yolox", RECIPE, '"antialias" value { string_value: "false"'),
        *('"antialias" value { string_value: "true"', None),
    ),
    "Black padding for grey": ("yolox", RECIPE, '"114"', '"0"', None),
}
MANUAL = (ROOT / "docs/proving.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def right(tmp_path_factory):
    made, folder = {}, tmp_path_factory.mktemp("trained")
    return lambda name: (
        made.get(name) or made.setdefault(name, trained.from_one_example(folder, name))
    )


def photos_for(name):
    return COCO if name in ("yolox", "fastestdet") else PEOPLE


def alarms(repository, photos):
    return [str(f) for f in check_repository(repository, photos=photos) if not f.is_note]


def verdicts_in_the_manual(fault):
    (row,) = re.findall(rf"^\| {re.escape(fault)} \| \w+ \|(.*)\|$", MANUAL, re.MULTILINE)
    return [cell.strip() == "yes" for cell in row.split("|")]


def differs(first, second, photos):
    return main(["compare", str(first), str(second), *map(str, photos)]) == 1


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.few(
    "A mask transposed",
    "Boxes not mapped back",
    "Classes off by one",
    "No NMS",
    "RGB for BGR",
    "The hook reads an old tensor",
)
def test_what_catches_it(fault, right, tmp_path):
    name, *change, words = FAULTS[fault]
    wrong = trained.copy_with(right(name), tmp_path / "wrong", *change)
    np.save(wrong / f"{HOOK}.npy", _old_grid())
    found = alarms(wrong, photos_for(name))
    by_probes = [text for text in found if "example_1.npy" not in text]
    assert [words in text for text in by_probes] == [True] if words else not by_probes, by_probes
    caught = [
        bool(by_probes),
        by_probes != found,
        differs(right(name), wrong, photos_for(name)[:3]),
    ]
    assert caught == verdicts_in_the_manual(fault)


def _old_grid():
    _, tensors, _ = next(recordings("fastestdet"))
    return next(array[0] for name, array in tensors.items() if name != "geometry")


def test_another_recipe_in_the_same_family(right, tmp_path, capsys):
    file = trained.needing_imagenets_recipe(tmp_path / "early.onnx")
    guessed = new(tmp_path / "guessed", "--onnx", file, "--labels", trained.LABELS)
    assert re.search("^Assumed.*channel_order=bgr divide_by=1", capsys.readouterr().out, re.M)
    (warning,) = alarms(guessed, PHOTOS)
    assert re.match("warning: ensemble: the boxes do not follow.*an example", warning)
    assert differs(right("yolox"), guessed, PEOPLE)
    assert verdicts_in_the_manual("0 to 255, for ImageNet's mean and std") == [True] * 3

    recipe = Recipe((416, 416), "letterbox", scaling=IMAGENET, pad=(114,) * 3, rounding=int)
    assert not differs(
        right("yolox"), trained.from_one_example(tmp_path, "yolox", recipe, file), COCO
    )


@pytest.mark.parametrize("name", trained.NETWORKS)
@pytest.mark.few("selfie", "yolox")
def test_a_right_model_gets_no_alarm(name, right):
    assert alarms(right(name), PHOTOS) == alarms(right(name), photos_for(name)) == []


def _recorded(name):
    """For each photo: its name, and the reference's boxes and scores."""
    for file in sorted((DATA / "recorded" / name).glob("*.json")):
        reference = json.loads(file.read_text())
        if name == "fastestdet":  # It cuts its boxes down to whole pixels.
            rows = np.reshape(reference["detections"], (-1, 6))
            yield file.stem, rows[:, :4] + 0.5, rows[:, 4]
        elif name == "yunet":
            rows = np.reshape(reference["faces"], (-1, 15))
            yield file.stem, ltwh_to_xyxy(rows[:, :4]), rows[:, 14]
        else:
            yield file.stem, [o["xyxy"] for o in reference], [o["score"] for o in reference]


@pytest.mark.parametrize("side", ["fake", pytest.param("grpc", marks=pytest.mark.server)])
@pytest.mark.parametrize("name", ["yolox", "fastestdet", "yunet", "ultraface"])
@pytest.mark.few("fastestdet-fake", "ultraface-fake", "yolox-fake", "yunet-fake", "yolox-grpc")
def test_one_example_gives_the_recorded_answers(name, side, right):
    with Sides(right(name)) as sides:
        for photo, boxes, scores in _recorded(name):
            file = DATA / f"photos/{photo}.jpg"
            (found,) = parse_document(sides.named(side)["ensemble"].predict(file))
            np.testing.assert_allclose(found.scores, scores, atol=0.01)
            size = Image.open(file).size[::-1]
            np.testing.assert_allclose(found.xyxy, clipped(boxes, size).reshape(-1, 4), atol=1)


def test_one_example_gives_the_recorded_matte(right):
    with Sides(right("selfie")) as sides:
        for file in sorted((DATA / "recorded/selfie").glob("*.npz")):
            image = {"image": [[(DATA / f"photos/{file.stem}.jpg").read_bytes()]]}
            pixels = sides.named("fake")["pre"].infer(image)["pixels"]
            network = sides.named("fake")["infer"]
            (matte,) = network.infer({network.config["input"][0]["name"]: pixels}).values()
            with np.load(file) as recorded:
                np.testing.assert_allclose(
                    matte.squeeze(), recorded[recorded.files[0]].squeeze(), atol=0.01
                )
