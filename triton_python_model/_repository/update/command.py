"""The steps of `triton-model update`: write a version beside the repository, try it, switch."""

import shlex
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_python_model._local.repository.dockerfile import dockerfile_release
from triton_python_model._local.repository.folders import (
    CONFIG_FILE,
    ENSEMBLE,
    ModelFolder,
    model_paths,
    version_numbers,
)
from triton_python_model._local.repository.releases import release_remarks
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._repository.layouts import in_service
from triton_python_model._repository.new.onnx_network import OnnxNetwork
from triton_python_model._repository.saving import alone_in, unwinding_on_termination
from triton_python_model._repository.update import switching
from triton_python_model._repository.update.difference import Difference
from triton_python_model._repository.update.names import UNNAMED, refuse_other_classes
from triton_python_model._repository.update.pipelines import own_networks, write_pipeline_version
from triton_python_model._repository.update.planning import plan_update
from triton_python_model._repository.update.writing import write_version
from triton_python_model.backend.config import IN_PROCESS_NETWORK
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
        switching.as_it_would_be(entry, version, draft)
        if faults := switching.new_faults(entry, draft, photos):
            headline = f"version {version} would not work, so {name} stays at version {current}:"
            raise ConfigError("\n".join([headline, *map(str, faults)]))
        if any(UNNAMED in line for line in lines):
            refuse_other_classes(entry.path, draft / name, photos)
        if release := dockerfile_release(repository):
            added = [ModelFolder.read(path) for path in draft.iterdir() if not path.is_symlink()]
            lines += [f"Warning: {r}" for folder in added for r in release_remarks(folder, release)]
        before_switching(name, draft)
        switching.put_in_service(entry, version, draft)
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
        if f.kind == ENSEMBLE or IN_PROCESS_NETWORK in f.config["parameters"] or own_networks(f)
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
