"""Pipelines on a server that traces every request, while callers leave and callees change."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpc

from tests.backend.test_metrics import fetch, scrape
from tests.support.models import GEOMETRY, IMAGE, JSON, config, encoded, ensemble, write_model
from tests.support.pipelines import painted, write_pipeline_model, write_preset, write_seeing
from tests.support.sides import Sides, caught
from triton_python_model.errors import InferenceError
from triton_python_model.formats import parse_document
from triton_python_model.pipeline import View
from triton_python_model.pipeline.callee import _without_sliver
from triton_python_model.testing import load_model

PICTURE = painted((10, 50), *([10 * i, 0, 10 * i + 5, 5] for i in range(5)))
TILES = 'self.call(context.parameters["callee"], image.tiles(10, 0))'
ROWS = {"x": ("FP32", [1])}
DOUBLE = """
import numpy as np
import triton_python_backend_utils as utils

class TritonPythonModel:
    def execute(self, requests):
        (request,) = requests
        x = request.inputs()[0].as_numpy()
        seen = np.full(x.shape, f"{request.request_id()} {len(x)}", object)
        return [utils.InferenceResponse([utils.Tensor("y", 2 * x), utils.Tensor("seen", seen)])]
"""
BARE = (
    "import numpy as np",
    'out = self.call(context.parameters["callee"], {"x": np.float32([[1], [2], [3], [4], [5]])})',
    'assert out["y"].ravel().tolist() == [2, 4, 6, 8, 10]',
    'return f.Texts(xyxy=[[0, 0, 1, 1]] * 5, texts=[s.decode() for s in out["seen"].flat])',
)
PRE = "from triton_python_model.preprocess import PreImageModel as TritonPythonModel"
OUTSIDE = """
from dataclasses import dataclass
from triton_python_model.formats import Embedding
from triton_python_model.task.base import PostModel

@dataclass(frozen=True, eq=False, kw_only=True)
class Smell(Embedding):
    task = "TASK_SMELL"

class TritonPythonModel(PostModel, result=Smell):
    def post_process_per_image(self, inputs):
        return Smell(vector=[1])
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("operating")
    join = f"return f.Detections.concatenate({TILES})"
    write_seeing(root, "patches", "Detections")
    sleepy = "import time; time.sleep(0.25); return f.Detections(xyxy=[], scores=[], labels=[])"
    write_seeing(root, "slow", "Detections", sleepy, batch=1)
    fussy = """if pixels.max() == 40: raise InvalidInputError("not that one")
        return f.Detections(xyxy=[[0, 0, 1, 1]], scores=[1], labels=[context.request_id])"""
    write_seeing(root, "fussy", "Detections", fussy)
    write_seeing(root, "changing", "Embedding", batch=4)
    write_model(root / "double", config(ROWS, {"y": ROWS["x"], "seen": ("STRING", [1])}), DOUBLE)
    write_model(root / "outside", config(IMAGE), OUTSIDE)

    write_pipeline_model(root, "tiles", join)
    write_pipeline_model(root, "few", join, max_calls=3, max_objects=4, max_seconds=0.4)
    write_pipeline_model(
        root, "places", f"return f.Embedding(vector=[e.vector[0] for e in {TILES}])"
    )
    write_pipeline_model(root, "bare", *BARE, more="response_cache { enable: true }")
    write_preset(root, "nested", "Tiled", model="tiles")
    write_pipeline_model(
        root,
        "threads",
        "import numpy as np",
        "with ThreadPoolExecutor(2) as pool:",
        '    bare = pool.submit(self.call, "double", {"x": np.float32([[1]])})',
        '    found = pool.submit(self.call, "fussy", image.tiles(10, 0)[0])',
        'return found.result().with_attributes(seen=[bare.result()["seen"].item().decode()])',
    )
    for name, other in ("ab", "ba"):
        write_pipeline_model(
            root,
            name,
            "import pathlib, time",
            'if "meet" not in context.parameters: return self.call("patches", image)',
            'folder = pathlib.Path(context.parameters["meet"])',
            f'(folder / "{name}").touch()',
            f'while not (folder / "{other}").exists(): time.sleep(0.01)',
            f'return self.call("{other}", image, self.request_parameters)',
            max_call_seconds=1,
        )

    pixels = {"pixels": ("FP32", [3, 224, 224])}
    pre = config(IMAGE, pixels | GEOMETRY, resize="center_crop", max_file_bytes=5000)
    write_model(root / "pre", pre, PRE)
    post = """
    from triton_python_model import Embedding
    from triton_python_model.task.base import PostModel
    class TritonPythonModel(PostModel, result=Embedding):
        def post_process_per_image(self, inputs, context):
            return Embedding(vector=context.geometry.image_size)
    """
    write_model(root / "post", config(GEOMETRY), post)
    steps = (
        ("pre", {"image": "image"}, {"geometry": "geometry"}),
        ("post", {"geometry": "geometry"}, {"task_output": "task_output"}),
    )
    write_model(root / "size", ensemble(IMAGE, JSON, *steps))
    write_pipeline_model(
        root,
        "crop",
        'box = [float(n) for n in context.parameters["box"].split()]',
        "found = f.Detections(xyxy=[box], scores=[1], labels=[0])",
        'return self.call("size", image.crops(found))[0]',
    )
    return root


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    return tmp_path_factory.mktemp("traces")


