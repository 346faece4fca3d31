"""The Dockerfile that `new` writes and keeps right. Its commands run here on stand-in programs."""

import os
import re
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest
import yaml

from tests.new.creating import create, new
from tests.support.data import ROOT
from tests.support.networks import yolo_head
from tests.support.sides import Sides
from triton_python_model._repository.dockerfile import dockerfile_release, update_dockerfile
from triton_python_model._repository.releases import CURRENT_RELEASE
from triton_python_model.ops.images import MAX_FILE_BYTES

TRITON = "FROM nvcr.io/nvidia/tritonserver:25.01-py3"
OLD, ADDED = "COPY old /models/old\n", 'COPY ["added", "/models/added"]\n'
SERVES = 'CMD ["tritonserver", "--model-repository=/models"]\n'


def detector(tmp_path, *flags):
    return create(tmp_path, {"y": yolo_head()}, "--preset", "yolo-detection", *flags)


def calls(repository, release, numpy="2.1.0"):
    """Each program that RUN and CMD start, with its arguments."""
    programs = repository.parent / "bin"
    programs.mkdir(exist_ok=True)
    for name in ("apt-get", "rm", "pip", "python3", "tritonserver"):
        shows = f'[ "$1" = show ] && echo Version: {numpy}'
        (programs / name).write_text(f'#!/bin/sh\n{shows} || echo {name} "$@"\n')
        (programs / name).chmod(0o755)
    text = (repository / "Dockerfile").read_text().replace("\\\n", "")
    variables = dict(re.findall(r"^ENV (\w+)=(\d+)$", text, re.MULTILINE))
    variables |= {"TRITON_RELEASE": release, "PATH": f"{programs}:{os.environ['PATH']}"}
    commands = re.findall(r"^(?:RUN|CMD) (?:--mount\S+)?(.*)", text, re.MULTILINE)
    commands = [command for command in commands if not command.startswith("apt-get")]
    return [
        line
        for command in commands
        for line in subprocess.check_output(
            ["sh", "-c", command], env=variables, text=True
        ).splitlines()
    ]


@pytest.mark.parametrize(
    ("release", "pin", "has_cap"),
    [
        ("24.09", " numpy<2", False),
        ("24.10", " numpy<2", False),
        ("24.11", "", False),
        ("25.05", "", False),
        ("25.06", "", True),
        (CURRENT_RELEASE, "", True),
    ],
)
def test_the_pin_and_the_cap_follow_the_build_argument(tmp_path, release, pin, has_cap):
    cap = f" --http-max-input-size={96 * 2**20}" if has_cap else ""
    assert calls(detector(tmp_path), release) == [
        f"pip install --no-cache-dir /library{pin}",
        "python3 -c import triton_python_model.core.compiled",
        f"tritonserver --model-repository=/models{cap}",
    ]


def test_an_image_that_has_numpy_1_keeps_it(tmp_path):
    assert calls(detector(tmp_path), CURRENT_RELEASE, "1.26.4")[0].endswith("/library numpy<2")


def test_it_builds_on_the_current_release_or_the_one_named(tmp_path):
    made = detector(tmp_path / "current")
    text = (made / "Dockerfile").read_text()
    assert dockerfile_release(made) == CURRENT_RELEASE
    assert [part for part in ("--gpus all", "/library,rw", "python3-dev") if part not in text] == []
    assert dockerfile_release(detector(tmp_path / "named", "--release", "24.10")) == "24.10"


def test_an_extra_goes_into_the_install(tmp_path):
    update_dockerfile(made := detector(tmp_path), [], ["ocr"], None)
    assert calls(made, "24.10")[0] == "pip install --no-cache-dir /library[ocr] numpy<2"
    for extra in ("cpu", "ocr", "cpu"):
        update_dockerfile(made, [], [extra], None)
    assert calls(made, "24.10")[0] == "pip install --no-cache-dir /library[ocr,cpu] numpy<2"


