"""A confidence for each class, and poses that have classes."""

import numpy as np
import pytest

from tests.support.models import config, run_preset, specs_of, write_model
from triton_python_model import Detections, coco, presets
from triton_python_model._runs.evaluation import _to_paste
from triton_python_model.errors import InferenceError
from triton_python_model.formats import Classification, parse_document
from triton_python_model.geometry import Geometry
from triton_python_model.testing import load_model

NAMES = ["person", "car", "dog, small"]
GEOMETRY = {"geometry": Geometry.stretch((64, 64), (64, 64)).to_array()[None]}
SCORES = np.diag(np.float32([0.4, 0.55, 0.7]))
XYXY = np.float32([[0, 0, 8, 8], [16, 16, 24, 24], [32, 32, 40, 40]])
CXCYWH = np.hstack([XYXY[:, :2] + 4, np.full((3, 2), 8, np.float32)])
LOGITS = np.log(np.maximum(SCORES, 1e-6) / (1 - SCORES))
HEAD = np.pad(np.hstack([CXCYWH, SCORES]), ((0, 81), (0, 0))).T
# One object of each class, for each way in which presets pick them.
FAMILIES = {
    "dense": (presets.YoloDetection, {"head": HEAD}, {}),
    "finished": (
        presets.BoxDetection,
        {"boxes": XYXY, "scores": SCORES.diagonal(), "labels": np.arange(3)},
        {},
    ),
    "sigmoid": (
        presets.DetrDetection,
        {"logits": LOGITS, "boxes": CXCYWH / 64},
        {"activation": "sigmoid"},
    ),
    "scored": (
        presets.ScoredBoxDetection,
        {"scores": SCORES, "boxes": XYXY},
        {"background_column": "none", "coordinates": "pixels"},
    ),
    "multi-label": (presets.SoftmaxClassification, {"y": LOGITS.diagonal()}, {"multi_label": True}),
}


@pytest.fixture
def names(tmp_path):
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    return tmp_path / "names.txt"


def found_by(family, names, parameters=None, **settings):
    preset, tensors, own = FAMILIES[family]
    tensors = {name: array[None] for name, array in tensors.items()} | GEOMETRY
    settings |= own | {"labels": names, "confidence": 0.5}
    result = run_preset(preset, tensors, parameters=parameters, **settings)
    (body,) = result.to_json().values()
    return [item["category"] for item in body.get("objects", body.get("matches"))]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_class_has_its_own_and_the_others_keep_confidence(family, names):
    def sending(value, **settings):
        return found_by(family, names, {"class_confidence": value}, **settings)

    assert found_by(family, names) == ["dog, small", "car"]
    assert sending("person=0.3, car = 0.6,") == ["dog, small", "person"]
    assert sending('["dog, small=0.9"]') == sending("2=0.9") == ["car"]
    assert found_by(family, names, class_confidence="person=0.3") == NAMES[::-1]
    assert sending("car=1", class_confidence="person=0.3") == ["dog, small"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("Persn=0.3", "class_confidence: 'Persn' is not a label.*The nearest is 'person'"),
        ("person:0.3", "write NAME=NUMBER, from 0 to 1; got 'person:0.3'"),
        ("person=30", "from 0 to 1"),
        ("person=nan", "from 0 to 1"),
        ("person=0,3", "got '3'"),
        ("dog, small=0.3", "For a name with a comma"),
        ("car=0.3,1=0.4", "'1' has two values"),
    ],
)
def test_a_bad_value_is_refused(value, cause, names):
    with pytest.raises(InferenceError, match=cause) as refusal:
        found_by("dense", names, {"class_confidence": value})
    assert refusal.value.code == "INVALID_ARG"


def test_a_class_that_falls_short_suppresses_nothing(names):
    head = HEAD.copy()
    head[:4, :3] = head[:4, :1]
    sent = {"agnostic": True, "class_confidence": "2=0.9"}
    tensors = {"head": head[None]} | GEOMETRY
    found = run_preset(presets.YoloDetection, tensors, parameters=sent, labels=names)
    assert found.labels.tolist() == ["car"]


@pytest.mark.parametrize("top_k", [1, 2, 3])
def test_matches_that_skip_a_better_class_survive_parsing(top_k):
    result = Classification(scores=[0.7, 0.4, 0.6, 0.1], top_k=top_k)
    entry = result._matching(np.array([False, True, True, False])).to_json()
    assert [item["category"] for item in entry["classification"]["matches"]] == ["2", "1"]
    assert Classification.from_json(entry).to_json() == entry


def test_eval_finds_the_best_f1_in_a_form_that_gives_it(names):
    truth = [
        {"image_id": 1, "category_id": 7, "bbox": [20 * n, 0, 9, 9], "id": n} for n in range(3)
    ]
    annotations = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 200, "height": 20}],
        "categories": [{"id": 7, "name": "Dog,_small"}, {"id": 8, "name": "car"}],
        "annotations": truth,
    }
    # Right, wrong, right, and then three wrong before the last that is right.
    places, scores = [0, 5, 1, 6, 7, 8, 2, 0], [0.9, 0.8, 0.6, 0.597, 0.4, 0.3, 0.2, 0.9]
    boxes = [[20 * n, 0, 20 * n + 9, 9] for n in places]
    found = Detections(xyxy=boxes, scores=scores, labels=["dog, small"] * 7 + ["car"])
    best = coco.evaluate(annotations, [found]).best_f1
    assert best == {"dog, small": {"confidence": 0.599, "f1": pytest.approx(2 / 3), "annotated": 3}}
    assert found_by("dense", names, {"class_confidence": _to_paste(best)}) == ["dog, small", "car"]


def pose_head(class_count):
    head = np.zeros((1, 4 + class_count + 6, 84), np.float32)
    head[0, :, 5] = [32, 32, 8, 8, *[0] * (class_count - 1), 0.9, *[30, 30, 1] * 2]
    return {"head": head} | GEOMETRY


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("poses")
    source = "from triton_python_model.presets import YoloPose as TritonPythonModel"
    for name, labels in {"one": ["person"], "two": ["cat", "dog"]}.items():
        write_model(root / name, config(specs_of(pose_head(len(labels)))), source, labels=labels)
    return root


def test_a_pose_has_a_category_only_among_several_classes(side):
    sent = {"parameters": {"include_class_id": True, "class_confidence": "0=0.5"}}
    (one,) = side["one"].predict(pose_head(1), **sent)["task_outputs"][0]["keypoint"]["objects"]
    assert list(one) == ["keypoints", "score", "bounding_box"]
    document = side["two"].predict(pose_head(2), **sent)
    assert document["task_outputs"][0]["keypoint"]["objects"] == [
        one | {"category": "dog", "class_id": 1}
    ]
    (row,) = coco.to_coco(parse_document(document)[0], 1, {"cat": 4, "dog": 5})
    assert row["category_id"] == 5


def test_poses_with_classes_may_still_be_sent_as_tensors(repository):
    form = {"points": ("FP32", [-1, -1, 3]), "boxes": ("FP32", [-1, 4]), "scores": ("FP32", [-1])}
    text = config(specs_of(pose_head(2)), form, labels=repository / "two/labels.txt")
    with load_model(presets.YoloPose, text) as model:
        assert model.infer(pose_head(2))["boxes"].tolist() == [[[28, 28, 8, 8]]]
