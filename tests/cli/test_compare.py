"""`triton-model compare`."""

import json
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.new.creating import create
from tests.support.clips import LOSSLESS, make_clip, numbered
from tests.support.echo import write_images, write_pipeline
from tests.support.networks import OUTPUTS
from triton_python_model import coco
from triton_python_model._cli import main
from triton_python_model.formats import (
    Classification,
    Detections,
    Embedding,
    Instances,
    Keypoints,
    RawOutputs,
    Stuffs,
    Texts,
)
from triton_python_model.formats.base import dumps
from triton_python_model.ops.quads import oriented_corners
from triton_python_model.testing import compare as comparing

BOXES = np.array([[10, 10, 50, 50], [60, 20, 90, 80], [10, 10, 50, 50]], float)
FOUND = Detections(xyxy=BOXES, scores=[0.9, 0.6, 0.3], labels=["cat", "dog", "fox"])
MASK = np.zeros((100, 100), bool)
MASK[10:50, 10:50] = True
HOLED = MASK.copy()
HOLED[20:40, 20:40] = False
CORNERS = oriented_corners(np.array([[50, 50, 80, 8, 0.785]]))
POSE = Keypoints(keypoints=[[[20, 20, 0.9], [30, 40, 0.5]]], xyxy=BOXES[:1], scores=[0.9])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return write_pipeline(tmp_path_factory.mktemp("compare"))


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def line(result, source="a.png", **more):
    document = {"source": source, **more, "task": result.task, "task_outputs": [result.to_json()]}
    return json.dumps(document) + "\n"


def saved(name, *lines, encoding="utf-8"):
    with open(name, "w", encoding=encoding, newline="") as file:
        file.writelines(lines)
    return name


@pytest.fixture
def compare(capfd):
    def run(*arguments):
        capfd.readouterr()
        status = main(["compare", *map(str, arguments), "--json"])
        printed = capfd.readouterr()
        found = json.loads(printed.out) if printed.out else {"agree": False, "error": printed.err}
        assert status == (not found["agree"])
        return found

    return run


def masked(mask):
    return Instances.from_image_masks([mask], scores=[0.9], labels=["cat"])


def oriented(corners):
    return Detections(corners=corners, scores=[0.9], labels=["ship"])


def ranked(*scores, labels="abcd"):
    return Classification(scores=scores, labels=list(labels), top_k=3)


def texts(text):
    return Texts(xyxy=BOXES[:1], texts=[text])


