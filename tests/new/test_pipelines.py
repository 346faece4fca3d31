"""Adding networks and pipelines to a repository, and what `check` and `run` make of them."""

import json
import shutil
import signal
import subprocess

import pytest

from tests.new.creating import new, parameters
from tests.support.data import PHOTOS, ROOT
from tests.support.models import COMMAND, IMAGE, command, config, write_model
from tests.support.networks import OUTPUTS, constant_network, yolo_head
from tests.support.pipelines import write_pipeline_model, write_preset
from tests.support.processes import in_the_foreground
from triton_python_model._local.repository.config import parse_config
from triton_python_model._local.repository.entry import entry_model
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.pbtxt import bare_network_config
from triton_python_model.backend.onnx_session import describe_network, open_session
from triton_python_model.errors import ConfigError


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def shop(tmp_path):
    names = {"names": "['cat', 'dog']"}
    detector = constant_network(tmp_path / "d.onnx", {"y": yolo_head()}, metadata=names)
    classifier = constant_network(tmp_path / "c.onnx", OUTPUTS["softmax-classification"])
    new(tmp_path / "shop", "--onnx", detector, "--name", "detect")
    return new(tmp_path / "shop", "--onnx", classifier, "--name", "classify")


@pytest.mark.slow
def test_a_cascade_in_three_commands(shop):
    new(shop, "--cascade", "detect", "classify", "--name", "both")
    assert check_repository(shop) == []
    (entry,) = json.loads(command("run", shop, PHOTOS / "rocket.jpg").stdout)["task_outputs"]
    (dog,) = entry["detection"]["objects"]
    assert dog["attributes"]["classify"]["classification"]["category"] == "1"


def test_adding_changes_only_the_dockerfiles_list_of_models(tmp_path):
    old = shutil.copytree(ROOT / "tests/released/version_1/yolo-detection", tmp_path / "old")
    constant_network(old / "infer/1/model.onnx", OUTPUTS["yolo-detection"])
    before = files(old)
    after = files(new(old, "--tiled", "ensemble", "--name", "large"))
    line = b'COPY ["large", "/models/large"]\n'
    assert after.pop("Dockerfile") == before.pop("Dockerfile").replace(b"CMD", line + b"CMD")
    assert after.items() >= before.items()
    assert parameters(old / "large")["tile_size"] == "64,64"
    assert (check_repository(old), entry_model(old)) == ([], "large")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cascade", "detect", "gone"], r"'gone', but .* one of \['classify', 'detect'\]\.$"),
        (["--cascade", "classify", "detect"], "gives TASK_CLASSIFICATION"),
        (["--cascade", "detect", "classify_infer"], "does not go from 'image'"),
        (["--cascade", "detect", "classify", "--set", "crop_classes=dgo"], r"'dgo'.*\['dog'"),
        (["--tiled", "classify"], "needs TASK_DETECTION or TASK_INSTANCE_SEGMENTATION"),
        (["--tiled", "tiled"], "tiled -> tiled"),
        (["--tiled", "detect", "--set", "overlap=20"], "from 0 to 0.9"),
        (["--tiled", "detect", "--name", "Detect"], "exists"),
        (["--tiled", "detect", "--name", "../a b"], "cannot name a model"),
    ],
)
def test_a_pipeline_that_would_not_work_is_refused_and_leaves_nothing(shop, flags, message):
    before, children = files(shop), sorted(shop.iterdir())
    with pytest.raises(ConfigError, match=message):
        new(shop, *flags)
    assert (files(shop), sorted(shop.iterdir())) == (before, children)


def test_check_finds_a_circle_through_two_pipelines(shop):
    write_preset(shop, "a", "Cascade", first="detect", second="b")
    write_preset(shop, "b", "Tiled", model="a")
    assert [str(finding) for finding in check_repository(shop)] == [
        "warning: a: the Dockerfile does not copy it into the image.",
        "error: a: the calls form a cycle: a -> b -> a. Break it.",
        "warning: b: the Dockerfile does not copy it into the image.",
        "error: b: the calls form a cycle: b -> a -> b. Break it.",
    ]


def test_run_picks_the_one_pipeline_that_no_other_calls(shop):
    with pytest.raises(ConfigError, match="--model: classify, detect"):
        entry_model(shop)
    new(shop, "--tiled", "detect", "--name", "large")
    new(shop, "--cascade", "large", "classify", "--name", "both")
    assert entry_model(shop) == "both"
    write_pipeline_model(shop, "mine", 'return self.call("both", image)')
    assert entry_model(shop) == "mine"
    new(shop, "--tiled", "detect", "--name", "other")
    with pytest.raises(ConfigError, match=r"--model: mine, other, both, large, classify, detect$"):
        entry_model(shop)


def test_adding_a_pipeline_loads_only_the_models_that_it_needs(shop, tmp_path):
    mark = tmp_path / "loaded"
    write_model(shop / "unrelated", config(IMAGE), f"open({str(mark)!r}, 'w').close()")
    # It declares no callees, and no string in it is the name of one.
    write_pipeline_model(shop, "mine", 'return self.call("DETECT".lower(), image)')
    new(shop, "--tiled", "mine", "--name", "large")
    new(shop, "--cascade", "large", "classify", "--name", "both")
    assert not mark.exists()
    check_repository(shop)
    assert mark.exists()


def test_tiles_have_the_size_of_the_network_inside_a_pipeline(shop):
    new(shop, "--cascade", "detect", "classify", "--name", "both")
    new(shop, "--tiled", "both", "--name", "large", "--set", "tile_size=500")
    new(shop, "--tiled", "both", "--name", "of_cascade")
    new(shop, "--tiled", "large", "--name", "of_tiled")
    assert parameters(shop / "of_cascade")["tile_size"] == "64,64"
    assert parameters(shop / "of_tiled")["tile_size"] == "64,64"


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_the_trial_leaves_no_draft(shop, number):
    write_pipeline_model(shop, "mine", "import signal", f"signal.raise_signal({int(number)})")
    before = sorted(shop.iterdir())
    run = subprocess.run(in_the_foreground([*COMMAND, "new", shop, "--tiled", "mine"], number))
    assert (run.returncode, sorted(shop.iterdir())) == (-number, before)


@pytest.mark.parametrize("name", ["Dockerfile", "dockerfile", "pytest.ini"])
def test_a_model_cannot_take_the_name_of_a_repositorys_file(tmp_path, name):
    network = constant_network(tmp_path / "c.onnx", OUTPUTS["softmax-classification"])
    with pytest.raises(ConfigError, match="cannot name a model"):
        new(tmp_path / "shop", "--onnx", network, "--name", name)
    assert list(tmp_path.iterdir()) == [network]


def test_a_network_that_a_pipeline_calls_with_tensors_is_batched_if_it_can_be(tmp_path):
    for batch, is_batched in (("n", True), (1, False)):
        file = constant_network(tmp_path / "n.onnx", {"y": yolo_head()}, shape=(batch, 3, 8, 8))
        text = bare_network_config(describe_network(open_session(file)))
        assert ("dynamic_batching" in parse_config(text)) == is_batched
