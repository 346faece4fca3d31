"""What NVIDIA's container loads or refuses, where a run in this process would not show it."""

import shutil
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.new.creating import create, new
from tests.support.data import PHOTOS
from tests.support.models import COMMAND, command, config, write_model
from tests.support.networks import constant_network, yolo_head
from tests.support.sides import Sides
from triton_python_model._local.server.process import ServerError
from triton_python_model._repository.check.repository import check_repository
from triton_python_model.errors import ConfigError

ONNX = 'backend: "onnxruntime"'
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 99999\n"
VECTORS = {"x": ("FP32", [2])}, {"y": ("FP32", [2])}
PYTHON_MODEL = """
import triton_python_backend_utils as pb_utils
{early}

class TritonPythonModel:
    def execute(self, requests):
        {late}
        x = pb_utils.get_input_tensor_by_name(requests[0], "x").as_numpy()
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", x)])]
"""


def findings(repository):
    return [str(finding) for finding in check_repository(repository)]


def with_free_rows(tmp_path, dims):
    """The file has the input [1, 3, h, w] and the output [objects, 2]."""
    text = config({"images": ("FP32", [1, 3, 8, 8])}, {"y": ("FP32", dims)}, batch=0, first=ONNX)
    file = write_model(tmp_path / "models" / "net", text) / "1" / "model.onnx"
    constant_network(file, {"y": np.float32([[1, 2]])}, shape=(1, 3, "h", "w"), free_rows=True)
    return tmp_path / "models"


def without_a_rank(file):
    """A classifier whose output's rank depends on the pixels, as far as ONNX Runtime can tell."""
    model = onnx.load(constant_network(file, {"logits": np.float32([[[0], [9]]])}))
    model.graph.node.extend(
        [
            helper.make_node("Greater", ["images", "images"], ["never"]),
            helper.make_node("Constant", [], ["flat"], value_ints=[-1]),
            helper.make_node("Reshape", ["never", "flat"], ["row"]),
            helper.make_node("Constant", [], ["sizes"], value_ints=[1] * 3 * 64 * 64),
            helper.make_node("Compress", ["sizes", "row"], ["nothing"], axis=0),
            helper.make_node("Constant", [], ["shape"], value_ints=[1, 2]),
            helper.make_node("Concat", ["shape", "nothing"], ["wanted"], axis=0),
            helper.make_node("Reshape", ["logits", "wanted"], ["y"]),
        ]
    )
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
    onnx.save(model, file)
    return file


def test_an_input_may_fix_a_free_size_and_an_output_may_not(tmp_path):
    assert findings(with_free_rows(tmp_path / "free", [-1, 2])) == []
    (error,) = findings(with_free_rows(tmp_path / "fixed", [1, 2]))
    assert error.startswith("error: net: NVIDIA's container would not load")
    assert error.endswith("Use dims [-1, 2].")


def test_an_output_of_unknown_rank_is_an_error(tmp_path):
    tensors = {"images": ("FP32", [1, 3, 64, 64])}, {"y": ("FP32", [-1, -1])}
    folder = write_model(tmp_path / "net", config(*tensors, batch=0, first=ONNX))
    without_a_rank(folder / "1" / "model.onnx")
    (error,) = findings(tmp_path)
    assert error.startswith("error: net:")
    assert "has no shape in the ONNX file" in error


def test_new_states_the_rank_in_its_copy(tmp_path):
    before = without_a_rank(file := tmp_path / "n.onnx").read_bytes()
    made = new(tmp_path / "made", "--onnx", file, "--preset", "softmax-classification")
    assert (findings(made), file.read_bytes()) == ([], before)
    (output,) = onnx.load(made / "infer/1/model.onnx").graph.output
    assert len(output.type.tensor_type.shape.dim) == 2


@pytest.fixture
def fixed_rows(tmp_path):
    """A repository that runs here, and not in the container."""
    outputs = {"logits": np.float32([[0, 9]])}
    made = create(tmp_path, outputs, "--preset", "softmax-classification", free_rows=True)
    file = made / "infer" / "config.pbtxt"
    file.write_text(file.read_text().replace("[-1, 2]", "[1, 2]"))
    return made


@pytest.mark.slow
def test_run_warns_of_such_dims_and_goes_on(fixed_rows):
    run = command("run", fixed_rows, PHOTOS / "rocket.jpg")
    assert (run.returncode, "TASK_CLASSIFICATION" in run.stdout) == (0, True)
    assert run.stderr.count("container would not load 'infer'") == 1


