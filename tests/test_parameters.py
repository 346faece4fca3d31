import numpy as np
import pytest

from tests.support.models import GEOMETRY, IMAGE, config, encoded, ensemble, waits_for, write_model
from tests.support.sides import caught
from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.parameters import Parameter, ParameterResolver, Setting
from triton_python_model.presets import SoftmaxClassification
from triton_python_model.testing import load_model

SERVER_OPTIONS = {
    "header_pattern": "^header[-_]",
    "arguments": ["--cache-config=local,size=1048576"],
}
X, Y = {"x": ("FP32", [1])}, {"y": ("FP32", [2])}


class Declared:
    limit = Setting(int, 10)
    count = Parameter(int, 1, minimum=1, maximum=limit)
    level = Parameter(float, 0.5, minimum=0, maximum=1)
    flag = Parameter(bool, False)
    mode = Parameter(str, "a", choices=("a", "b"))
    names = Parameter(tuple[str, ...], ())
    seed = Parameter(int)


def resolve(sent, configured=None, owner=Declared):
    return ParameterResolver(owner(), configured or {}).resolve(sent)


def test_the_class_then_the_config_then_the_request():
    class Child(Declared):
        level = np.float64(0.6)
        names = np.array(["a", "b"])

    assert resolve({})["level"] == 0.5
    assert resolve({}, owner=Child)["level"] == 0.6
    assert resolve({}, {"level": "0.7"}, Child)["level"] == 0.7
    assert resolve({"level": 0.8}, {"level": "0.7"}, Child)["level"] == 0.8
    assert resolve({}, owner=Child)["names"] == ("a", "b")
    assert resolve({})["seed"] is None


