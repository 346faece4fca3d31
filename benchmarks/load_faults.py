"""Good requests through `serve` and its gateway, while all else goes wrong."""

from __future__ import annotations

import http.client
import json
import os
import re
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import count, cycle
from pathlib import Path

from benchmarks.harness import row
from benchmarks.load_requests import image
from tests.support.echo import labels_in
from tests.support.gateways import unfinished_request
from tests.support.large_files import bombs
from tests.support.processes import instances_of, megabytes, serving, wait_until

CALLERS, STALLED, KILLS = 8, 64, 3
SECONDS_TO_RETURN, MEGABYTES = 30, 1200


class Callers:
    """Each keeps sending until `is_over` is set."""

    def __init__(self, url: str) -> None:
        self.url, self.is_over = url, threading.Event()
        self.statuses, self.refused, self.left = Counter[int](), Counter[int](), 0
        self.last_503 = 0.0
        self._numbers = count()

    def ask(self, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        with closing(http.client.HTTPConnection(self.url.removeprefix("http://"))) as connection:
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            return response.status, response.read()

    def good(self) -> None:
        while not self.is_over.is_set():
            number = next(self._numbers)
            status, body = self.ask(f"/models/ensemble?x_prefix={number}:", image(number % 256)[1])
            self.statuses[status] += 1
            if status == 503:
                self.last_503 = time.monotonic()
                time.sleep(0.05)
            else:
                assert status == 200, body
                assert labels_in(json.loads(body)) == [f"{number}:{number % 256}"], (number, body)

    def huge(self) -> None:
        for file, path in zip(
            cycle(bombs().values()), cycle(["/models/ensemble", "/page/preview"])
        ):
            status, body = self.ask(path, file)
            assert status == 503 or (status == 400 and b"max_decode_bytes" in body), body
            self.refused[status] += 1
            if self.is_over.wait(0.1):
                return

    def leaving(self) -> None:
        file, path = image(0)[1], "/models/ensemble?sleep=0.02"
        while not self.is_over.wait(0.1):
            with unfinished_request(self.url, f"Content-Length: {len(file)}", body=file, path=path):
                time.sleep(0.01)
            self.left += 1


def among_faults(repository: Path) -> None:
    first = "pre" if (repository / "pre").exists() else "ensemble"
    with (
        serving(repository, "--web-port=0", stderr=subprocess.DEVNULL) as (process, _),
        ThreadPoolExecutor(CALLERS + 2) as pool,
        ExitStack() as stalled,
    ):
        callers = Callers(re.findall(r"http://[^/]+", process.stdout.readline())[0])
        stalled.callback(callers.is_over.set)
        work = [pool.submit(w) for w in (*[callers.good] * CALLERS, callers.huge, callers.leaving)]
        returns, peaks = [], []
        for kill in range(KILLS):
            for _ in range(STALLED):  # The gateway drops each after a minute.
                request = unfinished_request(callers.url, "Content-Length: 99999999", body=b"x")
                stalled.enter_context(request)
            start = time.monotonic()
            time.sleep(5)
            assert callers.last_503 < start, "a good request got a 503 with no model dead"
            pids = instances_of(process.pid, first)
            peaks += [megabytes(pid, "VmHWM") for pid in (*pids, process.pid)]
            os.kill(pids[kill % len(pids)], signal.SIGKILL)
            killed = time.monotonic()
            wait_until(lambda since=killed: callers.last_503 > since)
            while callers.ask("/ready")[0] != 200:
                assert time.monotonic() < killed + SECONDS_TO_RETURN
                time.sleep(0.2)
            returns.append(time.monotonic() - killed)
            time.sleep(1)
        stalled.close()
        for future in work:
            future.result()
    assert max(returns) <= SECONDS_TO_RETURN and max(peaks) < MEGABYTES
    good = callers.statuses
    row(
        f"An instance of `{first}` is killed {KILLS} times, among {KILLS * STALLED} stalled "
        f"uploads, {callers.refused.total():,} files of 256 megapixels and "
        f"{callers.left:,} hang-ups",
        f"{good[200]:,} good requests got their own answer, and {good[503]:,} a 503. It was ready "
        f"again after {min(returns):.0f} to {max(returns):.0f} s. "
        f"No process passed {max(peaks):.0f} MB",
    )
