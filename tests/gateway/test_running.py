"""The two commands, and a Triton that stops, starts and loses a model."""

import re
import subprocess

import pytest

from tests.support.commands import running
from tests.support.data import PHOTOS
from tests.support.gateways import curl, form, gateway_to
from tests.support.pipelines import write_preset, write_seeing
from tests.support.processes import descendants, is_running, kill_model, serving, wait_until
from triton_python_model._cli import main
from triton_python_model._local.server.process import Server, reserved_ports

PHOTO = form(PHOTOS / "chelsea.jpg")


@pytest.mark.server
def test_it_outlives_a_restart_with_another_config(tmp_path):
    for name, batch in (("before", 2), ("after", 0)):
        write_seeing(tmp_path / name, "size", "Embedding", batch=batch)
    with (
        reserved_ports("127.0.0.1", [0, 0]) as (http, grpc),
        gateway_to(f"http://127.0.0.1:{http}") as over_http,
        gateway_to(f"grpc://127.0.0.1:{grpc}") as over_grpc,
    ):

        def statuses():
            calls = {"models/size": PHOTO, "models": [], "ready": []}
            return {
                curl(f"{url}/{path}", *arguments).status
                for url in (over_http, over_grpc)
                for path, arguments in calls.items()
            }

        assert statuses() == {503}
        assert curl(f"{over_grpc}/live").json == {"live": True}
        assert "TASK_DEPTH" in curl(f"{over_grpc}/openapi.json").json["components"]["schemas"]
        with Server(tmp_path / "before", http_port=http, grpc_port=grpc) as server:
            assert statuses() == {200}
            server.process.terminate()
            while server.process.poll() is None:
                assert statuses() <= {200, 503}
        assert statuses() == {503}
        with Server(tmp_path / "after", http_port=http, grpc_port=grpc) as server:
            assert statuses() == {200}
            server.process.kill()


@pytest.mark.server
def test_ready_notices_a_broken_hook_and_a_dead_callee_that_tritons_probe_misses(tmp_path):
    write_seeing(tmp_path, "find", "Detections")
    broken = tmp_path / "broken"
    vector = f"[1 / (not __import__('os').path.exists({str(broken)!r}))]"
    write_seeing(tmp_path, "size", "Embedding", f"return f.Embedding(vector={vector})")
    write_preset(tmp_path, "both", "Cascade", first="find", second="size")
    with Server(tmp_path) as server, gateway_to(server.address("grpc")) as url:
        broken.touch()
        assert curl(f"{url}/ready").failure[0] == 503
        broken.unlink()
        assert curl(f"{url}/ready").status == 200
        kill_model(server, "size")
        assert curl(f"http://{server.address('http')}/v2/health/ready").status == 200
        assert curl(f"{url}/ready").failure[0] == 503
        assert [model["name"] for model in curl(f"{url}/models").json] == ["both", "find", "size"]
        server.process.kill()


@pytest.mark.server
def test_serve_prints_the_page_and_any_free_port(tmp_path):
    write_seeing(tmp_path, "size", "Embedding")
    with serving(tmp_path, "--web-port=0", "--metrics-port=0") as (process, _):
        lines = [process.stdout.readline() for _ in range(3)]
        metrics, page, call = (re.search(r"http://127\.0\.0\.1[^\s']+", line)[0] for line in lines)
        assert b"nv_inference" in curl(metrics).body
        assert b"<title>" in curl(page).body
        assert curl(call, *PHOTO).json["task"] == "TASK_EMBEDDING"
        children = descendants(process.pid)
    assert process.returncode == 0
    wait_until(lambda: not any(map(is_running, children)))


@pytest.mark.slow
def test_the_command_listens_on_loopback_and_stops_when_told():
    with (
        reserved_ports("127.0.0.1", [0]) as (port,),
        running("gateway", f"127.0.0.1:{port}", "--port=0", stdout=subprocess.PIPE) as process,
    ):
        lines = [process.stdout.readline() for _ in range(2)]
        assert curl(re.search(r"http://127\.0\.0\.1:\d+/", lines[1])[0]).status == 200
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "")


@pytest.mark.parametrize(
    ("line", "token", "cause"),
    [
        (["gateway", "http://127.0.0.1:1/v2/models/a"], "t", "is not a server's address"),
        (["gateway", "grpc://127.0.0.1:1/ensemble"], "t", "is not a server's address"),
        (["gateway", "127.0.0.1:1"], "", "TRITON_MODEL_TOKEN must be"),
        (["serve", ".", "--allow-origin=*"], "t", "Add --web-port"),
        (["serve", ".", "--host=127.0.0.2"], "t", "TRITON_MODEL_TOKEN guards only the gateway"),
    ],
)
def test_what_would_not_work_is_refused(line, token, cause, monkeypatch, capsys):
    monkeypatch.setenv("TRITON_MODEL_TOKEN", token)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(line) == 1
    assert cause in capsys.readouterr().err