def cascade(*labels):
    return FOUND.with_attributes(kind=[Classification(scores=[1], labels=[n]) for n in labels])


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        (FOUND, FOUND[::-1], None),
        (FOUND, replace(FOUND, xyxy=BOXES + 0.9, scores=FOUND.scores + 0.009), None),
        (FOUND, replace(FOUND, class_ids=[1, 2, 3]), None),
        (FOUND, FOUND.moved(2, 0), "'cat' at [10, 10, 50, 50]: its box is off by 2 px"),
        (FOUND, replace(FOUND, scores=[0.9, 0.65, 0.3]), "its score is off by 0.05"),
        (FOUND, replace(FOUND, labels=["cat", "cow", "fox"]), "'dog' in A and 'cow' in B"),
        (FOUND, FOUND[1:], "'cat' at [10, 10, 50, 50]: only in A, with a score of 0.9"),
        (Detections.empty(), FOUND[:1], "only in B"),
        (FOUND[0], FOUND[[0, 0]], "only in B"),
        (oriented(CORNERS), oriented(np.roll(CORNERS, 1, axis=1)), None),
        (oriented(CORNERS), oriented(CORNERS * [1, -1] + [0, 100]), "a point is off by"),
        (POSE, replace(POSE, keypoints=[[[20, 23, 0.9], [30, 40, 0.5]]]), "point is off by 3 px"),
        (POSE, replace(POSE, keypoints=[[[20, 20, 0.7], [30, 40, 0.5]]]), "confidence is off"),
        (POSE, replace(POSE, keypoints=[[[20, 20, 0.9]]]), "keypoints"),
        (masked(MASK), masked(np.roll(MASK, 1, 0)), None),
        (masked(MASK), masked(HOLED), "the masks' IoU is 0.750"),
        (Stuffs.from_class_map(MASK * 1), Stuffs.from_class_map(HOLED * 1), "'1': the masks' IoU"),
        (Stuffs.from_class_map(MASK * 1), Stuffs.from_class_map(MASK * 2), "only in"),
        (texts("EXIT"), texts("EX1T"), "its text is 'EXIT' in A and 'EX1T' in B"),
        (ranked(0.7, 0.2, 0.051, 0.049), ranked(0.7, 0.2, 0.049, 0.051), None),
        (ranked(0.7, 0.2, 0.1, 0), ranked(0.7, 0.2, 0.1, 0, labels="adcb"), "in top_k"),
        (ranked(0.7, 0.2, 0.1, 0), ranked(0.2, 0.7, 0.1, 0), "its category is 'a' in A"),
        (Embedding(vector=[3, 4]), Embedding(vector=[3.01, 4]), None),
        (Embedding(vector=[3, 4]), Embedding(vector=[4, 3]), "the cosine is 0.96"),
        (Embedding(vector=[3, 4]), Embedding(vector=[0.6, 0.8]), "relative length is off by 0.8"),
        (Embedding(vector=[3, 4]), Embedding(vector=[3, 4, 0]), "its vector is"),
        (
            RawOutputs(arrays={"x": [1.0], "y": [2]}),
            RawOutputs(arrays={"y": [2], "x": [1.001]}),
            None,
        ),
        (RawOutputs(arrays={"x": [[1, 2]]}), RawOutputs(arrays={"x": [[1, 3]]}), "off by 1"),
        (RawOutputs(arrays={"x": ["a"]}), RawOutputs(arrays={"x": ["b"]}), "its data is"),
        (cascade("a", "b", "c"), cascade("a", "b", "c")[::-1], None),
        (cascade("a", "b", "c"), cascade("a", "x", "c"), "'dog' at [60, 20, 90, 80]: its category"),
    ],
)
def test_every_task(a, b, reason, compare):
    found = compare(saved("a.jsonl", line(a)), saved("b.jsonl", line(b)))
    reasons = [text for image in found["worst"] for text in image["reasons"]]
    assert any(reason in text for text in reasons) if reason else found["agree"], reasons
    assert compare("b.jsonl", "a.jsonl")["agree"] == (not reason)


def test_lines_pair_by_source_and_frame_and_the_worst_come_first(compare, capfd):
    a = [line(FOUND, "v.mp4", frame=n) for n in range(3)] + [line(FOUND, "only a.png")]
    b = [line(FOUND.moved(2 * n, 0), "./v.mp4", frame=n) for n in (2, 0, 1)]
    found = compare(saved("a", *a), saved("b", *b, line(FOUND, "b.png")))
    assert found["images"] == {"all": 5, "differ": 4, "only_a": 1, "only_b": 1}
    assert found["objects"] == {"all": 9, "differ": 6, "only_a": 0, "only_b": 0}
    assert found["largest"] == {"pixels": 4}
    assert [image.get("frame") for image in found["worst"]] == [None, None, 2, 1]
    assert main(["compare", "a", "b"]) == 1
    assert "Images: 4 of 5 differ; 1 only in A; 1 only in B" in capfd.readouterr().out


