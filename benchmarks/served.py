"""What a request costs on the real server, beside models that are written by hand."""

from __future__ import annotations

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks import scenes
from benchmarks.harness import interleaved, row, versus
from tests.support.models import IMAGE, config, write_model
from triton_python_model._local.repository import pbtxt
from triton_python_model._local.repository.ensembles import Step
from triton_python_model._local.server.process import Server
from triton_python_model.backend.config import TensorSpec
from triton_python_model.client import TritonRemoteModel
from triton_python_model.testing import assert_documents_close

BARE = f"""
import sys
import numpy as np
import triton_python_backend_utils as utils
sys.path.append({str(Path(__file__).parents[1])!r})

class TritonPythonModel:
    def execute(self, requests):
        return [utils.InferenceResponse([utils.Tensor(*pair) for pair in answer(request)])
                for request in requests]

def given(request, name):
    return utils.get_input_tensor_by_name(request, name).as_numpy()
"""
BY_HAND = f"""{BARE}
from benchmarks import by_hand
from triton_python_model.backend.triton import keep_freed_memory
keep_freed_memory()
"""
PRE_BY_HAND = """
letterbox = by_hand.Letterbox(np.{dtype})
def answer(request):
    pixels, geometry = letterbox(given(request, "image").item())
    return ("pixels", pixels[None]), ("geometry", geometry[None])
"""
POST_BY_HAND = """
def answer(request):
    document = by_hand.detection(given(request, "head")[0], given(request, "geometry")[0])
    return [("task_output", np.array([[document]], object))]
"""
NETWORK = """
from benchmarks import scenes
head = scenes.yolo_head(20, 10, faint=3800)[None]
def answer(request):
    return [("head", head)]
"""
IDENTITY = """
import triton_python_backend_utils as utils

class TritonPythonModel:
    def execute(self, requests):
        inputs = [utils.get_input_tensor_by_name(request, "x") for request in requests]
        return [utils.InferenceResponse([utils.Tensor("y", x.as_numpy())]) for x in inputs]
"""
ONE_BOX = """
import numpy as np
from triton_python_model.task.detection import PostDetectionModel

class TritonPythonModel(PostDetectionModel):
    def post_process_per_image(self, inputs):
        return inputs[0], np.array(["dog"])
"""
PRESET = "from triton_python_model.presets import {} as TritonPythonModel"
PIXELS = {"float32": ("FP32", [3, 640, 640]), "uint8": ("UINT8", [640, 640, 3])}
GEOMETRY, HEAD = {"geometry": ("FP32", [8])}, {"head": ("FP32", [84, 8400])}
BOX = {"x": ("FP32", [1, 5])}
ROUNDS, REQUESTS = 25, 20


def write_ensembles(root: Path) -> None:
    """`ours_float32`, `theirs_uint8` and so on."""
    write_model(root / "ours_post", config(HEAD | GEOMETRY), PRESET.format("YoloDetection"))
    write_model(root / "theirs_post", config(HEAD | GEOMETRY), BY_HAND + POST_BY_HAND)
    for dtype, tensor in PIXELS.items():
        pixels, network = {"pixels": tensor}, f"network_{dtype}"
        write_model(root / network, config(pixels, HEAD), BARE + NETWORK)
        sources = {
            "ours": PRESET.format("YoloPreprocess"),
            "theirs": BY_HAND + PRE_BY_HAND.format(dtype=dtype),
        }
        for side, source in sources.items():
            name = f"{side}_{dtype}"
            write_model(root / f"{name}_pre", config(IMAGE, pixels | GEOMETRY), source)
            steps = [
                step(f"{name}_pre", "image", "pixels geometry"),
                step(network, "pixels", "head"),
                step(f"{side}_post", "head geometry", "task_output"),
            ]
            ends = ([TensorSpec(end, "TYPE_STRING", (1,))] for end in ("image", "task_output"))
            (root / name / "1").mkdir(parents=True)
            (root / name / "config.pbtxt").write_text(
                pbtxt.model_config('platform: "ensemble"', 1, *ends, pbtxt.scheduling(steps))
            )


