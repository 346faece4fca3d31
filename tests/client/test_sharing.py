"""One client in many threads and processes. Each caller must get its own answer."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.support.data import ROOT
from tests.support.echo import labels_in, pixels, write_pipeline
from tests.support.processes import open_files
from triton_python_model.client import TritonRemoteModel
from triton_python_model.errors import InferenceError

SERVER_OPTIONS = {"header_pattern": "^x_"}
# Forks happen in a program of their own, as a user's do, and not among pytest's threads.
PROGRAM = """
import os, sys, threading, time
from tests.support.echo import labels_in, pixels
from triton_python_model.client import TritonRemoteModel
from triton_python_model.errors import InferenceError

model = TritonRemoteModel(sys.argv[1], retries=0, timeout=20)

def ask(reds):
    for red in reds:
        assert labels_in(model.predict(pixels(red))) == [str(red)]

def forked(*works):
    children = []
    for work in works:
        if not (child := os.fork()):
            work()
            sys.exit()  # With all the clearing up of a normal exit.
        children.append(child)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(works)

def refused():
    try:
        ask([1])
    except InferenceError as error:
        print(error)

ask([0])
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return write_pipeline(tmp_path_factory.mktemp("sharing"))


def run(side, *lines, **environment):
    program = [sys.executable, "-c", "\n".join([PROGRAM, *lines]), side.url("ensemble")]
    options = {"cwd": ROOT, "env": os.environ | environment, "text": True}
    return subprocess.check_output(program, **options)


def test_forked_workers_get_their_own_answers(real):
    printed = run(
        real,
        "forked(*(lambda k=k: ask(range(k, 200, 4)) for k in range(4)))",
        "forked(lambda: (ask([1]), forked(lambda: ask([2]), lambda: ask([3])), ask([4])))",
        "forked(model.close)",
        "ask([5]); print('done')",
    )
    assert printed == "done\n"


def test_a_fork_while_other_threads_call(real):
    printed = run(
        real,
        "from concurrent.futures import ThreadPoolExecutor",
        "with ThreadPoolExecutor(2) as pool:",
        "    calls = [pool.submit(ask, range(200)) for _ in range(2)]",
        "    for _ in range(10):",
        "        forked(lambda: (ask(range(5)), os._exit(0)))",
        "print([call.result() for call in calls])",
    )
    assert printed == "[None, None]\n"


def test_each_process_has_its_own_triton_client(real):
    printed = run(
        real,
        "def ask_for(name):",
        "    for _ in range(50):",
        "        found = model.triton_client.get_model_metadata(name)",
        "        assert (found['name'] if isinstance(found, dict) else found.name) == name",
        "ask_for('ensemble')",
        "forked(lambda: ask_for('pre'), lambda: ask_for('post'))",
        "ask_for('ensemble'); print('done')",
    )
    assert printed == "done\n"


@pytest.mark.server
def test_where_grpc_cannot_survive_a_fork_it_says_so(sides):
    grpc = sides.named("grpc")
    printed = run(
        grpc,
        "forked(lambda: (refused(), sys.stdout.flush(), os._exit(0)))",
        GRPC_ENABLE_FORK_SUPPORT="0",
    )
    assert "forked with GRPC_ENABLE_FORK_SUPPORT=0. Use HTTP" in printed
    printed = run(
        grpc,
        "from triton_python_model.client import grpc_channel",
        "grpc_channel._SECONDS_A_FORK_WAITS = 0",
        "with grpc_channel.between_forks():",
        "    forked(lambda: (refused(), sys.stdout.flush(), os._exit(0)))",
        "ask([2])",
    )
    assert "forked during a gRPC call. Use HTTP" in printed


def test_a_client_is_pickled_to_spawned_workers(real):
    spawn = multiprocessing.get_context("spawn")
    with (
        TritonRemoteModel(real.url("ensemble"), headers={"x_prefix": "a"}) as model,
        ProcessPoolExecutor(2, spawn) as pool,
    ):
        assert model.triton_client.is_server_live()
        found = pool.map(model.predict, map(pixels, range(6)))
        assert list(map(labels_in, found)) == [[f"a{red}"] for red in range(6)]
        assert pool.submit(model.predict, b"").exception().code == "INVALID_ARG"
    with pytest.raises(InferenceError, match="closed"):
        pickle.loads(pickle.dumps(model)).predict(pixels(1))


def test_a_thread_for_each_call_leaves_nothing_open(real):
    printed = run(
        real,
        "from tests.support.processes import open_files",
        "before, answered = len(open_files()), []",
        "for first in range(0, 2000, 4):",
        "    call = lambda red: answered.append(ask([red % 256]))",
        "    threads = [threading.Thread(target=call, args=[first + k]) for k in range(4)]",
        "    [thread.start() for thread in threads]",
        "    [thread.join() for thread in threads]",
        "print(len(answered), len(open_files()) - before)",
    )
    answered, opened = map(int, printed.split())
    assert answered == 2000
    assert opened <= 8


@pytest.mark.server
def test_closing_closes_every_socket(sides):
    url, before = sides.named("http").url("ensemble"), set(open_files())
    with TritonRemoteModel(url) as model:
        threads = [threading.Thread(target=model.predict, args=[pixels(1)]) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert set(open_files()) - before
    assert not set(open_files()) - before


def test_the_answer_to_an_interrupted_call_reaches_no_later_one(real):
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    main = threading.main_thread().ident
    with TritonRemoteModel(real.url("ensemble")) as model:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, signal.pthread_kill, [main, signal.SIGUSR1]).start()
            while True:
                model.predict(pixels(1), parameters={"sleep": 1})
        signal.signal(signal.SIGUSR1, previous)
        assert labels_in(model.predict(pixels(2))) == ["2"]


def test_a_plugin_on_triton_client_adds_its_headers(real):
    with TritonRemoteModel(real.url("ensemble")) as model:
        model.triton_client.register_plugin(lambda request: request.headers.update(x_prefix="a"))
        assert labels_in(model.predict(pixels(1))) == ["a1"]