def test_flags_move_the_bar(compare):
    saved("a", line(FOUND)), saved("b", line(FOUND.moved(2, 0)[:2]))
    assert not compare("a", "b", "--pixels=2")["agree"]
    assert compare("a", "b", "--pixels=2", "--confidence=0.295")["agree"]
    assert not compare("a", "b", "--pixels=2", "--confidence=0.28")["agree"]
    assert compare("a", "a", "--pixels=0", "--score=0")["agree"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved(encoding, compare):
    lines = [line(FOUND, "é.png").replace("\n", "\r\n"), "\r\n"]
    assert compare(saved("a", *lines, encoding=encoding), saved("b", lines[0]))["agree"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([line(FOUND), line(FOUND, "b.png")[:-30]], "b, line 2: not a whole line"),
        ([line(FOUND), line(FOUND, "./a.png")], "b has two answers for ./a.png"),
        ([line(POSE)], "A has TASK_DETECTION and B has TASK_KEYPOINT"),
        ([line(FOUND).replace('"top"', '"up"')], "an answer for a.png is broken"),
        ([json.dumps(json.loads(line(FOUND)), indent=2)], "b, line 1: each result must be on a"),
        ([f"[{line(FOUND).strip()}]"], "b, line 1: each result must be on a"),
        ([line(FOUND).replace("source", "file")], 'b, line 1: it has no "source"'),
        (['{"source": "a.png"}'], 'b, line 1: it has no "scores"'),
        (['{"source": "a.png", "task_outputs": []}'], "not as `run` and `predict` write it"),
        (["[]"], "needs --annotations"),
    ],
)
def test_a_bad_file_is_named(lines, message, compare):
    assert message in compare(saved("a", line(FOUND)), saved("b", *lines))["error"]


def test_lines_that_windows_or_pandas_has_rewritten(compare):
    ours = line(FOUND, "photos/a.png"), line(FOUND, "v.mp4", frame=2)
    theirs = line(FOUND, "photos\\a.png", frame=None), "\ufeff" + line(FOUND, ".\\v.mp4", frame=2.0)
    assert compare(saved("a", *ours), saved("b", *theirs))["agree"]


def test_nothing_is_not_agreement(compare):
    assert "nothing was compared" in compare(saved("a"), saved("b"))["error"]
    assert "gone is not a file" in compare("a", "gone")["error"]


@pytest.mark.parametrize("result", [FOUND, masked(MASK), POSE])
def test_coco_results(result, compare):
    images = [{"id": n, "file_name": f"{n}.png", "height": 100, "width": 100} for n in (1, 2)]
    ids = {"Cat": 1, "dog": 2, "fox": 3}
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    annotations = [{"id": 1, "image_id": 1, "category_id": 1}]
    saved(
        "truth",
        json.dumps({"images": images, "annotations": annotations, "categories": categories}),
    )
    saved("ours", line(result, "photos/1.png"), line(result.empty(), "photos/2.png"))
    known = {"cat": 1} if result is POSE else {name.lower(): n for name, n in ids.items()}
    rows = coco.to_coco(result, 1, known, (100, 100))
    assert compare("ours", saved("theirs", json.dumps(rows)), "--annotations=truth")["agree"]
    rows[0]["image_id"] = 2
    found = compare(saved("theirs", json.dumps(rows)), "ours", "--annotations=truth")
    assert (found["objects"]["only_a"], found["objects"]["only_b"]) == (1, 1)
    rows[0]["image_id"] = 3
    found = compare("ours", saved("theirs", json.dumps(rows)), "--annotations=truth")
    assert "for these annotations: they lack row 0's image_id, 3" in found["error"]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"segmentation": [[]], "keypoints": [], "area": None}, None),
        ({"bbox": [60, 20, 90, 80]}, "1 of 1 boxes leave their image, as corners or centres"),
        ({"bbox": [0.6, 0.2, 0.3, 0.6]}, "fractions"),
        ({"bbox": [60, 20, 30]}, "bbox"),
        ({"score": None}, "a row lacks 'score'"),
    ],
)
def test_coco_results_as_other_programs_write_them(change, error, compare):
    truth = {
        "images": [{"id": 1, "file_name": "1.png", "height": 100, "width": 100}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1}],
        "categories": [{"id": 1, "name": "dog"}],
    }
    saved("truth", json.dumps(truth))
    saved("ours", line(FOUND[1:2], "1.png"))
    row = {"image_id": 1, "category_id": 1, "bbox": [60, 20, 30, 60], "score": 0.6}
    found = compare("ours", saved("theirs", json.dumps([row | change])), "--annotations=truth")
    assert error in found["error"] if error else found["agree"]


