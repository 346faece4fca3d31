"""The steps of `triton-model update`: write a version beside the repository, try it, switch.

A version that is out of service keeps its config in its folder. Triton does not read that copy.
"""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triton_python_model._local.repository.config import parse_config
from triton_python_model._local.repository.ensembles import names_in_use
from triton_python_model._local.repository.entry import pipelines_in
from triton_python_model._local.repository.folders import (
    CONFIG_FILE,
    ModelFolder,
    model_paths,
    version_numbers,
)
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._repository.check.files import Finding
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.dockerfile import (
    DOCKERFILE,
    dockerfile_release,
    update_dockerfile,
)
from triton_python_model._repository.layouts import in_service
from triton_python_model._repository.new.onnx_network import OnnxNetwork
from triton_python_model._repository.releases import release_remarks
from triton_python_model._repository.saving import alone_in, replace_file, unwinding_on_termination
from triton_python_model._repository.templates import UNFILLED
from triton_python_model._repository.update.config_text import pinned
from triton_python_model._repository.update.names import UNNAMED, refuse_other_classes
from triton_python_model._repository.update.pipelines import own_networks, write_pipeline_version
from triton_python_model._repository.update.planning import Difference, plan_update
from triton_python_model._repository.update.writing import write_version
from triton_python_model._text import read_text
from triton_python_model.backend.config import ModelConfig
from triton_python_model.errors import ConfigError, InvalidInputError


@dataclass(frozen=True)
class NewWeights:
    """The user's files, and what they know of them."""

    files: Sequence[Path]
    labels: Path | None
    chosen: Mapping[str, str]
    examples: Sequence[Sequence[Path]]


def update(
    repository: Path,
    model: str | None,
    to: NewWeights | int,
    photos: Sequence[Path],
    before_switching: Callable[[str, Path], None],
) -> list[str]:
    """Put new weights or an earlier version in service, and give the lines to print.

    `before_switching` gets the model's name, and a repository in which it has that version.
    """
    with unwinding_on_termination(), alone_in(repository), tempfile.TemporaryDirectory() as scratch:
        entry = _entry_folder(repository, model)
        name, (current,) = entry.path.name, entry.versions
        if to == current:
            return [f"{name} serves version {current} already."]
        (draft := Path(scratch, "next_version")).mkdir()
        if isinstance(to, NewWeights):
            version, lines = _write_version(entry, to, draft)
        else:  # The way back must be open whatever the probes think of the old weights.
            version, lines, photos = to, [], ()
            kept = [
                n
                for n in version_numbers(entry.path)
                if (entry.path / f"{n}/{CONFIG_FILE}").exists()
            ]
            if version not in kept:
                known = sorted({*kept, current})
                raise ConfigError(f"{name} has no version {version} to go to. It has {known}.")
        _complete_draft(entry, version, draft)
        if faults := new_faults(entry, draft, photos):
            headline = f"version {version} would not work, so {name} stays at version {current}:"
            raise ConfigError("\n".join([headline, *map(str, faults)]))
        if any(UNNAMED in line for line in lines):
            refuse_other_classes(entry.path, draft / name, photos)
        if release := dockerfile_release(repository):
            added = [ModelFolder.read(path) for path in draft.iterdir() if not path.is_symlink()]
            lines += [f"Warning: {r}" for folder in added for r in release_remarks(folder, release)]
        before_switching(name, draft)
        _put_in_service(entry, version, draft)
    back = ["triton-model", "update", str(repository), *(["--model", name] if model else [])]
    return [
        f"{name} is now at version {version}.",
        *lines,
        "A running Triton takes it up when it next polls, or is told to load the model.",
        f"The way back: {shlex.join(back)} --to-version {current}",
    ]


def _entry_folder(repository: Path, name: str | None) -> ModelFolder:
    """The model to update. A cascade or a tiled model follows the one that it calls."""
    having = {
        f.path.name: f
        for f in map(ModelFolder.read, model_paths(repository))
        if f.serves_a_network or own_networks(f)
    }
    if name is None and len(having) == 1:
        (name,) = having
    if name not in having:
        raise ConfigError(
            "update is for an ensemble, or a model that has networks of its own. "
            + (f"Choose with --model: {', '.join(having)}" if having else f"{repository} has none.")
        )
    if len(versions := having[name].versions) != 1:
        raise ConfigError(f"{name} serves the versions {versions}. For update, it must serve one.")
    return having[name]


def _write_version(entry: ModelFolder, new: NewWeights, draft: Path) -> tuple[int, list[str]]:
    name = entry.path.name
    if own_networks(entry):
        if new.examples:
            raise InvalidInputError("--example is for one network, and not for a pipeline")
        version, lines = write_pipeline_version(entry, draft, new.files, new.labels, new.chosen)
        return version, [f"  {line}" for line in lines]
    if len(new.files) > 1:
        raise InvalidInputError(f"{name} has one network, so it takes one --onnx")
    with Runner(entry.path.parent) as runner:
        now = in_service(runner.model(name), runner)
    if not (now and now.pre):
        raise ConfigError(
            f"{name} must have one PreImageModel, one ONNX network and one task's model"
        )
    old = OnnxNetwork(now.weights)
    network, warnings = plan_update(
        now, old, OnnxNetwork(new.files[0]), new.labels, new.chosen, new.examples
    )
    change = Difference(now, old.signature, network)
    version, copies = write_version(change, draft)
    own = ", ".join(copies.values()) or f"{name}/{version} and the config beside it"
    return version, [
        *(f"  {line}" for line in change.lines()),
        f"From now on, edit {own}. The older files are only the way back.",
        *(f"Warning: {warning}" for warning in warnings),
    ]


def _complete_draft(entry: ModelFolder, version: int, draft: Path) -> None:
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


def _put_in_service(entry: ModelFolder, version: int, draft: Path) -> None:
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
