"""Many callers on shared clients: lasting threads, brief ones and forked workers."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from multiprocessing.pool import ThreadPool

from benchmarks.harness import row
from benchmarks.load_changes import a_reloaded_callee, ask_server, new_weights, the_way_back
from benchmarks.load_requests import check_request
from benchmarks.load_usage import assert_flat, usage_of, usage_with_children
from tests.support.processes import descendants, kill_model
from triton_python_model._local.server.process import Server
from triton_python_model.client import TritonRemoteModel
from triton_python_model.errors import InferenceError

CALLERS, ROUNDS = 8, 10
# By round. An ensemble's update starts new processes, so it comes before memory is first compared.
CHANGES = {0: new_weights, 4: a_reloaded_callee, 7: the_way_back}
PROTOCOLS = ("http", "grpc")
# At module level, so that forked workers inherit these very objects, and not pickled copies.
clients: dict[tuple[str, str], TritonRemoteModel] = {}


def ask(number: int, model: str = "ensemble") -> bool:
    return check_request(clients[model, PROTOCOLS[number % 2]], number)


def in_threads(numbers: range, model: str = "ensemble") -> list[bool]:
    # An executor would hold a future for each number, which is more memory than the client's.
    with ThreadPool(CALLERS) as pool:
        return pool.map(partial(ask, model=model), numbers)


def in_a_thread_each(numbers: range) -> list[bool]:
    def in_a_new_thread(number: int) -> bool:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(ask, number).result()

    with ThreadPool(CALLERS) as pool:
        return pool.map(in_a_new_thread, numbers)


def in_forked_workers(numbers: range) -> list[bool]:
    with ProcessPoolExecutor(CALLERS, multiprocessing.get_context("fork")) as pool:
        return list(pool.map(ask, numbers, chunksize=max(20, len(numbers) // 100)))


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
    on_server, on_client, operator = [], [], ThreadPoolExecutor(1)
    for round_ in range(ROUNDS):
        changing = operator.submit(CHANGES.get(round_, id), server)
        for name, (call, percentage) in WAYS.items():
            first, start = sent.total(), time.monotonic()
            were_bad = call(range(first, first + count * percentage // 100 // ROUNDS))
            seconds[name] += time.monotonic() - start
            sent[name] += len(were_bad)
            bad[name] += sum(were_bad)
        while not changing.done():  # A short run must not leave it an idle server.
            in_threads(range(100), "cascade")
        changing.result()
        if round_ == 0:
            time.sleep(5)
            processes = len(descendants(server.process.pid))
        # The process of a model that was replaced takes some seconds to end.
        while len(descendants(server.process.pid)) > processes:
            time.sleep(0.1)
        on_server.append(usage_with_children(server.process.pid))
        on_client.append(usage_of([os.getpid()]))
    for name in WAYS:
        row(
            f"{name}: {sent[name]:,} requests, {bad[name]:,} of them bad",
            f"Each got its own answer or its own 400, at {sent[name] / seconds[name]:.0f} a second",
        )
    span = f"from {2 * sent.total() // ROUNDS:,} requests to {sent.total():,}"
    # A model's new process inherits the server's connections, so each reload adds open files.
    for start, end in pairwise([1, *list(CHANGES)[1:], ROUNDS]):
        row(f"The server, in rounds {start + 1} to {end}", assert_flat(on_server[start:end]))
    row(
        f"The server, {span}",
        assert_flat([usage._replace(files=0) for usage in on_server[1:]]).partition(",")[0],
    )
    row(f"The client, {span}", assert_flat(on_client[1:]))
    row("On the way: new weights, a reloaded callee, and the way back", "No request was lost")
    stats = {model["name"]: model for model in ask_server(server, "models/stats")["model_stats"]}
    first = stats.get("pre", stats["ensemble"])
    requests = first["inference_stats"]["success"]["count"]
    assert requests > first["execution_count"]
    row("Dynamic batching", f"{requests / first['execution_count']:.2f} requests in an `execute`")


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
            assert "model 'measure' failed" in str(error) and error.code == "UNAVAILABLE", error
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