@pytest.mark.parametrize(
    ("name", "sent", "expected"),
    [
        ("count", " 3 ", 3),
        ("count", 3.0, 3),
        ("level", 1, 1.0),
        ("level", "1e-1", 0.1),
        ("flag", "True", True),
        ("flag", 0, False),
        ("names", "cat, traffic light", ("cat", "traffic light")),
        ("names", '["a, b", 3]', ("a, b", "3")),
        ("names", 3, ("3",)),
        ("seed", str(2**63 + 1), 2**63 + 1),
    ],
)
def test_values_get_their_declared_type(name, sent, expected):
    value = resolve({name: sent})[name]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "sent", "allowed"),
    [
        *(
            ("level", v, "a number from 0 to 1")
            for v in (1.5, "nan", "inf", "0,5", "", True, 10**400)
        ),
        *(("count", v, "a whole number from 1 to 10") for v in (0, 11, 2.5, "x", "9" * 5000)),
        ("flag", "maybe", "true or false"),
        ("mode", "c", "one of a, b"),
        *(("names", v, "a list") for v in ("[1", "[[1]]", "[null]")),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_value_names_the_parameter_and_its_range(name, sent, allowed):
    with pytest.raises(InvalidInputError, match=f"'{name}' must be {allowed}"):
        resolve({name: sent})
    with pytest.raises(ConfigError, match=f"'{name}' must be {allowed}"):
        resolve({}, {name: str(sent)})


def test_a_request_changes_only_what_is_tunable():
    sent = {"limit": 99, "LIMIT": 99, "path": "theirs", "Other-Key": "5"}
    values = resolve(sent, {"path": "ours"})
    assert (values["limit"], values["path"], values["other_key"]) == (10, "ours", "5")
    assert values.get("absent") is None
    assert resolve({"count": 50}, {"limit": "50"})["count"] == 50


def test_config_keys_match_in_any_case_and_a_limit_caps_the_default():
    class Child(Declared):
        count = 8

    assert resolve({}, {"Level": "0.9"})["level"] == 0.9
    assert resolve({}, {"limit": "3"}, Child)["count"] == 3


def test_a_response_cache_gets_a_warning_at_load(caplog):
    load_model(SoftmaxClassification, config({"x": ("FP32", [2])})).close()
    assert not caplog.records
    cached = config({"x": ("FP32", [2])}, more="response_cache { enable: true }")
    load_model(SoftmaxClassification, cached).close()
    assert "response cache on" in caplog.text


SCALER = """
from triton_python_model.parameters import Parameter
from triton_python_model.task.unspecified import PostUnspecifiedModel

class TritonPythonModel(PostUnspecifiedModel):
    parameter_multiplier = Parameter(float, 1.0, minimum=0, maximum=100)
    header_divisor = Parameter(float, 1.0, minimum=1)

    def execute(self, requests):
        self.together = len(requests)
        return super().execute(requests)

    def post_process_per_image(self, inputs, context):
        values = context.parameters
        y = inputs[0].item() * values["parameter_multiplier"] / values["header_divisor"]
        return {"y": [y, self.together]}
"""
PRE = """
from triton_python_model.preprocess import PreImageModel

class TritonPythonModel(PreImageModel):
    def pre_process_per_image(self, inputs, context):
        pixels, geometry = super().pre_process_per_image(inputs, context)
        return pixels + float(context.parameters["header_brightness"]), geometry
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root, pixels = tmp_path_factory.mktemp("parameters"), ("FP32", [1, 1, 1])
    write_model(root / "scaler", config(X, Y, more=waits_for(3)), SCALER)
    write_model(root / "cached", config(X, Y, more="response_cache { enable: true }"), SCALER)
    write_model(root / "pre", config(IMAGE, {"pixels": pixels} | GEOMETRY, layout="chw"), PRE)
    write_model(root / "post", config({"x": pixels}, Y, parameter_multiplier=7), SCALER)
    steps = ("pre", {"image": "image"}, {"pixels": "x"}), ("post", {"x": "x"}, {"y": "y"})
    write_model(root / "ensemble", ensemble(IMAGE, Y, *steps))
    return root


def test_batched_requests_keep_their_own_parameters_and_headers(side):
    calls = [
        ({"x": np.float32([[6]])}, {"parameters": {"parameter_multiplier": m}, "headers": {h: d}})
        for m, h, d in [
            (2, "header_divisor", 3),
            ("5", "Header-Divisor", "2"),
            (101, "header_divisor", 1),
        ]
    ]
    first, second, bad = side.together("scaler", calls)
    assert (first["y"].tolist(), second["y"].tolist()) == ([[4, 3]], [[15, 3]])
    assert bad.code == "INVALID_ARG"
    assert "'parameter_multiplier' must be a number from 0 to 100; got 101" in str(bad)


def test_they_reach_both_ends_of_an_ensemble(side):
    image = {"image": [[encoded(np.zeros((2, 2), np.uint8))]]}
    headers = {"HEADER_BRIGHTNESS": 4, "header_divisor": 2}
    assert side["ensemble"].infer(image, headers=headers)["y"][0, 0] == 14
    assert (
        side["ensemble"].infer(image, headers=headers, parameters={"parameter_multiplier": 0.5})[
            "y"
        ][0, 0]
        == 1
    )
    error = caught(side["ensemble"].infer, image)
    assert (error.code, "'header_brightness'" in str(error)) == ("INVALID_ARG", True)


@pytest.mark.server
def test_the_cache_really_ignores_parameters_and_the_log_says_so(sides):
    model = sides.named("http")["cached"]
    answers = [model.infer({"x": [[1]]}, parameters={"parameter_multiplier": m}) for m in (2, 3)]
    assert [answer["y"][0, 0] for answer in answers] == [2, 2]
    assert any(level == "W" and "response cache on" in text for level, text in sides.server.log)


@pytest.mark.server
def test_http_keeps_a_headers_letter_case_and_it_still_counts(sides):
    model = sides.named("http")["post"]
    x = model.InferInput("x", [1, 1, 1, 1], "FP32").set_data_from_numpy(
        np.ones((1,) * 4, np.float32)
    )
    result = model.triton_client.infer("post", [x], headers={"HEADER-Divisor": "2"})
    assert result.as_numpy("y")[0, 0] == 3.5
