"""The Dockerfile that `new` writes and keeps right. Its commands run here on stand-in programs."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.new.creating import create, new
from tests.support.data import ROOT
from tests.support.models import write_model
from tests.support.networks import yolo_head
from triton_python_model._repository.dockerfile import dockerfile_release, update_dockerfile
from triton_python_model._repository.releases import CURRENT_RELEASE
from triton_python_model.ops.images import MAX_FILE_BYTES

TRITON = "FROM nvcr.io/nvidia/tritonserver:25.01-py3"
OLD, ADDED = "COPY old /models/old\n", 'COPY ["added", "/models/added"]\n'
SERVES = 'CMD ["tritonserver", "--model-repository=/models"]\n'


def detector(tmp_path, *flags):
    return create(tmp_path, {"y": yolo_head()}, "--preset", "yolo-detection", *flags)


def calls(repository, release, numpy="2.1.0", arguments=(), **variables):
    """Each program that RUN and ENTRYPOINT start, with its arguments. One with spaces is in <>."""
    programs = repository.parent / "bin"
    programs.mkdir(exist_ok=True)
    marks = 'for a; do shift; case $a in --*" "*) a="<$a>";; esac; set -- "$@" "$a"; done'
    for name in ("apt-get", "rm", "pip", "python3", "tritonserver"):
        shows = f'[ "$1" = show ] && echo Version: {numpy}'
        (programs / name).write_text(f'#!/bin/sh\n{marks}\n{shows} || echo {name} "$@"\n')
        (programs / name).chmod(0o755)
    text = (repository / "Dockerfile").read_text().replace("\\\n", "")
    variables |= dict(re.findall(r"^ENV (\w+)=(\d+)$", text, re.MULTILINE))
    variables |= {"TRITON_RELEASE": release, "PATH": f"{programs}:{os.environ['PATH']}"}
    runs = re.findall(r"^RUN (?:--mount\S+)?(.*)", text, re.MULTILINE)
    commands = [["sh", "-c", command] for command in runs if not command.startswith("apt-get")]
    nvidias, *start = json.loads(re.search(r"^ENTRYPOINT (.*)", text, re.MULTILINE)[1])
    assert nvidias == "/opt/nvidia/nvidia_entrypoint.sh"  # It ends by running its arguments.
    return [
        line
        for command in (*commands, [*start, *arguments])
        for line in subprocess.check_output(command, env=variables, text=True).splitlines()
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


def test_the_containers_arguments_are_further_flags(tmp_path):
    flags = ["--log-verbose=1", "--id=two $words"]
    started = calls(detector(tmp_path), "24.10", arguments=flags)[-1]
    assert started == "tritonserver --model-repository=/models --log-verbose=1 <--id=two $words>"


def test_only_when_asked_it_first_removes_an_earlier_tritons_regions(tmp_path):
    made = detector(tmp_path)
    removal, start = calls(made, "24.10", CLEAR_SHM="1")[-2:]
    assert re.fullmatch(r"rm -f( /dev/shm/triton_python_backend_shm_region_\S+)+", removal)
    assert start == "tritonserver --model-repository=/models"
    assert removal not in calls(made, "24.10", CLEAR_SHM="0")


def test_it_serves_as_a_user_who_owns_the_models_and_exposes_the_metrics(tmp_path):
    made = new(detector(tmp_path), "--tiled", "ensemble", "--name", "added")
    built, served = (made / "Dockerfile").read_text().split("\nUSER 1000:1000\n")
    assert re.findall(r"^COPY (\S+)", built, re.MULTILINE) == ["--chown=1000:1000"] * 5
    assert re.findall(r"^(RUN|COPY|USER|CMD)\b", served, re.MULTILINE) == []
    assert "EXPOSE 8000 8001 8002" in served.splitlines()


@pytest.mark.parametrize("stored", ["version_1/yolo-pose", "version_2/uint8", "version_3/depth"])
def test_a_stored_one_gains_models_and_extras_and_nothing_else(tmp_path, capsys, stored):
    file = tmp_path / "Dockerfile"
    shutil.copy(ROOT / "tests/released" / stored / "Dockerfile", file)
    before = file.read_text()
    update_dockerfile(tmp_path, [], ["cpu", "ocr"], None)
    assert (
        file.read_text() == re.sub(r"(?<=-dir )/library", '"/library[cpu,ocr]"', before) != before
    )
    before = file.read_text()
    update_dockerfile(tmp_path, [write_model(tmp_path / "added", "").name], [], None)
    assert file.read_text().replace(ADDED, "") == before != file.read_text()
    assert capsys.readouterr().err == ""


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
    last, before = 'COPY --chown=1000:1000 ["pre", "/models/pre"]\n', file.read_text()
    new(file.parent, "--tiled", "ensemble", "--name", "added", "--release", "25.01")
    assert file.read_text() == before.replace(last, last + last.replace("pre", "added"))
    assert "make sure that it builds on release 25.01" in capsys.readouterr().err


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
    assert "make sure that it copies added" in capsys.readouterr().err