def test_a_repository_against_a_server_a_file_and_another(side, repository, tmp_path, compare):
    photos = write_images(tmp_path / "photos", 3)
    target = repository if side.name == "fake" else side.url("ensemble")
    assert compare(repository, target, photos)["images"]["all"] == 3

    clip = make_clip(tmp_path / "clip.mp4", numbered(5), **LOSSLESS)
    assert main(["run", str(repository), str(photos), str(clip), "--every=2", "--output=a"]) == 0
    assert compare("a", target)["images"] == {"all": 6, "differ": 0, "only_a": 0, "only_b": 0}

    other = shutil.copytree(repository, tmp_path / "other")
    code = other / "post/1/model.py"
    code.write_text(code.read_text().replace("scores=[1]", "scores=[0.5 if label == '2' else 1]"))
    assert compare("a", other, "--draw=drawn")["images"]["differ"] == 2
    assert sorted(p.name for p in (tmp_path / "drawn").iterdir()) == [
        "01_00002.jpg",
        "02_clip_2.jpg",
    ]
    with Image.open("drawn/02_clip_2.jpg") as both:
        assert both.width > 2 * both.height

    (photos / "broken.png").write_bytes(b"")
    assert compare(repository, target, photos)["failures"] == 2


def test_memory_does_not_grow_with_the_lines(compare):
    def peak(count):
        template = line(FOUND, "NAME")
        saved("a", *(template.replace("NAME", f"{n}.png") for n in range(count)))
        tracemalloc.start()
        assert compare("a", "a")["images"]["all"] == count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(1)
    assert peak(2000) < peak(200) + 50_000


def plain(**keys):
    return json.dumps({"source": "a.png", **keys}) + "\n"


RANKED = Classification(scores=[0.1, 0.7, 0.2], labels=["cat", "dog", "fox"], top_k=2)
READ = Texts(xyxy=BOXES[:2], texts=["EXIT", "12"], scores=[1, 1])
LINES = {"boxes": BOXES[:2].tolist(), "scores": [1, 1]}
BOXED = {"boxes": BOXES.tolist(), "scores": [0.9, 0.6, 0.3], "labels": ["Cat", "dog", "fox"]}


@pytest.mark.parametrize(
    ("result", "same", "changes"),
    [
        (FOUND, BOXED, {"boxes": (BOXES + 2).tolist()}),
        (FOUND, BOXED, {"labels": ["cat", "dog", "owl"]}),
        (FOUND, BOXED, {"boxes": [], "scores": [], "labels": []}),
        (POSE, {"boxes": [[10, 10, 50, 50]], "scores": [0.9], "labels": [0]}, {"scores": [0.8]}),
        (
            RANKED,
            {"scores": [0.1, 0.7, 0.2], "labels": ["cat", "dog", "fox"]},
            {"scores": [0.05, 0.7, 0.25]},
        ),
        (RANKED, {"scores": 0.7, "labels": "dog"}, {"labels": "cat"}),
        (
            replace(RANKED, top_k=1),
            {"scores": [0.7, 0.2], "labels": ["dog", "fox"]},
            {"scores": [0.6, 0.2]},
        ),
        (READ, {"text": "EXIT\n12"}, {"text": "EXIT\n13"}),
        (READ, {"text": ["EXIT", "12"]}, {"text": ""}),
        (READ, LINES | {"text": ["EXIT", "12"]}, {"text": ["STOP", "12"]}),
        (READ, LINES | {"labels": ["EXIT", "12"]}, {"labels": ["STOP", "12"]}),
    ],
)
def test_plain_answers(result, same, changes, compare):
    ours, theirs = saved("a", line(result)), saved("b", plain(**same))
    assert compare(ours, theirs)["agree"] and compare(theirs, ours)["agree"]
    other = saved("c", plain(**same | changes))
    assert compare(other, ours)["agree"] is compare(theirs, other)["agree"] is False


def test_plain_boxes_are_clipped_and_drawn(compare):
    Image.new("RGB", (90, 80)).save("a.png")
    beyond = saved("b", plain(**BOXED | {"boxes": [BOXED["boxes"][0], [60, 20, 99, 99], [0] * 4]}))
    found = compare(saved("a", line(FOUND)), beyond, "--draw=pictures")
    assert found["objects"] == {"all": 4, "differ": 2, "only_a": 1, "only_b": 1}
    both = Image.open("pictures/01_a.jpg")
    assert both.width > 2 * both.height


