"""Dead models, stalled uploads, callers who leave, and what the outside may reach or learn."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.support import echo
from tests.support.gateways import curl, gateway_to, unfinished_request
from tests.support.models import IMAGE, command, config, encoded, write_model
from tests.support.pipelines import write_pipeline_model, write_preset, write_seeing
from tests.support.processes import (
    descendants,
    instances_of,
    is_running,
    serving,
    shared_memory,
    wait_until,
)
from tests.support.proxies import http_proxy
from tests.support.sides import caught
from triton_python_model._local.server.process import Server, ServerError
from triton_python_model.client import TritonRemoteModel

FILE = encoded(echo.pixels(7))
# It notes each image in a file, and goes on only when that file's twin is gone.
COUNTING = """import pathlib, time
        log = pathlib.Path(context.parameters["log"])
        with log.open("a") as file:
            file.write("x")
        while log.with_suffix(".wait").exists():
            time.sleep(0.01)
        return f.Detections.empty()"""
FAULTS = {
    "np.loadtxt(os.path.join(HERE, 'no anchors.txt'))": "no anchors.txt not found",
    "Image.open(os.path.join(HERE, 'model.py'))": "cannot identify image file 'model.py'",
    "exec('from json import nothing')": "cannot import name 'nothing' from 'json' (__init__.py)",
    "subprocess.run([sys.executable + '/x/y'])": "NotADirectoryError",
    "int(HERE + '/my files/a.txt')": "'a.txt'",
    "np.loadtxt('//srv/My Models/pre/a.txt')": "Error: a.txt not found",
    "int('file:///srv/a/b.txt to /c/d')": "file:b.txt to d",
    "int('see http://example.org/a/b, or w/h')": "see http://example.org/a/b, or w/h",
}
FAULTY = f"""
import os, subprocess, sys
import numpy as np
from PIL import Image
from triton_python_model import PostDetectionModel

HERE = os.path.dirname(__file__)

class TritonPythonModel(PostDetectionModel):
    def post_process_per_image(self, inputs, context):
        eval({list(FAULTS)}[context.parameters["fault"]])
