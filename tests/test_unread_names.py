"""A name that nothing reads is refused, in a config and in a request."""

import json

import numpy as np
import pytest

from tests.new.creating import create, faults, new
from tests.support.commands import start
from tests.support.data import PHOTOS
from tests.support.gateways import curl, gateway_to
from tests.support.networks import constant_network, yolo_head
from tests.support.sides import Sides
from triton_python_model._cli import main
from triton_python_model.errors import ConfigError, InferenceError, InvalidInputError
from triton_python_model.testing import load_model

PHOTO = str(PHOTOS / "chelsea.jpg")
HOOK = """def post_process_per_image(self, inputs, context):
        {}
        return super().post_process_per_image(inputs, context)"""


def add_key(folder, key, *, as_stored=False):
    text = (folder / "config.pbtxt").read_text()
    if as_stored:
        text = "".join(line for line in text.splitlines(True) if "strict_config" not in line)
    line = f'parameters {{ key: "{key}" value {{ string_value: "1" }} }}\n'
    (folder / "config.pbtxt").write_text(text + line)


def add_code(folder, code):
    file = folder / "1/model.py"
    file.write_text(file.read_text().replace("pass", code))


@pytest.mark.parametrize("as_stored", [False, True])
@pytest.mark.parametrize("layout", [[], ["--device=cpu"]])
@pytest.mark.parametrize(
    ("step", "key", "meant"),
    [
        ("pre", "divideby", "divide_by"),
        ("pre", "color_order", "channel_order"),
        ("post", "conf_threshold", "confidence"),
        ("post", "iou_thres", "iou"),
        ("post", "max_det", "max_detections"),
    ],
)
def test_a_near_miss_in_a_config_stops_the_load(step, key, meant, layout, as_stored, tmp_path):
    made = create(tmp_path, {"y": yolo_head()}, *layout)
    add_key(made / ("ensemble" if layout else step), key, as_stored=as_stored)
    with pytest.raises(ConfigError, match=f"parameter '{key}'. Did you mean '{meant}'"):
        load_model(made / "ensemble")


@pytest.mark.parametrize("key", ["team", "model_owner", "num_classes", "mean_latency", "version"])
def test_another_key_stops_a_new_model_and_is_reported_for_a_stored_one(key, tmp_path):
    made = create(tmp_path, {"y": yolo_head()})
    add_code(made / "post", "confidence = 0.3")  # A value is no code.
    add_key(made / "post", key)
    with pytest.raises(ConfigError, match=f"nothing reads the config parameter '{key}'.*agnostic"):
        load_model(made / "ensemble")
    add_key(made / "pre", key, as_stored=True)
    add_key(made / "post", "metadata", as_stored=True)
    load_model(made / "ensemble").close()
    assert list(map(str, faults(made))) == [
        f"warning: {step}: nothing here reads the parameter {key!r}." for step in ("post", "pre")
    ]


def test_a_hook_may_read_any_key_but_a_near_miss_must_be_in_its_code(tmp_path):
    made = create(tmp_path, {"y": yolo_head()})
    add_code(made / "post", HOOK.format("context.parameters['conf_threshold']"))
    for key in ("conf_threshold", "team"):
        add_key(made / "post", key)
    load_model(made / "ensemble").close()
    add_key(made / "post", "max_det")
    with pytest.raises(ConfigError, match="'max_det'"):
        load_model(made / "ensemble")


@pytest.mark.server
def test_the_real_server_names_the_key(tmp_path):
    made = create(tmp_path, {"y": yolo_head()})
    add_key(made / "pre", "team")
    with (
        pytest.raises(Exception, match="nothing reads the config parameter 'team'"),
        Sides(made) as sides,
    ):
        sides.named("grpc")["ensemble"].predict(PHOTO)