@pytest.fixture(scope="module")
def sides(repository, traces):
    tracing = (f"triton,file={traces}/t", "triton,log-frequency=1", "rate=1", "level=TIMESTAMPS")
    arguments = ["--model-control-mode=explicit", "--load-model=*"]
    arguments += [f"--trace-config={setting}" for setting in tracing]
    with Sides(repository, metrics_port=0, arguments=arguments) as both:
        yield both


def send(side, model, image=PICTURE, request_id="", **parameters):
    file = image if isinstance(image, bytes) else encoded(image)
    answer = side[model].infer({"image": [[file]]}, parameters=parameters, request_id=request_id)
    return parse_document(answer["task_output"].item())[0]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def test_calls_from_any_thread_carry_the_requests_id(side):
    found = send(side, "threads", request_id="r-7")
    assert (list(found.labels), list(found.attributes["seen"])) == (["r-7"], ["r-7 1"])


@pytest.mark.server
def test_those_calls_are_in_the_requests_trace(sides, traces):
    def spans():
        texts = [file.read_text() for file in traces.iterdir()]
        entries = [entry for text in texts if text.endswith("]") for entry in json.loads(text)]
        return {e["model_name"]: e for e in entries if e.get("request_id") == "traced"}

    send(sides.named("grpc"), "threads", request_id="traced")
    eventually(lambda: len(spans()) == 3)
    found = spans()
    assert found["double"]["parent_id"] == found["fussy"]["parent_id"] == found["threads"]["id"]


@pytest.mark.server
def test_a_logged_error_has_the_requests_id(sides):
    caught(send, sides.named("grpc"), "tiles", request_id="r-8", callee="gone")
    heading = "model 'tiles' failed on request 'r-8':"
    eventually(lambda: any(text.startswith(heading) for _, text in [*sides.server.log]))


@pytest.mark.parametrize(
    ("callee", "image", "setting"),
    [
        ("patches", painted((10, 70)), "3 (max_calls)"),
        ("patches", PICTURE, "4 (max_objects)"),
        ("slow", painted((10, 30)), "0.4 (max_seconds)"),
    ],
)
def test_each_limit_is_named_and_is_for_one_request(side, callee, image, setting):
    caught(send, side, "few", callee=callee)  # In process, this loads the callee.
    error = caught(send, side, "few", image, callee=callee)
    assert (error.code, str(error).endswith(setting)) == ("INVALID_ARG", True)
    assert len(send(side, "few", PICTURE[:, :20], callee="patches")) == 2


@pytest.mark.server
def test_work_stops_when_the_caller_has_gone(sides):
    before = scrape(sides.server, "slow")[0]["OK"]
    image = grpc.InferInput("image", [1, 1], "BYTES")
    image.set_data_from_numpy(np.array([[encoded(painted((10, 600)))]], object))
    client = sides.named("grpc")["tiles"].triton_client
    with pytest.raises(grpc.InferenceServerException, match="Deadline"):
        client.infer("tiles", [image], parameters={"callee": "slow"}, client_timeout=1)
    eventually(lambda: scrape(sides.server, "tiles")[0]["CANCELLED"] == 1)
    assert scrape(sides.server, "slow")[0]["OK"] - before <= 5  # Of 60. Four fit in a second.


