"""An update and the way back, on a real server that is being called."""

import re
import threading
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.new.creating import new
from tests.support.models import command, encoded
from tests.support.pipelines import painted
from tests.support.processes import wait_until
from tests.support.weights import detector, score_of
from triton_python_model._local.server.process import Server
from triton_python_model.client import TritonRemoteModel

OLD, NEW = ["cat", "dog", "owl"], ["dog", "owl", "cat"]
MODES = {
    "poll": ["--model-control-mode=poll", "--repository-poll-secs=1"],
    "explicit": ["--model-control-mode=explicit", "--load-model=*"],
}


@pytest.mark.server
@pytest.mark.timeout(300)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.few("explicit")
def test_no_request_is_lost_and_none_gets_another_versions_names(mode, tmp_path):
    models = tmp_path / "models"
    layouts = {"steps": [], "one": ["--device=cpu"], "front": ["--device=gpu"]}
    for name, flags in layouts.items():
        new(models, "--name", name, "--onnx", detector(tmp_path / "old.onnx", OLD), *flags)
    new(models, "--tiled=steps")
    weights, image = detector(tmp_path / "new.onnx", NEW), encoded(painted((64, 64)))
    seen, latest, is_over = Counter(), {}, threading.Event()

    def call(name, protocol):
        with TritonRemoteModel(server.address(protocol), name, protocol, retries=0) as model:
            while not is_over.wait(0.005):
                (found,) = model.predict(image)["task_outputs"][0]["detection"]["objects"]
                seen[found["category"], found["score"]] += 1
                latest[name, protocol] = found["score"]

    def until_all_give(names):
        expected = dict.fromkeys(callers, score_of(names))
        wait_until(lambda: latest == expected or any(job.done() for job in jobs))

    callers = [
        ("steps", "http"),
        ("steps", "grpc"),
        ("one", "http"),
        ("one", "grpc"),
        ("front", "grpc"),
        ("tiled", "grpc"),
    ]
    with Server(models, arguments=MODES[mode]) as server, ThreadPoolExecutor(len(callers)) as pool:
        jobs = [pool.submit(call, *caller) for caller in callers]
        try:
            until_all_give(OLD)
            for flags, names in ((["--onnx", weights], NEW), (["--to-version=1"], OLD)):
                for name in layouts:
                    done = command("update", models, "--model", name, *flags)
                    assert done.returncode == 0, done.stderr
                    first = re.findall(r"is told to load \w+, after (\w+)", done.stdout)
                    for model in [*first, name] * (mode == "explicit"):
                        url = f"http://{server.address('http')}/v2/repository/models/{model}/load"
                        urllib.request.urlopen(url, b"{}").close()
                until_all_give(names)
        finally:
            is_over.set()
        for job in jobs:
            job.result()
        server.process.kill()
    assert seen.keys() == {("dog", score_of(OLD)), ("dog", score_of(NEW))}
