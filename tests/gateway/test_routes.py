"""curl, through the gateway, to a real Triton."""

import io
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.new.creating import new
from tests.support.data import PHOTOS, ROOT, blocks
from tests.support.gateways import curl, form, gateway_to, unfinished_request
from tests.support.models import GEOMETRY, IMAGE, config, encoded, ensemble, write_model
from tests.support.networks import OUTPUTS, constant_network
from tests.support.pipelines import write_pipeline_model, write_seeing
from tests.support.processes import wait_until
from tests.support.proxies import http_proxy
from triton_python_model._cli import main
from triton_python_model.client import TritonRemoteModel
from triton_python_model.draw import draw
from triton_python_model.errors import InferenceError
from triton_python_model.formats import parse_document
from triton_python_model.formats.base import TASK_PLUGINS

pytestmark = pytest.mark.server

CAT, ROCKET = PHOTOS / "chelsea.jpg", PHOTOS / "rocket.jpg"
# For each model: its task, and parameters that bring out its optional keys.
ANSWERS = {
    "yolo-obb": ("DETECTION", "include_class_id=true"),
    "yolo-segmentation": ("INSTANCE_SEGMENTATION", "confidence=0.5"),
    "yolo-pose": ("KEYPOINT", "iou=0.5"),
    "softmax-classification": ("CLASSIFICATION", "top_k=2"),
    "semantic-segmentation": ("SEMANTIC_SEGMENTATION", "include_class_id=true"),
    "ctc-text": ("OCR", "confidence=0"),
    "image-embedding": ("EMBEDDING", "include_class_id=false"),
    "matte": ("MATTE", "full_size=true"),
    "depth": ("DEPTH", "full_size=false"),
    "raw": ("UNSPECIFIED", "x=1"),
    "cascade": ("DETECTION", "classes=dog"),
    "outside": ("SALIENCY", "include_class_id=false"),
}
OUTSIDE = """
from triton_python_model import PostModel

class TritonPythonModel(PostModel, result=Regions):
    def post_process_per_image(self, inputs):
        return Regions(xyxy=[[0, 0, 4, 5]], scores=[0.5], depths=[len(inputs[0].item())])
"""
TUNABLE_PRE = """
from triton_python_model import Parameter, PreImageModel

settings = {f"knob_{n}": Parameter(int, n, choices=range(9)) for n in range(8)}
TritonPythonModel = type("TritonPythonModel", (PreImageModel,), settings)
"""
TENSORS_ONLY = """
from triton_python_model import PostDetectionModel

class TritonPythonModel(PostDetectionModel):
    def post_process_per_image(self, inputs):
        return [[1, 2, 3, 4, 0.5]], ["thing"]
"""
MOODY = """
        import pathlib, time
        if flag := context.parameters.get("wait_for"):
            pathlib.Path(flag + ".began").touch()
            while not pathlib.Path(flag).exists():
                time.sleep(0.02)
        if "fail" in context.parameters:
            raise RuntimeError(__file__)
        return f.RawOutputs(arrays={"shape": pixels.shape, "bytes": [b"\\xff"]})
""".strip()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("gateway")
    root = scratch / "models"
    for name in [name for name in ANSWERS if name in OUTPUTS]:
        metadata = {
            "ctc-text": {"character": "a\nb"},
            "yolo-obb": {"names": "['cat', 'dog']"},
        }.get(name)
        file = constant_network(scratch / "network.onnx", OUTPUTS[name], metadata=metadata)
        layout = ["--set=confidence=0.4"] if name == "yolo-obb" else ["--device=cpu"]
        new(root, "--name", name, "--onnx", file, "--preset", name, *layout)
    new(root, "--name=cascade", "--cascade", "yolo-obb", "softmax-classification")
    write_seeing(root, "raw", "RawOutputs", MOODY)
    (_, regions), *_ = blocks((ROOT / "docs/extending.md").read_text("utf-8"))
    write_model(root / "outside", config(IMAGE), regions + OUTSIDE)
    write_pipeline_model(
        root,
        "own",
        'self.call("softmax-classification", image)',
        'return self.call("yolo-obb", image, {**self.request_parameters, "iou": 0.5})',
    )
    between, form_of_boxes = (
        {"pixels": ("FP32", [3, 8, 8])} | GEOMETRY,
        {
            "boxes": ("FP32", [-1, 5]),
            "labels": ("STRING", [-1]),
        },
    )
    write_model(root / "tunable_pre", config(IMAGE, between), TUNABLE_PRE)
    write_model(root / "tensors_post", config(between, form_of_boxes), TENSORS_ONLY)
    maps = [{name: name for name in side} for side in (IMAGE, between, form_of_boxes)]
    steps = ("tunable_pre", *maps[:2]), ("tensors_post", *maps[1:])
    write_model(root / "tensors", ensemble(IMAGE, form_of_boxes, *steps))
    write_model(root / "inner", ensemble(IMAGE, form_of_boxes, *reversed(steps)))
    write_model(root / "nested", ensemble(IMAGE, form_of_boxes, ("inner", maps[0], maps[2])))
    text = {"text": ("STRING", [1])}
    write_model(root / "words", config(text, {"y": ("FP32", [1])}), "class TritonPythonModel: ...")
    return root