@pytest.mark.slow
@pytest.mark.server
def test_serve_warns_of_such_dims_and_goes_on(fixed_rows):
    line = [*COMMAND, "serve", str(fixed_rows), "--http-port=0", "--grpc-port=0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, text=True, **pipes) as serving:
        first_line = serving.stdout.readline()
        serving.terminate()
        _, log = serving.communicate()
    assert first_line.startswith("Ready on")
    assert "container would not load 'infer'" in log


@pytest.mark.parametrize("name", ["model.plan", "model.pt", "model.xml", "model.graphdef"])
def test_another_backends_file_needs_no_config(tmp_path, name):
    made = create(tmp_path, {"y": yolo_head()}, "--preset", "yolo-detection")
    (made / "infer" / "config.pbtxt").unlink()
    (made / "infer/1/model.onnx").rename(made / "infer/1" / name)
    (warning,) = findings(made)
    assert warning.startswith("warning: infer: not checked further")


@pytest.mark.parametrize(
    ("first", "name"),
    [
        ('backend: "pytorch"', "model.pt"),
        ('platform: "pytorch_libtorch"', "model.pt"),
        ('platform: "tensorrt_plan"', "model.plan"),
        (ONNX, "model.onnx"),
    ],
)
def test_a_networks_file_must_be_there_and_be_no_pointer(tmp_path, first, name):
    folder = write_model(tmp_path / "net", config(*VECTORS, first=first))
    assert findings(tmp_path) == [
        f"error: net: net/1/{name} is missing. Put the model's file there."
    ]
    (folder / "1" / name).write_text(POINTER)
    (error,) = findings(tmp_path)
    assert error.startswith(f"error: net: net/1/{name} is a Git LFS pointer")


@pytest.mark.parametrize(
    ("first", "name"),
    [
        ('backend: "pytorch"', "model.py"),
        ('backend: "tensorrt" cc_model_filenames { key: "8.6" value: "a.plan" }', "a.plan"),
    ],
)
def test_a_network_may_have_another_file_than_the_usual(tmp_path, first, name):
    (write_model(tmp_path / "net", config(*VECTORS, first=first)) / "1" / name).touch()
    (warning,) = findings(tmp_path)
    assert warning.startswith("warning: net: not checked further")


def test_new_names_a_pointer(tmp_path):
    (tmp_path / "n.onnx").write_text(POINTER)
    with pytest.raises(ConfigError, match="git lfs pull"):
        new(tmp_path / "made", "--onnx", tmp_path / "n.onnx")


@pytest.mark.parametrize("side", ["fake", pytest.param("http", marks=pytest.mark.server)])
def test_an_onnx_model_may_be_a_folder(tmp_path, side):
    made = create(tmp_path, {"y": yolo_head()}, "--preset", "yolo-detection")
    model = onnx.load(folder := made / "infer/1/model.onnx")
    folder.unlink()
    folder.mkdir()
    assert "infer/1/model.onnx/model.onnx is missing" in findings(made)[0]
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    assert findings(made) == []
    with Sides(made) as sides:
        assert "bounding_box" in str(sides.named(side)["ensemble"].predict(PHOTOS / "rocket.jpg"))


def python_model(repository, environment=None, early="", late=""):
    settings = {"EXECUTION_ENV_PATH": environment} if environment else {}
    source = PYTHON_MODEL.format(early=early, late=late)
    return write_model(repository / "own", config(*VECTORS, **settings), source)


@pytest.mark.parametrize("when", ["early", "late"])
def test_an_import_may_be_in_the_models_own_environment(tmp_path, when):
    lacking = {when: "import only_in_the_archive"}
    folder = python_model(tmp_path, "$$TRITON_MODEL_DIRECTORY/env.tar.gz", **lacking)
    (folder / "env.tar.gz").write_bytes(b"an archive")
    (warning,) = findings(tmp_path)
    assert warning.startswith("warning: own:")
    assert "only_in_the_archive" in warning
    shutil.rmtree(folder)
    python_model(tmp_path, **lacking)
    assert findings(tmp_path)[0].startswith("error: own:")


BROKEN_ENVIRONMENTS = {
    "is missing": lambda path: None,
    "has no bin/activate": lambda path: path.mkdir(),
    "is a Git LFS pointer": lambda path: path.write_text(POINTER),
}


@pytest.mark.parametrize("side", ["fake", pytest.param("grpc", marks=pytest.mark.server)])
@pytest.mark.parametrize("fault", BROKEN_ENVIRONMENTS)
def test_a_broken_environment_is_an_error(tmp_path, fault, side):
    folder = python_model(tmp_path, "$$TRITON_MODEL_DIRECTORY/env.tar.gz")
    BROKEN_ENVIRONMENTS[fault](folder / "env.tar.gz")
    (error,) = findings(tmp_path)
    assert error.startswith("error: own: EXECUTION_ENV_PATH")
    assert fault in error
    if side != "fake":
        with Sides(tmp_path) as sides, pytest.raises(ServerError):
            sides.server  # noqa: B018


def test_what_only_the_server_can_tell_is_a_warning(tmp_path):
    folder = python_model(tmp_path / "models", tmp_path / "on_the_server.tar.gz")
    (folder / "1" / "perhaps_unused.npz").write_text(POINTER)
    environment, pointer = findings(tmp_path / "models")
    assert environment.startswith("warning: own: EXECUTION_ENV_PATH")
    assert pointer.startswith("warning: own: own/1/perhaps_unused.npz is a Git LFS pointer")
