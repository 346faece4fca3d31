"""What users saved and wrote with each format version still works.

Each `version_N/` holds, for each kind of repository, the files that `new` and `update` wrote, any
hook, and the result files that `run` then wrote: version 1 at commit ba9cc7b, version 2 at 05136ee
and version 3 at 055f652. Never edit them.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import onnx
import pytest

from tests.released.originals import original
from tests.support.data import ROOT
from tests.support.gateways import curl, gateway_to
from tests.support.models import config
from tests.support.networks import ocr_networks
from tests.support.sides import Sides
from tests.support.weights import touched
from triton_python_model._cli import main
from triton_python_model._local.repository.entry import entry_model
from triton_python_model._repository.check.repository import check_repository
from triton_python_model.formats import parse_document
from triton_python_model.formats.columns import Column, ltwh_column
from triton_python_model.formats.fields import BOXES, SCORES
from triton_python_model.formats.objects import Objects
from triton_python_model.task.base import PostModel
from triton_python_model.testing import load_model

HERE = Path(__file__).parent
SAVED = sorted(path.relative_to(HERE).as_posix() for path in HERE.glob("version_*/*"))
FIRST, SECOND = (f"example_models/photos/{name}.jpg" for name in ("chelsea", "rocket"))
# Each result file that a repository may have, with the parameters that it was written with.
RESULTS = {"results.jsonl": {}, "confidence_0.25.jsonl": {"confidence": 0.25}}


def put_networks_back(repository, kind):
    """A graph that was edited, or is one of several, is stored as text."""
    scratch, as_text = repository.parent, list(repository.glob("*/*/model.onnxtxt"))
    files = {}
    if kind == "paddle-ocr":
        files = {f"ocr_{role}": file for role, file in ocr_networks(scratch).items()}
    elif not as_text:
        files["detect_infer" if kind in ("cascade", "tiled") else "infer"] = original(kind, scratch)
    if kind == "cascade":
        files["classify_infer"] = original("softmax-classification", scratch)
    for model, file in files.items():
        (repository / model / "1").mkdir(exist_ok=True)
        file.rename(repository / model / "1/model.onnx")
    if kind.startswith("updated"):  # This release left the folder empty, so Git has dropped it.
        (repository / "ensemble/2").mkdir(exist_ok=True)
    for file in as_text:
        onnx.save(onnx.load(file), file.with_suffix(".onnx"))
        file.unlink()


@pytest.fixture
def saved(request, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    kind = Path(request.param).name
    repository = shutil.copytree(HERE / request.param, tmp_path / kind)
    put_networks_back(repository, kind)
    return repository


def results_of(repository):
    files = {repository / name: parameters for name, parameters in RESULTS.items()}
    return [(file.read_bytes(), parameters) for file, parameters in files.items() if file.exists()]


def assert_same_bytes(repository, file):
    for expected, parameters in results_of(repository):
        flags = [f"-p{name}={value}" for name, value in parameters.items()]
        assert main(["run", str(repository), FIRST, *flags, "--output", str(file)]) == 0
        assert file.read_bytes() == expected
        file.unlink()


@pytest.mark.parametrize("saved", SAVED, indirect=True)
def test_it_loads_and_writes_the_same_bytes(saved, tmp_path):
    is_unfilled = "TODO" in "".join(file.read_text() for file in saved.glob("post/1/model.py"))
    findings = check_repository(saved)
    if saved.name.startswith("updated"):  # That release left the old version's files in place.
        assert findings and all(f.is_warning and "not in service" in f.message for f in findings)
        assert_same_bytes(saved, tmp_path / "now.jsonl")
        assert main(["update", str(saved), "--to-version=2"]) == 0
        findings = check_repository(saved)
    assert ["hook is still as `new` wrote it" in f.message for f in findings] == [
        True
    ] * is_unfilled
    assert_same_bytes(saved, tmp_path / "now.jsonl")


@pytest.mark.parametrize("saved", SAVED, indirect=True)
def test_its_result_file_resumes_and_parses(saved):
    file = saved / "results.jsonl"
    before = file.read_bytes()
    assert main(["run", str(saved), FIRST, SECOND, "--output", str(file), "--resume"]) == 0
    assert file.read_bytes().startswith(before)
    lines = [json.loads(line) for line in file.read_bytes().splitlines()]
    assert [line["source"] for line in lines] == [FIRST, SECOND]
    assert [result.to_json() for result in parse_document(lines[0])] == lines[0]["task_outputs"]


@pytest.mark.parametrize("saved", SAVED, indirect=True)
def test_it_can_be_updated_and_go_back(saved, tmp_path, capsys):
    kind, first = saved.name, 1 + saved.name.startswith("updated")
    is_ocr = kind == "paddle-ocr"
    weights = ocr_networks(tmp_path)["recognition"] if is_ocr else original(kind, tmp_path)
    # Most of these networks find too little to be judged, and name no classes.
    model = ["--accept-changes", *["--model=detect"] * (saved / "detect").exists()]
    labels = [
        *saved.glob("post/labels.txt"),
        *saved.glob("detect_post/labels.txt"),
        *saved.glob("ensemble/labels.txt"),
    ]
    is_named = any(
        entry.key in ("names", "character") for entry in onnx.load(weights).metadata_props
    )
    new = [f"--onnx={touched(weights)}", *(f"--labels={file}" for file in labels if not is_named)]
    for version, flags in ((first + 1, new), (first, [f"--to-version={first}"])):
        assert main(["update", str(saved), *model, *flags]) == 0, capsys.readouterr().err
        assert f"is now at version {version}" in capsys.readouterr().out
        assert_same_bytes(saved, tmp_path / "now.jsonl")
        (folder,) = saved.glob(f"*/{first + 1}")
        assert list(folder.iterdir())  # Or Git would drop it.


@pytest.mark.parametrize("saved", [name for name in SAVED if "updated" in name], indirect=True)
def test_the_version_before_its_update_is_still_the_way_back(saved, capsys):
    for version, name in ((2, "dog"), (1, "hen"), (2, "dog")):
        assert main(["update", str(saved), f"--to-version={version}"]) == 0
        with load_model(saved / "ensemble") as model:
            assert parse_document(model.predict(FIRST))[0].labels[0] == name
        assert check_repository(saved) == []


@pytest.mark.parametrize("saved", ["version_3/updated"], indirect=True)
def test_check_names_the_folder_that_git_has_dropped(saved):
    (saved / "ensemble/2").rmdir()
    assert "Create ensemble/2, with a file such as .gitkeep" in str(check_repository(saved))


@pytest.mark.parametrize("saved", ["version_3/matte"], indirect=True)
def test_weights_that_lie_in_a_folder_can_be_updated(saved, tmp_path):
    weights = (saved / "infer/1/model.onnx").rename(tmp_path / "weights.onnx")
    (saved / "infer/1/model.onnx").mkdir()
    shutil.copyfile(weights, saved / "infer/1/model.onnx/model.onnx")
    assert main(["update", str(saved), f"--onnx={touched(weights)}"]) == 0
    assert_same_bytes(saved, tmp_path / "now.jsonl")


@pytest.mark.server
@pytest.mark.parametrize("saved", SAVED, indirect=True)
@pytest.mark.few(
    "version_1/yolo-segmentation",
    "version_2/fixed-batch",
    "version_3/hook-batch-cpu",
    "version_3/hook-confidence",
    "version_3/updated-gpu",
)
def test_the_real_server_gives_the_same_answer(saved):
    name = entry_model(saved)
    with Sides(saved) as sides:
        for expected, parameters in results_of(saved):
            document = sides.named("grpc")[name].predict(FIRST, parameters=parameters)
            line = json.dumps(
                {"source": FIRST, **document}, separators=(",", ":"), ensure_ascii=False
            )
            assert f"{line}\n".encode() == expected
        with gateway_to(sides.server.address("grpc")) as url:
            (told,) = [model for model in curl(f"{url}/models").json if model["name"] == name]
    assert told["task"] == document["task"] and "include_class_id" in told["parameters"]
    places = ("post_v2", "ensemble/2", "post", "detect_post", "ensemble")
    files = [file for place in places for file in saved.glob(f"{place}/labels.txt")]
    names = files[0].read_text().splitlines() if files else []
    assert told["labels"] == (["cat", "dog"] if saved.name == "hook-confidence" else names)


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