@pytest.fixture(scope="module")
def triton(sides):
    return f"grpc://{sides.server.address('grpc')}"


@pytest.fixture(scope="module")
def url(triton):
    with gateway_to(triton) as address:
        yield address


@pytest.fixture(scope="module")
def models(url):
    return {model["name"]: model for model in curl(f"{url}/models").json}


def closed(schema):
    """With no room for a key that the schema does not name."""
    if isinstance(schema, dict):
        inner = {key: closed(value) for key, value in schema.items()}
        return {"additionalProperties": False, **inner} if "required" in schema else inner
    return schema


def test_every_task_is_tried():
    ours = {entry.name.upper() for entry in TASK_PLUGINS.entries()}
    assert {task for task, _ in ANSWERS.values()} == {*ours, "SALIENCY"}


@pytest.mark.parametrize("name", ANSWERS)
def test_curl_gets_what_run_gives_and_the_schema_says(name, url, models, repository, tmp_path):
    task, parameter = ANSWERS[name]
    file = tmp_path / "run.jsonl"
    line = ["run", repository, CAT, ROCKET, "--model", name, "-p", parameter, "--output", file]
    assert main(list(map(str, line))) == 0
    expected = [json.loads(line)["task_outputs"][0] for line in file.read_text().splitlines()]

    document = curl(f"{url}/models/{name}?{parameter}", *form(CAT, ROCKET)).json
    sizes = [dict(zip(("width", "height"), Image.open(p).size, strict=True)) for p in (CAT, ROCKET)]
    about = {"image_sizes": sizes, "model_version": "1"}
    assert document == {"task": f"TASK_{task}", "task_outputs": expected, **about}
    assert models[name]["task"] == document["task"]

    schemas = curl(f"{url}/openapi.json").json["components"]["schemas"]
    jsonschema.validate(document, closed(schemas[document["task"]]))
    (body,) = document["task_outputs"][0].values()
    del body[next(iter(body))]
    assert not jsonschema.Draft202012Validator(schemas[document["task"]]).is_valid(document)


def test_the_list_has_no_step_and_no_model_of_text(models, url):
    assert set(models) == {*ANSWERS, "own", "tensors", "nested"}
    for name in ("words", "yolo-obb_pre", "yolo-obb_infer", "yolo-obb_post", "nothing", "%2E%2E"):
        assert curl(f"{url}/models/{name}", "--path-as-is", *form(CAT)).failure[0] == 404
    assert curl(f"{url}/ready").json == {"ready": True}


def test_a_model_tells_its_names_and_the_configs_defaults(models):
    detector = models["yolo-obb"]
    assert list(detector) == ["name", "task", "labels", "parameters"]
    assert detector["labels"] == ["cat", "dog"]
    confidence = {"type": "number", "default": 0.4, "minimum": 0, "maximum": 1}
    assert detector["parameters"]["confidence"] == confidence
    assert detector["parameters"]["max_detections"]["maximum"] == 10_000
    assert detector["parameters"]["classes"]["items"] == {"type": "string"}
    top_k = {
        "softmax-classification.top_k": models["softmax-classification"]["parameters"]["top_k"]
    }
    assert models["cascade"] == detector | {
        "name": "cascade",
        "parameters": detector["parameters"] | top_k,
    }


def test_a_pipeline_offers_only_the_parameters_that_it_passes_on(models):
    passed_on = {k: v for k, v in models["yolo-obb"]["parameters"].items() if k != "iou"}
    assert models["own"] == models["yolo-obb"] | {"name": "own", "parameters": passed_on}


