"""What a request costs on the real server, beside models that are written by hand.

An argument chooses the parts whose name holds it.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
from tritonclient.grpc.service_pb2 import ModelInferRequest

from benchmarks import scenes
from benchmarks import served_models as models
from benchmarks.harness import interleaved, row, versus
from tests.support.data import DATA
from triton_python_model._local.server.process import Server
from triton_python_model.backend.onnx_session import usable_cores
from triton_python_model.client import TritonRemoteModel
from triton_python_model.testing import assert_documents_close

INFER = "/inference.GRPCInferenceService/ModelInfer"
STARTS, REQUESTS, CALLERS = 3, 20, 32
ENSEMBLE, ONE_MODEL = "the OpenCV ensemble", "one OpenCV model with its own session"
FRONT = "an OpenCV front model"
ENSEMBLES = ("default", "theirs")
NETWORKS = {"default": "default", "theirs": "default", "gpu": "gpu", "front": "gpu"}  # Peers share.


class Way:
    """A model to call, and clocks of the CPU time that its requests cost."""

    def __init__(self, server: Server, name: str, client: TritonRemoteModel) -> None:
        self.client, self._name = client, name
        # It sends bytes as they are, so that the callers take little from the server's cores.
        self._send = client.triton_client._channel.unary_unary(INFER)
        own = [f"{name}_pre", f"{name}_post"] if name in ENSEMBLES else [name]
        self._outside = [server.process.pid, *_processes(server, own)]
        self._network = _processes(server, [f"{NETWORKS[name]}_infer"]) if name in NETWORKS else []

    def send(self, file: bytes, callers: int, each: int) -> int:
        """Each caller sends its next request once it has its answer. Gives their number."""
        image = {"name": "image", "datatype": "BYTES", "shape": [1, 1]}
        data = len(file).to_bytes(4, "little") + file
        request = ModelInferRequest(
            model_name=self._name, inputs=[image], raw_input_contents=[data]
        )
        with ThreadPoolExecutor(callers) as pool:
            return len(list(pool.map(self._send, [request.SerializeToString()] * callers * each)))

    def cpu_seconds(self) -> np.ndarray:
        """Without a process that only runs the network, and with it."""
        outside, network = (
            sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)  # Linux's clock of a process.
            for pids in (self._outside, self._network)
        )
        return np.array([outside, outside + network])


Measure = Callable[[Way, bytes], Any]


def _processes(server: Server, names: Sequence[str]) -> list[int]:
    """Every instance's. A network has two."""
    stubs = [p for p in psutil.Process(server.process.pid).children(True) if "triton" in p.name()]
    found = [
        [p.pid for p in stubs if re.search(rf" {name}_\d", " ".join(p.cmdline()))] for name in names
    ]
    assert all(found), names
    return [pid for pids in found for pid in pids]


def medians(
    root: Path,
    names: Sequence[str],
    files: Sequence[bytes],
    rounds: int,
    *measures: Measure,
    **server_options: Any,
) -> list[dict[str, float]]:
    """For each file, each measure and each of its figures: every model's median.

    The models take turns. A process keeps its luck with memory, so the server starts several times.
    """
    samples = defaultdict(list)
    for _ in range(STARTS):
        with Server(root, **server_options) as server, ExitStack() as clients:
            connect = partial(TritonRemoteModel, server.address("grpc"), scheme="grpc")
            ways = {name: Way(server, name, clients.enter_context(connect(name))) for name in names}
            for file in files:
                assert_agree(ways, file)
            for _, name in product(range(rounds), names):
                taken = [measure(ways[name], file) for file in files for measure in measures]
                samples[name].append(np.hstack(taken))
            server.process.kill()
    columns = zip(*(np.median(samples[name], axis=0).tolist() for name in names), strict=True)
    return [dict(zip(names, column, strict=True)) for column in columns]


def assert_agree(ways: Mapping[str, Way], file: bytes) -> None:
    answers = [way.client.predict(file) for way in ways.values()]
    (body,) = answers[0]["task_outputs"][0].values()
    assert all(body.values())
    for answer in answers:
        assert_documents_close(answer, answers[0], tolerance=0.004)  # A matte's level.


def cpu_milliseconds(way: Way, file: bytes, request_id: str = "") -> np.ndarray:
    """For each request, by both clocks."""
    start = way.cpu_seconds()
    for _ in range(REQUESTS):
        way.client.infer({"image": [[file]]}, request_id=request_id)
    return 1000 * (way.cpu_seconds() - start) / REQUESTS


