"""How `run` and `predict` end when something round them goes wrong."""

import json
import os
import re
import select
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.commands import running, start
from tests.support.echo import labels_in, write_images, write_pipeline
from tests.support.models import command
from tests.support.pipelines import write_preset, write_seeing
from tests.support.processes import in_the_foreground, kill_model, wait_until
from tests.support.proxies import http_proxy
from triton_python_model._local.server.process import Server

pytestmark = pytest.mark.slow

# It answers nothing while the folder `hold` exists, and puts a file there to say so.
SILENT = """import pathlib, time
        while (hold := pathlib.Path(context.parameters["hold"])).exists():
            (hold / "asked").touch()
            time.sleep(0.05)
        return f.Detections.empty()"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = write_pipeline(tmp_path_factory.mktemp("failures"))
    write_seeing(root, "silent", "Detections", SILENT)
    write_preset(root, "both", "Cascade", first="ensemble", second="ensemble")
    return root


@pytest.fixture
def hold(tmp_path):
    (tmp_path / "hold").mkdir()
    yield tmp_path / "hold"
    (tmp_path / "hold").rename(tmp_path / "released")


def lines_in(file):
    return file.read_bytes().splitlines() if file.exists() else []


def test_a_second_run_on_one_output_is_refused(side, repository, tmp_path, hold):
    folder, output = write_images(tmp_path / "a", 6), tmp_path / "out"
    arguments = [folder, "--output", output, "--resume"]
    with running(*start(side, repository, "silent"), *arguments, "-p", f"hold={hold}"):
        wait_until((hold / "asked").exists)
        second = command(*start(side, repository), *arguments)
    assert (second.returncode, lines_in(output)) == (1, [])
    assert "another run is writing" in second.stderr
    # The first run was killed, and its claim ended with it.
    assert command(*start(side, repository), *arguments).returncode == 0
    assert len(lines_in(output)) == 6


@pytest.mark.parametrize("in_flight", [1, 4])
def test_ctrl_c_while_the_server_is_silent(real, tmp_path, hold, in_flight):
    folder = write_images(tmp_path / "a", 9)
    options = ["-p", f"hold={hold}", "--timeout", 1000, "--in-flight", in_flight]
    with running("predict", real.url("silent"), folder, *options) as process:
        wait_until((hold / "asked").exists)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("", 130)


def test_ctrl_c_that_lands_on_a_worker_thread():
    program = """
import signal, threading, time
from triton_python_model._runs.outcomes import map_in_flight

def work(_):
    time.sleep(0.3)  # By now the main thread waits.
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    threading.Event().wait()

list(map_in_flight(work, [1], 2))
"""
    line = [sys.executable, "-c", program]
    done = subprocess.run(in_the_foreground(line), capture_output=True, timeout=60)
    assert b"KeyboardInterrupt" in done.stderr


@pytest.mark.server
@pytest.mark.parametrize(("protocol", "model"), [("http", "ensemble"), ("grpc", "both")])
@pytest.mark.few("grpc-both")
def test_a_model_whose_process_is_killed_ends_the_run(repository, tmp_path, protocol, model):
    folder, output = write_images(tmp_path / "a", 1000), tmp_path / "out"
    with Server(repository) as server:
        url = f"{protocol}://{server.address(protocol)}/{model}"
        with running("predict", url, folder, "--output", output, "-p", "sleep=0.05") as process:
            wait_until(lambda: len(lines_in(output)) > 3)
            kill_model(server, "post")
            errors = process.stderr.read()
            assert process.wait() == 1
    assert errors.count("is not healthy") == 1
    assert "--resume goes on" in errors
    found = [labels_in(json.loads(line)) for line in lines_in(output)]
    assert len({label for (label,) in found}) == len(found)


def test_an_address_in_place_of_a_file(repository, tmp_path):
    folder = write_images(tmp_path / "a", 1)
    with socket.create_server(("127.0.0.1", 0)) as camera:
        host = f"127.0.0.1:{camera.getsockname()[1]}"
        addresses = [f"rtsp://{host}/live", f"http://{host}/a.jpg", f"http://{host}/a.mp4"]
        run = command("run", repository, "--model", "ensemble", *addresses, folder)
        check = command("check", repository, "--photos", addresses[0])
        assert check.returncode == 1 and "streams and URLs are not read" in check.stderr
        assert not select.select([camera], [], [], 0)[0]
    assert (run.returncode, labels_in(json.loads(run.stdout))) == (1, ["0"])
    for address in addresses:
        assert re.search(f"error: {address}: .*streams and URLs are not read", run.stderr)


def test_bad_images_in_a_row_do_not_end_the_run(real, tmp_path):
    folder = write_images(tmp_path / "a", 9)
    for file in sorted(folder.iterdir())[:8]:
        file.write_bytes(b"")
    run = command("predict", real.url("ensemble"), folder)
    assert labels_in(json.loads(run.stdout)) == ["8"]
    failing_hook = command(
        "predict", real.url("ensemble"), write_images(tmp_path / "b", 9), "-p", "sleep=x"
    )
    assert "9 of 9 images failed" in failing_hook.stderr


@pytest.mark.server
def test_a_proxy_that_answers_in_tritons_place(sides, tmp_path):
    folder, upstream = write_images(tmp_path / "a", 9), sides.server.address("http")
    page = 200, b"<html>\n<h1>Sign in</h1>\n</html>"
    with http_proxy(upstream, intercept=lambda request: page) as proxy:
        (line,) = command("predict", f"http://{proxy}/ensemble", folder).stderr.splitlines()
    assert "not Triton's: HTTP 200, text/html, 'Sign in'" in line
    with http_proxy(upstream, intercept=lambda r: r.command == "POST" and page) as proxy:
        run = command("predict", f"http://{proxy}/ensemble", folder, "--failures-in-a-row", 2)
    assert (run.stderr.count("not Triton's"), "--resume" in run.stderr) == (2, True)


def test_a_reader_that_has_seen_enough(side, repository, tmp_path):
    folder = write_images(tmp_path / "a", 1000)  # More lines than a pipe holds.
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with running(*start(side, repository), folder, stdout=subprocess.PIPE, env=buffered) as process:
        assert labels_in(json.loads(process.stdout.readline())) == ["0"]
        process.stdout.close()
        assert set(process.stderr.read().splitlines()) <= {"noise at import"}
        assert process.wait() == 141


def test_a_reader_that_has_gone_before_the_first_line(tmp_path):
    (reader, writer), buffered = os.pipe(), os.environ | {"PYTHONUNBUFFERED": ""}
    os.close(reader)
    write_seeing(tmp_path, "model", "Detections")
    with running("check", tmp_path, stdout=writer, env=buffered) as process:
        os.close(writer)
        assert (process.stderr.read(), process.wait()) == ("", 141)


@pytest.mark.parametrize("model", ["ensemble", "both"])
def test_a_hooks_traceback_is_shown_once(repository, tmp_path, model):
    run = command(
        "run", repository, "--model", model, write_images(tmp_path / "a", 7), "-p", "sleep=x"
    )
    assert run.stderr.count("Traceback") == 1
    assert run.stderr.count("time.sleep(float(") == 1
    assert run.stderr.count("error: ") == 7


def test_each_place_that_fails_has_its_traceback(tmp_path):
    body = "if pixels.max() % 2:\n            raise KeyError(pixels.max())\n        1 / 0"
    write_seeing(tmp_path / "models", "model", "Detections", body)
    run = command("run", tmp_path / "models", "--model", "model", write_images(tmp_path / "a", 6))
    assert run.stderr.count("Traceback") == 2
