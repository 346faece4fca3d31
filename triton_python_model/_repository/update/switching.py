"""The steps of `triton-model update`: write a version beside the repository, try it, switch."""

import os
import shlex
import shutil
import tempfile
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from triton_python_model._local.repository.entry import pipelines_in
from triton_python_model._local.repository.folders import (
    CONFIG_FILE,
    ENSEMBLE,
    ModelFolder,
    model_folders,
    model_paths,
    precompile,
)
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._repository.check.findings import Finding
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.dockerfile import (
    DOCKERFILE,
    dockerfile_release,
    update_dockerfile,
)
from triton_python_model._repository.layouts import in_service
from triton_python_model._repository.network import Source
from triton_python_model._repository.new.configured_network import ConfiguredNetwork
from triton_python_model._repository.new.onnx_network import OnnxNetwork, open_onnx
from triton_python_model._repository.pbtxt import pinned
from triton_python_model._repository.releases import release_remarks
from triton_python_model._repository.saving import (
    replace_file,
    unwinding_on_termination,
    update_lock,
)
from triton_python_model._repository.templates import UNFILLED
from triton_python_model._repository.update.comparing import compare_versions
from triton_python_model._repository.update.planning import (
    Difference,
    Given,
    plan_names,
    plan_weights,
)
from triton_python_model._repository.update.retiring import poll_interval, retire
from triton_python_model._repository.update.writing import (
    Written,
    own_networks,
    write_pipeline_version,
    write_version,
)
from triton_python_model._repository.versions import RETIRED, kept_configs, names_used_by
from triton_python_model._text import read_text
from triton_python_model.errors import ConfigError, InvalidInputError


def update(arguments: Namespace, to: Given | int, photos: Sequence[Path]) -> list[str]:
    """Put new weights, new names or an earlier version in service. Returns the lines to print."""
    repository, model, dry_run = arguments.repository, arguments.model, arguments.dry_run
    with (
        unwinding_on_termination(),
        update_lock(repository),
        tempfile.TemporaryDirectory() as scratch,
    ):
        entry = _entry_folder(repository, model)
        name, (current,) = entry.path.name, entry.versions
        (draft := Path(scratch, "next_version")).mkdir()
        new = _write_version(entry, to, draft) if isinstance(to, Given) else _kept(entry, to)
        if not new.changes:
            moved = [] if dry_run else retire(entry.path)
            return [f"Nothing to do: {name} serves that already, as version {current}.", *moved]

        lines = [f"  {line}" for line in new.changes]
        _complete_draft(entry, new.number, draft)
        # A rollback must be possible whatever the probes think of the old weights.
        if faults := new_faults(entry, draft, photos if isinstance(to, Given) else ()):
            headline = f"version {new.number} would not work, so {name} stays at version {current}:"
            raise ConfigError("\n".join([headline, *map(str, faults)]))
        if isinstance(to, Given):
            report, fault = compare_versions(entry.path, draft / name, new, to, photos)
            lines += report
            if fault and not arguments.accept_changes:
                stays = f"{name} stays at version {current}. The new one would have:"
                anyway = ["To switch to it anyway:", to.command.plus("--accept-changes")]
                raise ConfigError("\n".join([stays, *lines, fault, *anyway]))
        if release := dockerfile_release(repository):
            added = [ModelFolder.read(path) for path in draft.iterdir() if not path.is_symlink()]
            lines += [f"Warning: {r}" for folder in added for r in release_remarks(folder, release)]
        if dry_run:
            return [f"Nothing was changed. {name} would go to version {new.number}:", *lines]
        _put_in_service(entry, new.number, draft, new.extras)
        moved = retire(entry.path)

    back = ["triton-model", "update", str(repository), *(["--model", name] if model else [])]
    own = ", ".join(new.models) or f"{name}/{new.number} and the config beside it"
    first = f", after {own}" if new.models and entry.kind != ENSEMBLE else ""
    return [
        f"{name} is now at version {new.number}.",
        *lines,
        f"To change this version, edit: {own}.",
        *moved,
        "A running Triton keeps the old version until it is restarted. In poll mode it follows by "
        f"itself, and in explicit mode when it is told to load {name}{first}.",
        f"To roll back: {shlex.join(back)} --to-version {current}",
    ]


def _entry_folder(repository: Path, name: str | None) -> ModelFolder:
    """The model to update. A cascade or a tiled model follows the one that it calls."""
    folders = model_folders(repository)
    having = {f.path.name: f for f in folders if f.serves_a_network or own_networks(f)}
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


def _kept(entry: ModelFolder, version: int) -> Written:
    """A version that the model has had."""
    configs = {int(config.parent.name): config for config in kept_configs(entry.path)}
    if version in entry.versions:
        return Written(version, [], False, [])
    if version not in configs:
        known = sorted({*configs, *entry.versions})
        raise ConfigError(f"{entry.path.name} has no version {version} to go to. It has {known}.")
    models = _models_used(configs[version], _all_models(entry))
    return Written(version, ["its weights, class names and settings, as they were"], False, models)