def cpu_under_load(way: Way, file: bytes) -> np.ndarray:
    """Milliseconds for each request, by both clocks."""
    way.send(file, CALLERS, 1)  # Buffers grow to this file's needs.
    start, count = way.cpu_seconds(), way.send(file, CALLERS, 10)
    return 1000 * (way.cpu_seconds() - start) / count


def requests_a_second(way: Way, file: bytes, callers: int = CALLERS, each: int = 3) -> float:
    start, count = time.perf_counter(), way.send(file, callers, each)
    return count / (time.perf_counter() - start)


def layouts(scratch: Path) -> None:
    root = scratch / "models"
    models.write_ours(root, models.constant_yolo(scratch / "yolo.onnx"))
    models.write_peer_ensemble(
        root, "theirs", "default_infer", "by_hand.Letterbox()", "by_hand.detection"
    )
    models.write_peer_front(root, "front")
    models.write_peer_model(
        root, "alone", "by_hand.Letterbox()", "by_hand.detection", usable_cores()
    )
    sizes, names = (
        (scenes.VGA, scenes.ODD_SIZE),
        ("default", "cpu", "gpu", "theirs", "front", "alone"),
    )
    figures = medians(root, names, list(map(scenes.jpeg, sizes)), 4, cpu_under_load)
    for index, (height, width) in enumerate(sizes):
        outside, whole = figures[2 * index : 2 * index + 2]
        for work, peer, ms, ours, theirs, targets in [
            ("--device cpu", ENSEMBLE, outside, "cpu", "theirs", (2, 1.35)),
            ("--device cpu", ONE_MODEL, outside, "cpu", "alone", (1.2, 1.1)),
            ("--device gpu", ENSEMBLE, outside, "gpu", "theirs", (2, 1.35)),
            ("--device gpu", FRONT, outside, "gpu", "front", (1, 1)),
            ("--device gpu, with the graph", ENSEMBLE, whole, "gpu", "theirs", (1, 1)),
            ("The default", ENSEMBLE, outside, "default", "theirs", (1.1, 1.05)),
        ]:
            versus(f"{work}, {width} x {height}", peer, ms[ours], ms[theirs], targets[index])


def cores(scratch: Path) -> None:
    """`new`, a server and its callers all get the same cores. The two servers take turns."""
    file, network = scenes.jpeg(scenes.VGA), models.constant_yolo(scratch / "yolo.onnx")
    every, ways, samples = sorted(os.sched_getaffinity(0)), {}, defaultdict(list)
    with ExitStack() as stack:
        stack.callback(_pin, every)
        for count in (1, 2):
            _pin(every[:count])
            models.write_ours(root := scratch / str(count), network)
            models.write_peer_front(root, "front")
            models.imitate_a_gpu(root / "gpu_infer")
            server = stack.enter_context(Server(root))
            for name, words in {"gpu": "--device gpu", "front": FRONT}.items():
                client = TritonRemoteModel(server.address("grpc"), name, "grpc")
                ways[words, count] = Way(server, name, stack.enter_context(client))
        for _, ((words, count), way) in product(range(15), ways.items()):
            _pin(every[:count])
            busy, alone = requests_a_second(way, file, each=20), requests_a_second(way, file, 1, 30)
            samples[words, count].append((busy, 1000 / alone))
    row("A network of 5 ms", "Cores", f"A second, from {CALLERS} callers", "A lone caller, ms")
    for key, figures in sorted(samples.items()):
        row(*key, *np.median(figures, axis=0).tolist())


def _pin(cores: Sequence[int]) -> None:
    for thread in psutil.Process().threads():
        with suppress(ProcessLookupError):  # It has just ended.
            os.sched_setaffinity(thread.id, cores)


def metrics(scratch: Path) -> None:
    root, file = scratch / "models", scenes.jpeg(scenes.VGA)
    models.write_ours(root, models.constant_yolo(scratch / "yolo.onnx"))
    models.add_metrics_switch(root)
    # In this order, neither way always comes first after the other model's turn.
    ways = [partial(cpu_milliseconds, request_id=way) for way in ("on", "off", "off", "on")]
    figures = medians(root, ("default", "cpu"), [file], 10, *ways, metrics_port=0)
    for name, work in {"default": "The default", "cpu": "--device cpu"}.items():
        on, off, off_again, on_again = (whole[name] for whole in figures[1::2])
        versus(f"{work}, with metrics", "without", (on + on_again) / 2, (off + off_again) / 2, 0.97)


