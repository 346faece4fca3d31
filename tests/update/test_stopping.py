"""What stops an update, and what it does without new weights or for another backend."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.new.creating import faults, new, parameters
from tests.new.test_configured_network import PLAN
from tests.support.data import PHOTOS
from tests.support.models import write_model
from tests.support.networks import constant_network, yolo_head
from tests.support.recipes import Recipe, example
from tests.support.weights import detector, score_of, update
from tests.update.test_update import (
    LAYOUTS,
    OLD,
    PHOTO,
    REORDERED,
    files_of,
    in_a_folder_of_its_own,  # noqa: F401
    made,
    retrained,
    rewrite,
    seen,
)
from triton_python_model._cli import main
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model.errors import ConfigError, InvalidInputError


def refusal(models, *flags):
    """The message, and each command that it offers."""
    before = files_of(models)
    with pytest.raises(ConfigError) as caught:
        update(models, *flags)
    assert files_of(models) == before
    lines = str(caught.value).splitlines()
    return str(caught.value), [shlex.split(s)[1:] for s in lines if s.startswith("    triton-")]


def blind(file):
    metadata = {"task": "detect", "names": str(dict(enumerate(OLD)))}
    head = np.zeros((1, 9, 84), np.float32)
    return constant_network(Path(file), {"output0": head}, metadata=metadata)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weights_that_find_nothing_are_stopped_until_the_user_accepts_them(layout, capsys):
    models = made(*LAYOUTS[layout])
    message, (anyway,) = refusal(models, "--onnx", blind("blind.onnx"))
    assert "lose 3 of the 3 objects" in message and "3 only in A" in message
    assert anyway[-1] == "--accept-changes" and main(anyway) == 0
    assert "is now at version 2" in capsys.readouterr().out


def test_too_little_to_judge_asks_for_photos():
    models = new(Path("models"), "--onnx", blind("old.onnx"))
    message, commands = refusal(models, *retrained())
    assert "find 0 of the 3 things" in message
    assert [words[4:] for words in commands] == [["--photos", "FOLDER"], ["--accept-changes"]]
    assert (
        "find 1 of the 3"
        in refusal(made("--name=x"), "--model=x", *retrained(), "--photos", PHOTO)[0]
    )


def test_a_segmenter_that_finds_only_background_is_stopped():
    def segmenter(file, score):
        maps = np.zeros((1, 2, 16, 16), np.float32) + np.float32([2, -2])[:, None, None]
        maps[0, 1, :4] = score
        metadata = {"task": "semantic", "names": "['ground', 'cat']"}
        return ["--onnx", constant_network(Path(file), {"y": maps}, metadata=metadata)]

    models = new(Path("models"), *segmenter("a.onnx", 9))
    assert "lose 3 of the 3" in refusal(models, *segmenter("b.onnx", -9))[0]
    update(models, *segmenter("b.onnx", 8))


def test_an_embedding_that_ignores_its_photo_is_stopped():
    def embedder(file, factor):
        graph = f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[1, 3, 16, 16] x) => (float[1, 3] embedding) <float f = {{{factor}}}> {{
            m = ReduceMean <axes = [2, 3], keepdims = 0> (x)
            embedding = Mul(m, f) }}"""
        onnx.save(onnx.parser.parse_model(graph), file)
        return ["--onnx", file]

    models = new(Path("models"), *embedder("a.onnx", 1))
    assert "give one answer to all" in refusal(models, *embedder("b.onnx", 0))[0]
    update(models, *embedder("b.onnx", -2))


def test_a_file_without_names_needs_labels_and_wrong_ones_are_stopped():
    models, unnamed = made(), retrained(states_them=False)
    message, (with_the_old_names,) = refusal(models, *unnamed)
    assert "new.onnx does not name its classes" in message
    assert with_the_old_names[-2:] == ["--labels", "models/post/labels.txt"]
    message, _ = refusal(models, *with_the_old_names[2:])
    assert "3 of 3 things something else, such as 'cat' for 'dog'" in message
    Path("names.txt").write_text("\n".join(REORDERED))
    update(models, *unnamed, "--labels=names.txt")
    assert seen(models) == ("dog", score_of(REORDERED))


def test_with_no_names_at_all_another_order_is_stopped():
    models = made(states_them=False)
    assert "such as '0' for '1'" in refusal(models, *retrained(states_them=False))[0]


