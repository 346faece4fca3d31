"""`triton-model check` on repositories that each have one fault."""

import shutil

import pytest

from tests.support import echo
from tests.support.models import command, config, write_model
from tests.support.networks import constant_network, yolo_head
from tests.support.sides import Sides, caught
from triton_python_model import core
from triton_python_model._cli import main
from triton_python_model._local.server.mirror import Mirror
from triton_python_model._local.server.process import ServerError
from triton_python_model._repository.check.repository import check_repository
from triton_python_model.backend.loading import trial_inputs

ENSEMBLE, PRE, INFER, POST = (
    f"{name}/config.pbtxt" for name in ("ensemble", "pre", "infer", "post")
)
HOOK = "post/1/model.py"
# The file, the text to replace (None deletes the file), its replacement, and what check must say.
FAULTS = {
    "config syntax": (POST, "max_batch_size: 1", "max_batch_size 1", "post/config.pbtxt:2:"),
    "unknown field": (PRE, "max_batch_size", "max_batch", "pre/config.pbtxt:2:"),
    "byte order mark": (PRE, "backend", "\ufeffbackend", "Save it as plain UTF-8"),
    "python syntax": (HOOK, "pass", "def f(:", "post/1/model.py:5: SyntaxError"),
    "import error": (
        HOOK,
        "from triton_",
        "import no_such\nfrom triton_",
        "post/1/model.py:1: ModuleNotFoundError",
    ),
    "class name": (
        HOOK,
        "class TritonPythonModel",
        "class Model",
        "a class named TritonPythonModel",
    ),
    "hook fails": (HOOK, "pass", "def post_process_per_image(s, i): i[9]", "post/1/model.py:5: "),
    "hook result": (
        HOOK,
        "pass",
        "def post_process_per_image(s, i): return 1",
        "Return Detections",
    ),
    "no version": ("ensemble/1", None, None, "Create ensemble/1"),
    "no model.py": (HOOK, None, None, "post/1/model.py is missing"),
    "no onnx file": ("infer/1/model.onnx", None, None, "infer/1/model.onnx is missing"),
    "no step": ("pre", None, None, "there is no model 'pre'"),
    "name": (PRE, "backend", 'name: "other"\nbackend', "Make it 'pre'"),
    "no label file": (
        POST,
        '"task_output"',
        '"task_output" label_filename: "a.txt"',
        "'a.txt' is missing",
    ),
    "label count": ("post/labels.txt", "dog", "dog\ncow", "has 3 labels, but the network has 2"),
    "not produced": (
        ENSEMBLE,
        'key: "images" value: "pixels"',
        'key: "images" value: "pix"',
        "nothing produces the tensor 'pix'",
    ),
    "not fed": (
        ENSEMBLE,
        'input_map { key: "geometry" value: "geometry" }',
        "",
        "nothing feeds the input 'geometry'",
    ),
    "map key": (ENSEMBLE, 'key: "images"', 'key: "image"', "'infer' has no input 'image'"),
    "step type": (
        PRE,
        '"pixels" data_type: TYPE_FP32',
        '"pixels" data_type: TYPE_FP16',
        "the same type and dims",
    ),
    "step dims": (PRE, "[3, 64, 64]", "[3, 32, 32]", "the same type and dims"),
    "step batch": (
        ENSEMBLE,
        "max_batch_size: 1",
        "max_batch_size: 4",
        "Lower the one or raise the other",
    ),
    "onnx name": (INFER, '"output0"', '"output1"', "the ONNX file has no output 'output1'"),
    "onnx type": (INFER, "TYPE_FP32", "TYPE_FP64", "is TYPE_FP32 in the ONNX file"),
    "onnx dims": (INFER, "[1, 6, 84]", "[1, 6, 85]", "Use dims [1, 6, 84]"),
    "onnx batch": (INFER, "max_batch_size: 0", "max_batch_size: 2", "Set max_batch_size: 0"),
    "zero size": (POST, "dims: [8]", "dims: [0]", "Use -1 for any size"),
    "task outputs": (POST, "TYPE_STRING", "TYPE_FP32", "must be TYPE_STRING with dims [1]"),
    "bad parameter": (
        POST,
        "input {",
        'parameters { key: "iou" value { string_value: "2" } }\ninput {',
        "from 0 to 1",
    ),
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    root = tmp_path_factory.mktemp("check")
    onnx = constant_network(
        root / "y.onnx", {"output0": yolo_head()}, metadata={"names": "['cat', 'dog']"}
    )
    assert main(["new", str(root / "sound"), "--onnx", str(onnx), "--assume"]) == 0
    return root / "sound"


def edit(repository, name, old, new):
    path = repository / name
    if old is None:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    else:
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1), encoding="utf-8")


