"""Many callers on shared clients: lasting threads, brief ones and forked workers."""

from __future__ import annotations

import json
import multiprocessing
import os
import time
import urllib.request
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from benchmarks.harness import row
from benchmarks.load_requests import check_request
from benchmarks.load_usage import assert_flat, usage_of, usage_with_children
from tests.support.processes import kill_model
from triton_python_model._local.server.process import Server
from triton_python_model.client import TritonRemoteModel
from triton_python_model.errors import InferenceError

CALLERS, ROUNDS = 8, 10
PROTOCOLS = ("http", "grpc")
# At module level, so that forked workers inherit these very objects, and not pickled copies.
clients: dict[tuple[str, str], TritonRemoteModel] = {}


def ask(number: int, model: str = "ensemble") -> bool:
    return check_request(clients[model, PROTOCOLS[number % 2]], number)


def in_threads(numbers: range, model: str = "ensemble") -> list[bool]:
    with ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(partial(ask, model=model), numbers))


def in_a_thread_each(numbers: range) -> list[bool]:
    def in_a_new_thread(number: int) -> bool:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(ask, number).result()

    with ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(in_a_new_thread, numbers))


def in_forked_workers(numbers: range) -> list[bool]:
    with ProcessPoolExecutor(CALLERS, multiprocessing.get_context("fork")) as pool:
        return list(pool.map(ask, numbers, chunksize=20))


# Each way of calling, and its percentage of the requests.
WAYS = {
    f"{CALLERS} threads": (in_threads, 53),
    "A new thread for each request": (in_a_thread_each, 15),
    f"{CALLERS} workers, forked {ROUNDS} times from a client in use": (in_forked_workers, 30),
    f"A cascade, from {CALLERS} threads": (partial(in_threads, model="cascade"), 2),
}


def many_callers(server: Server, count: int) -> None:
    with ExitStack() as opened:
        for model in ("ensemble", "cascade"):
            for protocol in PROTOCOLS:
                client = TritonRemoteModel(server.address(protocol), model, protocol, retries=0)
                clients[model, protocol] = opened.enter_context(client)
        every_way_in_rounds(server, count)
        a_killed_model(server, first=count)


def every_way_in_rounds(server: Server, count: int) -> None:
    sent, bad, seconds = Counter(), Counter(), Counter()
    on_server, on_client = [], []
    for _ in range(ROUNDS):
        for name, (call, percentage) in WAYS.items():
            first, start = sent.total(), time.monotonic()
            were_bad = call(range(first, first + count * percentage // 100 // ROUNDS))
            seconds[name] += time.monotonic() - start
            sent[name] += len(were_bad)
            bad[name] += sum(were_bad)
        on_server.append(usage_with_children(server.process.pid))
        on_client.append(usage_of([os.getpid()]))
    for name in WAYS:
        row(
            f"{name}: {sent[name]:,} requests, {bad[name]:,} of them bad",
            f"Each got its own answer or its own 400, at {sent[name] / seconds[name]:.0f} a second",
        )
    span = f"from {2 * sent.total() // ROUNDS:,} requests to {sent.total():,}"
    row(f"The server, {span}", assert_flat(on_server[1:]))
    row(f"The client, {span}", assert_flat(on_client[1:]))
    with urllib.request.urlopen(f"http://{server.address('http')}/v2/models/stats") as reply:
        counts = {
            model["name"]: model["execution_count"] for model in json.load(reply)["model_stats"]
        }
    executions = counts.get("pre", counts["ensemble"])
    assert sent.total() > executions
    row("Dynamic batching", f"{sent.total() / executions:.2f} requests in an `execute`")


def a_killed_model(server: Server, first: int) -> None:
    """The cascade's second model dies with requests in flight. `ensemble` must not notice."""
    numbers = range(first, first + 2 * CALLERS)
    others = range(numbers.stop, numbers.stop + 500)

    def fails(number: int) -> bool:
        if number == numbers[CALLERS]:
            kill_model(server, "measure")
        try:
            ask(number, "cascade")
        except InferenceError as error:
            assert "model 'measure' failed" in str(error), error
            return True
        return False

    before = usage_with_children(server.process.pid), usage_of([os.getpid()])
    with ThreadPoolExecutor(CALLERS // 2) as pool:
        failures = pool.map(fails, numbers)
        in_threads(others)
        failed = sum(failures)
    assert failed
    assert_flat([before[0], usage_with_children(server.process.pid)])
    assert_flat([before[1], usage_of([os.getpid()])])
    row(
        f"The cascade's second model is killed during {len(numbers)} requests",
        f"{failed} got an error that names it, and the rest their own answer. "
        f"So did {len(others)} to another model",
    )