def test_the_cap_grows_with_max_file_bytes_and_never_shrinks(tmp_path):
    made = detector(tmp_path, "--set", f"max_file_bytes={2 * MAX_FILE_BYTES}")
    assert calls(made, CURRENT_RELEASE)[-1].endswith(f"={3 * MAX_FILE_BYTES}")
    new(made, "--tiled", "ensemble", "--name", "huge", "--set", "max_file_bytes=1e9")
    new(made, "--tiled", "ensemble", "--name", "small", "--set", "max_file_bytes=1e6")
    assert calls(made, CURRENT_RELEASE)[-1].endswith("=1500000000")


def test_adding_changes_only_its_list_of_models(tmp_path, capsys):
    file = detector(tmp_path) / "Dockerfile"
    last, before = 'COPY ["pre", "/models/pre"]\n', file.read_text()
    new(file.parent, "--tiled", "ensemble", "--name", "added", "--release", "25.01")
    assert file.read_text() == before.replace(last, last + ADDED)
    assert "see to it that it builds on release 25.01" in capsys.readouterr().err


# In each, "+" marks where the new line belongs.
LAYOUTS = {
    "a later stage for tests": f"{TRITON}\n{OLD}+{SERVES}FROM python AS test\n{OLD}",
    "a later stage on top": f"{TRITON} as a\n{OLD}+FROM A\nCOPY b /models/b\n{SERVES}",
    "an earlier stage has the name": f"FROM python\n{ADDED}{TRITON}\n{OLD}+{SERVES}",
    "no command": f"FROM python AS build\n{OLD}{TRITON}\n{OLD}+",
    "a continued line": f"{TRITON}\n  copy old \\\n    /models/old\n+{SERVES}",
    "a comment": f"{TRITON}\n{OLD}+# COPY added /models/added\n{SERVES}",
    "Python in a heredoc": f"{TRITON}\n{OLD}+RUN python3 <<END\nfrom a import b\nEND\n{SERVES}",
}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_is_copied_into_the_stage_that_serves(tmp_path, layout, line_end):
    before, after = (
        LAYOUTS[layout].replace("+", line).replace("\n", line_end).encode() for line in ("", ADDED)
    )
    (tmp_path / "Dockerfile").write_bytes(before)
    update_dockerfile(tmp_path, ["added"], [], None)
    assert (tmp_path / "Dockerfile").read_bytes() == after
    assert dockerfile_release(tmp_path) == "25.01"


def test_a_last_line_without_a_line_end(tmp_path):
    (tmp_path / "Dockerfile").write_text(text := f"{TRITON}\n{SERVES}{OLD}".strip())
    update_dockerfile(tmp_path, ["old"], [], None)
    assert (tmp_path / "Dockerfile").read_text() == text
    update_dockerfile(tmp_path, ["added"], [], None)
    assert (tmp_path / "Dockerfile").read_text() == f"{text}\n{ADDED}"


def test_where_only_another_stage_lists_models_the_user_is_told(tmp_path, capsys):
    text = f"{TRITON} AS convert\n{OLD}{TRITON}\nCOPY --from=convert /plans /models\n{SERVES}"
    (tmp_path / "Dockerfile").write_text(text)
    update_dockerfile(tmp_path, ["added"], [], None)
    assert (tmp_path / "Dockerfile").read_text() == text
    assert "see to it that it copies added" in capsys.readouterr().err


@pytest.mark.server
def test_the_server_answers_the_probes_of_the_manuals_manifest(tmp_path):
    page = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
    manifest = yaml.safe_load(re.search(r"```yaml\n(apiVersion.*?)```", page, re.DOTALL)[1])
    (container,) = manifest["spec"]["predictor"]["containers"]
    with Sides(detector(tmp_path)) as sides:
        for kind in ("startup", "readiness", "liveness"):
            probe = container[f"{kind}Probe"]["httpGet"]
            assert probe["port"] == container["ports"][0]["containerPort"]
            with closing(HTTPConnection(sides.server.address("http"))) as connection:
                connection.request("GET", probe["path"])
                assert connection.getresponse().status == 200
