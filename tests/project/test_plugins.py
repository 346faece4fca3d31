"""The manual's outside package, installed, is served as the built-in families are."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import numpy as np
import pytest

from tests.support.data import DATA, PHOTOS, ROOT, blocks, section
from tests.support.models import command
from tests.support.networks import OUTPUTS, constant_network
from tests.support.pipelines import write_pipeline_model
from tests.support.sides import Sides
from tests.test_public_api import private_uses
from triton_python_model.errors import InferenceError
from triton_python_model.formats.base import TASK_PLUGINS
from triton_python_model.presets import kit

pytestmark = pytest.mark.slow

PAGE = section("extending.md", "A network family")
FILES = dict(re.match(r"# acme/(\S+)\n(.*)", code, re.S).groups() for _, code in blocks(PAGE))
ROWS = np.float32([[[8, 24, 16, 32, 0.9, 3.5], [8, 24, 16, 33, 0.8, 4], [40, 30, 50, 40, 0.1, 5]]])
PHOTO = PHOTOS / "rocket.jpg"


def install(folder, files):
    """Into an environment that also has all of this one's. Gives the variables that find it."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "outer.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    )
    (source := folder / "source").mkdir(parents=True)
    for name, text in files.items():
        (source / name).write_text(text, encoding="utf-8")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*pip, "--target", site, source], check=True, capture_output=True)
    return os.environ | {"PYTHONPATH": str(site), "ITS_PYTHON": str(folder / "bin/python")}