def test_a_circle_from_both_ends_is_an_error_and_both_answer_afterwards(real, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        errors = list(pool.map(lambda name: caught(send, real, name, meet=str(tmp_path)), "ab"))
    # Once one has given up, it may take the other's call, and see the circle.
    late = [error for error in errors if "form a cycle" not in str(error)]
    assert {(e.code, "1 s (max_call_seconds)" in str(e)) for e in late} == {("UNAVAILABLE", True)}
    assert [len(send(real, name)) for name in "ab"] == [5, 5]


@pytest.mark.parametrize("model", ["tiles", "nested", "bare"])
def test_a_callee_that_is_not_loaded_is_unavailable(side, model):
    error = caught(send, side, model, callee="gone")
    assert (error.code, "'gone' failed" in str(error)) == ("UNAVAILABLE", True)


def edit_batch(folder, old, new):
    file = folder / "config.pbtxt"
    file.write_text(file.read_text().replace(f"max_batch_size: {old}", f"max_batch_size: {new}"))


@pytest.mark.server
def test_a_callee_that_is_reloaded_with_another_batch(sides, repository):
    def control(model, action):
        fetch(sides.server, "http", "POST", f"/v2/repository/models/{model}/{action}")

    def places():
        return send(sides.named("grpc"), "places", callee="changing").vector.tolist()

    assert places() == [0, 1, 2, 3, 0]
    edit_batch(repository / "changing", 4, 0)  # Triton has not read this yet.
    assert places() == [0] * 5
    edit_batch(repository / "changing", 0, 2)
    control("changing", "load")
    assert places() == [0, 1, 0, 1, 0]
    edit_batch(repository / "changing", 2, 5)
    assert places() == [0, 1, 0, 1, 0]  # Now only Triton's refusal tells.
    edit_batch(repository / "changing", 5, 3)
    control("changing", "load")
    assert places() == [0, 1, 2, 0, 1]
    control("changing", "unload")
    assert caught(places).code == "UNAVAILABLE"

    edit_batch(repository / "double", 8, 2)
    control("double", "load")
    edit_batch(repository / "double", 2, 8)
    for _ in range(2):
        found = send(sides.named("grpc"), "bare", request_id="id", callee="double")
        assert list(found.texts) == ["id 2"] * 4 + ["id 1"]


def test_in_process_too_a_refusal_tells_the_batch(repository, tmp_path):
    for name in ("bare", "double"):
        shutil.copytree(repository / name, tmp_path / name)
    edit_batch(tmp_path / "double", 8, 3)
    with load_model(tmp_path / "bare") as model:
        for _ in range(2):
            (found,) = parse_document(model.predict(PICTURE, parameters={"callee": "double"}))
            assert list(found.texts) == [" 3"] * 3 + [" 2"] * 2
            edit_batch(tmp_path / "double", 3, 16)


def test_an_inner_error_names_the_view(side):
    with pytest.raises(InferenceError, match=r"'fussy' failed: .*view 3: not that one$"):
        send(side, "tiles", callee="fussy")


def test_a_sliver_is_answered(side):
    assert send(side, "crop", painted((900, 40)), box="40 0 40 900").vector.tolist() == [900, 9]


@pytest.mark.parametrize(
    ("size", "part", "box"),
    [
        ((900, 40), (20, 0, (900, 1)), [16, 0, 25, 900]),
        ((900, 40), (39, 0, (900, 1)), [31, 0, 40, 900]),
        ((40, 900), (100, 0, (2, 401)), [100, 0, 501, 5]),
        ((900, 3), (1, 0, (900, 1)), [0, 0, 3, 900]),
        ((900, 40), (20, 0, (100, 1)), [20, 0, 21, 100]),
        ((900, 1), (0, 0, (900, 1)), [0, 0, 1, 900]),
    ],
)
def test_a_sliver_grows_about_its_middle_and_within_the_image(size, part, box):
    assert _without_sliver(View(painted(size))._part(*part)).corners[::2].ravel().tolist() == box


def test_only_a_pipelines_own_copy_may_pass_the_callees_file_limit(side):
    large = painted((200, 300))
    assert send(side, "crop", large, box="0 0 300 200").vector.tolist() == [200, 300]
    assert "max_file_bytes" in str(caught(send, side, "size", encoded(large, "BMP")))
    tiff = encoded(large, "TIFF")
    assert "max_file_bytes" in str(caught(send, side, "size", tiff, pipeline_callers="crop"))


def test_any_pipeline_with_the_response_cache_is_warned(repository, caplog):
    with load_model(repository / "bare"):
        assert "another's parameters for the models that it calls" in caplog.text


def test_a_task_that_only_the_callee_imports_fails_alike_everywhere(side):
    with pytest.raises(InferenceError, match="import its result class"):
        send(side, "places", callee="outside")
