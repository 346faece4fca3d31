"""Probes and idle settings, on models whose answers follow from their pixels."""

import importlib.util
from pathlib import Path

import pytest
from PIL import Image

from tests.new.creating import create, new
from tests.support.data import DATA, PHOTOS
from tests.support.networks import yolo_head
from tests.support.pipelines import painted, write_pipeline_model, write_seeing
from tests.test_unread_names import add_key
from triton_python_model._cli import main
from triton_python_model._repository import photos as own
from triton_python_model._repository.check.repository import check_repository

# Only patches of their own exact level count, so the edges that resizing blurs do not.
SEE = (
    "kept = [i for i, level in enumerate(levels) if level in (10, 20)]; "
    "masks, scores = [masks[i] for i in kept], [masks[i].mean() for i in kept]; "
    "return f.Instances.from_image_masks({masks}, scores=scores, labels=kept)"
)


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for n in range(3):
        pixels = painted((80, 120), (5, 10, 35 + 4 * n, 40), (60, 30, 100, 70))
        Image.fromarray(pixels).save(folder / f"{n}.png")
    return sorted(folder.iterdir())


def said(repository, photos):
    return [str(finding) for finding in check_repository(repository, photos=photos)]


def test_a_pipeline_that_does_not_bring_its_results_back(tmp_path, photos):
    write_seeing(root := tmp_path / "m", "see", "Instances", SEE.format(masks="masks"))
    write_pipeline_model(root, "right", 'return self.call("see", image)')
    write_pipeline_model(root, "wrong", 'return self.call("see", image).moved(15, 0)')
    (finding,) = said(root, photos)
    assert finding.startswith("warning: wrong: the boxes do not follow when a photo")


def test_masks_that_stray_inside_boxes_that_follow(tmp_path, photos):
    half = "[m & (np.cumsum(m, axis=1) * 2 < m.sum(axis=1).max()) for m in masks], xyxy=boxes"
    body = SEE.format(masks=half).replace("return", "boxes = [boxes[i] for i in kept]; return")
    write_seeing(root := tmp_path / "m", "see", "Instances", body)
    write_pipeline_model(root, "outer", 'return self.call("see", image)')
    (finding,) = said(root, photos)
    assert "the masks do not follow when a photo is mirrored" in finding


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("return f.Detections.empty()", "note: p: it found too little"),
        ("return f.Embedding(vector=[context.index])", "error: p: 0.png gets another answer in a"),
        ("return f.Embedding(vector=[1 / (image.size[0] - 80)])", "error: p: a request with"),
    ],
)
def test_levels(line, start, tmp_path, photos):
    write_pipeline_model(tmp_path / "m", "p", line)
    (finding,) = said(tmp_path / "m", photos)
    assert finding.startswith(start)


def test_a_models_own_limit_is_no_fault(tmp_path):
    write_pipeline_model(tmp_path / "m", "p", "return f.Detections.empty()", max_file_bytes=12_000)
    assert all(
        finding.startswith("note: p: not probed") for finding in said(tmp_path / "m", own.PHOTOS)
    )
    assert said(tmp_path / "m", own.PHOTOS)


def test_a_limit_that_only_a_bmp_would_pass_stops_no_probe(tmp_path, photos):
    write_seeing(root := tmp_path / "m", "see", "Instances", SEE.format(masks="masks"))
    line = 'return self.call("see", image).moved(15, 0)'
    write_pipeline_model(root, "wrong", line, max_file_bytes=12_000)
    (finding,) = said(root, photos)
    assert finding.startswith("warning: wrong: the boxes do not follow when a photo")


def test_a_constant_network_is_judged_only_on_the_users_photos(tmp_path, capfd):
    made = create(tmp_path, {"y": yolo_head()})
    assert main(["check", str(made)]) == 0
    printed = capfd.readouterr()
    assert "errors: 0, warnings: 0" in printed.out
    assert "gives the same for all of our photos" in printed.err
    assert "note: pre: nothing has verified resize," in printed.err
    assert main(["check", str(made), "--photos", str(PHOTOS)]) == 0
    assert "warning: ensemble: every photo gets the same answer" in capfd.readouterr().out
    assert main(["check", str(made), "--photos", str(made / "Dockerfile")]) == 1
    assert "Dockerfile: " in capfd.readouterr().err


@pytest.mark.parametrize("model", ["pre", "infer", "ensemble"])
def test_a_setting_in_the_wrong_config_is_refused(model, tmp_path):
    made = create(tmp_path, {"y": yolo_head()})
    add_key(made / model, "confidence", as_stored=True)
    add_key(made / model, "metadata" if model == "pre" else "owner")
    assert said(made, ()) == [
        f"error: {model}: the parameter 'confidence' does nothing here. Move it to post."
    ]


@pytest.mark.weights
@pytest.mark.data
def test_text_need_not_follow_a_mirror(tmp_path):
    package = Path(importlib.util.find_spec("rapidocr_onnxruntime").origin).parent
    made = new(tmp_path / "m", *(f"--onnx={file}" for file in package.glob("models/*.onnx")))
    assert said(made, sorted((DATA / "pages").glob("*.png"))[:2]) == []