def succeeds(*arguments, **options):
    """Made-up networks state no recipe, and need none."""
    done = command(*arguments, *["--assume"] * (arguments[0] == "new"), **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def dents_in(run):
    (entry,) = json.loads(run.stdout)["task_outputs"]
    return entry["dent"]["objects"]


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    return install(tmp_path_factory.mktemp("acme"), FILES)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return constant_network(tmp_path_factory.mktemp("net") / "dents.onnx", {"dents": ROWS})


@pytest.fixture(scope="module")
def shop(tmp_path_factory, acme, network):
    shop = tmp_path_factory.mktemp("plugins") / "shop"
    made = succeeds("new", shop, "--onnx", network, "--name", "dents", env=acme)
    assert "is a dent finder (acme-dents): it has the output 'dents'" in made.stdout
    assert "dents_post needs the package acme." in made.stdout
    succeeds("new", shop, "--tiled", "dents", "--set", "tile_size=427", env=acme)
    return shop


@pytest.mark.parametrize("file", ["acme_dents.py", "acme_faces.py"])
def test_the_package_uses_only_public_names(file):
    assert list(private_uses(FILES[file], "acme")) == []


@pytest.mark.data
def test_the_face_detector_finds_the_face_under_the_name_in_labels(tmp_path):
    (tmp_path / "acme_faces.py").write_text(FILES["acme_faces.py"])
    (tmp_path / "one.txt").write_text("visage")
    (tmp_path / "two.txt").write_text("background\nface")
    onnx = DATA / "models/ultraface_rfb_320.onnx"
    line = ("new", "m", "--onnx", onnx, "--preset", "acme_faces:PRESET", "--labels")
    assert "2 labels, but the network has 1" in command(*line, "two.txt", cwd=tmp_path).stderr
    succeeds(*line, "one.txt", cwd=tmp_path)
    answer = json.loads(succeeds("run", tmp_path / "m", DATA / "photos/astronaut.jpg").stdout)
    (face,) = answer["task_outputs"][0]["detection"]["objects"]
    assert face["category"] == "visage"
    assert face["bounding_box"]["left"] == pytest.approx(180, abs=5)


def test_a_misspelt_setting_is_passed_on_to_be_refused():
    assert "antialiasing" in kit.preprocessing_from(kit.ASSUMED, antialiasing=False)


@pytest.mark.parametrize(
    "wrong", [{"classes": ["face"]}, {"outputs": ["boxes"]}, {"settings": {"size": 640}}]
)
def test_a_reading_refuses_plain_values(wrong):
    with pytest.raises(TypeError, match="a Reading takes a"):
        kit.Reading(**{"evidence": None, "outputs": [], **wrong})


def test_it_runs_alone_and_tiled(shop, acme):
    (dent,) = dents_in(succeeds("run", shop, PHOTO, "--model", "dents", env=acme))
    box = {"top": pytest.approx((24 - 10) * 427 / 43), "left": 80, "width": 80}
    assert dent["depth"] == 3.5
    assert {key: dent["bounding_box"][key] for key in box} == box
    assert len(dents_in(succeeds("run", shop, PHOTO, env=acme))) == 2


@pytest.mark.server
def test_the_real_server_serves_it_alone_and_tiled_and_a_client_reads_it(shop, acme, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", acme["PYTHONPATH"])
    client = (
        "import sys; from triton_python_model import TritonRemoteModel, parse_document\n"
        "(found,) = parse_document(TritonRemoteModel(sys.argv[1]).predict(sys.argv[2]))\n"
        "print(type(found).__name__, found.depths.tolist())"
    )
    with Sides(shop, python=acme["ITS_PYTHON"]) as sides:
        for model, read in (("dents", "Dents [3.5]\n"), ("tiled", "Dents [3.5, 3.5]\n")):
            url = sides.named("grpc").url(model)
            assert (
                subprocess.check_output([sys.executable, "-c", client, url, PHOTO], text=True)
                == read
            )
            local = succeeds("run", shop, PHOTO, "--model", model)
            assert dents_in(succeeds("predict", url, PHOTO)) == dents_in(local)


def test_new_writes_a_hook_for_its_task(tmp_path, acme, network):
    succeeds("new", tmp_path / "m", "--onnx", network, "--task", "TASK_DENT", env=acme)
    code = (tmp_path / "m/post/1/model.py").read_text()
    assert "(PostModel, result=Dents)" in code
    assert "depths=[]" in code
    assert dents_in(succeeds("run", tmp_path / "m", PHOTO, env=acme)) == []


def test_a_task_with_no_empty_answer_gets_a_hook_that_says_what_to_return(tmp_path, network):
    (tmp_path / "mine.py").write_text(
        "from triton_python_model import Embedding\nclass Code(Embedding):\n    task = 'TASK_CODE'"
    )
    succeeds("new", "m", "--onnx", network, "--task", "mine:Code", cwd=tmp_path)
    assert "turn those into Code(...)" in command("run", tmp_path / "m", PHOTO).stderr


@pytest.fixture
def uninstalled(tmp_path, network):
    (work := tmp_path / "work").mkdir()
    (work / "depths.py").write_text("UNIT = 'mm'\n")
    (work / "acme_dents.py").write_text("import depths\n" + FILES["acme_dents.py"])
    flags = ("--onnx", network, "--preset", "acme_dents:PRESET", "--name", "dents")
    made = succeeds("new", tmp_path / "shop", *flags, cwd=work)
    assert "dents_post has a copy of acme_dents.py, depths.py" in made.stdout
    shutil.rmtree(work)
    return tmp_path / "shop"


def test_a_pipeline_that_has_not_imported_a_task_fails_as_on_triton(uninstalled):
    assert len(dents_in(succeeds("run", uninstalled, PHOTO))) == 1
    assert "unknown task 'TASK_DENT'" in command("new", uninstalled, "--tiled", "dents").stderr
    mine = write_pipeline_model(uninstalled, "mine", 'return self.call("dents", image)')
    for run in (command("run", uninstalled, PHOTO), command("check", uninstalled)):
        assert run.returncode == 1
        assert "unknown task 'TASK_DENT'" in run.stdout + run.stderr

    for name in ("acme_dents.py", "depths.py"):
        shutil.copy(uninstalled / "dents_post" / name, mine)
    code = "import acme_dents\n" + (mine / "1/model.py").read_text()
    own_class = (
        "found = self.call('dents', image); assert type(found) is acme_dents.Dents; return found"
    )
    (mine / "1/model.py").write_text(code.replace('return self.call("dents", image)', own_class))
    assert len(dents_in(succeeds("run", uninstalled, PHOTO))) == 1


@pytest.mark.server
def test_and_so_it_does_on_triton(uninstalled):
    write_pipeline_model(uninstalled, "mine", 'return self.call("dents", image)')
    with Sides(uninstalled) as sides:
        http = sides.named("http")
        assert http["dents"].predict(PHOTO)["task"] == "TASK_DENT"
        with pytest.raises(InferenceError, match="unknown task 'TASK_DENT'"):
            http["mine"].predict(PHOTO)


BROKEN = {
    "at_import.py": "import pathlib\npathlib.Path('loaded').touch()\nimport no_such_module",
    "faults.py": """
from dataclasses import replace
from triton_python_model.presets.embedding import PRESET
IN_READ = replace(PRESET, read=lambda network: 1 / 0)
WRONG_ANSWER = replace(PRESET, read=lambda network: "mine")
NO_READ = replace(PRESET, read=None)
""",
    "pyproject.toml": """
[project]
name = "broken"
version = "1"
[tool.setuptools]
py-modules = ["at_import", "faults"]
[project.entry-points."triton_python_model.presets"]
at-import = "at_import:PRESET"
in-read = "faults:IN_READ"
wrong-answer = "faults:WRONG_ANSWER"
no-read = "faults:NO_READ"
no-preset = "faults:replace"
yolox-detection = "faults:IN_READ"
[project.entry-points."triton_python_model.tasks"]
broken = "at_import:Task"
misnamed = "triton_python_model:Embedding"
""",
}


def test_a_broken_plugin_is_named_and_stops_no_other(tmp_path):
    here = {"env": install(tmp_path / "env", BROKEN), "cwd": tmp_path}
    constant_network(tmp_path / "x.onnx", OUTPUTS["yolox-detection"])
    flags = ("--onnx", "x.onnx", "--name", "x", "--preset", "yolox-detection")
    made = succeeds("new", "m", *flags, **here)
    assert "is YOLOX" in made.stdout
    tiled = succeeds("new", "m", "--tiled", "x", **here)
    for warning in (
        "the preset 'at-import' (at_import:PRESET) is broken: ModuleNotFoundError",
        "'in-read' (faults:IN_READ) is broken: ZeroDivisionError",
        "'wrong-answer' (faults:WRONG_ANSWER) is broken: TypeError: it gave 'mine'",
        "'no-read' (faults:NO_READ) is broken: TypeError: give it",
        "is not a kit.Preset",
        "'yolox-detection' (faults:IN_READ) has the name of triton_python_model.presets.yolox",
        "the task 'broken' (at_import:Task) is broken",
        "the entry point of TASK_EMBEDDING must be 'embedding'",
    ):
        assert (made.stderr + tiled.stderr).count(warning) == 1, warning

    asked_for = command("new", "n", "--onnx", "x.onnx", "--preset", "in-read", **here)
    assert asked_for.returncode == 1
    assert "error: the preset 'in-read' (faults:IN_READ) is broken" in asked_for.stderr

    (tmp_path / "loaded").unlink()
    assert "at-import" in re.sub(r"-\s+", "-", succeeds("new", "--help", **here).stdout)
    succeeds("run", "m", PHOTO, **here)
    succeeds("run", "m", PHOTO, "--model=x", "-p", "confidence=0.4", **here)
    assert not (tmp_path / "loaded").exists()


def test_yolox_moves_to_another_package_unchanged(tmp_path):
    shutil.copy(ROOT / "triton_python_model/presets/yolox.py", tmp_path / "their_yolox.py")
    constant_network(tmp_path / "x.onnx", OUTPUTS["yolox-detection"])
    answers = []
    for name, preset in (("ours", "yolox-detection"), ("theirs", "their_yolox:PRESET")):
        succeeds("new", name, "--onnx", "x.onnx", "--preset", preset, cwd=tmp_path)
        answers.append(succeeds("run", tmp_path / name, PHOTO).stdout)
    assert "from their_yolox import" in (tmp_path / "theirs/post/1/model.py").read_text()
    assert "bounding_box" in answers[0]
    assert answers[0] == answers[1]


def test_a_pipeline_from_outside(tmp_path):
    (tmp_path / "halves.py").write_text("""
from triton_python_model import Pipeline, Setting
from triton_python_model.presets import kit
class Left(Pipeline):
    model = Setting(str, "", required=True)
    def process_image(self, image):
        return self.call(self.model, image.tiles((image.size[0], image.size[1] // 2), 0)[0])
ASSEMBLY = kit.Assembly("left", "halves.")
PRESET = kit.Preset("a half", Left, "a model", assemble=lambda parts: ASSEMBLY)
""")
    constant_network(tmp_path / "x.onnx", OUTPUTS["yolox-detection"])
    succeeds("new", "m", "--onnx", "x.onnx", "--preset", "yolox-detection", cwd=tmp_path)
    line = ("new", "m", "--preset", "halves:PRESET")
    assert "set the parameter 'model'" in command(*line, cwd=tmp_path).stderr
    assert "left halves." in succeeds(*line, "--set", "model=ensemble", cwd=tmp_path).stdout
    default, left, whole = (
        succeeds("run", tmp_path / "m", PHOTO, *flags).stdout
        for flags in ((), ("--model", "left"), ("--model", "ensemble"))
    )
    assert default == left != whole


def test_a_served_preset_loads_only_what_it_uses():
    program = """
import sys, triton_python_model
assert "numpy" not in sys.modules
from triton_python_model.presets import YoloDetection, YoloxDetection
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "presets.yolox" in loaded
    assert not re.findall(
        r"model\._(cli|repository|runs|gateway)|model\._local|_sources|recognition|presets\.detr",
        loaded,
    )


def test_mypy_sees_the_roots_names(tmp_path):
    (tmp_path / "use.py").write_text(
        "import triton_python_model as m\nreveal_type(m.Geometry.stretch((1, 1), (1, 1)))\nm.Gone"
    )
    line = [
        sys.executable,
        "-m",
        "mypy",
        "--no-error-summary",
        "--follow-imports=silent",
        tmp_path / "use.py",
    ]
    said = subprocess.run(line, cwd=ROOT, capture_output=True, text=True).stdout
    assert 'Revealed type is "triton_python_model.geometry.Geometry"' in said
    assert 'has no attribute "Gone"' in said


def test_one_that_is_installed_while_a_program_runs_is_found(tmp_path, monkeypatch):
    assert "late" not in [entry.name for entry in TASK_PLUGINS.entries()]
    (info := tmp_path / "late-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: late\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[triton_python_model.tasks]\nlate = late:Late\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "late" in [entry.name for entry in TASK_PLUGINS.entries()]