def test_plain_indices_get_a_models_class_ids(tmp_path, compare):
    made = create(tmp_path, OUTPUTS["softmax-classification"], metadata={"names": "['a', 'b']"})
    Image.new("RGB", (9, 9)).save("a.png")
    assert compare(str(made), saved("b", plain(scores=[1], labels=[1])))["agree"]
    assert not compare(str(made), saved("b", plain(scores=[1], labels=[0])))["agree"]
    assert "include_class_id" in compare(saved("a", line(RANKED)), "b")["error"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (plain(**BOXED | {"scores": [1]}), "1 scores and 3 labels"),
        (plain(**BOXED | {"boxes": [[1, 2, 3]] * 3}), '"boxes" are [3, 3]'),
        (plain(**BOXED | {"boxes": [[9, 9, 3, 3]] * 3}), "not left, top, right and bottom"),
        (plain(**BOXED | {"scores": [1, None, "x"]}), '"scores" are not all numbers'),
        (plain(**BOXED | {"labels": [0.5, 1, 2]}), "neither names nor indices"),
        (plain(bboxes=[], scores=[1], labels=[1]), 'in place of "boxes"'),
        ("[INFO] loading", "not a whole line of JSON"),
        (plain(text=5), "neither text nor"),
        ("{'source': 'a.png', 'text': ''}", "not a whole line of JSON"),
        (f"[{plain(text='')}]", "one JSON list"),
    ],
)
def test_a_refusal_shows_lines_that_it_takes(text, message, compare):
    error = compare(saved("a", line(FOUND)), saved("b", text))["error"]
    assert message in error
    shown = [row for row in error.splitlines() if row.startswith("  {")]
    assert [compare(saved("b", row), "b")["agree"] for row in shown] == [True] * 3


@pytest.mark.parametrize("keys", [{"text": "a"}, {"scores": [1], "labels": ["a"]}])
def test_plain_answers_of_another_kind(keys, compare):
    assert "one side has" in compare(saved("a", line(FOUND)), saved("b", plain(**keys)))["error"]


@pytest.mark.parametrize("annotations", [{}, {"annotations": []}])
def test_coco_results_for_images_with_no_annotations(annotations, compare):
    images = [{"id": 1, "file_name": "a.png", "height": 100, "width": 100}]
    ids = {"cat": 1, "dog": 2, "fox": 3}
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    saved("info", json.dumps({"images": images, "categories": categories} | annotations))
    theirs = saved("b", json.dumps(coco.to_coco(FOUND, 1, ids, (100, 100))))
    assert compare(saved("a", line(FOUND)), theirs, "--annotations=info")["agree"]


def test_the_work_grows_with_the_objects_and_not_with_their_square(monkeypatch):
    def overlaps_and_pairs(count):
        rng, work = np.random.default_rng(0), [0, 0]
        corners = rng.uniform(0, 30 * count**0.5, (count, 2))
        a, b = (
            Detections(
                xyxy=np.hstack([corners, corners + 20]) + shift,
                scores=np.ones(count),
                labels=["a"] * count,
            )
            for shift in (0, 0.01)
        )

        def counted(index, function, amount):
            def call(*arguments):
                work[index] += amount(*arguments)
                return function(*arguments)

            return call

        with monkeypatch.context() as patch:
            patch.setattr(comparing, "box_iou", counted(0, comparing.box_iou, lambda _, b: len(b)))
            patch.setattr(comparing, "_pair", counted(1, comparing._pair, lambda *_: 1))
            entries = (json.loads(dumps(side.to_json())) for side in (a, b))
            pairs = comparing.pairs_of(*entries, comparing.Tolerances())
        assert len(pairs) == count and max(pair.severity for pair in pairs) <= 1
        return np.array(work)

    assert (overlaps_and_pairs(8000) / overlaps_and_pairs(800)).max() <= 12
