"""Whether a release of NVIDIA's container can load a repository's ONNX files."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.new.creating import new
from tests.support.networks import constant_network
from triton_python_model._cli import main
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.releases import CURRENT_RELEASE, RUNTIMES, release_remarks

LOADS = """
import json, sys, onnxruntime

def loads(file):
    try:
        return bool(onnxruntime.InferenceSession(file))
    except Exception:
        return False

print(json.dumps([loads(file) for file in sys.argv[1:]]))
"""


def classifier(folder, ir_version, opset, *flags):
    file = constant_network(folder / "n.onnx", {"logits": np.float32([[0, 9]])})
    model = onnx.load(file)
    model.ir_version, model.opset_import[0].version = ir_version, opset
    onnx.save(model, file)
    return new(folder / "made", "--onnx", file, *flags)


def test_the_table_has_the_current_release_and_its_limits_only_rise():
    assert list(RUNTIMES) == sorted(RUNTIMES)
    assert CURRENT_RELEASE in RUNTIMES
    for limits in zip(*(runtime[1:] for runtime in RUNTIMES.values()), strict=True):
        assert list(limits) == sorted(limits)


@pytest.mark.parametrize(("ir_version", "opset", "first"), [(11, 17, "25.09"), (10, 22, "25.03")])
def test_a_file_that_is_too_new(tmp_path, capsys, ir_version, opset, first):
    made = classifier(tmp_path, ir_version, opset, "--release", "24.10")
    (warning,) = check_repository(made)  # By the Dockerfile's release.
    assert warning.is_warning
    assert warning.message == (
        f"infer/1/model.onnx has IR version {ir_version} and opset {opset}, too new for release "
        "24.10: its ONNX Runtime 1.19.2 loads up to IR version 10 and opset 21. Export it for "
        f"those, or use release {first} or later."
    )
    assert capsys.readouterr().err == f"Warning: {warning.message}\n"
    assert main(["check", str(made), "--release", "24.10"]) == 1
    assert f"error: infer: {warning.message}" in capsys.readouterr().out
    assert check_repository(made, release=first) == []


def test_adding_goes_by_the_dockerfile_that_is_there(tmp_path, capsys):
    classifier(tmp_path, 10, 21, "--release", "24.10")
    assert capsys.readouterr().err == ""
    classifier(tmp_path, 11, 21, "--name", "newer")
    assert "newer_infer/1/model.onnx has IR version 11" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("release", "ir_version", "opset"), [("25.08", 10, 22), ("31.12", *RUNTIMES[max(RUNTIMES)][1:])]
)
def test_an_unknown_release_loads_what_an_earlier_did(tmp_path, capsys, release, ir_version, opset):
    made = classifier(tmp_path, ir_version, opset, "--release", release)
    assert capsys.readouterr().err == ""
    assert check_repository(made, release=release) == []


def test_beyond_the_newest_limits_a_newer_release_is_not_guessed_at(tmp_path):
    file = classifier(tmp_path, 8, 17) / "infer/1/model.onnx"
    model = onnx.load(file)
    model.opset_import[0].version = RUNTIMES[max(RUNTIMES)].opset + 1
    onnx.save(model, file)
    (remark,) = release_remarks(ModelFolder.read(file.parents[1]), "31.12")
    assert "Whether release 31.12 loads that is not known" in remark


@pytest.mark.parametrize(("release", "ir_version"), [("23.01", 8), ("25.08", 11)])
def test_an_unknown_release_is_not_guessed_at(tmp_path, capsys, release, ir_version):
    made = classifier(tmp_path, ir_version, 17, "--release", release)
    assert f"Whether release {release} loads that is not known" in capsys.readouterr().err
    (warning,) = check_repository(made, release=release)
    assert (warning.is_warning, "not known" in warning.message) == (True, True)
    assert check_repository(made) == []


@pytest.mark.parametrize("text", ["2.51.0", "24.10-py3", "24.13", "24.10\nRUN x", ""])
def test_what_is_no_release_is_refused(tmp_path, capsys, text):
    for line in (["new", str(tmp_path), "--tiled", "a"], ["check", str(tmp_path)]):
        assert main([*line, "--release", text]) == 1
        assert "Give a year and a month" in capsys.readouterr().err


@pytest.mark.install
@pytest.mark.timeout(900)
@pytest.mark.parametrize("release", ["24.10", CURRENT_RELEASE])
def test_the_warning_agrees_with_that_releases_onnx_runtime(tmp_path, capsys, release):
    version, newest_ir, newest_opset = RUNTIMES[release]
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    install = [python, "-m", "pip", "install", "--no-compile", f"onnxruntime=={version}"]
    subprocess.run(install, check=True)
    files, silent = [], []
    for ir_version in range(newest_ir - 1, newest_ir + 2):
        for opset in (17, *range(newest_opset - 1, newest_opset + 3)):
            made = classifier(
                tmp_path / f"{ir_version}-{opset}", ir_version, opset, "--release", release
            )
            files.append(made / "infer/1/model.onnx")
            silent.append("too new" not in capsys.readouterr().err)
            assert (check_repository(made, release=release) == []) == silent[-1]
    assert json.loads(subprocess.check_output([python, "-c", LOADS, *files])) == silent
    assert set(silent) == {True, False}
