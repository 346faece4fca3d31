"""`new --config`, round a network that cannot run here."""

import pytest

from tests.new.creating import new, parameters
from tests.support.data import PHOTOS
from tests.support.models import config, write_model
from tests.support.networks import constant_network, yolo_head
from tests.support.sides import Sides
from tests.support.weights import update
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model.errors import ConfigError
from triton_python_model.formats import parse_document

PLAN = """\
input [ { name: "yolo" data_type: TYPE_FP16 dims: [3, 64, 64] } ]  # The model's name, too.
name: "yolo"
platform: "tensorrt_plan"
max_batch_size: 4
output [ { name: "output0" data_type: TYPE_FP16 dims: [6, 84] label_filename: "names.txt" } ]
parameters { key: "metadata" value { string_value: "{'task': 'detect', 'stride': 32}" } }
"""
TIED = "only in the version of TensorRT that built it"


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def write_plan(tmp_path):
    folder = write_model(tmp_path / "models" / "yolo", PLAN, names=["cat", "dog"])
    (folder / "1" / "model.plan").write_bytes(b"engine")
    return folder


@pytest.fixture
def plan(tmp_path):
    return write_plan(tmp_path)


def test_the_network_is_copied_under_its_new_name(plan, tmp_path, capsys):
    before = files(plan)
    made = new(tmp_path / "made", "--config", plan / "config.pbtxt", "--preset", "yolo-detection")
    assert "could not be run" in capsys.readouterr().out
    renamed = PLAN.replace('\nname: "yolo"', '\nname: "infer"').encode()
    assert files(made / "infer") == before | {"config.pbtxt": renamed}
    assert files(plan) == before
    assert (made / "post" / "labels.txt").read_text() == "cat\ndog\n"
    assert parameters(made / "post")["head"] == "v8"
    pre = ModelFolder.read(made / "pre").config
    assert (pre["max_batch_size"], pre["output"][0]["data_type"]) == (4, "TYPE_FP16")


@pytest.mark.parametrize("into", ["made", "models/yolo/out/made"])
def test_all_beside_the_config_is_copied_but_other_models(plan, tmp_path, into):
    for name in ("warmup/images", "configs/large.pbtxt", "plugin.so", "1/.gitkeep", ".git/HEAD"):
        (plan / name).parent.mkdir(exist_ok=True)
        (plan / name).write_text(name)
    (tmp_path / "shared.txt").write_text("linked")
    (plan / "link.txt").symlink_to(tmp_path / "shared.txt")
    wanted = files(plan).keys() - {".git/HEAD"}
    for name, flags in (("infer", []), ("more_infer", ["--name=more"])):
        made = new(tmp_path / into, "--config", plan / "config.pbtxt", *flags)
        assert files(made / name).keys() == wanted
        assert not (made / name / "link.txt").is_symlink()


def test_a_loose_config_takes_only_its_own_files(plan, tmp_path):
    (plan / "1").rename(plan / "warmup")
    (plan / "diary.txt").write_text("private")
    made = new(tmp_path / "made", "--config", plan / "config.pbtxt")
    assert files(made / "infer").keys() == {"config.pbtxt", "names.txt", "warmup/model.plan"}


@pytest.mark.parametrize("platform", ["tensorrt_plan", "pytorch_libtorch"])
def test_a_plan_is_said_to_need_its_tensorrt(plan, tmp_path, capsys, platform):
    (plan / "config.pbtxt").write_text(PLAN.replace("tensorrt_plan", platform))
    new(tmp_path / "made", "--config", plan / "config.pbtxt")
    assert (TIED in capsys.readouterr().out) == (platform == "tensorrt_plan")