def step(model: str, inputs: str, outputs: str) -> Step:
    return Step(model, None, *({name: name for name in side.split()} for side in (inputs, outputs)))


def cpu_seconds(ensemble: str) -> Callable[[], float]:
    """A clock of the CPU time of the server, and of one ensemble's `pre` and `post`."""
    (server,) = [p for p in psutil.Process().children(True) if p.name() == "tritonserver"]
    folders = (f"/{ensemble}_pre/", f"/{ensemble.split('_')[0]}_post/")
    stubs = [p for p in server.children(True) if any(f in " ".join(p.cmdline()) for f in folders)]
    pids = [server.pid, *(p.pid for p in stubs if p.name().startswith("triton"))]
    assert len(pids) == 3
    clocks = [~pid << 3 | 2 for pid in pids]  # Linux's CPU clock of another process.
    return lambda: sum(map(time.clock_gettime, clocks))


def cpu_milliseconds(models: Mapping[str, TritonRemoteModel], file: bytes) -> dict[str, float]:
    """For each request: the median of rounds in which the ensembles take turns."""
    answers = [model.predict(file) for model in models.values()]
    for answer in answers:
        assert_documents_close(answer, answers[0])
    clocks = {name: cpu_seconds(name) for name in models}
    times: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(ROUNDS):
        for name, model in models.items():
            start = clocks[name]()
            for _ in range(REQUESTS):
                model.infer({"image": [[file]]})
            times[name].append((clocks[name]() - start) / REQUESTS)
    return {name: 1000 * statistics.median(own) for name, own in times.items()}


def yolo_requests(server: Server) -> None:
    names = [f"{side}_{dtype}" for side in ("ours", "theirs") for dtype in PIXELS]
    models = {name: TritonRemoteModel(server.address("grpc"), name, "grpc") for name in names}
    for height, width in (scenes.VGA, scenes.ODD_SIZE):
        ms = cpu_milliseconds(models, scenes.jpeg((height, width)))
        work, peer = f"A served YOLO request, {width} x {height}", "the OpenCV ensemble"
        versus(work, peer, ms["ours_float32"], ms["theirs_float32"], 1.05)
        versus(f"{work}, UINT8", peer, ms["ours_uint8"], ms["theirs_float32"], 1.25)
        versus(f"{work}, UINT8", f"{peer}, UINT8 too", ms["ours_uint8"], ms["theirs_uint8"], 1)
    for model in models.values():
        model.close()


def one_box(server: Server, protocol: str) -> None:
    """The time on a client's clock, one request at a time, through plain tritonclient."""
    with TritonRemoteModel(server.address(protocol), "one_box", protocol) as model:
        box = np.float32([[[324, 102, 532, 507, 0.98]]])
        assert "dog" in json.dumps(json.loads(model(box)[0].item()))
        inputs = [model.InferInput("x", [1, 1, 5], "FP32").set_data_from_numpy(box)]

        def hundred(name: str) -> None:
            for _ in range(100):
                model.triton_client.infer(name, inputs)

        calls = (partial(hundred, name) for name in ("one_box", "identity"))
        ours, theirs = (ms / 100 for ms in interleaved(*calls, seconds=10))
    versus(f"One box on the real server, {protocol}", "an identity model", ours, theirs, 0.7)


def main() -> None:
    row("Work", "Peer", "Ours, ms", "Peer, ms", "Speed-up", "Target")
    with tempfile.TemporaryDirectory() as folder:
        write_ensembles(Path(folder))
        write_model(Path(folder, "identity"), config(BOX, {"y": BOX["x"]}), IDENTITY)
        write_model(Path(folder, "one_box"), config(BOX), ONE_BOX)
        with Server(folder) as server:
            yolo_requests(server)
            for protocol in ("http", "grpc"):
                one_box(server, protocol)


if __name__ == "__main__":
    main()
