"""What users saved and wrote with each format version still works.

Each `version_N/` holds, for each kind of repository, the text files that `new` wrote and the result
file that `run` then wrote: version 1 at commit ba9cc7b, version 2 at 05136ee. Never edit them.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import onnx
import pytest

from tests.support.data import ROOT
from tests.support.gateways import curl, gateway_to
from tests.support.models import config
from tests.support.networks import OUTPUTS, constant_network, ocr_networks, yolo_head
from tests.support.sides import Sides
from triton_python_model._local.repository.entry import entry_model
from triton_python_model._tools.check.repository import check_repository
from triton_python_model._tools.cli import main
from triton_python_model.formats import parse_document
from triton_python_model.formats.columns import Column, ltwh_column
from triton_python_model.formats.fields import BOXES, SCORES
from triton_python_model.formats.objects import Objects
from triton_python_model.task.base import PostModel
from triton_python_model.testing import load_model

SAVED = sorted(Path(__file__).parent.glob("version_*/*"))
FIRST, SECOND = (f"example_models/photos/{name}.jpg" for name in ("chelsea", "rocket"))


def put_networks_back(repository, kind):
    """Git holds none of them."""
    network = repository / "infer/1/model.onnx"
    classifier, detector = OUTPUTS["softmax-classification"], OUTPUTS["yolo-detection"]
    if kind == "uint8":
        onnx.save(onnx.load(network.with_suffix(".onnxtxt")), network)
    elif kind == "paddle-ocr":
        for role, file in ocr_networks(repository.parent).items():
            (repository / f"ocr_{role}/1").mkdir(exist_ok=True)
            file.rename(repository / f"ocr_{role}/1/model.onnx")
    elif kind in ("cascade", "tiled"):
        constant_network(repository / "detect_infer/1/model.onnx", detector)
        if kind == "cascade":
            constant_network(repository / "classify_infer/1/model.onnx", classifier)
    elif kind == "fixed-batch":
        constant_network(network, {"output0": yolo_head().repeat(4, 0)}, shape=(4, 3, 64, 64))
    elif kind == "free-batch":
        constant_network(network, detector, shape=("n", 3, 64, 64))
    else:
        constant_network(network, OUTPUTS.get(kind, detector if kind == "config" else classifier))


@pytest.fixture(params=SAVED, ids=lambda path: f"{path.parent.name}-{path.name}")
def saved(request, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    repository = shutil.copytree(request.param, tmp_path / "models")
    put_networks_back(repository, request.param.name)
    return repository


def test_it_loads_and_writes_the_same_bytes(saved, tmp_path):
    is_unfilled = "TODO" in "".join(file.read_text() for file in saved.glob("post/1/model.py"))
    findings = check_repository(saved)
    assert ["hook is still as `new` wrote it" in f.message for f in findings] == [
        True
    ] * is_unfilled
    assert main(["run", str(saved), FIRST, "--output", str(tmp_path / "now.jsonl")]) == 0
    assert (tmp_path / "now.jsonl").read_bytes() == (saved / "results.jsonl").read_bytes()


def test_its_result_file_resumes_and_parses(saved):
    file = saved / "results.jsonl"
    before = file.read_bytes()
    assert main(["run", str(saved), FIRST, SECOND, "--output", str(file), "--resume"]) == 0
    assert file.read_bytes().startswith(before)
    lines = [json.loads(line) for line in file.read_bytes().splitlines()]
    assert [line["source"] for line in lines] == [FIRST, SECOND]
    assert [result.to_json() for result in parse_document(lines[0])] == lines[0]["task_outputs"]


def test_it_can_be_updated_and_go_back(saved, tmp_path, capsys):
    folders = ("infer", "detect_infer", "ocr_recognition")
    (network,) = [file for folder in folders for file in saved.glob(f"{folder}/1/*.onnx")]
    weights = shutil.copyfile(network, tmp_path / "new.onnx")
    if (saved / "infer/1/model.onnxtxt").exists():  # Its graph has been edited.
        constant_network(weights, OUTPUTS["softmax-classification"])
    model = ["--model=detect"] * (saved / "detect").exists()
    for version, flags in enumerate([["--onnx", str(weights)], ["--to-version=1"]]):
        assert main(["update", str(saved), *model, *flags]) == 0, capsys.readouterr().err
        assert f"is now at version {2 - version}" in capsys.readouterr().out
        assert (
            main(["run", str(saved), FIRST, "--output", str(now := tmp_path / f"{version}")]) == 0
        )
        assert now.read_bytes() == (saved / "results.jsonl").read_bytes()


@pytest.mark.server
def test_the_real_server_gives_the_same_answer(saved):
    with Sides(saved) as sides:
        document = sides.named("grpc")[entry_model(saved)].predict(FIRST)
        with gateway_to(sides.server.address("grpc")) as url:
            (told,) = [m for m in curl(f"{url}/models").json if m["name"] == entry_model(saved)]
    assert {"source": FIRST, **document} == json.loads((saved / "results.jsonl").read_bytes())
    assert told["task"] == document["task"] and "include_class_id" in told["parameters"]
    files = [*saved.glob("post/labels.txt"), *saved.glob("detect_post/labels.txt")]
    assert told["labels"] == [name for file in files for name in file.read_text().splitlines()]


def test_a_task_written_as_that_manual_showed():
    @dataclass(frozen=True, eq=False, kw_only=True)
    class Regions(Objects):
        xyxy: object
        scores: object

        task = "TASK_REGIONS"
        _fields = (SCORES, BOXES)
        _columns = (ltwh_column(), Column("scores"))

    class Example(PostModel):
        _result_type = Regions

        def post_process_per_image(self, inputs):
            return [[1, 2, 4, 4]], inputs[0]

    with load_model(Example, config({"x": ("FP32", [1])})) as model:
        (entry,) = model.predict({"x": [[0.5]]})["task_outputs"]
    box = {"top": 2, "left": 1, "width": 4, "height": 4}
    assert entry == {"regions": {"objects": [{"score": 0.5, "bounding_box": box}]}}