def crowd(count):
    """A head with so many objects, far apart, at 0.9."""
    head = np.zeros((1, 6, 8400), np.float32)
    y, x = np.divmod(np.arange(count), 25)
    head[0, :5, :count] = [x * 24 + 12, y * 20 + 120, [9] * count, [9] * count, [0.9] * count]
    return head


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unread")
    models, metadata = folder / "models", {"task": "detect", "names": "['cat', 'dog']"}
    yolo = constant_network(folder / "yolo.onnx", {"y": yolo_head()}, metadata=metadata)
    new(models, "--onnx", yolo, "--name=detect")
    for name, line in (
        ("named", "context.parameters.get('min_score')"),
        ("any", "dict(context.parameters)"),
    ):
        new(models, "--onnx", yolo, "--name", name, "--device=cpu")
        add_code(models / name, HOOK.format(line))
    add_code(
        models / "detect_pre",
        "from triton_python_model import Parameter\n    blur = Parameter(int, 0)",
    )
    logits = constant_network(folder / "kind.onnx", {"logits": np.float32([[-1, 3, 2]])})
    new(models, "--onnx", logits, "--name=kind", "--device=cpu")
    new(models, "--cascade", "detect", "kind", "--name=both")
    many = constant_network(
        folder / "many.onnx", {"y": crowd(500)}, shape=(1, 3, 640, 640), metadata=metadata
    )
    new(models, "--onnx", many, "--name=many", "--device=cpu")
    new(models, "--tiled=many", "--set=tile_size=300")
    return models


REFUSED = [
    ("detect", "min_score", "Did you mean 'confidence'"),
    ("detect", "conf", "Did you mean 'confidence'"),
    ("detect", "colour", "A request can set agnostic, blur, class_confidence, classes, confidence"),
    ("detect", "resize", "belongs in config.pbtxt"),
    ("kind", "max_detections", "A request can set include_class_id, top_k"),
    ("named", "conf", "min_score"),
    ("both", "crop_classes", "belongs in config.pbtxt"),
    ("both", "top_k", "kind.top_k"),
    ("both", "kind.topk", "Did you mean 'kind.top_k'"),
    ("tiled", "tile_size", "max_detections"),
]
TAKEN = [
    ("detect", "Blur"),
    ("named", "min_score"),
    ("any", "conf"),
    ("both", "blur"),
    ("tiled", "iou"),
]


def test_the_commands_refuse_a_parameter_that_would_be_ignored(side, repository, capfd):
    for model, name, advice in REFUSED:
        assert main([*map(str, start(side, repository, model)), PHOTO, f"-p{name}=1"]) == 1
        printed = capfd.readouterr()
        assert printed.out == "" and f"would ignore the parameter {name!r}" in printed.err
        assert advice in printed.err
    for model, name in TAKEN:
        assert main([*map(str, start(side, repository, model)), PHOTO, f"-p{name}=1"]) == 0


def test_so_do_the_client_and_the_gateway(real, sides):
    with gateway_to(sides.server.address("grpc")) as url:
        for model, name, advice in REFUSED:
            with pytest.raises(InvalidInputError, match=advice):
                real[model].predict(PHOTO, parameters={name: 1})
            reply = curl(f"{url}/models/{model}?{name}=1", "-F", f"file=@{PHOTO}")
            assert reply.status == 400 and advice in reply.json["error"]
        for model, name in TAKEN:
            assert real[model].predict(PHOTO, parameters={name: 1})["task"] == "TASK_DETECTION"
            assert curl(f"{url}/models/{model}?{name}=1", "-F", f"file=@{PHOTO}").status == 200


def test_a_cascades_request_reaches_its_second_model(side):
    (entry,) = side["both"].predict(PHOTO, parameters={"Kind.top_k": 2})["task_outputs"]
    (found,) = entry["detection"]["objects"]
    ranking = found["attributes"]["kind"]["classification"]["top_k"]
    assert [item["category"] for item in ranking] == ["1", "2"]
    with pytest.raises((InferenceError, InvalidInputError), match="'top_k' must be"):
        side["both"].predict(PHOTO, parameters={"kind.top_k": 0})


@pytest.mark.parametrize(
    ("model", "limit", "is_truncated"),
    [("many", 300, True), ("many", 499, True), ("many", 500, False), ("tiled", 20, True)],
)
def test_an_answer_says_when_max_detections_dropped_objects(model, limit, is_truncated, side):
    (entry,) = side[model].predict(PHOTO, parameters={"max_detections": limit})["task_outputs"]
    assert entry["detection"].get("truncated") is (is_truncated or None)
    assert model == "tiled" or len(entry["detection"]["objects"]) == limit


def test_the_commands_say_so_too(side, repository, capfd):
    assert main([*map(str, start(side, repository, "many")), PHOTO]) == 0
    printed = capfd.readouterr()
    assert json.loads(printed.out)["task_outputs"][0]["detection"]["truncated"] is True
    assert "chelsea.jpg: more objects were found than max_detections allows" in printed.err