@pytest.fixture
def repository(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "copy")


@pytest.mark.slow
def test_a_sound_repository_passes(sound):
    run = command("check", sound)
    assert (run.returncode, run.stdout) == (0, f"{sound}: errors: 0, warnings: 0\n")
    constant, assumed, last = run.stderr.splitlines()
    assert constant.startswith("note: ensemble: its network gives the same for all of our photos.")
    assert assumed.startswith("note: pre: nothing has verified resize, ")
    assert last == f"The core in use: {core.IN_USE}."


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found(repository, fault):
    *change, message = FAULTS[fault]
    edit(repository, *change)
    errors = [str(finding) for finding in check_repository(repository) if not finding.is_warning]
    assert any(message in error for error in errors), errors


@pytest.mark.server
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.few("hook fails", "no step", "onnx dims")
def test_the_real_server_fails_on_it_too(repository, fault, monkeypatch):
    edit(repository, *FAULTS[fault][:3])
    monkeypatch.setattr(Mirror, "_own_files", lambda *_: {})
    with Sides(repository) as sides:
        if fault in ("hook fails", "hook result"):
            model = sides.named("grpc")["ensemble"]
            assert caught(model.infer, trial_inputs(model._config)).code == "INTERNAL"
        else:
            with pytest.raises(ServerError):
                sides.server  # noqa: B018


@pytest.mark.slow
def test_all_faults_are_reported_at_once(repository):
    chosen = [
        "python syntax",
        "no label file",
        "onnx dims",
        "not produced",
        "step type",
        "no version",
    ]
    for fault in chosen:
        edit(repository, *FAULTS[fault][:3])
    run = command("check", repository)
    assert run.returncode == 1
    assert [fault for fault in chosen if FAULTS[fault][3] not in run.stdout] == []
    assert "Traceback" not in run.stdout + run.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ((ENSEMBLE, "input {", "response_cache { enable: true }\ninput {"), "response cache"),
        ((POST, '"strict_config"', '"team"'), "nothing here reads"),
        (
            (INFER, '"onnxruntime_onnx"', '"tensorrt_plan" default_model_filename: "model.onnx"'),
            "not checked further",
        ),
    ],
)
def test_warnings_do_not_fail(repository, change, message):
    edit(repository, *change)
    (finding,) = check_repository(repository)
    assert finding.is_warning
    assert message in finding.message


def test_a_hidden_folder_gets_a_warning(repository):
    (repository / ".git").mkdir()
    (finding,) = check_repository(repository)
    assert (finding.model, finding.is_warning) == (".git", True)


def test_an_image_array_of_any_shape_passes(tmp_path):
    image, pixels = {"image": ("UINT8", [-1, -1, -1])}, {"pixels": ("FP32", [3, 8, 8])}
    write_model(tmp_path / "pre", config(image, pixels, input_layout="hwc"), echo.PRE)
    assert check_repository(tmp_path) == []


def test_a_syntax_error_in_a_module_that_is_imported_late(repository):
    (repository / "post" / "1" / "late.py").write_text("\n\nx = (")
    assert "post/1/late.py:3: SyntaxError" in str(check_repository(repository)[0])