def test_steps_without_json_tell_their_parameters_and_their_task(models, url):
    parameters = models["tensors"]["parameters"]
    assert list(parameters) == [*(f"knob_{n}" for n in range(8)), "include_class_id"]
    assert (parameters["knob_7"]["default"], parameters["knob_7"]["enum"]) == (7, list(range(9)))
    assert models["nested"] == models["tensors"] | {"name": "nested"}
    (found,) = parse_document(curl(f"{url}/models/tensors", *form(CAT)).json)
    assert (found.labels.tolist(), found.xyxy.tolist()) == (["thing"], [[1, 2, 3, 4]])


def test_a_bare_file_over_tritons_http_behind_a_prefix(url, sides, models):
    with (
        http_proxy(sides.server.address("http"), "/team") as proxy,
        gateway_to(f"http://{proxy}/team/") as other,
    ):
        bare = curl(f"{other}/models/cascade", "--data-binary", f"@{CAT}")
        assert bare.json == curl(f"{url}/models/cascade", *form(CAT)).json
        assert curl(f"{other}/models").json == list(models.values())
        assert curl(f"{other}/models/nothing", *form(CAT)).status == 404


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "PNG, with its EXIF last"])
def test_sizes_are_those_that_the_model_saw(kind, url):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    file = encoded(Image.new("RGB", (30, 20)), kind.split(",")[0], exif=exif)
    if "last" in kind:
        start, end = file.index(b"eXIf") - 4, file.index(b"IDAT") - 4
        file = file[:start] + file[end:-12] + file[start:end] + file[-12:]
    document = curl(f"{url}/models/raw", "--data-binary", "@-", input=file).json
    assert parse_document(document)[0]["shape"].tolist() == [30, 20, 3]
    assert document["image_sizes"] == [{"width": 20, "height": 30}]


def test_a_file_that_only_the_model_reads_has_no_size(url):
    assert curl(f"{url}/models/outside", "-d", "its own format").json["image_sizes"] == [None]


@pytest.mark.parametrize("name", ["cascade", "matte"])
def test_the_picture(name, url):
    call = f"{url}/models/{name}"
    reply = curl(call, "-H", "Accept: image/png", *form(CAT))
    assert reply.headers["content-type"] == ["image/png"]
    expected = draw(CAT, parse_document(curl(call, *form(CAT)).json)[0])
    np.testing.assert_array_equal(Image.open(io.BytesIO(reply.body)), expected)


README = ROOT / "README.md"
REFUSALS = [
    ("", form(CAT, README), "README.md: the file is not a known kind of image"),
    ("", ["-F", f'file=@{README};filename="<b>猫"'], "<b>猫: the file is not"),
    ("", ["-X", "POST"], "the body: the file is empty"),
    ("", ["-d", "http://127.0.0.1/a.jpg"], "the body: the file is a URL or a path"),
    ("", ["-H", "Content-Type: application/json", "-d", "{}"], "the body is JSON"),
    ("", ["-F", "file=dog.jpg"], "the form has no file as 'file'. With curl: -F file=@"),
    ("", ["-F", f"image=@{CAT}"], "the form has the field 'image'"),
    ("", [*form(CAT), "-F", "confidence=0.5"], "the form has the field 'confidence'"),
    ("", ["-H", "Content-Type: multipart/form-data", "-d", "x"], "the form: Missing boundary"),
    ("", ["-H", "Content-Type: multipart/form-data; boundary=b", "-d", "x"], "the form"),
    ("", ["-H", "Accept: image/png", *form(CAT, CAT)], "a picture shows one file"),
    ("confidence=2", form(CAT), "parameter 'confidence' must be a number from 0 to 1; got '2'"),
    ("confidence=%00%FF", form(CAT), "parameter 'confidence' must be a number"),
    ("classes=cow", form(CAT), "classes: 'cow' is not a label"),
    ("conf=0.5", form(CAT), "the model would ignore the parameter 'conf'. Did you mean"),
    ("iou=1&IOU=0", form(CAT), "the query has 'iou' twice"),
    ("describe_model=", form(CAT), "the parameter 'describe_model' is reserved"),
]


@pytest.mark.parametrize(("query", "arguments", "cause"), REFUSALS, ids=lambda x: str(x)[-30:])
def test_a_bad_file_or_value_is_named(query, arguments, cause, url):
    status, message = curl(f"{url}/models/cascade?{query}", *arguments).failure
    assert status == 400
    assert message.startswith(cause)


