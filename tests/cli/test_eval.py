"""COCO results and `triton-model eval`."""

import json

import numpy as np
import pytest

from tests.support.data import DATA
from tests.support.echo import pixels, write_images, write_pipeline
from tests.support.models import IMAGE, command, config, encoded, write_model
from tests.support.pipelines import SEEING
from triton_python_model import coco
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import Classification, Detections, Instances
from triton_python_model.ops.boxes import xyxy_to_ltwh
from triton_python_model.ops.quads import oriented_corners

pytestmark = pytest.mark.slow

REPLAY = """
import json
from pathlib import Path

import numpy as np
from triton_python_model.ops import boxes, rle
from triton_python_model.task import detection, instance_segmentation, keypoint

FOLDER = Path({folder!r})

class Replay:
    def initialize(self, args):
        super().initialize(args)
        data = json.loads((FOLDER / self.file).read_bytes())
        self.names = {{c["id"]: c["name"] for c in data["categories"]}}
        self.truth = {{
            (FOLDER / "images" / i["file_name"]).read_bytes(): (
                (i["height"], i["width"]),
                [a for a in data["annotations"] if a["image_id"] == i["id"] and not a["iscrowd"]],
            )
            for i in data["images"]
        }}

    def post_process_per_image(self, inputs):
        size, found = self.truth[inputs[0].item()]
        labels = [self.names[a["category_id"]] for a in found]
        xyxy = boxes.ltwh_to_xyxy([a["bbox"] for a in found])
        return self.make(found, size, xyxy, labels, [1] * len(found))

class boxes_model(Replay, detection.PostDetectionModel):
    file = "instances.json"
    def make(self, found, size, xyxy, labels, scores):
        return detection.Detections(xyxy=xyxy, labels=labels, scores=scores)

class masks_model(Replay, instance_segmentation.PostInstanceSegmentationModel):
    file = "instances.json"
    def make(self, found, size, xyxy, labels, scores):
        shapes = [a["segmentation"] for a in found]
        make = instance_segmentation.Instances.from_polygons
        return make(shapes, image_size=size, labels=labels, scores=scores)

class keypoints_model(Replay, keypoint.PostKeypointDetectionModel):
    file = "person_keypoints.json"
    def make(self, found, size, xyxy, labels, scores):
        points = np.reshape([a["keypoints"] for a in found], (-1, 17, 3))
        people = keypoint.Keypoints(keypoints=points, xyxy=xyxy, scores=scores)
        return people[points.any(axis=(1, 2))]

TritonPythonModel = {kind}_model
"""
KINDS = {"boxes": "instances", "masks": "instances", "keypoints": "person_keypoints"}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("eval")
    for kind in KINDS:
        write_model(root / kind, config(IMAGE), REPLAY.format(folder=str(DATA / "coco"), kind=kind))
    return root


@pytest.mark.data
@pytest.mark.parametrize("kind", KINDS)
def test_replaying_the_truth_scores_one(side, repository, kind):
    target = [repository, "--model", kind] if side.name == "fake" else [side.url(kind)]
    files = [
        "--annotations",
        DATA / "coco" / f"{KINDS[kind]}.json",
        "--images",
        DATA / "coco" / "images",
    ]
    found = json.loads(command("eval", *target, *files, "--json").stdout)
    assert found["metrics"][kind]["mAP"] == pytest.approx(1, abs=1e-9)
    assert found["unmatched"] == {}


