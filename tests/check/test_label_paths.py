"""From 26.02, Triton refuses a label file whose real path is outside its model's folder."""

import shutil

import pytest

from tests.support.models import config, write_model
from tests.support.processes import wait_until
from tests.support.weights import update
from tests.update.test_update import (
    OLD,
    in_a_folder_of_its_own,  # noqa: F401
    made,
    retrained,
    rewrite,
)
from triton_python_model._local.server.mirror import Mirror
from triton_python_model._repository.check.repository import check_repository


def labelled(models, model, name):
    """The model's first output gets this label file. `link.txt` leads to another model's."""
    shutil.copy(models / "post/labels.txt", models / "pre/names.txt")
    (models / model / "link.txt").symlink_to("../pre/names.txt")
    output = "output0" if model == "infer" else "task_output"
    named = f'label_filename: "{name.replace("ROOT", str(models.absolute()))}"'
    rewrite(
        models / model / "config.pbtxt",
        f'output {{ name: "{output}"',
        f'output {{ {named} name: "{output}"',
    )
    return models


def levels(models, **options):
    found = check_repository(models, **options)
    assert all("Triton refuses that from 26.02" in finding.message for finding in found)
    return [finding.level for finding in found]


@pytest.mark.parametrize("name", ["../pre/names.txt", "link.txt", "ROOT/pre/names.txt"])
def test_check_refuses_it_for_the_releases_that_do(name):
    models = labelled(made(), "post", name)
    assert levels(models) == levels(models, release="26.02") == ["error"]
    assert levels(models, release="31.12") == ["error"]
    assert levels(models, release="26.01") == []
    (models / "Dockerfile").unlink()
    assert levels(models) == ["warning"]


@pytest.mark.parametrize("name", ["inner.txt", "../post/labels.txt"])
def test_what_ends_in_the_folder_is_fine_even_if_that_is_a_link(name):
    models = labelled(made(), "post", name)
    (models / "post/inner.txt").symlink_to("labels.txt")
    (models / "post").symlink_to((models / "post").rename("post").absolute())
    assert levels(models) == []


@pytest.mark.parametrize("model", ["infer", "post", "ensemble"])
@pytest.mark.parametrize("name", ["../pre/names.txt", "link.txt"])
def test_an_update_gives_each_model_its_own(model, name):
    models = labelled(made(), model, name)
    update(models, *retrained(OLD, side=128))
    assert not [found for found in check_repository(models) if "26.02" in found.message]


@pytest.mark.parametrize("name", ["names.txt", "1/names.txt"])
@pytest.mark.parametrize("cause", ["a byte order mark", "a GPU"])
def test_the_mirror_copies_it_and_follows_edits(tmp_path, name, cause):
    first = 'backend: "onnxruntime"' + " instance_group { kind: KIND_GPU }" * (cause == "a GPU")
    text = config({"x": ("FP32", [2])}, {"y": ("FP32", [2])}, first=first)
    model = write_model(tmp_path / "models/net", "")
    text = text.replace('"y"', f'"y" label_filename: "{name}"')
    (model / "config.pbtxt").write_text(text, "utf-8" if cause == "a GPU" else "utf-8-sig")
    (model / "1/model.onnx").write_text("weights")
    (model / name).write_text("cat\n")

    mirror = Mirror(model.parent, tmp_path / "mirror", has_a_gpu_backend=False)
    shown = tmp_path.resolve() / "mirror/net"
    assert ((shown / name).resolve(), (shown / name).read_text()) == (shown / name, "cat\n")
    assert (shown / "1/model.onnx").resolve() == (model / "1/model.onnx").resolve()
    with mirror.following():
        (model / name).write_text("dog\n")
        wait_until(lambda: (shown / name).read_text() == "dog\n")
        (model / "other.txt").write_text("owl\n")
        rewrite(model / "config.pbtxt", name, "other.txt")
        wait_until(lambda: "other.txt" in (shown / "config.pbtxt").read_text())
        assert not (shown / "other.txt").is_symlink()
    assert (model / name).read_text() == "dog\n"