def test_an_update_says_so_too_and_brings_the_warm_up(plan, tmp_path, capsys):
    made = new(tmp_path / "made", "--config", plan / "config.pbtxt")
    capsys.readouterr()
    (plan / "1/model.plan").write_bytes(b"another engine")
    (plan / "warmup").mkdir()
    (plan / "warmup/images").write_bytes(b"pixels")
    update(made, "--config", plan / "config.pbtxt")
    assert TIED in capsys.readouterr().out
    assert (made / "infer_v2/warmup/images").read_bytes() == b"pixels"

    update(made, "--config", plan / "config.pbtxt")
    assert "Nothing to do" in capsys.readouterr().out
    (plan / "warmup/images").write_bytes(b"other pixels")
    update(made, "--config", plan / "config.pbtxt")
    assert (made / "infer_v3/warmup/images").read_bytes() == b"other pixels"


def test_in_its_own_repository_nothing_of_the_users_changes(plan):
    (plan.parent / "Dockerfile").write_text("mine")
    before = files(plan.parent)
    new(plan.parent, "--config", plan / "config.pbtxt")
    assert files(plan.parent).items() >= before.items()
    assert sorted(p.name for p in plan.parent.iterdir() if p.is_dir()) == [
        "ensemble",
        "post",
        "pre",
        "yolo",
    ]
    assert 'model_name: "yolo"' in (plan.parent / "ensemble" / "config.pbtxt").read_text()
    with pytest.raises(ConfigError, match="exists"):
        new(plan.parent, "--config", plan / "config.pbtxt")


def test_a_misfit_is_still_refused(plan, tmp_path):
    (plan / "names.txt").write_text("a\nb\nc\n")
    with pytest.raises(ConfigError, match="has 3 labels"):
        new(tmp_path / "made", "--config", plan / "config.pbtxt", "--preset", "yolo-detection")


def test_its_label_file_is_read_as_any_other(plan, tmp_path):
    (plan / "names.txt").write_text("cat 1\ndog 0\n")
    with pytest.raises(ConfigError, match=r"names\.txt, line 1: 'cat 1' is not a plain name"):
        new(tmp_path / "made", "--config", plan / "config.pbtxt", "--preset", "yolo-detection")


@pytest.mark.server
@pytest.mark.parametrize(("batch", "leading"), [(4, []), (0, [1]), (0, [3])])
@pytest.mark.few("4-leading0")
def test_the_real_server_takes_the_three_models_round_it(tmp_path, batch, leading):
    tensors = (
        {"INPUT__0": ("FP32", [*leading, 3, 64, 64])},
        {"OUTPUT__0": ("FP32", [*leading, 6, 84])},
    )
    # ONNX stands in for the backends that the wheel's server lacks.
    own = write_model(
        tmp_path / "own", config(*tensors, batch=batch, first='backend: "onnxruntime"')
    )
    head = yolo_head().repeat(leading[0] if leading else 1, axis=0)
    shape = (*(leading or ["n"]), 3, 64, 64)
    constant_network(own / "1" / "model.onnx", {"OUTPUT__0": head}, name="INPUT__0", shape=shape)
    made = new(tmp_path / "made", "--config", own / "config.pbtxt", "--preset", "yolo-detection")
    with Sides(made) as sides:
        document = sides.named("http")["ensemble"].predict([PHOTOS / "astronaut.jpg"] * 5)
    assert [found.xyxy.tolist() for found in parse_document(document)] == [
        [[128, 192, 384, 320]]
    ] * 5


def test_what_only_a_trial_could_show_is_taken_from_the_metadata_or_refused(tmp_path):
    def made(dims, **keys):
        tensors = {"x": ("FP32", [3, 64, 64])}, {"y": ("FP32", dims)}
        text = config(*tensors, first='platform: "tensorrt_plan"', **keys)
        own = write_model(tmp_path / f"own{dims[0]}", text, labels=["cat", "dog"])
        return new(
            tmp_path / f"made{dims[0]}", "--config", own / "config.pbtxt", "--preset=yolo-detection"
        )

    with_nms = made([300, 6], metadata={"task": "detect", "batch": 2, "args": {"nms": True}})
    assert ModelFolder.read(with_nms / "ensemble").config["max_batch_size"] == 2
    with pytest.raises(ConfigError, match="several ways"):
        made([84, 6])
