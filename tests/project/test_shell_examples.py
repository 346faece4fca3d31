"""The manual's commands, as a shell runs them. Those with placeholders in capitals are left out."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.new.own_code import program
from tests.support.data import EXAMPLES, PHOTOS, ROOT, blocks, section
from tests.support.networks import OUTPUTS, constant_network, yolo_head
from tests.support.processes import serving
from tests.support.recipes import Recipe
from triton_python_model._cli import main
from triton_python_model._repository.photos import PHOTOS as OUR_PHOTOS

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for file, names in (("yolo.onnx", ["cat", "dog"]), ("retrained.onnx", ["a", "b"])):
        metadata = {"task": "detect", "names": str(names)}
        constant_network(Path(file), {"y": yolo_head()}, metadata=metadata)
    constant_network(Path("resnet.onnx"), OUTPUTS["softmax-classification"])
    shutil.copytree(PHOTOS, "photos")
    shutil.copy(PHOTOS / "rocket.jpg", "photo.jpg")
    np.save("input.npy", Recipe((64, 64)).tensor("photo.jpg"))


def commands_of(page):
    blocks = re.findall(r"^```sh\n(.*?)^```$", (ROOT / page).read_text("utf-8"), re.S | re.M)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    runnable = [line for line in lines if re.match("triton-model|printf|curl -F file=@photo", line)]
    commands = [line.split(" #")[0].rstrip() for line in runnable]
    return [line for line in commands if not re.search(r" [A-Z]{3,}", line)]


def outputs_of(commands):
    """`serve` stays up for the commands after it, on a free port."""
    assert commands
    printed, ports = [], {}
    with ExitStack() as servers:
        for line in commands:
            if line.startswith("triton-model serve"):
                words = shlex.split(line.replace("8080", "0"), True)[2:]
                process, (ready, *_) = servers.enter_context(serving(*words))
                page = process.stdout.readline()
                ports = {"8000": ready, "8080": page}
                ports = {old: re.search(r":(\d+)", text)[1] for old, text in ports.items()}
                continue
            for old, new in ports.items():
                line = line.replace(f"127.0.0.1:{old}", f"127.0.0.1:{new}")
            shell = ["bash", "-o", "pipefail", "-c", line]
            done = subprocess.run(shell, capture_output=True, text=True)
            assert done.returncode == 0, line + done.stderr
            printed.append(done.stdout)
    return printed


@pytest.mark.server
def test_from_an_onnx_file_to_a_served_answer_and_then_with_curl():
    program(load="'yolo.onnx'")
    Path("program.py").rename("detect.py")
    Path("names.txt").write_text("cat\ndog\n")
    manual = blocks((ROOT / "docs/start.md").read_text("utf-8"))
    Path("mine.jsonl").write_text(dict(manual)["json"])
    pages = ("start", "repository", "proving", "running", "deployment", "calling")
    files = [*(f"docs/{page}.md" for page in pages), "README.md"]
    # The pages share one repository, so a command that several show runs once.
    commands = dict.fromkeys(line for file in files for line in commands_of(file))
    *printed, with_a_parameter, by_curl = outputs_of(commands)
    lines = list(map(json.loads, Path("results.jsonl").read_text().splitlines()))
    assert len(lines) == 4
    assert "image_sizes" in printed[4] and "is now at version 1" in printed[-1]
    assert all("dog" in str(line["task_outputs"]) for line in lines)
    assert Path("pictures/photo.jpg").is_file()
    assert "dog" in with_a_parameter and "dog" in json.loads(by_curl)["outputs"][0]["data"][0]


def test_a_supported_network_needs_only_its_file():
    (line,) = commands_of("docs/supported.md")
    assert main(shlex.split(line)[1:]) == 0


def test_a_network_that_no_preset_knows_agrees_with_its_maker():
    for size in ((333, 500), (1000, 701)):
        Image.open(OUR_PHOTOS[0]).resize(size).save(f"photos/{size[0]}.jpg")
    for language, code in blocks(section("hooks.md", "A worked example")):
        if language == "python":
            Path(code.split()[1]).write_text(code)
        elif language == "sh":
            *_, printed = outputs_of(code.splitlines())
    assert re.search(r"Objects: 0 of [1-9]", printed) and "They agree." in printed
    hook = Path("models/post/1/model.py")
    hook.write_text(hook.read_text().replace("log_sizes[::-1,", "log_sizes[:,"))
    assert main(["compare", "models", "theirs.jsonl"]) == 1


@pytest.mark.weights
def test_the_pipelines():
    Path("preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor"}')
    package = Path(importlib.util.find_spec("rapidocr_onnxruntime").origin).parent
    for role in ("cls", "rec", "det"):
        shutil.copy(next(package.glob(f"models/*_{role}_*.onnx")), f"{role}.onnx")
    *_, of_the_cascade, _ = outputs_of(commands_of("docs/pipelines.md"))
    assert '"attributes"' in of_the_cascade
    assert Path("shop/large").is_dir() and Path("ocr/Dockerfile").is_file()


@pytest.mark.weights
def test_the_examples():
    Path("example_models").symlink_to(EXAMPLES)
    assert "espresso" in outputs_of(commands_of("example_models/README.md"))[0]


def test_the_readmes_pipeline_is_the_one_that_the_manual_runs():
    readme, manual = (
        (ROOT / page).read_text("utf-8") for page in ("README.md", "docs/pipelines.md")
    )
    (block,) = re.findall(r"# models/both/1/model\.py\n.*?```", readme, re.S)
    assert block in manual
