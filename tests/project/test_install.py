"""The package as users get it: built, and installed in clean environments outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from functools import partial

import pytest

from tests.support.data import EXAMPLES, PHOTOS, ROOT
from tests.support.echo import labels_in
from tests.support.gateways import curl, form
from tests.support.networks import constant_network, yolo_head
from tests.support.pipelines import write_seeing
from tests.support.sides import Sides
from triton_python_model._local.server.process import ServerError

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


CORES = {"with a compiler": "compiled", "without one": "NumPy, which is slower"}


def run(*line, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def variables(machine):
    inherited = {name: value for name, value in os.environ.items() if name != "TRITON_MODEL_CORE"}
    return inherited | ({"CC": "no-such-compiler"} if machine == "without one" else {})


def pip_for(python):
    return [sys.executable, "-m", "pip", "--python", python]


def environment(folder, *packages, machine="with a compiler"):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    install = [*pip_for(folder / "bin" / "python"), "install", "--no-compile"]
    run(*install, *packages, env=variables(machine))
    return folder / "bin"


def built_wheel(folder, machine):
    """From a copy, since setuptools would reuse an extension that it built before."""
    source = folder / "source"
    leftovers = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "triton_python_model", source / "triton_python_model", ignore=leftovers)
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder]
    run(*build, source, env=variables(machine))
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return built_wheel(tmp_path_factory.mktemp("wheel"), "with a compiler")


def test_the_wheel_is_typed_and_shadows_nothing(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"triton_python_model/py.typed", "triton_python_model/__init__.pyi"} <= set(names)
    assert {name.split("/")[0].split("-")[0] for name in names} == {"triton_python_model"}


@pytest.mark.parametrize("machine", CORES)
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.few("wheel-with a compiler", "git-without one")
def test_new_check_and_run(tmp_path, source, machine):
    # Older pip takes a git URL only with a host in it.
    checkout = ROOT.as_uri().replace("file://", "git+file://localhost", 1)
    url = built_wheel(tmp_path, machine).as_uri() if source == "wheel" else checkout
    package = f"triton-python-model[onnx] @ {url}"
    tool = environment(tmp_path / "env", package, machine=machine) / "triton-model"
    command = partial(run, tool, cwd=tmp_path, env=variables(machine))

    constant_network(tmp_path / "y.onnx", {"output0": yolo_head()})
    command("new", "models", "--onnx", "y.onnx", "--preset", "yolo-detection", "--assume")
    checked = command("check", "models")
    assert "errors: 0" in checked.stdout
    assert f"The core in use: {CORES[machine]}." in checked.stderr
    assert labels_in(json.loads(command("run", "models", PHOTOS / "rocket.jpg").stdout)) == ["1"]


@pytest.mark.server
def test_without_extras_a_model_loads_on_the_real_server(wheel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python = environment(tmp_path / "env", wheel, "numpy<2") / "python"
    assert "tritonclient" not in run(*pip_for(python), "list").stdout
    with Sides(EXAMPLES / "unspecified", python=python) as sides:
        assert "[0.6, 0.8]" in str(sides.named("grpc")["post"].predict({"embedding": [[3, 4]]}))


@pytest.mark.server
def test_the_real_server_under_numpy_2_is_refused(wheel, tmp_path):
    python = environment(tmp_path / "env", wheel, "numpy>=2") / "python"
    with (
        Sides(EXAMPLES / "unspecified", python=python) as sides,
        pytest.raises(ServerError, match=r"corrupts tensors under NumPy 2.*'numpy<2'.*24\.11"),
    ):
        sides.server  # noqa: B018


@pytest.mark.server
def test_from_the_wheel_it_serves_the_page(wheel, tmp_path):
    tool = environment(tmp_path / "env", f"triton-python-model[web] @ {wheel.as_uri()}")
    write_seeing(tmp_path / "models", "size", "Embedding")
    with Sides(tmp_path / "models") as sides:
        line = [tool / "triton-model", "gateway", sides.server.address("grpc"), "--port=0"]
        with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
            try:
                url = [process.stdout.readline() for _ in range(2)][1].split()[-1]
                for file in (ROOT / "triton_python_model/_gateway/page").iterdir():
                    path = f"page/{file.name}".replace("page/index.html", "")
                    assert curl(url + path).body == file.read_bytes()
                assert curl(f"{url}models/size", *form(PHOTOS / "rocket.jpg")).status == 200
            finally:
                process.terminate()
