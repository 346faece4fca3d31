"""COCO results and `triton-model eval`."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.new.creating import create
from tests.support.data import DATA
from tests.support.echo import pixels, write_images, write_pipeline
from tests.support.models import IMAGE, command, config, encoded, write_model
from tests.support.networks import yolo_head
from tests.support.pipelines import SEEING
from triton_python_model import coco
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import Classification, Detections, Instances, Keypoints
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
    line = ("eval", write_pipeline(tmp_path / "m"), *files, "-p", "x_prefix=é_")
    refused = command(*line)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "['bird'] are not among the model's names, and it predicts ['é_2']" in refused.stderr
    (tmp_path / "m/post/labels.txt").write_text("0\n1\n2\nBird")  # It knows birds, and misses one.
    rows = command(*line).stdout.splitlines()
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
    truth = dataset() | {"images": [dataset()["images"][0] | {"width": 10 * count}]}
    truth["annotations"] = [
        {"id": n, "image_id": 0, "category_id": 2, "bbox": [*corner, 8, 6]}
        for n, corner in enumerate(corners.tolist())
    ]
    xyxy = np.hstack([corners, corners + np.array([8, 6])])
    return truth, [Detections(xyxy=xyxy, scores=[1] * count, labels=["bird"] * count)]


@pytest.mark.parametrize(("count", "recall_at_100"), [(100, 1), (200, 0.5)])
def test_a_perfect_model_scores_one_in_any_crowd(count, recall_at_100):
    truth, (found,) = crowded(count)
    figures = coco.evaluate(truth, [found]).metrics["boxes"]
    assert (figures["mAP"], figures["AR100"]) == pytest.approx((1, recall_at_100))
    points = np.tile(np.c_[found.xyxy[:, :2], np.ones(count)][:, None], (1, 17, 1))
    for item, pose in zip(truth["annotations"], points, strict=True):
        item["keypoints"] = pose.ravel().tolist()
    truth["categories"] = truth["categories"][2:]
    poses = Keypoints(keypoints=points, xyxy=found.xyxy, scores=found.scores)
    assert coco.evaluate(truth, [poses]).metrics["keypoints"]["mAP"] == pytest.approx(1)


def scattered(count=60):
    """Poses of all sizes in one image, and results that are near them."""
    random = np.random.default_rng(0)
    sides = random.uniform(10, 190, (count, 1)) * [1, 1]
    starts = random.uniform(0, 400 - sides)
    points = starts[:, None] + random.random((count, 17, 2)) * sides[:, None]
    truth = one_object()
    truth["annotations"] = [
        {"id": n + 1, "image_id": 1, "category_id": 1, "iscrowd": 0, "num_keypoints": 17}
        | {"bbox": [*starts[n], *sides[n]], "area": sides[n].prod()}
        | {"keypoints": np.c_[points[n], np.full(17, 2)].ravel().tolist()}
        for n in range(count)
    ]
    del truth["categories"][1]
    xyxy = np.hstack([starts, starts + sides]) + random.uniform(-4, 4, (count, 4))
    points = np.dstack([points + random.normal(0, 5, points.shape), np.ones((count, 17))])
    scores = random.random(count)
    boxes = Detections(xyxy=xyxy, scores=scores, labels=["ship"] * count)
    return truth, boxes, Keypoints(keypoints=points, xyxy=xyxy, scores=scores)


@pytest.mark.parametrize(("kind", "key"), [("boxes", "bbox"), ("keypoints", "keypoints")])
def test_the_figures_are_those_of_pycocotools(kind, key):
    truth, boxes, poses = scattered(20)
    found = boxes if kind == "boxes" else poses
    figures = list(coco.evaluate(truth, [found]).metrics[kind].values())
    reference = COCO()
    reference.dataset = truth | {"info": {}}
    reference.createIndex()
    kept = ("image_id", "category_id", "score", key)
    rows = [{k: row[k] for k in kept} for row in coco.to_coco(found, 1, {"ship": 1})]
    run = COCOeval(reference, reference.loadRes(rows), key)
    run.evaluate()
    run.accumulate()
    run.summarize()
    assert 0.1 < figures[0] < 0.9
    assert figures == pytest.approx(run.stats[: 9 if kind == "boxes" else 6].tolist())


@pytest.mark.parametrize(
    "placeholder",
    [
        {"area": 0},
        {"area": 1},
        {"area": None},
        {"segmentation": [[]]},
        {"segmentation": None},
        {"iscrowd": None},
        {"num_keypoints": 0},
    ],
    ids=str,
)
def test_a_placeholder_is_as_no_such_key(tmp_path, placeholder):
    truth, *results = scattered(20)
    expected = [coco.evaluate(truth, [found]) for found in results]
    truth["annotations"] = [item | placeholder for item in truth["annotations"]]
    (tmp_path / "a.json").write_text(json.dumps(truth))
    for annotations in (truth, coco.read_annotations(tmp_path / "a.json")):
        assert [coco.evaluate(annotations, [found]) for found in results] == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda x, y, w, h: [x, y, x + w, y + h],
        lambda x, y, w, h: [
            0.7 * x,
            0.7 * y,
            0.7 * (x + w),
            0.7 * (y + h),
        ],  # Fewer than half leave.
        lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
    ],
    ids=["corners", "corners in the upper left", "centres"],
)
def test_boxes_of_another_form_are_refused(change):
    truth, found, _ = scattered()
    for item in truth["annotations"]:
        item["bbox"] = change(*item["bbox"])
    with pytest.raises(
        InvalidInputError, match=r"of 60 boxes leave their image.*each bbox as left"
    ):
        coco.evaluate(truth, [found])


def test_boxes_may_pass_the_edges():
    truth, *_ = scattered()
    for item in truth["annotations"]:
        item["bbox"][:2] = [1.5 * start - 75 for start in item["bbox"][:2]]
    boxes = np.array([item["bbox"] for item in truth["annotations"]])
    boxes[:, 2:] += boxes[:, :2]
    assert (boxes > 420).any(axis=1).mean() > 0.15
    found = Detections(xyxy=boxes, scores=[1] * 60, labels=["ship"] * 60)
    assert coco.evaluate(truth, [found]).metrics["boxes"]["mAP"] == pytest.approx(1)


def test_all_confidences_count_unless_one_is_given(tmp_path):
    head = yolo_head()
    head[0, 4:, 5] = 0.01, 0.1
    (tmp_path / "names.txt").write_text("unseen\nship")
    made = create(tmp_path, {"output0": head}, "--labels", tmp_path / "names.txt")
    (tmp_path / "a.png").write_bytes(encoded(pixels(0, (400, 400))))
    (tmp_path / "a.json").write_text(json.dumps(one_object(bbox=[100, 150, 200, 100])))
    line = ("eval", made, "--annotations", tmp_path / "a.json", "--photos", tmp_path, "--json")
    found = json.loads(command(*line).stdout)
    assert found["metrics"]["boxes"]["mAP"] == pytest.approx(1)
    assert 0.09 <= found["best_f1"]["ship"]["confidence"] <= 0.1
    assert json.loads(command(*line, "-p", "confidence=0.5").stdout)["metrics"]["boxes"]["mAP"] == 0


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


def test_a_model_without_class_names_is_refused():
    found = Detections(xyxy=[[0, 0, 1, 1]], scores=[1], labels=[0])
    with pytest.raises(InvalidInputError, match=r"predicts \['0'\].*label file"):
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
            r"bbox of annotations\[0\] is not numeric",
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
        ({"bbox": [0.1, 0.2, 0.5, 0.5]}, r"fractions.*The image 1 has the bbox \[0.1"),
        ({"bbox": [1, 1, 5, 5], "segmentation": [[1, 1, 5, 5]]}, "the id 7, has the polygon"),
        ({"bbox": [1, 1, 5, 5], "segmentation": [1, 1, 5, 5, 1, 5]}, "has the polygon"),
        ({"bbox": [1, 1, 5, 5], "segmentation": [[0.1, 0.1, 0.5, 0.5, 0.1, 0.5]]}, "fractions"),
        ({"bbox": [1, 1, 5, 5], "segmentation": "[[1, 1, 5, 5, 1, 5]]"}, "neither polygons nor"),
        ({"segmentation": {"size": [5, 5], "counts": [25]}}, r"RLE of the size \[400, 400\]"),
        ({"bbox": [1, 1, 5, 5], "keypoints": [0.1, 0.5, 2]}, "fractions"),
        ({"bbox": [1, 1, 5, 5], "area": [25]}, "the area of .* is not numeric"),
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
    (tmp_path / "sorted/g").rename(tmp_path / "sorted/gee")
    assert "['gee'] are not among the model's names" in command(*line).stderr
    (tmp_path / "sorted/loose.png").write_bytes(encoded(pixels(0)))
    assert "loose.png is not in a class's folder" in command(*line).stderr
