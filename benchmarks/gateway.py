"""What the gateway costs, and whether its memory stays flat. All runs on loopback."""

from __future__ import annotations

import http.client
import json
import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from benchmarks import served_models
from benchmarks.harness import row
from benchmarks.load_requests import image, write_repository
from benchmarks.load_usage import assert_flat, usage_of
from tests.support.data import DATA, PHOTOS
from tests.support.gateways import gateway_process
from triton_python_model._local.server.process import Server
from triton_python_model.client import TritonRemoteModel

CALLERS, TURNS, TARGET, MIXED = 8, 7, 0.9, 20_000


class Gateway:
    def __init__(self, address: str, pid: int) -> None:
        self._address, self.pid, self._own = address, pid, threading.local()

    def post(self, path: str, *files: bytes, **headers: str) -> tuple[int, bytes]:
        """As a form. Each thread keeps its connection."""
        if not hasattr(self._own, "http"):
            self._own.http = http.client.HTTPConnection(self._address)
        head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n'
        body = b"".join(head + file + b"\r\n" for file in files) + b"--edge--\r\n"
        headers["Content-Type"] = "multipart/form-data; boundary=edge"
        self._own.http.request("POST", path, body, headers)
        response = self._own.http.getresponse()
        return response.status, response.read()


@contextmanager
def gateway_to(server: Server, *flags: str) -> Iterator[Gateway]:
    with gateway_process(server.address("grpc"), *flags) as (url, pid):
        yield Gateway(url.removeprefix("http://"), pid)


def a_second(call: Callable[[], Any], count: int = 25 * CALLERS) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(lambda _: call(), range(count)))
    return count / (time.perf_counter() - start)


def cost(root: Path) -> None:
    served_models.write_ours(root, DATA / "models/yolox_nano.onnx")
    photo = (PHOTOS / "coffee.jpg").read_bytes()
    row("YOLOX", "Our client, a second", "Through the gateway", "Share", "Target", "Its CPU, ms")
    with Server(root) as server, gateway_to(server) as gateway:
        for name in ("default", "cpu"):
            with TritonRemoteModel(server.address("grpc"), name) as client:
                expected = client.predict(photo)["task_outputs"]

                def through(name: str = name, expected: Any = expected) -> None:
                    _, body = gateway.post(f"/models/{name}", photo)
                    assert json.loads(body)["task_outputs"] == expected

                before = sum(psutil.Process(gateway.pid).cpu_times())
                turns = [
                    (a_second(lambda: client.predict(photo)), a_second(through))
                    for _ in range(TURNS)
                ]
            seconds = sum(psutil.Process(gateway.pid).cpu_times()) - before
            direct, by_gateway = map(statistics.median, zip(*turns, strict=True))
            milliseconds = 1000 * seconds / (TURNS * 25 * CALLERS)
            row(name, direct, by_gateway, by_gateway / direct, TARGET, milliseconds)


def memory(root: Path) -> None:
    with (
        Server(write_repository(root, "cpu")) as server,
        gateway_to(server, "--max-body-bytes=2000000") as gateway,
        ThreadPoolExecutor(CALLERS) as pool,
    ):

        def one(number: int) -> int:
            rng = random.Random(number)
            red, path = rng.randrange(256), f"/models/ensemble?x_prefix={number}:"
            file = image(red)[1]
            ways = [
                (70, 200, lambda: gateway.post(path, file)),
                (4, 200, lambda: gateway.post(path, file, file + bytes(1_500_000))),
                (4, 200, lambda: gateway.post(path, file, Accept="image/png")),
                (4, 200, lambda: gateway.post("/page/preview", file)),
                (5, 400, lambda: gateway.post(path, file[:45])),
                (5, 400, lambda: gateway.post(f"{path}&include_class_id={number}x", file)),
                (4, 404, lambda: gateway.post(f"/models/none_{number}", file)),
                (2, 413, lambda: gateway.post(path, bytes(2_000_001))),
                (2, 413, lambda: gateway.post(path, *[file] * 101)),
            ]
            ((_, expected, send),) = rng.choices(ways, [share for share, *_ in ways])
            status, body = send()
            assert status == expected, (number, body)
            assert not body.startswith(b'{"task') or f'"{number}:{red}"'.encode() in body
            return status

        statuses, samples = Counter[int](), []
        for start in range(0, MIXED, MIXED // 10):
            statuses.update(pool.map(one, range(start, start + MIXED // 10)))
            samples.append(usage_of([gateway.pid]))
        row(
            f"Statuses: {dict(statuses)}",
            f"From request {MIXED // 5:,}: {assert_flat(samples[1:])}",
        )


if __name__ == "__main__":
    for part in (cost, memory):
        with TemporaryDirectory() as scratch:
            part(Path(scratch, "models"))
