"""What NVIDIA's ONNX Runtime backend does, and warm-up, in `new`, `check` and the stand-in."""

import shutil
import struct

import onnx
import onnx.parser
import pytest

from tests.new.creating import create_for, faults, new, parameters
from tests.support.data import PHOTOS
from tests.support.sides import Sides
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model._local.server.process import ServerError
from triton_python_model._repository.check.repository import check_repository

PHOTO = PHOTOS / "chelsea.jpg"


def round_graph(tmp_path, outputs, body):
    graph = f"g (float[1,3,8,8] x) => ({outputs}) {{ {body} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    onnx.save(model, tmp_path / "n.onnx")
    return new(tmp_path / "made", "--onnx", tmp_path / "n.onnx", "--task=unspecified")


@pytest.fixture
def odd(tmp_path):
    """With a scalar and a sequence."""
    body = "top = ReduceMax<keepdims = 0>(x) parts = SequenceConstruct(x)"
    return round_graph(tmp_path, "float top, seq(float[1,3,8,8]) parts", body)


def test_a_sequence_is_left_out_and_a_scalar_has_dims_of_1(odd, tmp_path):
    (output,) = ModelFolder.read(odd / "infer").config["output"]
    assert (output["name"], output["dims"], "reshape" in output) == ("top", [1], False)
    assert faults(odd) == []
    shutil.copyfile(tmp_path / "n.onnx", odd / "infer/1/model.onnx")
    (fault,) = faults(odd)
    assert fault.level == "error" and "output 'parts' is not a tensor" in fault.message


@pytest.mark.server
def test_the_stand_in_serves_the_scalar_and_refuses_the_sequence(odd, tmp_path):
    with Sides(odd) as sides:
        assert "'shape': [1]" in str(sides.named("grpc")["ensemble"].predict(PHOTO))
    shutil.copyfile(tmp_path / "n.onnx", odd / "infer/1/model.onnx")
    with Sides(odd) as sides, pytest.raises(ServerError, match="'parts' is not a tensor"):
        sides.server  # noqa: B018


def test_the_network_gets_one_thread_and_check_misses_it(tmp_path):
    made = create_for(tmp_path, "image-embedding")
    assert parameters(made / "infer")["intra_op_thread_count"] == "1"
    assert "spin" not in str(check_repository(made, photos=[PHOTO]))
    config = made / "infer/config.pbtxt"
    config.write_text(config.read_text().replace("intra_op_thread_count", "other"))
    assert "threads spin" in str(check_repository(made, photos=[PHOTO]))


def test_a_network_that_fails_on_zeros_gets_no_warm_up(tmp_path):
    body = "n = NonZero(x) i = Constant<value = int64 {0}>() y = Gather<axis = 1>(n, i)"
    made = round_graph(tmp_path, "int64[4] y", body)
    assert ModelFolder.read(made / "infer").config["model_warmup"] == []
    assert parameters(made / "pre")["warm_up_at_load"] == "true"


IMAGE = 'inputs { key: "image" value { data_type: TYPE_STRING dims: [1] %s } }'
ZEROS = 'inputs { key: "%s" value { data_type: TYPE_FP32 dims: %s zero_data: true } }'


@pytest.mark.parametrize(
    ("model", "inputs", "cause"),
    [
        ("pre", IMAGE % 'input_data_file: "prefixed"', None),
        ("pre", IMAGE % "zero_data: true", "the file is empty"),
        ("pre", IMAGE % 'input_data_file: "bare"', "must have each file's length before it"),
        ("pre", IMAGE % 'input_data_file: "missing"', "No such file"),
        ("post", ZEROS % ("vector", [2]) + ZEROS % ("geometry", [8]), "geometry"),
        ("infer", ZEROS % ("images", [1, 3, 32, 32]), "with shape [1, 3, 64, 64]"),
        ("ensemble", IMAGE % 'input_data_file: "prefixed"', "neither an ensemble"),
    ],
)
def test_check_sends_each_warm_up(tmp_path, model, inputs, cause):
    folder = create_for(tmp_path, "image-embedding") / model
    (folder / "warmup").mkdir()
    (folder / "warmup/bare").write_bytes(data := PHOTO.read_bytes())
    (folder / "warmup/prefixed").write_bytes(struct.pack("<I", len(data)) + data)
    with (folder / "config.pbtxt").open("a") as config:
        config.write(f'model_warmup {{ name: "own" batch_size: 1 {inputs} }}')
    found = [(f.level, f.model, cause in f.message) for f in faults(folder.parent)]
    assert found == [("error", model, True)] * bool(cause)


def test_check_holds_the_dockerfile_to_the_models(tmp_path):
    made = create_for(tmp_path, "image-embedding")
    (made / "ensemble").rename(made / "by_hand")
    assert list(map(str, faults(made))) == [
        "warning: by_hand: the Dockerfile does not copy it into the image.",
        "warning: ensemble: the Dockerfile copies it, but it is not here.",
    ]