"""


def post(url, path="models/ensemble", *more):
    return curl(f"{url}/{path}", "--data-binary", "@-", *more, input=FILE)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = echo.write_pipeline(tmp_path_factory.mktemp("up"))
    write_seeing(root, "counting", "Detections", COUNTING, batch=1)
    write_preset(root, "tiled", "Tiled", model="counting", tile_size=2, overlap=0)
    write_model(root / "faulty", config(IMAGE), FAULTY)
    write_pipeline_model(root, "outer", "self.call('faulty', image, self.request_parameters)")
    return root


@pytest.mark.server
@pytest.mark.parametrize(
    ("count", "flags"),
    [(2, []), (1, ["--triton-arg=--model-control-mode=explicit", "--triton-arg=--load-model=pre"])],
    ids=["one of two", "the only one, loaded explicitly"],
)
@pytest.mark.few("the only one, loaded explicitly")
def test_serve_brings_back_a_model_whose_process_was_killed(count, flags, tmp_path):
    echo.write_pipeline(tmp_path, f"instance_group {{ count: {count} }}")
    with serving(tmp_path, "--web-port=0", *flags, stderr=subprocess.PIPE) as (process, lines):
        url = re.search(r"http://[^/]+", process.stdout.readline())[0]
        triton = re.search(r"http://\S+", lines[0])[0]
        if flags:
            assert curl(f"{triton}/v2/repository/models/ensemble/load", "-d{}").status == 200
        assert post(url).status == curl(f"{url}/ready").status == 200
        before = descendants(process.pid)
        regions = shared_memory(before)
        os.kill(instances_of(process.pid, "pre")[0], signal.SIGKILL)
        assert curl(f"{url}/ready").status == 503

        statuses = set()
        while (ready := curl(f"{url}/ready").status) == 503:
            reply = post(url)
            statuses.add(reply.status)
            assert reply.status == 503 or echo.labels_in(reply.json) == ["7"]
            time.sleep(0.2)
        # So it was at no time ready while the first Triton ran.
        assert (ready, 503 in statuses, list(filter(is_running, before))) == (200, True, [])
        assert [post(url).status for _ in range(4)] == [200] * 4
        assert list(filter(Path.exists, regions)) == []
        process.kill()
        assert "process has died" in process.stderr.read()


@pytest.mark.server
@pytest.mark.parametrize("which", range(3))
@pytest.mark.few("1")
def test_ready_finds_the_dead_one_of_several_instances_each_time(which, tmp_path):
    echo.write_pipeline(tmp_path, "instance_group { count: 3 }")
    with Server(tmp_path) as server:
        os.kill(sorted(instances_of(server.process.pid, "pre"))[which], signal.SIGKILL)
        for _ in range(3):  # A new gateway remembers nothing.
            with gateway_to(server.address("grpc")) as url:
                assert curl(f"{url}/ready").status == 503
        server.process.kill()


@pytest.mark.server
def test_a_dead_process_that_triton_itself_has_noticed_is_seen_too(repository):
    """As from 26.01. A proxy gives the answer that such a release would."""

    def unready(request):
        return (400, b"") if request.path == "/v2/models/pre/ready" else None

    with Server(echo.write_pipeline(repository.with_name("newer"))) as server:
        server._is_installed = True
        assert server._unready_models() == []
        with http_proxy(server.address("http"), intercept=unready) as proxy:
            server.ports["http"] = int(proxy.split(":")[1])
            assert server._unready_models() == ["pre"]
        server.process.kill()


@pytest.mark.server
def test_stalled_uploads_hold_no_place(sides):
    with gateway_to(sides.server.address("grpc")) as url, ExitStack() as stalled:
        for kind in ["image/png", "multipart/form-data; boundary=b"] * 20:
            headers = f"Content-Type: {kind}", f"Content-Length: {100 * 2**20}"
            stalled.enter_context(unfinished_request(url, *headers, body=b"-"))
        assert [post(url).status for _ in range(3)] == [200] * 3


@pytest.mark.server
def test_the_bytes_of_all_uploads_are_limited(sides):
    flags = "--in-flight=1", "--max-body-bytes=1000"
    with gateway_to(sides.server.address("grpc"), *flags) as url:
        with ExitStack() as stalled:
            for _ in range(2):
                stalled.enter_context(
                    unfinished_request(url, "Content-Length: 1000", body=bytes(999))
                )
            wait_until(lambda: post(url).status == 503)
        wait_until(lambda: post(url).status == 200)


@pytest.mark.server
@pytest.mark.parametrize("padding", [0, 2**21], ids=["small", "large"])
def test_the_work_stops_when_its_caller_hangs_up(padding, sides, tmp_path, caplog):
    """As when the page's slider moves 15 times. Each request would take 12 tiles."""
    log, body = tmp_path / "log", FILE + bytes(padding)
    log.touch()
    log.with_suffix(".wait").touch()
    path, length = f"/models/tiled?log={log}", f"Content-Length: {len(body)}"
    with gateway_to(sides.server.address("grpc"), "--in-flight=16") as url:
        try:
            assert curl(f"{url}/models/ensemble", "-d", "x").status == 400
            for _ in range(15):
                with unfinished_request(url, length, body=body, path=path):
                    wait_until(log.read_text)
                    time.sleep(0.05)
            assert post(url).status == 200
            time.sleep(1)  # Triton has no way to tell that it has heard of the last hang-up.
        finally:
            log.with_suffix(".wait").unlink()
        assert post(url, f"models/tiled?log={tmp_path / 'last'}").status == 200
    assert (log.read_text(), (tmp_path / "last").read_text()) == ("x", "x" * 12)
    assert caplog.text == ""


@pytest.mark.server
def test_over_tritons_http_a_hang_up_frees_the_place(sides, tmp_path):
    log = tmp_path / "log"
    log.with_suffix(".wait").touch()
    path = f"/models/counting?log={log}"
    with gateway_to(f"http://{sides.server.address('http')}", "--in-flight=1") as url:
        try:
            with unfinished_request(url, f"Content-Length: {len(FILE)}", body=FILE, path=path):
                wait_until(log.exists)
                assert post(url).status == 503
            wait_until(lambda: post(url).status == 200)
        finally:
            log.with_suffix(".wait").unlink()


@pytest.mark.server
def test_one_version_answers_for_all_the_files_of_a_request(tmp_path):
    log, file = tmp_path / "log", tmp_path / "a.png"
    file.write_bytes(FILE)
    model = write_seeing(tmp_path / "models", "counting", "Detections", COUNTING)
    log.with_suffix(".wait").touch()
    with (
        Server(
            model.parent, arguments=["--model-control-mode=explicit", "--load-model=*"]
        ) as server,
        gateway_to(server.address("grpc")) as url,
        ThreadPoolExecutor() as pool,
    ):
        path, triton = f"models/counting?log={log}", f"http://{server.address('http')}/v2"
        reply = pool.submit(curl, f"{url}/{path}", *["-F", f"file=@{file}"] * 2)
        try:
            wait_until(log.exists)
            (model / "2").symlink_to("1")
            assert curl(f"{triton}/repository/models/counting/load", "-d{}").status == 200
        finally:
            log.with_suffix(".wait").unlink()
        answer = reply.result().json
        assert (answer["model_version"], len(answer["task_outputs"])) == ("2", 2)
        assert len(log.read_text()) > 2
        assert post(url, path, "-HAccept:image/png").headers["model-version"] == ["2"]
        server.process.kill()