def dataset():
    """Three images of 8 x 6, each filled by one object. Ids start at 0."""
    return {
        "images": [
            {"id": i, "file_name": f"a\\{i:05}.png", "height": 6, "width": 8} for i in range(3)
        ],
        "annotations": [
            {"id": i, "image_id": i, "category_id": i, "bbox": [0, 0, 8, 6]} for i in range(3)
        ],
        "categories": [
            {"id": i, "name": name} for i, name in enumerate(["E\u0301 0", "é_1", "bird"])
        ],
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_categories_match_by_name_and_the_rest_are_reported(tmp_path, encoding):
    write_images(tmp_path / "a", 3)
    (tmp_path / "truth.json").write_text(
        json.dumps(dataset(), ensure_ascii=False, indent=1), encoding, newline="\r\n"
    )
    files = ["--annotations", tmp_path / "truth.json", "--images", tmp_path]
    rows = command(
        "eval", write_pipeline(tmp_path / "m"), *files, "-p", "x_prefix=é_"
    ).stdout.splitlines()
    assert (rows[0].split()[0], rows[1].split()[:2]) == ("mAP", ["boxes", "0.667"])
    assert rows[3].endswith("categories: 'é_2' (1)")
    assert rows[5].endswith("never predicted: 'bird'")


@pytest.mark.parametrize(
    "file",
    [b"", encoded(pixels(1))[:45], encoded(pixels(1, (3, 4)))],
    ids=["empty", "cut", "resized"],
)
def test_an_image_that_fails_stops_the_evaluation(tmp_path, file):
    (write_images(tmp_path / "a", 3) / "00001.png").write_bytes(file)
    (tmp_path / "truth.json").write_text(json.dumps(dataset()))
    run = command(
        "eval",
        write_pipeline(tmp_path / "m"),
        "--annotations",
        tmp_path / "truth.json",
        "--images",
        tmp_path,
    )
    assert (run.returncode, run.stdout, "00001.png" in run.stderr) == (1, "", True)


def crowded(count):
    """One image with that many objects, and a result that has them all."""
    corners = np.array([[n * 10, 0] for n in range(count)])
    truth = dataset() | {"images": dataset()["images"][:1]}
    truth["annotations"] = [
        {"id": n, "image_id": 0, "category_id": 2, "bbox": [*corner, 8, 6]}
        for n, corner in enumerate(corners.tolist())
    ]
    xyxy = np.hstack([corners, corners + np.array([8, 6])])
    return truth, [Detections(xyxy=xyxy, scores=[1] * count, labels=["bird"] * count)]


@pytest.mark.filterwarnings("error::UserWarning")
def test_more_objects_than_coco_counts():
    assert coco.evaluate(*crowded(100)).metrics["boxes"]["mAP"] == pytest.approx(1)
    with pytest.warns(UserWarning, match="only the 100 best.*the id 0 with 200"):
        coco.evaluate(*crowded(200))


def test_the_command_warns_of_a_crowded_image(tmp_path):
    write_images(tmp_path / "a", 1)
    (tmp_path / "truth.json").write_text(json.dumps(crowded(101)[0]))
    files = ["--annotations", tmp_path / "truth.json", "--images", tmp_path]
    run = command("eval", write_pipeline(tmp_path / "m"), *files, "--json")
    assert "warning: for boxes, COCO counts only the 100 best" in run.stderr
    assert "boxes" in json.loads(run.stdout)["metrics"]


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("images", {"id": 0}, r"images\[0\] and images\[2\] both have the id 0"),
        ("images", {"file_name": "./a/00001.png"}, "both have the file a/00001.png"),
        ("images", {"id": "2"}, "ids of the images mix numbers and text"),
        ("categories", {"name": "É 1"}, r"'é_1' \(id 1\) and 'É 1' \(id 2\) match the same"),
        ("categories", {"id": 1}, "'é_1' and 'bird' both have the id 1"),
    ],
    ids=range(5),
)
def test_annotations_that_would_give_a_wrong_figure(tmp_path, section, change, message):
    truth = dataset()
    truth[section][2] |= change
    if isinstance(change.get("id"), int):
        del truth["annotations"][2]
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    with pytest.raises(InvalidInputError, match=f"truth.json: .*{message}"):
        coco.read_annotations(tmp_path / "truth.json")
    with pytest.raises(InvalidInputError, match=message):
        coco.evaluate(truth, [Detections.empty()] * 3)


@pytest.mark.parametrize("place", [0, 3])
def test_a_namesake_with_no_annotations_takes_no_objects(place):
    truth, results = crowded(2)
    truth["categories"].insert(place, {"id": 9, "name": "Bird"})
    assert coco.evaluate(truth, results).metrics["boxes"]["mAP"] == pytest.approx(1)


