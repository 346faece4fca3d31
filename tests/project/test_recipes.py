"""The manual's Compose file and Kubernetes manifest, as far as they run without an engine."""

import json
import os
import re
import shutil
import subprocess

import kubernetes_validate
import psutil
import pytest
import yaml

from tests.new.creating import create_for
from tests.support.data import ROOT, blocks
from tests.support.gateways import curl
from tests.support.processes import wait_until
from tests.support.sides import Sides
from triton_python_model._cli import parse

PAGE = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
COMPOSE, MANIFEST = (code for language, code in blocks(PAGE) if language == "yaml")
DEPLOYMENT, SERVICE = yaml.safe_load_all(MANIFEST)
POD = DEPLOYMENT["spec"]["template"]
TRITON, GATEWAY = POD["spec"]["containers"]


def compose_config(folder, **variables):
    if not (program := shutil.which("docker-compose")):
        pytest.skip("docker-compose is not installed")
    if "version 1." in subprocess.check_output([program, "--version"], text=True):
        pytest.skip("this docker-compose is from before version 2")
    (folder / "compose.yaml").write_text(COMPOSE.replace("PATH_OR_GIT_URL", str(ROOT)))
    line, variables = [program, "config", "--format=json"], {"PATH": os.defpath, **variables}
    return subprocess.run(line, cwd=folder, env=variables, capture_output=True, text=True)


def test_compose_reserves_a_gpu_restarts_and_publishes_only_the_gateway_and_metrics(tmp_path):
    done = compose_config(tmp_path, TRITON_MODEL_TOKEN="secret")
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    (device,) = services["triton"]["deploy"]["resources"]["reservations"]["devices"]
    assert (device["driver"], device["capabilities"]) == ("nvidia", ["gpu"])
    assert {service["restart"] for service in services.values()} == {"unless-stopped"}
    ports = {n: [(p["host_ip"], p["target"]) for p in s["ports"]] for n, s in services.items()}
    assert ports == {"triton": [("127.0.0.1", 8002)], "gateway": [("127.0.0.1", 8080)]}
    assert parse(services["gateway"]["command"][1:]).port == 8080


def test_compose_does_not_start_without_a_token(tmp_path):
    done = compose_config(tmp_path)
    assert done.returncode and "choose a token" in done.stderr


@pytest.mark.parametrize("version", ["1.30", "1.37"])
@pytest.mark.few("1.37")
def test_the_manifest_fits_the_schemas(version):
    for resource in (DEPLOYMENT, SERVICE):
        kubernetes_validate.validate(resource, version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(SERVICE | {"spec": {"selecter": {}}}, version, strict=True)


def test_the_manifests_names_agree_and_only_the_gateway_and_metrics_are_open():
    labels = POD["metadata"]["labels"]
    assert SERVICE["spec"]["selector"] == DEPLOYMENT["spec"]["selector"]["matchLabels"] == labels
    (port,) = GATEWAY["ports"]
    assert [served["targetPort"] for served in SERVICE["spec"]["ports"]] == [port["name"]]
    assert parse(GATEWAY["command"][1:]).port == port["containerPort"]
    assert [variable["name"] for variable in GATEWAY["env"]] == ["TRITON_MODEL_TOKEN"]
    assert GATEWAY["readinessProbe"]["httpGet"] == {"path": "/ready", "port": port["name"]}
    assert GATEWAY["livenessProbe"]["httpGet"] == {"path": "/live", "port": port["name"]}

    addresses = dict(re.findall(r"--(\w+)-address=(\S+)", " ".join(TRITON["args"])))
    assert addresses == {"http": "127.0.0.1", "grpc": "127.0.0.1", "metrics": "0.0.0.0"}
    assert TRITON["env"] == [{"name": "CLEAR_SHM", "value": "1"}]
    assert "command" not in TRITON  # It would replace the image's.
    mounts = {m["name"]: m["mountPath"] for c in (TRITON, GATEWAY) for m in c["volumeMounts"]}
    assert [mounts[volume["name"]] for volume in POD["spec"]["volumes"]] == ["/dev/shm", "/tmp"]


def health(repository, address):
    """Whether each probe passes, and the processes that they would end."""
    image = re.search(r"^HEALTHCHECK .*?CMD (.*)", (repository / "Dockerfile").read_text(), re.M)
    compose = yaml.safe_load(COMPOSE)["services"]["triton"]["healthcheck"]["test"]
    only_says = 'kill() { echo "$@"; }; '
    lines = [["sh", "-c", only_says + text] for text in (image[1], compose.replace("$$", "$"))]
    lines += [TRITON[probe]["exec"]["command"] for probe in ("startupProbe", "livenessProbe")]
    assert all("127.0.0.1:8000" in line[-1] for line in lines)
    done = [
        subprocess.run(
            [*first, last.replace("127.0.0.1:8000", address)], capture_output=True, text=True
        )
        for *first, last in lines
    ]
    return {probe.returncode == 0 for probe in done}, "".join(p.stdout for p in done).split()


@pytest.mark.server
def test_the_probes_restart_a_triton_that_is_not_ready_and_it_ends_with_a_dead_model(tmp_path):
    made = create_for(tmp_path, "yolo-detection")
    flags = ["--model-control-mode=explicit", "--load-model=*"]
    with Sides(made, arguments=flags) as sides:
        address, process = sides.server.address("http"), sides.server.process
        assert health(made, address) == ({True}, [])

        # This release stays ready when a process dies, so a broken version stands in for that.
        (made / "post/2").mkdir()
        (made / "post/2/model.py").write_text(
            "class TritonPythonModel:\n    def initialize(self, args): raise ValueError"
        )
        assert curl(f"http://{address}/v2/repository/models/post/load", "-XPOST").status == 400
        assert health(made, address) == ({False}, ["1"])

        children = psutil.Process(process.pid).children(recursive=True)
        (pre,) = [child for child in children if "/pre/1/" in " ".join(child.cmdline())]
        pre.kill()
        process.terminate()
        wait_until(lambda: process.poll() is not None)
        assert health(made, address) == ({False}, [])  # As while it loads: nothing listens.
