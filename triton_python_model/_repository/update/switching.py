"""Trying a version beside the repository, and putting it in service.

A version that is out of service keeps its config in its folder. Triton does not read that copy.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from triton_python_model._local.repository.config import parse_config
from triton_python_model._local.repository.dockerfile import DOCKERFILE
from triton_python_model._local.repository.ensembles import names_in_use
from triton_python_model._local.repository.entry import pipelines_in
from triton_python_model._local.repository.folders import CONFIG_FILE, ModelFolder, model_paths
from triton_python_model._repository.check.files import Finding
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.dockerfile import update_dockerfile
from triton_python_model._repository.saving import replace_file
from triton_python_model._repository.templates import UNFILLED
from triton_python_model._repository.update.config_text import pinned
from triton_python_model._text import read_text
from triton_python_model.backend.config import ModelConfig


def as_it_would_be(entry: ModelFolder, version: int, draft: Path) -> None:
    """Complete a draft with links to the repository, so that it serves this version."""
    own, repository = draft / entry.path.name, entry.path.absolute().parent
    own.mkdir(exist_ok=True)
    for folder, originals in (
        (draft, model_paths(repository)),
        (own, entry.path.absolute().iterdir()),
    ):
        for path in originals:
            if not (folder / path.name).exists() and path.name != CONFIG_FILE:
                (folder / path.name).symlink_to(path)
    shutil.copyfile(own / str(version) / CONFIG_FILE, own / CONFIG_FILE)


def new_faults(entry: ModelFolder, draft: Path, photos: Sequence[Path]) -> list[Finding]:
    """What `check` would refuse: in the version's own models, or newly in any that call them."""

    def errors(repository: Path, **options: Any) -> list[Finding]:
        found = check_repository(repository, **options)
        return [f for f in found if f.level == "error" and UNFILLED not in f.message]

    own = {entry.path.name, *_models_used(draft, read_text(draft / entry.path.name / CONFIG_FILE))}
    if faults := [f for f in errors(draft, only=own, photos=photos) if f.model in own]:
        return faults
    callers = pipelines_in(draft)
    faults = [f for f in errors(draft, only=callers) if f.model in callers] if callers else []
    before = errors(entry.path.parent, only=callers) if faults else []
    return [fault for fault in faults if fault not in before]


def put_in_service(entry: ModelFolder, version: int, draft: Path) -> None:
    """After each step the repository is whole, and until the last it serves what it did."""
    repository, config = entry.path.parent, entry.path / CONFIG_FILE
    (current,) = entry.versions
    leaving = pinned(read_text(config), current)
    if leaving != read_text(config):  # Or Triton would take up the new folder with the old config.
        replace_file(config, leaving.encode())
    replace_file(entry.path / str(current) / CONFIG_FILE, leaving.encode())

    parts = [draft / entry.path.name / str(version), *sorted(draft.iterdir())]
    added = [p for p in parts if not (repository / p.relative_to(draft)).exists()]
    # On the repository's disk, and where Triton does not take a folder for a model.
    staging = entry.path / ".update"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        for index, part in enumerate(added):
            shutil.copytree(
                part,
                staging / str(index),
                ignore=shutil.ignore_patterns("__pycache__"),
                copy_function=_copy_durably,
            )
        for index, part in enumerate(added):
            (staging / str(index)).rename(repository / part.relative_to(draft))
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    text = read_text(entry.path / str(version) / CONFIG_FILE)
    if (repository / DOCKERFILE).exists() and (models := _models_used(repository, text)):
        update_dockerfile(repository, models, "", None)
    replace_file(config, pinned(text, version).encode())
    (entry.path / str(version) / CONFIG_FILE).unlink()  # An edit to this one would do nothing.


def _models_used(repository: Path, config: str) -> list[str]:
    names = dict.fromkeys(names_in_use(ModelConfig.from_dict(parse_config(config))))
    return [path.name for path in model_paths(repository) if path.name in names]


def _copy_durably(source: str, target: str) -> None:
    with open(shutil.copy(source, target), "rb") as file:
        os.fsync(file.fileno())
