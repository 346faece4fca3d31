import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.new.creating import create, faults, new, parameters
from tests.support.data import PHOTOS
from tests.support.networks import OUTPUTS, constant_network
from tests.support.recipes import Recipe, example
from tests.support.weights import detector, score_of, update
from triton_python_model._local.repository.config import parse_config
from triton_python_model._local.repository.entry import entry_model
from triton_python_model._repository.pbtxt import edited
from triton_python_model._repository.saving import update_lock
from triton_python_model.errors import ConfigError
from triton_python_model.testing import load_model

PHOTO = PHOTOS / "chelsea.jpg"
OLD, REORDERED = ["cat", "dog", "owl", "cow", "hen"], ["dog", "hen", "cat", "cow", "owl"]
LAYOUTS = {"plain": [], "uint8": ["--uint8"], "cpu": ["--device=cpu"], "gpu": ["--device=gpu"]}
ONE_MODEL = ("cpu", "gpu")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def made(*flags, **options):
    return new(Path("models"), "--onnx", detector(Path("old.onnx"), OLD, **options), *flags)


def retrained(names=REORDERED, **options):
    return ["--onnx", detector(Path("new.onnx"), names, **options)]


def answer(repository):
    with load_model(repository / entry_model(repository)) as model:
        (found,) = model.predict(PHOTO)["task_outputs"][0]["detection"]["objects"]
    return found


def seen(repository):
    return tuple(map(answer(repository).get, ("category", "score")))


def files_of(repository):
    return {f: f.read_bytes() for f in repository.rglob("*") if f.is_file() and f.suffix != ".pyc"}


