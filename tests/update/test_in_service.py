"""After an update, the files that a user would edit are in service, and nothing else is loaded."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.new.creating import faults
from tests.support.processes import serving, wait_until
from tests.support.sides import Sides
from tests.support.weights import score_of, update
from tests.update.test_update import (
    OLD,
    PHOTO,
    REORDERED,
    in_a_folder_of_its_own,  # noqa: F401
    made,
    retrained,
    rewrite,
    seen,
)
from triton_python_model._local.repository.folders import model_paths
from triton_python_model._repository.dockerfile import copied_models
from triton_python_model.client import TritonRemoteModel


def names_in(models):
    return {path.name for path in model_paths(models)}


def updated_thrice():
    models = made()
    for names in (REORDERED, OLD[::-1], ["ant", *OLD]):
        update(models, *retrained(names))
    return models


def test_only_the_steps_in_service_are_models_or_go_into_the_image():
    models = updated_thrice()
    assert (
        names_in(models) == copied_models(models) == {"ensemble", "pre_v4", "infer_v4", "post_v4"}
    )
    rewrite(models / "post_v4/labels.txt", "dog", "Hund")
    assert seen(models)[0] == "Hund"
    update(models, "--to-version=1")
    assert names_in(models) == copied_models(models) == {"ensemble", "pre", "infer", "post"}
    assert (seen(models), faults(models)) == (("dog", score_of(OLD)), [])

    shutil.rmtree(models / "ensemble/2")
    unused = [f"no version uses .retired/{step}_v2" for step in ("infer", "post", "pre")]
    assert [fault.message.partition(". It")[0] for fault in faults(models)] == unused


@pytest.mark.server
def test_a_clone_serves_and_loads_only_what_is_in_service():
    models = updated_thrice()
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Update"], ["clone", ".", "../clone"]):
        subprocess.run([*git, *words], cwd=models, check=True, capture_output=True)
    with Sides(Path("clone")) as sides:
        model = sides.named("http")["ensemble"]
        assert str(score_of(["ant", *OLD])) in str(model.predict(PHOTO))
        loaded = {entry["name"] for entry in model._connection.index()}
    assert loaded == {"ensemble", "pre_v4", "infer_v4", "post_v4"}


def test_a_step_that_another_model_uses_stays():
    models = made()
    shutil.copytree(models / "ensemble", models / "twin")
    shutil.copytree(models / "post", models / "twin_post")
    rewrite(models / "twin/config.pbtxt", '"post"', '"twin_post"')
    update(models, "--model=ensemble", *retrained())
    assert names_in(models) >= {"pre", "infer"} and "post" not in names_in(models)


def test_no_label_file_lies_beside_a_config_that_does_not_read_it():
    models = made("--device=cpu")
    update(models, *retrained())
    beside = models / "ensemble/labels.txt"
    assert not beside.exists() and faults(models) == []
    beside.write_text("\n".join(OLD))
    (fault,) = faults(models)
    assert fault.level == "error" and "Edit 2/labels.txt" in fault.message
    beside.unlink()
    update(models, "--to-version=1")
    assert (seen(models), faults(models)) == (("dog", score_of(OLD)), [])


@pytest.mark.server
def test_serve_follows_through_its_mirror():
    models = made()
    (models / ".git").mkdir()
    polling = ["--triton-arg=--model-control-mode=poll", "--triton-arg=--repository-poll-secs=1"]
    with serving(models, *polling) as (_, (ready, *_)):
        url = next(word for word in ready.split() if "127.0.0.1" in word).strip(",.")
        update(models, *retrained())
        with TritonRemoteModel(url.removeprefix("http://"), "ensemble", "http") as model:
            wait_until(lambda: str(score_of(REORDERED)) + "," in str(model.predict(PHOTO)))