@pytest.mark.server
@pytest.mark.parametrize("asked", [[], ["--triton-host=127.0.0.2"]], ids=["default", "asked"])
def test_only_the_gateway_is_at_the_host(asked, tmp_path):
    """127.0.0.2 stands in for an address that others can reach."""
    write_seeing(tmp_path, "size", "Embedding")
    flags = "--host=127.0.0.2", "--web-port=0", "--metrics-port=0", *asked
    with serving(tmp_path, *flags, env=os.environ | {"TRITON_MODEL_TOKEN": "t"}) as (
        process,
        lines,
    ):
        said = "".join([*lines, process.stdout.readline(), process.stdout.readline()])
        *tritons, gateways = dict.fromkeys(map(int, re.findall(r"127\.0\.0\.\d:(\d+)", said)))
        assert post(f"http://127.0.0.2:{gateways}", "models/size").status == 401
        for port in tritons:
            with socket.socket() as caller:
                assert (caller.connect_ex(("127.0.0.2", port)) == 0) == bool(asked)
        assert len(tritons) == 3
        process.kill()


@pytest.mark.parametrize("model", ["faulty", "outer"])
def test_only_the_log_has_the_servers_paths(model, side, repository):
    for number, expected in enumerate(FAULTS.values()):
        message = str(caught(side[model].predict, FILE, parameters={"fault": number}))
        assert expected in message
        assert "/" not in message.partition(" raised ")[2].replace(expected, "")
    if side.name != "fake":
        path = str(repository / "faulty/1/no anchors.txt")
        wait_until(lambda: any(path in text for _, text in [*side._sides.server.log]))


@pytest.mark.server
@pytest.mark.parametrize("mode", ["poll", "explicit"])
@pytest.mark.few("explicit")
def test_each_step_loads_once(mode, tmp_path):
    root, loads = echo.write_pipeline(tmp_path / "models"), tmp_path / "loads"
    noting = "\nbase = TritonPythonModel\nclass TritonPythonModel(base):\n"
    noting += "    def initialize(self, args):\n        super().initialize(args)\n"
    noting += f"        print(args['model_name'], file=open({str(loads)!r}, 'a'), flush=True)\n"
    for file in root.glob("p*/1/model.py"):
        file.write_text(file.read_text() + noting)
    flags = [f"--model-control-mode={mode}", "--log-verbose=1"]
    with Server(root, arguments=flags + ["--repository-poll-secs=1"] * (mode == "poll")) as server:
        for _ in range(2 * (mode == "explicit")):
            url = f"http://{server.address('http')}/v2/repository/models/ensemble/load"
            assert curl(url, "-d{}").status == 200
        while mode == "poll" and sum("Polling" in text for _, text in [*server.log]) < 3:
            time.sleep(0.1)
        server.process.kill()
    assert sorted(loads.read_text().split()) == ["post", "pre"]


@pytest.mark.server
def test_a_proxys_429_is_as_a_503(sides):
    refusals = []

    def limit(request):
        return refusals.pop() if refusals and request.path.endswith("/infer") else None

    with http_proxy(sides.server.address("http"), intercept=limit) as proxy:
        refusals += [(429, b"slow down")] * 2
        with TritonRemoteModel(f"http://{proxy}/ensemble") as model:
            assert (echo.labels_in(model.predict(FILE)), refusals) == (["7"], [])
        refusals += [(429, b"slow down")]
        with gateway_to(f"http://{proxy}") as url:
            assert [post(url).status for _ in range(2)] == [503, 200]


@pytest.mark.slow
def test_a_files_name_cannot_command_the_terminal(repository, tmp_path):
    name, shown = "a\x1b[2J\nerror: b\x9b\u202e", r"a\x1b[2J\nerror: b\x9b\u202e"
    (folder := tmp_path / "photos").mkdir()
    (folder / f"{name}.png").write_bytes(b"broken")
    (folder / f"{name}.jpg").symlink_to("gone")
    (folder / f"other.{name}").touch()
    ours, theirs = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    ours.write_text(json.dumps({"source": name, "text": "one"}))
    theirs.write_text(json.dumps({"source": name, "text": "two"}))
    for line in (
        ["run", repository, folder, "--model=ensemble"],
        ["compare", ours, theirs],
        ["check", repository, "--photos", folder / f"{name}.png"],
    ):
        done = command(*line)
        said = done.stdout + done.stderr
        assert shown in said and said.replace("\n", "").isprintable() and "\nerror: b" not in said


def test_a_restart_that_fails_is_tried_again(monkeypatch):
    said, failures = [], [ServerError("a model is broken")]
    server = Server("models", on_log=lambda level, text: said.append(text))
    server.process = Mock()
    monkeypatch.setattr(Server, "__enter__", Mock(side_effect=[*failures, server]))
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    server._restart()
    assert Server.__enter__.call_count == 2
    assert said == ["a model is broken\nTrying again in 10 s."]