def trained_first_requests(scratch: Path) -> None:
    """The time on a client's clock, over a connection that is already open."""
    roots = {"with warm-up": scratch / "warm", "without": scratch / "cold"}
    for root in roots.values():
        models.write_ours(root, DATA / "models/yolox_nano.onnx")
    models.remove_warm_up(roots["without"])
    inputs, samples = {"image": [[scenes.jpeg(scenes.VGA)]]}, defaultdict(list)
    for _, (words, root) in product(range(STARTS), roots.items()):
        with Server(root) as server:
            for name in ("default", "cpu"):
                with TritonRemoteModel(server.address("grpc"), name, "grpc") as client:
                    client.triton_client.is_server_live()
                    seconds = timeit.repeat(partial(client.infer, inputs), number=1, repeat=10)
                samples[name, words].append(seconds)
            server.process.kill()
    row("Trained YOLOX, after a start", "First request, ms", "Tenth, ms")
    for (name, words), seconds in sorted(samples.items()):
        row(f"{name}, {words}", *(1000 * np.median(seconds, axis=0)[[0, 9]]).tolist())


def trained_yolox(scratch: Path) -> None:
    root = scratch / "models"
    models.write_ours(root, DATA / "models/yolox_nano.onnx")
    models.write_peer_ensemble(
        root, "theirs", "default_infer", "by_hand.yolox_pixels", "by_hand.yolox"
    )
    models.write_peer_model(root, "alone", "by_hand.yolox_pixels", "by_hand.yolox", usable_cores())
    names = {"default": "The default", "cpu": "--device cpu", "gpu": "--device gpu"}
    config = shutil.copytree(root / "cpu", root / "single") / "config.pbtxt"
    config.write_text(re.sub(r"count: \d+", "count: 1", config.read_text()))
    names |= {"single": "--device cpu, with one instance", "theirs": ENSEMBLE, "alone": ONE_MODEL}
    files = [scenes.jpeg(scenes.VGA)]
    _, ms, rates = medians(root, list(names), files, 2, cpu_milliseconds, requests_a_second)
    row("Trained YOLOX, 640 x 480", "CPU, ms", f"Requests a second, from {CALLERS} callers")
    for name, words in names.items():
        row(words, ms[name], rates[name])


def trained_families(scratch: Path) -> None:
    file = (DATA / "photos/coco_252219.jpg").read_bytes()  # People, at 640 x 428.
    for name, network, flags in [
        ("retinaface", "retinaface_640.onnx", []),
        ("nanodet", "nanodet_m_320.onnx", []),
        ("matte", "selfie_segmentation.onnx", ["--preset=matte"]),
    ]:
        root, peer = scratch / name, (f"families_by_hand.{name}_pixels", f"families_by_hand.{name}")
        models.write_ours(root, DATA / "models" / network, *flags)
        models.write_peer_ensemble(root, "theirs", "default_infer", *peer)
        ms, _ = medians(root, ("default", "gpu", "theirs"), [file], 4, cpu_milliseconds)
        versus(f"{name}, the default", ENSEMBLE, ms["default"], ms["theirs"], 1)
        versus(f"{name}, --device gpu", ENSEMBLE, ms["gpu"], ms["theirs"], 1)


def one_box(scratch: Path) -> None:
    """The time on a client's clock, one request at a time, through plain tritonclient."""
    models.write_one_box(scratch)
    box = np.float32([[[324, 102, 532, 507, 0.98]]])

    def hundred(client: object, name: str, inputs: list[object]) -> None:
        for _ in range(100):
            client.infer(name, inputs)

    with Server(scratch) as server:
        for protocol in ("http", "grpc"):
            with TritonRemoteModel(server.address(protocol), "one_box", protocol) as model:
                assert "dog" in json.dumps(json.loads(model(box)[0].item()))
                inputs = [model.InferInput("x", [1, 1, 5], "FP32").set_data_from_numpy(box)]
                client = model.triton_client
                calls = (partial(hundred, client, n, inputs) for n in ("one_box", "identity"))
                ours, theirs = (ms / 100 for ms in interleaved(*calls, seconds=10))
            versus(
                f"One box on the real server, {protocol}", "an identity model", ours, theirs, 0.68
            )


def main() -> None:
    row("Work", "Peer", "Ours, ms", "Peer, ms", "Speed-up", "Target")
    for part in (
        layouts,
        cores,
        metrics,
        one_box,
        trained_families,
        trained_yolox,
        trained_first_requests,
    ):
        if part.__name__.startswith("trained") and not DATA.is_dir():
            print(
                f"{part.__name__} needs the test data; set TRITON_MODEL_TEST_DATA", file=sys.stderr
            )
        elif " ".join(sys.argv[1:]) in part.__name__:
            with TemporaryDirectory() as scratch:
                part(Path(scratch))


if __name__ == "__main__":
    main()