@pytest.mark.parametrize("name", ["timeout", "priority", "sequence_id", "triton_x"])
@pytest.mark.parametrize("model", ["cascade", "own"])  # The second may read any name.
def test_a_name_that_triton_keeps_is_refused(name, model, url):
    status, message = curl(f"{url}/models/{model}?{name}=1", *form(CAT)).failure
    assert status == 400 and name in message


def test_a_failure_shows_its_path_only_in_the_log(url, caplog, sides):
    status, message = curl(f"{url}/models/raw?fail=1", *form(CAT)).failure
    assert (status, os.sep in message) == (500, False)
    assert "RuntimeError: model.py" in caplog.text
    named = f"request {message.split()[-1].rstrip('.')!r}"
    assert named in caplog.text
    wait_until(lambda: any(named in t and "raw/1/model.py" in t for _, t in [*sides.server.log]))


@pytest.mark.parametrize("path", ["v2", "v2/models/raw/config", "docs", "page/../app.py"])
def test_it_has_no_other_route(path, url):
    assert curl(f"{url}/{path}", "--path-as-is").failure == (404, "Not Found")


def test_the_client_says_that_it_cannot_call_a_gateway(url):
    with pytest.raises(InferenceError, match="If that is a gateway, give Triton's own port"):
        TritonRemoteModel(f"{url}/models/cascade")


def test_cors_is_off_until_an_origin_is_named(url, triton):
    def allowed(gateway, origin, *arguments):
        reply = curl(f"{gateway}/models/raw?fail=1", "-H", f"Origin: {origin}", *arguments)
        return reply.headers.get("access-control-allow-origin") == [origin]

    asking = ["-XOPTIONS", "-HAccess-Control-Request-Method: POST"]
    asking.append("-HAccess-Control-Request-Headers: authorization")
    with gateway_to(triton, "--allow-origin=HTTPS://Shop.example:443/", token="t") as opened:
        for arguments in (asking, form(CAT), [*form(CAT), "--oauth2-bearer", "t"]):
            assert allowed(opened, "https://shop.example", *arguments)
            assert not allowed(opened, "https://other.example", *arguments)
            assert not allowed(url, "https://shop.example", *arguments)


def test_with_a_token_only_probes_and_the_page_go_without(triton):
    with gateway_to(triton, token="s3cret\n") as url:
        calls = {"models": [], "models/raw": form(CAT), "page/preview": form(CAT)}
        for path, arguments in calls.items():
            for header, status in {"Bearer s3cret": 200, "Bearer é": 401, "": 401}.items():
                assert curl(f"{url}/{path}", f"-HAuthorization: {header}", *arguments)[0] == status
        probes = "", "live", "ready", "openapi.json"
        assert [curl(f"{url}/{path}").status for path in probes] == [200] * 4


def test_too_much_is_refused_before_the_rest_is_sent(triton, url):
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\na\r\n'
    headers = "Content-Type: multipart/form-data; boundary=b", "Content-Length: 99999"
    with unfinished_request(url, *headers, body=part * 101) as status:
        assert status() == 413
    with gateway_to(triton, "--max-body-bytes=1000", "--in-flight=1") as small:
        with unfinished_request(small, "Content-Length: 1001") as status:
            assert status() == 413
        chunk = b"3e9\r\n" + b"a" * 1001
        with unfinished_request(small, "Transfer-Encoding: chunked", body=chunk) as status:
            assert status() == 413
        assert curl(f"{small}/models/outside", "-d", "a" * 1000).status == 200


def test_requests_in_flight_and_time_are_limited(triton, tmp_path):
    flag = tmp_path / "flag"
    with gateway_to(triton, "--in-flight=1", "--timeout=3") as url, ThreadPoolExecutor() as pool:
        try:
            slow = pool.submit(curl, f"{url}/models/raw?wait_for={flag}", *form(CAT))
            wait_until(Path(f"{flag}.began").exists)
            refused = curl(f"{url}/models/outside", *form(CAT))
            assert (refused.status, refused.headers["retry-after"]) == (503, ["1"])
            assert slow.result().failure[0] == 504
        finally:
            flag.touch()
        wait_until(lambda: curl(f"{url}/models/outside", *form(CAT)).status == 200)
        with unfinished_request(url, "Content-Length: 9") as status:
            assert status() == 504
        with unfinished_request(url, "Content-Length: 9"):  # It hangs up.
            time.sleep(0.1)
        wait_until(lambda: curl(f"{url}/models/outside", *form(CAT)).status == 200)