def _write_version(entry: ModelFolder, given: Given, draft: Path) -> Written:
    name = entry.path.name
    if own_networks(entry):
        return write_pipeline_version(entry, given, draft)
    if len(given.files) > 1:
        raise InvalidInputError(f"{name} has one network, so it takes one --onnx")
    with Runner(entry.path.parent) as runner:
        now = in_service(name, runner)
    if not (now and now.pre):
        raise ConfigError(f"{name} must have one PreImageModel, one network and one task's model")
    has_onnx = given.files or (given.evidence.program and not given.config)
    if (given.config and not now.layout.steps) or (has_onnx and not now.is_onnx):
        of_a_config = "--config, and the config.pbtxt beside its version folder"
        flag = "--onnx" if now.is_onnx else of_a_config
        raise InvalidInputError(f"for {name}, give the new network with {flag}")
    own_config = now.network.path / CONFIG_FILE
    old = OnnxNetwork(now.weights) if now.is_onnx else ConfiguredNetwork(own_config, draft)
    if not given.has_a_network:
        renamed = plan_names(now, old, given)
        return write_version(Difference(now, old.signature, renamed), old, draft)

    if given.config:
        new: Source = ConfiguredNetwork(given.config, draft, on_gpu=now.layout.on_gpu)
    else:
        new = open_onnx(given.files, given.evidence)
    plan, network = plan_weights(now, old, new, given)
    written = write_version(Difference(now, old.signature, network), new, draft)
    labels = entry.path.parent / now.layout.names.post / now.labels.source
    has_an_order = len(now.labels) > 1 and labels.is_file()
    if written.has_new_weights and has_an_order and not plan.original.reading.classes.names:
        raise ConfigError(
            f"{new.name} does not name its classes, and their order may have changed. List them "
            f"in its order, for --labels. If they are just as before:\n"
            f"{given.command.plus('--labels', str(labels))}"
        )
    return written


def _all_models(entry: ModelFolder) -> list[Path]:
    """The repository's models, and those that this model keeps for its other versions."""
    folder = entry.path.absolute()
    return [*model_paths(folder.parent), *sorted(folder.glob(f"{RETIRED}/*"))]


def _complete_draft(entry: ModelFolder, version: int, draft: Path) -> None:
    """Complete a draft with links to the repository, so that it serves this version."""
    own = draft / entry.path.name
    own.mkdir(exist_ok=True)
    for folder, originals in ((draft, _all_models(entry)), (own, entry.path.absolute().iterdir())):
        for path in originals:
            if not (folder / path.name).exists() and path.name != CONFIG_FILE:
                (folder / path.name).symlink_to(path)
    shutil.copyfile(own / str(version) / CONFIG_FILE, own / CONFIG_FILE)


def new_faults(entry: ModelFolder, draft: Path, photos: Sequence[Path]) -> list[Finding]:
    """What `check` would refuse: in the version's own models, or newly in any that call them."""

    def errors(repository: Path, **options: Any) -> list[Finding]:
        found = check_repository(repository, **options)
        return [f for f in found if f.level == "error" and UNFILLED not in f.message]

    own = {entry.path.name, *names_used_by(draft / entry.path.name / CONFIG_FILE)}
    if faults := [f for f in errors(draft, only=own, photos=photos) if f.model in own]:
        return faults
    callers = pipelines_in(draft)
    faults = [f for f in errors(draft, only=callers) if f.model in callers] if callers else []
    before = errors(entry.path.parent, only=callers) if faults else []
    return [fault for fault in faults if fault not in before]


def _put_in_service(entry: ModelFolder, version: int, draft: Path, extras: Sequence[str]) -> None:
    """Switch versions. The repository is valid after each step, and the last one switches."""
    repository, config = entry.path.parent, entry.path / CONFIG_FILE
    (current,) = entry.versions
    leaving = pinned(read_text(config), current)
    if leaving != read_text(config):  # Or Triton would load the new folder with the old config.
        replace_file(config, leaving.encode())
    replace_file(entry.path / str(current) / CONFIG_FILE, leaving.encode())

    parts = [draft / entry.path.name / str(version), *sorted(draft.iterdir())]
    added = [p for p in parts if not (p.is_symlink() or p.name == entry.path.name)]
    # On the repository's disk, and where Triton does not take a folder for a model.
    staging = entry.path / ".update"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        for index, part in enumerate(added):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(part, staging / str(index), ignore=ignore, copy_function=_copy_durably)
            if any(repository.glob("*/*/__pycache__")):  # A Triton that writes them serves this.
                precompile(staging / str(index))
        for index, part in enumerate(added):
            (staging / str(index)).rename(repository / part.relative_to(draft))
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    kept = entry.path / str(version) / CONFIG_FILE
    models = _models_used(kept, _all_models(entry))
    for name in models:
        if not (repository / name).exists():
            (entry.path / RETIRED / name).rename(repository / name)
    if (models or extras) and (repository / DOCKERFILE).exists():
        update_dockerfile(repository, models, extras, None)
    if models and poll_interval(entry.path):
        time.sleep(1)  # So that `serve` has them in its mirror before Triton needs them.
    replace_file(config, pinned(read_text(kept), version).encode())
    if list(kept.parent.iterdir()) == [kept]:  # Git would drop the folder, and Triton not start.
        kept.with_name(".gitkeep").touch()
    kept.unlink()  # An edit to this one would do nothing.


def _models_used(config: Path, among: Sequence[Path]) -> list[str]:
    return sorted(names_used_by(config) & {path.name for path in among})


def _copy_durably(source: str, target: str) -> None:
    with open(shutil.copy(source, target), "rb") as file:
        os.fsync(file.fileno())