def rewrite(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


CHANGES = {
    "another order": (REORDERED, {}),
    "a class more, larger, with another output": (["ant", *OLD], {"side": 128, "output": "y"}),
    "a free batch": (REORDERED, {"batch": "n"}),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_there_and_back_and_there_again(layout, change):
    models, (names, options) = made(*LAYOUTS[layout]), CHANGES[change]
    before = answer(models)
    update(models, *retrained(names, **options))
    fresh = new(Path("fresh"), "--onnx", "new.onnx", *LAYOUTS[layout])
    assert answer(models) == answer(fresh) != before
    assert faults(models) == []
    update(models, "--to-version=1")
    assert (answer(models), faults(models)) == (before, [])
    update(models, "--to-version=2")
    assert seen(models) == ("dog", score_of(names))


def test_it_says_what_changed(capsys):
    models = made()
    update(models, *retrained(OLD, side=128))
    update(models, *retrained(["ant", *OLD[1:][::-1]]), "--photos", PHOTOS)
    printed = capsys.readouterr().out
    assert "moved: 'hen', 'cow', 'owl', 'dog'; new: 'ant'; gone: 'cat'" in printed
    assert "To roll back: triton-model update models --to-version 2" in printed
    assert "Images: 4 of 4 differ" in printed
    assert "To change this version, edit: pre_v3, infer_v3, post_v3" in printed


@pytest.mark.parametrize("layout", LAYOUTS)
def test_hooks_settings_comments_and_own_names_stay(layout):
    models = made(*LAYOUTS[layout], "--set=confidence=0.3", "--set=max_detections=7")
    pre, post = (models / ("ensemble" if layout in ONE_MODEL else name) for name in ("pre", "post"))
    rewrite(
        pre / "config.pbtxt", '"114" } }  # ultralytics\' recipe', '"0" } }  # We pad with black.'
    )
    rewrite(post / "config.pbtxt", "backend:", "# Ours.\nbackend:")
    rewrite(post / "labels.txt", "dog", "Hund")
    (post / "helper.py").write_text("SHIFT = 100")
    hook = "def post_process_per_image(self, *both):\n        import helper\n        return "
    rewrite(
        post / "1/model.py",
        "pass",
        f"{hook}super().post_process_per_image(*both).moved(helper.SHIFT, 0)",
    )
    before = answer(models)

    update(models, *retrained(["ant", *REORDERED], side=128), "--set=max_detections=9")
    assert seen(models) == ("Hund", score_of(["ant", *REORDERED]))
    assert answer(models)["bounding_box"]["left"] == before["bounding_box"]["left"] > 200
    pre, post = (p if layout in ONE_MODEL else p.with_name(f"{p.name}_v2") for p in (pre, post))
    assert '"0" } }  # We pad with black.' in (pre / "config.pbtxt").read_text()
    assert (post / "config.pbtxt").read_text().startswith("# Ours.\n")
    assert parameters(post).items() >= {"confidence": "0.3", "max_detections": "9"}.items()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_version_is_held_to_its_own_example(layout, tmp_path):
    first = Recipe((64, 64), "letterbox", order="bgr", pad=(10, 20, 30))
    models = made(*LAYOUTS[layout], *example(tmp_path, first, PHOTO))
    update(models, *retrained())
    assert faults(models) == []
    update(models, *retrained(), *example(tmp_path, Recipe((64, 64)), PHOTO), "--accept-changes")
    pre = models / ("ensemble" if layout in ONE_MODEL else "pre_v3")
    assert (parameters(pre)["resize"], faults(models)) == ("stretch", [])
    rewrite(pre / "config.pbtxt", '"stretch"', '"letterbox"')
    assert "example_1.npy does not match" in str(faults(models))
    with pytest.raises(ConfigError, match="does not match"):
        update(models, *retrained(OLD))


def test_a_setting_follows_what_the_new_file_shows(tmp_path):
    def classifier(folder, scores, mean):
        Path(folder).mkdir()
        stated = {"image_processor_type": "ViTImageProcessor", "size": 64, "image_mean": [mean] * 3}
        Path(folder, "preprocessor_config.json").write_text(json.dumps(stated))
        return ["--onnx", constant_network(Path(folder, "n.onnx"), {"y": np.float32([scores])})]

    models = new(Path("m"), *classifier("a", [0.25, 0.75], 0.5), "--preset=softmax-classification")
    assert parameters(models / "post")["softmax"] == "false"
    update(models, *classifier("b", [-3, 9], 0.25))
    assert parameters(models / "post_v2")["softmax"] == "true"
    assert parameters(models / "pre_v2")["mean"] == "0.25,0.25,0.25"


@pytest.mark.parametrize("layout", ["plain", "cpu"])
def test_an_index_in_a_setting_follows_its_class(layout):
    models = made(*LAYOUTS[layout], "--set=classes=1,cat", "--set=class_confidence=4=1")
    update(models, *retrained())
    post = parameters(models / ("ensemble" if layout == "cpu" else "post_v2"))
    assert (post["classes"], post["class_confidence"]) == ("0,cat", "1=1")
    with pytest.raises(ConfigError, match="has the index 1, which was 'hen'"):
        update(models, *retrained(["cat", "dog"]))


def test_a_hook_keeps_the_name_of_its_input(tmp_path):
    models = create(tmp_path, {"old": np.float32([[1, 2]])}, "--task=unspecified")
    rewrite(models / "post/1/model.py", "inputs[0]", 'inputs["old"]')
    update(models, "--onnx", constant_network(Path("n.onnx"), {"new": np.float32([[3, 4, 5]])}))
    with load_model(models / "ensemble") as model:
        assert "[3.0, 4.0, 5.0]" in str(model.predict(PHOTO))


def test_a_refusal_changes_nothing():
    models = made("--name=find")
    create(Path(), OUTPUTS["image-embedding"], "--preset=image-embedding")
    new(models, "--onnx=network.onnx", "--name=vector", "--preset=image-embedding")
    new(models, "--cascade", "find", "vector", "--set=crop_classes=owl")
    before = files_of(models)
    Path("old.txt").write_text("\n".join(OLD))
    for cause, flags in {
        "Choose with --model: find, vector": lambda: retrained(),
        "yolo-detection expects": lambda: ["--model=find", "--onnx=network.onnx"],
        "has 5 labels": lambda: [
            "--model=find",
            *retrained([*OLD, "ant"], states_them=False),
            "--labels=old.txt",
        ],
        "crop_classes has 'owl'": lambda: ["--model=find", *retrained(["dog", "cat"])],
        "no parameter 'confidense'": lambda: ["--model=find", *retrained(), "--set=confidense=1"],
        "no version 2 to go to. It has .1.": lambda: ["--model=find", "--to-version=2"],
    }.items():
        with pytest.raises(ConfigError, match=cause):
            update(models, *flags())
    with update_lock(models), pytest.raises(ConfigError, match="another update"):
        update(models, "--model=find", *retrained())
    assert files_of(models) == before


STOPPED = """
import os, signal, sys
from triton_python_model._cli import main

repository, left = os.path.abspath("stopped"), [int(sys.argv[1])]

def before(event, arguments):
    is_write = event in ("os.rename", "shutil.copyfile")
    if is_write and os.path.abspath(arguments[1]).startswith(repository):
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(before)
sys.exit(main(["update", "stopped", "--onnx=new.onnx"]))
"""


@pytest.mark.parametrize("layout", ["plain", "cpu"])
def test_a_full_disk_at_any_write_leaves_one_whole_version_in_service(layout, monkeypatch):
    models, flags, left = made(*LAYOUTS[layout]), retrained(), []

    def fsync(_):
        if not left.pop():
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(
        "triton_python_model._repository.update.switching.new_faults", lambda *_: []
    )
    for count in range(99):
        copy, left[:] = shutil.copytree(models, Path(f"copy_{count}")), [1] * 99 + [0] + [1] * count
        try:
            update(copy, *flags)
            break
        except OSError as error:
            assert "No space left" in str(error)
        has_switched = "versions: [2]" in (copy / "ensemble/config.pbtxt").read_text()
        assert seen(copy) == ("dog", score_of(REORDERED if has_switched else OLD))
        assert not [*copy.glob("*/.[cu]*"), *copy.glob(".*")]
        update(copy, *flags)
        assert seen(copy) == ("dog", score_of(REORDERED))
    assert count > 5 and seen(copy) == ("dog", score_of(REORDERED))


@pytest.mark.slow
@pytest.mark.parametrize("step", [4, 16, 17])  # 17 is the switch itself.
def test_after_a_kill_it_serves_the_old_version_and_can_be_updated(step, tmp_path):
    models, flags = made().rename("stopped"), retrained()
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "check": False}
    stopped = subprocess.run([sys.executable, "-c", STOPPED, str(step)], **options)
    assert stopped.returncode == -signal.SIGKILL
    assert seen(models) == ("dog", score_of(OLD))
    assert [fault for fault in faults(models) if fault.level == "error"] == []
    update(models, *flags)
    assert seen(models) == ("dog", score_of(REORDERED))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("names", [REORDERED, ["a", "dog", "b", "c", "d"]])
def test_check_notices_weights_that_were_swapped_by_hand(layout, names):
    models = made(*LAYOUTS[layout])
    other = new(Path("other"), *retrained(names), *LAYOUTS[layout])
    (file,) = [path.relative_to(other) for path in other.rglob("model.onnx")]
    shutil.copyfile(other / file, models / file)
    (fault,) = faults(models)
    assert f"error: ensemble: model.onnx calls class 0 {names[0]!r}, but" in str(fault)
    update(models, *retrained(names))
    assert (seen(models), faults(models)) == (("dog", score_of(names)), [])


def test_names_that_the_user_gave_are_no_swap():
    Path("names.txt").write_text("\n".join(REORDERED))
    models = made("--labels=names.txt")
    assert faults(models) == []


def test_a_config_in_any_style_keeps_its_comments():
    text = """# The top.
    max_batch_size : 4 ;  # Why four.
    input [ { name: "a" dims: [ 1, 2 ] },  # The first.
            { name: "b#" "c" dims: 3 } ]
    parameters: [{key: "x" value: {string_value: '1'}}, {key: "y" value: {string_value: "2"}}]
    parameters < key: "z" value < string_value: "}" > >  # Left alone.
    """
    wanted = parse_config(text) | {"max_batch_size": 0}
    wanted["input"][1]["dims"] = [5]
    del wanted["parameters"]["x"]
    wanted["parameters"]["new"] = {"string_value": '猫"\n# '}
    result = edited(text, wanted, {"new": "A\nreason."})
    assert parse_config(result) == wanted
    for comment in ("# The top.", "# Why four.", "# The first.", '"}" > >  # Left', "# A reason."):
        assert result.count(comment) == 1
