"""`triton-model serve`."""

import importlib.util
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import urllib.request
from base64 import b64encode
from pathlib import Path

import pytest

from tests.support.data import PHOTOS
from tests.support.echo import labels_in, pixels, write_pipeline
from tests.support.models import COMMAND, command, config, encoded, write_model
from tests.support.networks import constant_network, yolo_head
from tests.support.processes import (
    ANY_PORT,
    after,
    descendants,
    in_the_foreground,
    is_running,
    open_files,
    serving,
    shared_memory,
    wait_until,
)
from triton_python_model._local.server import wheel
from triton_python_model._local.server.process import ServerError, reserved_ports

pytestmark = pytest.mark.server


def listening_addresses(pids):
    own = {file for pid in pids for file in open_files(pid)}
    rows = [
        row.split()
        for name in ("tcp", "tcp6")
        if (file := Path("/proc/net", name)).exists()
        for row in file.read_text().splitlines()[1:]
    ]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.few("15")
def test_a_new_repository_is_served_and_nothing_is_left(tmp_path, stop):
    onnx = constant_network(tmp_path / "y.onnx", {"output0": yolo_head()})
    made = tmp_path / "dépôt $(touch x) 1"
    command("new", made, "--onnx", onnx, "--preset", "yolo-detection", "--assume")
    (made / ".pytest_cache").mkdir()
    server_files = Path(importlib.util.find_spec("pytriton").origin).parent
    before = set(server_files.rglob("*"))
    with serving(made, cwd=tmp_path) as (process, (ready, advice, _)):
        assert ready.startswith("Ready on http://127.0.0.1:")
        started = descendants(process.pid)
        regions = shared_memory(started)
        assert {address[-8:] for address in listening_addresses(started)} == {"0100007F"}
        photo = PHOTOS / "rocket.jpg"
        served = command(*shlex.split(advice)[1:-1], photo).stdout
        assert labels_in(json.loads(served)) == ["1"]
        assert served == command("run", made, photo).stdout
        process.send_signal(stop)
        assert process.wait() == 0
    assert len(started) >= 4
    assert list(filter(is_running, started)) == []
    assert set(server_files.rglob("*")) == before
    assert regions
    assert list(filter(Path.exists, regions)) == []
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["process", "group"])
def test_a_killed_serve_leaves_no_server(tmp_path, kill):
    (scratch := tmp_path / "scratch").mkdir()
    options = {"env": os.environ | {"TMPDIR": str(scratch)}, "start_new_session": True}
    with serving(write_pipeline(tmp_path / "models"), **options) as (process, _):
        started = descendants(process.pid)
        regions = shared_memory(started)
        assert regions and list(scratch.iterdir())
        kill(process.pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, started)))
    assert [*filter(Path.exists, regions), *scratch.iterdir()] == []


def test_ctrl_c_while_a_model_loads_for_ever(tmp_path):
    mark = tmp_path / "loading"
    source = f"import time; open({str(mark)!r}, 'w'); time.sleep(1000)"
    write_model(tmp_path / "models" / "slow", config({"x": ("FP32", [1])}), source)
    line = [*COMMAND, "serve", tmp_path / "models", *ANY_PORT]
    with subprocess.Popen(in_the_foreground(line)) as process:
        wait_until(mark.exists)
        started = descendants(process.pid)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    wait_until(lambda: not any(map(is_running, started)))


def test_a_port_is_held_until_the_server_listens():
    with reserved_ports("127.0.0.1", [0]) as (port,), socket.socket() as other:
        with pytest.raises(OSError, match="in use"):
            other.bind(("127.0.0.1", port))
        with pytest.raises(ServerError, match="twice"), reserved_ports("127.0.0.1", [port, port]):
            pass


def test_a_json_client_with_headers_and_a_config_saved_on_windows(tmp_path):
    file = write_pipeline(tmp_path) / "post" / "config.pbtxt"
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    image = {
        "name": "image",
        "datatype": "BYTES",
        "shape": [1, 1],
        "data": [b64encode(encoded(pixels(9))).decode()],
    }
    with serving(tmp_path, "--header-pattern", "^x-") as (_, lines):
        request = urllib.request.Request(
            f"{lines[2].split()[1]}/infer",
            json.dumps({"inputs": [image]}).encode(),
            {"X-Prefix": "a"},
        )
        with urllib.request.urlopen(request) as reply:
            assert labels_in(json.loads(json.load(reply)["outputs"][0]["data"][0])) == ["a9"]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        (None, "model.py"),
        ("import os; os._exit(1)", "died"),
    ],
)
def test_a_model_that_fails_to_load(tmp_path, source, reason):
    write_model(tmp_path / "broken", config({"x": ("FP32", [1])}), source)
    run = command("serve", tmp_path, *ANY_PORT)
    assert (run.returncode, run.stdout) == (1, "")
    assert reason in run.stderr


def test_it_outlives_a_hang_up_under_nohup(tmp_path):
    with serving(
        write_pipeline(tmp_path), prefix=after("signal.signal(signal.SIGHUP, signal.SIG_IGN)", [])
    ) as (process, _):
        status = Path(f"/proc/{process.pid}/status").read_text()
    assert int(re.search(r"SigIgn:\s*(\w+)", status)[1], 16) >> (signal.SIGHUP - 1) & 1


def test_a_port_that_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = command(
            "serve", write_pipeline(tmp_path), *ANY_PORT, "--http-port", taken.getsockname()[1]
        )
    assert (run.returncode, "cannot listen on 127.0.0.1" in run.stderr) == (1, True)


def test_a_tritonserver_on_the_path_comes_first(tmp_path):
    real, environment = wheel.prepare(tmp_path, Path(COMMAND[0]))
    script = tmp_path / "bin" / "tritonserver"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\necho "$@" > "$0.arguments"\nexec {shlex.join(real)} "$@"\n')
    script.chmod(0o755)
    environment["PATH"] = f"{script.parent}:{environment['PATH']}"
    with serving(write_pipeline(tmp_path / "models"), env=os.environ | environment) as (_, lines):
        assert lines[0].startswith("Ready")
    assert "--backend-directory" not in script.with_suffix(".arguments").read_text()