def test_a_model_without_class_names_gets_a_warning():
    found = Detections(xyxy=[[0, 0, 1, 1]], scores=[1], labels=[0])
    with pytest.warns(UserWarning, match="no predicted class is among"):
        coco.evaluate(dataset(), [found] * 3)


def test_no_detections_score_zero():
    assert coco.evaluate(dataset(), [Detections.empty()] * 3).metrics["boxes"]["mAP"] == 0


def test_to_coco():
    found = Instances(rles=[np.ones((2, 1))], xyxy=[[1, 0, 2, 2]], scores=[0.5], labels=["cat"])
    row = {"image_id": 7, "category_id": 3, "bbox": [1, 0, 1, 2], "score": 0.5}
    assert coco.to_coco(found, 7, {"cat": 3}, (2, 3)) == [
        row | {"segmentation": {"size": [2, 3], "counts": "222"}}
    ]
    for arguments, message in [
        ((found, 7, {"dog": 3}, (2, 3)), r"lacks \['cat'\]"),
        ((found, 7, {"cat": 3}), "image_size"),
        ((Classification(scores=[1]), 7, {}), "not TASK_CLASSIFICATION"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            coco.to_coco(*arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not JSON"),
        ("[]", "lists no images"),
        (
            json.dumps(dataset()).replace("8, 6]", '"8", 6]'),
            r"bbox of annotations\[0\] is not numbers",
        ),
        (json.dumps(dataset()).replace('"height"', '"h"'), r"images\[0\] lacks \['height'\]"),
        (
            json.dumps(dataset()).replace('"image_id": 2', '"image_id": 9'),
            r"annotations\[2\] has an unknown",
        ),
    ],
    ids=range(5),
)
def test_bad_annotations(tmp_path, text, message):
    (tmp_path / "truth.json").write_text(text)
    with pytest.raises(InvalidInputError, match=message):
        coco.read_annotations(tmp_path / "truth.json")


@pytest.mark.data
def test_a_pipeline_is_scored_like_any_model(tmp_path):
    network, labels = DATA / "models" / "yolox_nano.onnx", DATA / "labels" / "coco80_official.txt"
    command("new", tmp_path, "--onnx", network, "--labels", labels, "--assume")
    command("new", tmp_path, "--tiled", "ensemble", "--set", "tile_size=640")
    files = ["--annotations", DATA / "coco/instances.json", "--images", DATA / "coco/images"]
    tiled, plain = (
        json.loads(command("eval", tmp_path, *files, "--model", name, "--json").stdout)["metrics"]
        for name in ("tiled", "ensemble")
    )
    assert tiled == plain  # No photo is larger than a tile.
    assert tiled["boxes"]["mAP"] > 0.25


def one_object(**annotation):
    return {
        "images": [{"id": 1, "file_name": "a.png", "height": 400, "width": 400}],
        "annotations": [{"id": 7, "image_id": 1, "category_id": 1, **annotation}],
        "categories": [{"id": 1, "name": "ship"}, {"id": 2, "name": "unseen"}],
    }


def ship(degrees):
    corners = oriented_corners(np.array([[200, 200, 200, 20, np.radians(degrees)]]))
    return Detections(corners=corners, scores=[0.9], labels=["ship"])


def as_polygon(found, more_points):
    corners = found.corners[0]
    outline = np.insert(corners, 1, corners[:2].mean(axis=0), axis=0) if more_points else corners
    box = xyxy_to_ltwh(found.xyxy)[0].tolist()
    return {"bbox": box, "segmentation": [outline.ravel().tolist()]}


CVAT = {"bbox": [100, 190, 200, 20], "attributes": {"rotation": 45}}


@pytest.mark.parametrize(
    ("annotation", "found", "figure"),
    [
        (as_polygon(ship(-45), False), ship(45), 0),
        (as_polygon(ship(-45), False), ship(-45), 1),
        (as_polygon(ship(-30), True), ship(30), 0),
        (as_polygon(ship(-30), True), ship(-30), 1),
        (CVAT, ship(45), 1),
        (CVAT, ship(-45), 0),
        (CVAT, Detections(xyxy=ship(45).xyxy, scores=[0.9], labels=["ship"]), 1),
        ({"bbox": as_polygon(ship(45), False)["bbox"]}, ship(45), 1),
    ],
)
def test_oriented_boxes_are_scored_by_their_outlines(annotation, found, figure):
    evaluation = coco.evaluate(one_object(**annotation), [found])
    assert evaluation.metrics["boxes"]["mAP"] == pytest.approx(figure)
    assert evaluation.per_class == {"boxes": {"ship": pytest.approx(figure)}}


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"bbox": [10, 10, -5, 20]}, r"annotations\[0\], with the id 7, has the bbox \[10, 10, -5"),
        ({"bbox": [10, 10, 5, 20, 0.3]}, "the id 7, has the bbox"),
        ({"bbox": [0.1, 0.2, 0.5, 0.5]}, r"annotations\[0\].*fractions"),
        ({"bbox": [1, 1, 5, 5], "segmentation": [[1, 1, 5, 5]]}, "the id 7, has the polygon"),
        ({"bbox": [1, 1, 5, 5], "segmentation": [1, 1, 5, 5, 1, 5]}, "has the polygon"),
        ({"bbox": [1, 1, 5, 5], "keypoints": [1, 1]}, "has keypoints"),
        ({"bbox": [1, 1, 5, 5], "attributes": {"rotation": "left"}}, "has a rotation"),
    ],
)
def test_an_annotation_that_cannot_be_right_is_refused_when_it_is_read(
    annotation, message, tmp_path
):
    (tmp_path / "a.json").write_text(json.dumps(one_object(**annotation)))
    with pytest.raises(InvalidInputError, match=message):
        coco.read_annotations(tmp_path / "a.json")