@pytest.mark.parametrize("names", [["dog", "cat"], ["Katze", "Hund"]])
def test_a_file_may_give_its_classes_other_names(names):
    def weights(file, names):
        metadata = {"task": "detect", "names": str(names)}
        return ["--onnx", constant_network(Path(file), {"y": yolo_head()}, metadata=metadata)]

    models = new(Path("models"), *weights("a.onnx", ["cat", "dog"]))
    update(models, *weights("b.onnx", names))
    assert seen(models)[0] == names[1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_dry_run_shows_the_changes_and_makes_none(layout, capsys):
    models = made(*LAYOUTS[layout])
    before = files_of(models)
    update(models, *retrained(), "--dry-run")
    printed = capsys.readouterr().out
    assert "would go to version 2" in printed and "moved: 'dog'" in printed
    assert "Objects: 3 of 3 differ" in printed and files_of(models) == before
    assert "lose 3" in refusal(models, "--onnx", blind("blind.onnx"), "--dry-run")[0]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("states_them", [True, False])
def test_the_same_weights_again_are_nothing_to_do(layout, states_them, capsys):
    Path("names.txt").write_text("\n".join(OLD))
    models = made(
        *LAYOUTS[layout], *["--labels=names.txt"] * (not states_them), states_them=states_them
    )
    before = files_of(models)
    for flag in ("--onnx=old.onnx", "--labels=names.txt", "--to-version=1"):
        update(models, flag)
        assert "Nothing to do" in capsys.readouterr().out and files_of(models) == before


@pytest.mark.parametrize("layout", LAYOUTS)
def test_new_names_alone_are_a_new_version(layout):
    models = made(*LAYOUTS[layout], "--set=classes=1")
    Path("names.txt").write_text("Katze\nHund\nEule\nKuh\nHenne\n")
    update(models, "--labels=names.txt")
    assert (seen(models), faults(models)) == (("Hund", score_of(OLD)), [])
    if layout == "plain":
        assert "1: 'Hund'" in parameters(models / "infer_v2")["metadata"]
    update(models, *retrained())
    assert seen(models) == ("Hund", score_of(REORDERED))
    update(models, "--to-version=1")
    assert seen(models) == ("dog", score_of(OLD))
    Path("names.txt").write_text("a\nb\n")
    assert "has 2 labels" in refusal(models, "--labels=names.txt")[0]
    assert "with --onnx" in refusal(models, "--labels=names.txt", "--set=mean=1")[0]


def test_names_that_a_hook_sets_cannot_follow_the_file():
    models = made()
    rewrite(models / "post/1/model.py", "pass", f"labels = {OLD}")
    assert "post's code sets self.labels" in refusal(models, *retrained())[0]


def test_a_guess_is_not_written(tmp_path):
    models, recipe = made(), Recipe((64, 64), "letterbox", order="bgr", centred=True)
    message, commands = refusal(models, *retrained(), *example(tmp_path, recipe, PHOTO))
    assert "nothing states these settings" in message and "upscale=true" in message
    assert commands[-2][-1] == "--assume" and main(commands[-2]) == 0


def test_an_example_and_a_side_file_that_disagree_are_not_settled_in_silence(tmp_path):
    def classifier(scores):
        return ["--onnx", constant_network(Path("n.onnx"), {"logits": np.float32([scores])})]

    flags = example(tmp_path, Recipe((64, 64), filter="pillow BILINEAR"), PHOTOS / "coffee.jpg")
    models = new(Path("models"), *classifier([-1, 3]), *flags)
    stated = {"image_processor_type": "ViTImageProcessor", "size": 64, "image_std": 1}
    Path("preprocessor_config.json").write_text(json.dumps(stated))
    message, _ = refusal(models, *classifier([-1, 4]))
    assert "mean is 0 (solved from the example), but for the new file it is 0.5" in message
    update(models, *classifier([-1, 4]), "--set=mean=0")


def plan(folder, engine, names=("cat", "dog"), text=PLAN):
    write_model(Path(folder), text, names=list(names))
    Path(folder, "1/model.plan").write_bytes(engine)
    return ["--config", f"{folder}/config.pbtxt"]


def test_a_model_of_another_backend(capsys):
    models = new(Path("models"), *plan("a/yolo", b"old"), "--preset=yolo-detection", assume=False)
    update(models, "--config=a/yolo/config.pbtxt")
    assert "Nothing to do" in capsys.readouterr().out
    with pytest.raises(InvalidInputError, match="with --config"):
        update(models, *retrained())

    larger = PLAN.replace("64, 64", "128, 128").replace("6, 84", "7, 336")
    update(models, *plan("b/yolo", b"new", ["dog", "owl", "cat"], larger))
    assert "infer cannot run here, so no answer was probed or compared" in capsys.readouterr().out
    assert (models / "infer_v2/1/model.plan").read_bytes() == b"new"
    assert (models / "post_v2/labels.txt").read_text() == "dog\nowl\ncat\n"
    assert ModelFolder.read(models / "pre_v2").config["output"][0]["dims"] == [3, 128, 128]
    assert ModelFolder.read(models / "post_v2").config["input"][0]["dims"] == [7, 336]
    assert [fault for fault in faults(models) if not fault.is_warning] == []

    Path("names.txt").write_text("a\nb\nc\n")
    update(models, "--labels=names.txt")
    assert (models / "post_v3/labels.txt").read_text() == "a\nb\nc\n"
    update(models, "--to-version=1")
    assert (models / "infer/1/model.plan").read_bytes() == b"old"


def test_a_configured_model_that_can_run_here_is_compared():
    models = made()
    other = new(Path("other"), "--onnx", blind("blind.onnx"))
    assert "lose 3" in refusal(models, "--config", other / "infer/config.pbtxt")[0]
    shutil.rmtree(other)
    new(other, "--onnx", detector(Path("new.onnx"), REORDERED))
    update(models, "--config", other / "infer/config.pbtxt")
    assert (seen(models), faults(models)) == (("dog", score_of(REORDERED)), [])


def test_a_label_file_in_the_networks_folder_goes_along():
    models = made()
    (models / "post/labels.txt").rename(models / "infer/labels.txt")
    rewrite(
        models / "post/config.pbtxt",
        "dims: [1] }",
        'dims: [1] label_filename: "../infer/labels.txt" }',
    )
    update(models, *retrained(OLD, side=128))
    assert (seen(models), faults(models)) == (("dog", score_of(OLD)), [])
