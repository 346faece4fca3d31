"""The library's counters, as Prometheus scrapes them from the real server."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from benchmarks.served_models import constant_yolo, write_ours
from tests.support.models import IMAGE, config, encoded, write_model
from tests.support.pipelines import BODIES, SEEING, painted, write_pipeline_model, write_seeing
from tests.support.processes import wait_until
from tests.support.sides import caught
from triton_python_model._local.fake.monitoring import MetricFamily
from triton_python_model.formats import parse_document
from triton_python_model.testing import load_model

LOADED = ("default", "cpu", "patches", "broken", "quiet", "ask", "two")
SERVER_OPTIONS = {
    "metrics_port": 0,
    "arguments": ["--model-control-mode=explicit", *(f"--load-model={name}" for name in LOADED)],
}
FILE = encoded(painted((30, 60), [0, 0, 5, 5], [10, 10, 15, 15], [20, 20, 25, 25]))
NO_REQUESTS = dict.fromkeys(("OK", "INVALID_ARG", "INTERNAL", "UNAVAILABLE", "CANCELLED"), 0)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("metrics")
    write_ours(root, constant_yolo(tmp_path_factory.mktemp("network") / "yolo.onnx"))
    write_seeing(root, "patches", "Detections")
    write_seeing(root, "broken", "Detections", "return 1 / 0")
    source = SEEING.format(result="Detections", body=BODIES["Detections"])
    write_model(root / "quiet", config(IMAGE, send_metrics="false"), source)
    write_model(root / "two", config(IMAGE, more="instance_group { count: 2 }"), source)
    write_pipeline_model(root, "ask", 'return self.call(context.parameters["callee"], image)')
    return root


def fetch(server, port, method, path):
    with closing(HTTPConnection(server.address(port), timeout=60)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        assert response.status == 200
        return response.read().decode()


def scrape(server, model):
    """The counts by their code or their name, and the seconds by their stage."""
    counts, seconds = {}, {}
    page = fetch(server, "metrics", "GET", "/metrics")
    for name, text, value in re.findall(r"^triton_python_model_(\w+)_total{(.*)} (.*)", page, re.M):
        labels = dict(re.findall(r'(\w+)="(.*?)"', text))
        if (labels["model"], labels["version"]) == (model, "1"):
            if name == "stage_seconds":
                seconds[labels["stage"]] = float(value)
            else:
                counts[labels.get("code", name)] = float(value)
    return counts, seconds


def send(sides, model, *files, **parameters):
    inputs = {"image": [[file] for file in files]}
    return caught(sides.named("grpc")[model].infer, inputs, parameters=parameters)


@pytest.mark.server
def test_requests_images_and_objects(sides):
    assert scrape(sides.server, "patches") == (
        NO_REQUESTS | {"images": 0, "objects": 0},
        {"post": 0},
    )
    send(sides, "patches", FILE, FILE)
    send(sides, "patches", encoded(painted((4, 4))))
    send(sides, "patches", FILE, b"no image")
    send(sides, "patches", FILE, describe_model="")
    send(sides, "broken", FILE)
    counts, seconds = scrape(sides.server, "patches")
    assert counts == NO_REQUESTS | {"OK": 2, "INVALID_ARG": 1, "images": 3, "objects": 6}
    assert seconds["post"] > 0
    failed = NO_REQUESTS | {"INTERNAL": 1, "images": 0, "objects": 0}
    assert scrape(sides.server, "broken")[0] == failed


@pytest.mark.server
def test_an_ensembles_steps_and_one_model_in_their_place(sides):
    for model in ("default", "cpu"):
        (found,) = parse_document(send(sides, model, FILE)["task_output"].item())
        send(sides, model, b"no image")
        send(sides, model, FILE, describe_model="")
    requests, answered = {"OK": 1, "INVALID_ARG": 1}, {"OK": 1, "images": 1, "objects": len(found)}
    for model, expected, stages in [
        ("default_pre", requests, {"pre"}),
        ("default_post", answered, {"post"}),
        ("cpu", requests | answered, {"pre", "network", "post"}),
    ]:
        counts, seconds = scrape(sides.server, model)
        assert (counts, set(seconds)) == (NO_REQUESTS | expected, stages)
        assert all(seconds.values())


@pytest.mark.server
def test_a_pipeline_counts_and_a_model_that_is_told_not_to_does_not(sides):
    send(sides, "ask", FILE, FILE, callee="quiet")
    counts, seconds = scrape(sides.server, "ask")
    assert counts == NO_REQUESTS | {"OK": 1, "images": 2, "objects": 6}
    assert seconds["pipeline"] > 0
    assert scrape(sides.server, "quiet") == ({}, {})


@pytest.mark.server
def test_reloading_and_unloading_two_instances_under_requests_loses_no_count(sides, repository):
    server, stop, answered = sides.server, threading.Event(), []

    def keep_asking():
        while not stop.wait(0.005):
            if isinstance(send(sides, "two", FILE), dict):
                answered.append(1)

    def control(action):
        fetch(server, "http", "POST", f"/v2/repository/models/two/{action}")

    def wait_for_answers():
        enough, deadline = len(answered) + 20, time.monotonic() + 60
        while len(answered) < enough:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def wait_for_the_old_processes(times):
        deadline = time.monotonic() + 60
        while sum("successfully unloaded 'two'" in text for _, text in [*server.log]) < times:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    send(sides, "two", b"no image")
    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(keep_asking) for _ in range(3)]
        try:
            wait_for_answers()
            with (repository / "two/1/model.py").open("a") as file:
                file.write("# Changed, so that new processes replace the old.\n")
            control("load")
            wait_for_the_old_processes(1)
            wait_for_answers()
            control("unload")
            wait_for_the_old_processes(2)
            control("load")
            for _ in range(6):  # So many that the last counts are gathered before they are sent.
                wait_for_answers()
        finally:
            stop.set()
    assert [caller.result() for caller in callers] == [None] * 3
    good = len(answered)
    expected = {"OK": good, "INVALID_ARG": 1, "images": good, "objects": 3 * good}
    wait_until(lambda: scrape(server, "two")[0]["objects"] >= expected["objects"])
    assert scrape(server, "two")[0] == NO_REQUESTS | expected


def test_a_model_runs_without_metrics_that_cannot_be_made(repository, monkeypatch):
    monkeypatch.delattr(MetricFamily, "Metric")
    with load_model(repository / "patches") as model:
        assert len(parse_document(model.predict(FILE))[0]) == 3