def test_whole_numbers_may_be_floats(tmp_path):
    truth = one_object(**as_polygon(ship(0), False), iscrowd=0.0) | {"info": {}}
    truth["annotations"][0]["category_id"], truth["images"][0]["width"] = 1.0, 400.0
    (tmp_path / "a.json").write_text(json.dumps(truth))
    found = Instances.from_polygons(
        ship(0).corners, image_size=(400, 400), scores=[1], labels=["ship"]
    )
    scores = coco.evaluate(coco.read_annotations(tmp_path / "a.json"), [found]).per_class
    assert scores == {kind: {"ship": pytest.approx(1)} for kind in ("boxes", "masks")}


def test_a_classifier_on_folders(tmp_path):
    # The best class is the image's red, and the others follow in their order.
    scores = "np.roll(np.arange(7, 0, -1), pixels.max())"
    body = f"return f.Classification(scores={scores}, labels=list('abcdefg'))"
    source = SEEING.format(result="Classification", body=body).replace(
        "task.base import PostModel",
        "task.classification import PostClassificationModel as PostModel",
    )
    write_model(tmp_path / "m/classify", config(IMAGE), source)
    for name, reds in {"A": [0, 0, 1, 1], "b/deeper": [1, 0], "g": [6, 3]}.items():
        (folder := tmp_path / "sorted" / name).mkdir(parents=True)
        for number, red in enumerate(reds):
            (folder / f"{number}.png").write_bytes(encoded(pixels(red)))
    line = ("eval", tmp_path / "m", "--images", tmp_path / "sorted")
    found = json.loads(command(*line, "--json").stdout)
    assert found["metrics"] == {"classes": {"top1": 4 / 8, "top5": 6 / 8}}
    assert found["per_class"] == {"classes": {"A": 0.5, "b": 0.5, "g": 0.5}}
    assert found["confused"][0] == {"truth": "A", "predicted": "b", "count": 2}
    assert found["unmatched"] == {"d": 1}
    assert "'A' taken for 'b': 2" in command(*line).stdout
    (tmp_path / "sorted/loose.png").write_bytes(encoded(pixels(0)))
    assert "loose.png is in no folder of a class" in command(*line).stderr
