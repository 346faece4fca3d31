"""`new --uint8` gives the same answers as `new` without it."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.new.creating import faults, new, parameters
from tests.support.data import DATA, EXAMPLES, PHOTOS
from tests.support.networks import constant_network, yolo_head
from tests.support.sides import Sides
from tests.zoo.stand_in import write_export
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.formats import parse_document
from triton_python_model.testing import assert_documents_close, load_model
from zoo.recording import Recording

FILES = sorted(PHOTOS.glob("*.jpg"))
SIDES = ["fake", pytest.param("grpc", marks=pytest.mark.server)]
UNEVEN = {
    "resize": "letterbox",
    "pad_value": "10,20,30",
    "channel_order": "bgr",
    "divide_by": "127.5",
    "mean": "0.1,0.5,0.9",
    "std": "0.2,0.3,0.7",
}


def as_flags(settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


def echo(path, shape, kind=TensorProto.FLOAT, opset=17, ir_version=8, extra=None, **saving):
    """Gives its input, as the first operator sees it, times weights of 1."""
    weights = numpy_helper.from_array(
        np.ones(shape[-1] if shape[-1] != "w" else 1, np.float32), "k"
    )
    nodes = [
        helper.make_node("Cast", ["x"], [extra or "floats"], to=TensorProto.FLOAT),
        helper.make_node("Mul", [extra or "floats", "k"], ["y"]),
    ]
    inputs = [helper.make_tensor_value_info("x", kind, shape)]
    if ir_version < 4:
        inputs.insert(0, helper.make_tensor_value_info("k", TensorProto.FLOAT, weights.dims))
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, "echo", inputs, [output], [weights])
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, ir_version=ir_version, opset_imports=opsets)
    helper.set_model_props(model, {"author": "someone"})
    onnx.save(model, path, **saving)
    return path


def both(tmp_path, file, *flags):
    before = file.read_bytes()
    made = [
        new(tmp_path / name, "--onnx", file, *flags, *more)
        for name, more in (("floats", []), ("bytes", ["--uint8"]))
    ]
    assert (faults(made[1]), file.read_bytes()) == ([], before)
    assert ModelFolder.read(made[1] / "pre").config["output"][0]["data_type"] == "TYPE_UINT8"
    return made


def answer(repository, side="fake", **parameters):
    with Sides(repository) as sides:
        return sides.named(side)["ensemble"].predict(FILES, parameters=parameters)


EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
ECHOES = {
    "channels first": ((1, 3, 12, 16), {}, UNEVEN),
    "channels last": ((1, 12, 16, 3), {}, UNEVEN),
    "no batch axis": ((3, 12, 16), {}, UNEVEN),
    "no batch axis, channels last": ((12, 16, 3), {}, UNEVEN),
    "a fixed batch": ((3, 3, 12, 16), {}, UNEVEN),
    "free sizes": (("n", 3, "h", "w"), {}, UNEVEN | {"size": "12,16"}),
    "sizes that vary": (("n", 3, "h", "w"), {}, {"resize": "shortest_edge", "size": 8}),
    "a height of 3": ((1, 3, 3, 16), {}, UNEVEN | {"layout": "chw"}),
    "grey": ((1, 1, 12, 16), {}, {"mean": 0.5, "std": 0.25, "channel_order": "bgr"}),
    "only a cast": ((1, 12, 16, 3), {}, {"divide_by": 1}),
    "old": ((1, 3, 12, 16), {"opset": 7, "ir_version": 3}, UNEVEN),
    "external weights": ((1, 3, 12, 16), EXTERNAL, UNEVEN),
    "the new name is taken": ((1, 3, 12, 16), {"extra": "x_uint8"}, UNEVEN),
    "a new node's name is taken": ((1, 3, 12, 16), {"extra": "x_uint8/0"}, UNEVEN),
}


@pytest.mark.parametrize("case", ECHOES)
def test_the_network_sees_the_same_values(tmp_path, case):
    shape, options, settings = ECHOES[case]
    file = echo(tmp_path / "n.onnx", shape, **options)
    plain, edited = both(tmp_path, file, "--task", "unspecified", *as_flags(settings))
    assert answer(edited) == answer(plain)
    onnx.checker.check_model(edited / "infer/1/model.onnx", full_check=True)
    assert onnx.load(edited / "infer/1/model.onnx").metadata_props[0].value == "someone"


def test_a_half_precision_network_sees_them_to_within_its_rounding(tmp_path):
    file = echo(tmp_path / "n.onnx", (1, 3, 12, 16), TensorProto.FLOAT16)
    made = both(tmp_path, file, "--task", "unspecified", *as_flags(UNEVEN))
    plain, edited = ([r.arrays["output"] for r in parse_document(answer(each))] for each in made)
    # On a CPU, ONNX Runtime may skip a cast to FP16 and back.
    np.testing.assert_allclose(edited, plain, rtol=2**-10)


@pytest.mark.parametrize("name", ["hf-detr-mask", "rtdetr-with-sizes", "tv-faster-rcnn"])
def test_other_inputs_stay(tmp_path, name):
    plain, edited = both(tmp_path, write_export(Recording.load(name), tmp_path))
    inputs = [ModelFolder.read(made / "infer").config["input"] for made in (plain, edited)]
    assert inputs[0][1:] == inputs[1][1:]
    assert answer(edited) == answer(plain)


@pytest.mark.data
@pytest.mark.parametrize("side", SIDES)
def test_yolox_finds_the_same_objects(tmp_path, side):
    plain, edited = both(tmp_path, DATA / "models" / "yolox_nano.onnx")
    expected = answer(plain, confidence=0.001)
    assert all(len(found) for found in parse_document(expected))
    assert_documents_close(answer(edited, side, confidence=0.001), expected, tolerance=0, pixels=0)


@pytest.mark.weights
@pytest.mark.parametrize("side", SIDES)
@pytest.mark.few("fake")
def test_resnet_gives_the_same_scores(tmp_path, side):
    plain, edited = both(tmp_path, EXAMPLES / "classification/infer/1/model.onnx")
    assert parameters(plain / "pre")["mean"] == "0.485,0.456,0.406"
    assert_documents_close(answer(edited, side, top_k=5), answer(plain, top_k=5), tolerance=0)


def test_it_is_not_offered_to_a_client_that_sends_floats(tmp_path, capsys):
    file = constant_network(tmp_path / "n.onnx", {"y": yolo_head()})
    plain, edited = both(tmp_path, file, "--preset", "yolo-detection")
    moved = "channel_order=rgb divide_by=255 mean=0 std=1"
    assert list(parameters(plain / "infer")) == ["intra_op_thread_count", "metadata"]
    assert parameters(edited / "infer") == {
        "intra_op_thread_count": "1",
        "preprocessing_in_graph": moved,
    }
    assert f"The graph takes UINT8 pixels, and has {moved}" in capsys.readouterr().out


def test_pipelines_can_call_it(tmp_path):
    file = constant_network(tmp_path / "n.onnx", {"y": yolo_head()})
    made = new(tmp_path / "made", "--onnx", file, "--preset", "yolo-detection", "--uint8")
    assert parameters(new(made, "--tiled", "ensemble") / "tiled")["tile_size"] == "64,64"
    with load_model(made / "tiled") as model:
        assert len(parse_document(model.predict(np.zeros((64, 64, 3), np.uint8)))[0]) == 1


def test_a_network_that_takes_uint8_is_copied_as_it_is(tmp_path, capsys):
    file = echo(tmp_path / "n.onnx", (1, 3, 12, 16), TensorProto.UINT8)
    _, edited = both(tmp_path, file, "--task", "unspecified")
    assert (edited / "infer/1/model.onnx").read_bytes() == file.read_bytes()
    assert "--uint8 changes nothing" in capsys.readouterr().out


@pytest.mark.parametrize("source", ["--onnx=1/model.onnx", "--config=config.pbtxt"])
def test_an_edited_network_is_not_prepared_twice(tmp_path, monkeypatch, source):
    _, edited = both(tmp_path, echo(tmp_path / "n.onnx", (1, 3, 12, 16)), "--task", "unspecified")
    monkeypatch.chdir(edited / "infer")
    with pytest.raises(ConfigError, match=r"written by --uint8.*Give the original"):
        new(tmp_path / "again", source, "--task", "unspecified")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("mean=1,2", "one for each of the 3"),
        ("std=0", "must not be 0"),
        ("divide_by=nan", "must be a number"),
        ("channel_order=brg", "one of rgb, bgr"),
    ],
)
def test_a_bad_setting_is_still_refused(tmp_path, setting, message):
    file = echo(tmp_path / "n.onnx", (1, 3, 12, 16))
    with pytest.raises(ConfigError, match=message):
        new(tmp_path / "made", "--onnx", file, "--task=unspecified", "--uint8", "--set", setting)
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    "flags",
    [
        ["--config", "config.pbtxt"],
        ["--tiled", "a"],
        ["--cascade", "a", "b"],
        ["--onnx", "a.onnx", "--onnx", "b.onnx"],
        ["--onnx", "a.onnx", "--preset", "paddle-ocr"],
    ],
)
def test_it_is_refused_where_it_cannot_apply(tmp_path, flags):
    with pytest.raises(InvalidInputError, match="--uint8 edits the graph of one --onnx network"):
        new(tmp_path, *flags, "--uint8")
