"""The same models must load, and the same fail, in process and on the real server."""

import json
import textwrap
import urllib.request

import numpy as np
import pytest

from tests.support.models import config, ensemble, write_model
from tests.support.networks import constant_network
from triton_python_model.errors import ConfigError, InferenceError

SERVER_OPTIONS = {"arguments": ["--exit-on-error=false"]}
X, Y = {"x": ("FP32", [1])}, {"y": ("FP32", [1])}
PLAIN = config(X, Y, batch=2)
BASE = """
import abc, json
import numpy as np
import triton_python_backend_utils as pb

X = {"name": "x", "data_type": "TYPE_FP32", "dims": [1]}
Y = {**X, "name": "y"}

class Base(abc.ABC):
    marks = 0

    def execute(self, requests):
        y = pb.Tensor("y", np.float32([[self.marks]]))
        return [pb.InferenceResponse([y]) for _ in requests]
"""


def model(body="pass"):
    return f"{BASE}\nclass TritonPythonModel(Base):\n{textwrap.indent(body, '    ')}\n"


def completing(*lines, decorator="@classmethod", result="c"):
    body = "".join(f"    {line}\n" for line in lines)
    arguments = "c" if decorator == "@staticmethod" else "cls, c"
    return model(f"{decorator}\ndef auto_complete_config({arguments}):\n{body}    return {result}")


ADD = ("c.add_input(X)", "c.add_output(Y)", "c.set_max_batch_size(8)")
EDITS = (
    'c.as_dict()["output"][0]["label_filename"] = "names.txt"',
    'c.as_dict()["parameters"]["a"] = {"string_value": "b"}',
)
STEP = {"x": "x"}, {"y": "y"}
LOADS = {
    "inherited": (PLAIN, model()),
    "no_execute": (PLAIN, "class TritonPythonModel: pass"),
    "no_config": (None, completing(*ADD, "cls.marks += 1")),
    "static": (None, completing(*ADD, "c.set_dynamic_batching()", decorator="@staticmethod")),
    "raised_batch": (PLAIN, completing("c.set_max_batch_size(8)")),
    "edited": (PLAIN, completing(*EDITS)),
    "labels_in_version": (PLAIN.replace('"y"', '"y" label_filename: "1/model.py"'), model()),
    "windows_lines": (PLAIN.replace("\n", "\r\n"), model()),
    "completed_step": (ensemble(X, Y, ("no_config", *STEP)), None),
}
FAILS = {
    "annotation": (PLAIN, model("def f(self, r: pb.InferenceRequest): pass")),
    "abstract": (PLAIN, model("@abc.abstractmethod\ndef hook(self): pass")),
    "initialize": (PLAIN, model("def initialize(self, args): raise KeyError('boom')")),
    "no_class": (PLAIN, "x = 1"),
    "instance_method": (PLAIN, completing(decorator="")),
    "returns_none": (PLAIN, completing(result="None")),
    "add_label": (None, completing(ADD[0], 'c.add_output({**Y, "label_filename": "names.txt"})')),
    "add_ragged": (None, completing('c.add_input({**X, "allow_ragged_batch": True})', ADD[1])),
    "contradiction": (PLAIN, completing('c.add_input({**X, "dims": [2]})')),
    "lowered_batch": (config(X, Y, batch=16), completing("c.set_max_batch_size(8)")),
    "missing_labels": (PLAIN.replace('"y"', '"y" label_filename: "model.py"'), model()),
    "two_schedulers": (ensemble(X, Y, ("inherited", *STEP), batch=2) + "dynamic_batching {}", None),
    "step_type": (ensemble(X, {"y": ("INT32", [1])}, ("inherited", *STEP), batch=2), None),
    "step_batch": (ensemble(X, Y, ("inherited", *STEP), batch=4), None),
    "step_version": (
        ensemble(X, Y, ("inherited", *STEP), batch=2).replace("model_version: -1", ""),
        None,
    ),
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("loading")
    for name, (text, source) in (LOADS | FAILS).items():
        write_model(root / name, text, source, names=["cat"])
    for name, batch in (("bare_onnx", "batch"), ("fixed_onnx", 1)):
        file = write_model(root / name, None) / "1" / "model.onnx"
        constant_network(file, {"y": np.float32([[1, 2]])}, shape=(batch, 3, 4, 4))
    return root


@pytest.mark.parametrize("name", sorted(LOADS.keys() - {"no_execute"}))
def test_loads_and_answers(side, name):
    # A mark left on the class by auto_complete_config does not reach the instance.
    assert side[name].infer({"x": [[1]]})["y"].tolist() == [[0]]


def test_a_model_without_execute_loads_but_fails(side):
    with pytest.raises(InferenceError) as caught:
        side["no_execute"].infer({"x": [[1]]})
    assert caught.value.code == "INTERNAL"


@pytest.mark.parametrize("name", FAILS)
def test_fails_in_process(sides, name):
    with pytest.raises(ConfigError):
        sides.named("fake")[name]


@pytest.mark.server
def test_fails_on_the_server(sides):
    url = f"http://{sides.server.address('http')}/v2/repository/index"
    with urllib.request.urlopen(url, data=b"{}") as reply:
        ready = {entry["name"] for entry in json.load(reply) if entry.get("state") == "READY"}
    assert ready == {*LOADS, "bare_onnx", "fixed_onnx"}


def test_what_auto_complete_can_change(side):
    def filled(name):
        return side[name]._config

    assert filled("no_config").raw["backend"] == "python"
    assert "dynamic_batching" not in filled("no_config").raw
    assert filled("static").raw["dynamic_batching"]["preferred_batch_size"] == [8]
    assert filled("raised_batch").max_batch_size == 8
    assert filled("edited").outputs["y"].label_filename == "names.txt"
    assert filled("edited").parameters == {}


@pytest.mark.parametrize(("name", "batch"), [("bare_onnx", 2), ("fixed_onnx", 1)])
def test_an_onnx_model_needs_no_config(side, name, batch):
    outputs = side[name].infer({"images": np.zeros((batch, 3, 4, 4), np.float32)})
    assert outputs["y"].tolist() == [[1, 2]] * batch
