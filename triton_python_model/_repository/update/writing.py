"""Writing a new version outside the repository: the user's files, with only what must change."""

import filecmp
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from triton_python_model._local.repository.config import Json
from triton_python_model._local.repository.folders import CONFIG_FILE, ModelFolder, version_numbers
from triton_python_model._local.repository.rules import stray_label_faults
from triton_python_model._local.runtime.stages import pre_of
from triton_python_model._repository.config_text import pinned, with_sources
from triton_python_model._repository.dockerfile import extras_for
from triton_python_model._repository.examples.function import write_files
from triton_python_model._repository.network import Source, texts_of
from triton_python_model._repository.new.configured_network import ConfiguredNetwork
from triton_python_model._repository.new.create import label_lines, write_examples
from triton_python_model._repository.onnx_file import RECORD, copy_network
from triton_python_model._repository.pbtxt import quote
from triton_python_model._repository.settings import CHOSEN, FUNCTION, split_by_class
from triton_python_model._repository.update.planning import Difference
from triton_python_model._repository.versions import RETIRED
from triton_python_model.backend.config import BLS_NETWORK
from triton_python_model.backend.loading import LABEL_FILE
from triton_python_model.labels import Labels
from triton_python_model.parameters import declarations
from triton_python_model.preprocess import own_function


class Written(NamedTuple):
    """A new version, outside the repository."""

    number: int
    changes: list[str]  # With none, it is the version in service over again.
    has_new_weights: bool
    models: list[str]  # Those that it adds.
    old_names: Labels = Labels()
    new_names: Labels = Labels()
    extras: Sequence[str] = ()  # Those of this library that the server needs for it.


def write_version(change: Difference, source: Source, root: Path) -> Written:
    """Write its folder, with its config in it, and a copy of each step."""
    now, network, names = change.now, change.network, change.now.layout.names
    number, copies = free_names(now.repository / names.ensemble, now.layout.steps)
    weights = now.layout.copy_version(now, root, number, copies)
    configs = {model: now.config(model) for model in names}
    if isinstance(source, ConfiguredNetwork):  # It brings its own config.
        shutil.rmtree(folder := weights.parent)
        source.copy_to(folder)
        del configs[names.network]
        copied = ModelFolder.read(folder)
        weights = folder / str(max(copied.versions, default=1))
        is_same = copied.config | {"name": names.network} == now.network.config
        labels = {folder / output["label_filename"] for output in copied.config["output"]}
        beside = {*folder.glob("[!0-9]*"), *folder.glob("[!0-9]*/**/*")} - labels
        is_same &= all(
            are_same(file, now.network.path / file.relative_to(folder))
            for file in beside - {folder / CONFIG_FILE}
            if file.is_file()
        )
    else:
        copy_network(network.file, weights, network.graph_edits)
        is_same = True
    files = [f for f in weights.rglob("*") if f.is_file() and f.name != RECORD]
    is_same &= all(are_same(f, now.version_folder / f.relative_to(weights)) for f in files)

    _set_parameters(change, configs)
    if change.has_new_batch:
        configs[names.ensemble]["max_batch_size"] = network.batching.limit
    now.layout.refit(configs, network, change.tensors, change.has_new_batch)

    # A label file that versions would share, or that lies in another step, is written afresh.
    is_shared = names.post not in copies or ".." in now.labels.source
    is_shared |= any(any(stray_label_faults(ModelFolder.read(now.repository / m))) for m in configs)
    needs_labels = network.reading.classes.names and (change.has_new_names or is_shared)
    for model, config in configs.items():
        folder = root / copies[model] if model in copies else root / model / str(number)
        if needs_labels:
            file = LABEL_FILE if model in copies else f"{number}/{LABEL_FILE}"
            if model == names.post and ("labels" in config["parameters"] or model not in copies):
                config["parameters"]["labels"] = {"string_value": file}
            labelled = [output for output in config["output"] if output["label_filename"]]
            for output in labelled:
                output["label_filename"] = file
            if labelled or model == names.post:
                (folder / LABEL_FILE).write_text(label_lines(network.reading.classes), "utf-8")
        text = _as_text(change, model, config, copies)
        (folder / CONFIG_FILE).write_text(
            text if model in copies else pinned(text, number), "utf-8"
        )
        if model == names.pre:
            write_examples(folder, network)
            version = folder / str(version_numbers(folder)[-1]) if model in copies else folder
            if network.examples and FUNCTION in change.before:
                shutil.rmtree(version / own_function.FOLDER)
            write_files(version / own_function.FOLDER, network.function_files)
            for example in [] if network.examples or change.has_new_pixels else now.examples:
                shutil.copyfile(example, folder / example.name)
    changes = [f"weights: {source.name}"] * (not is_same) + list(change.lines())
    if isinstance(source, ConfiguredNetwork) and not is_same:
        changes += source.notes
    classes, extras = network.reading.classes, extras_for(type(now.post))
    return Written(number, changes, not is_same, list(copies.values()), now.labels, classes, extras)


def are_same(new: Path, old: Path) -> bool:
    return old.is_file() and filecmp.cmp(new, old, shallow=False)


def free_names(entry: Path, steps: Iterable[str]) -> tuple[int, dict[str, str]]:
    """The model's next version, and the name that each step would have in it."""
    numbers = version_numbers(entry)
    stems = {step: re.sub(f"_v({'|'.join(map(str, numbers))})$", "", step) for step in steps}
    number = numbers[-1] + 1
    taken = {path.name for path in (*entry.parent.iterdir(), *entry.glob(f"{RETIRED}/*"))}
    while any(f"{stem}_v{number}" in taken for stem in stems.values()):
        number += 1
    return number, {step: f"{stem}_v{number}" for step, stem in stems.items()}


def _set_parameters(change: Difference, configs: Mapping[str, Json]) -> None:
    now, names, settings = change.now, change.now.layout.names, change.network.settings
    pre, post = type(now.pre and pre_of(now.pre)), type(now.post)
    typed = {k: c for k, c in settings.items() if k in change.settings and c.source == CHOSEN}
    split_by_class(typed, pre, post, *now.layout.own_stages)  # Finds typos.
    values = texts_of(settings)
    for model, owner in ((names.pre, pre), (names.post, post)):
        parameters, declared = configs[model]["parameters"], declarations(owner, values)
        for key, (_, value) in change.settings.items():
            if value is None:
                parameters.pop(key, None)
            elif key in parameters or key in declared or names.pre == names.post:
                parameters[key] = {"string_value": value}


def _as_text(change: Difference, model: str, config: Json, copies: Mapping[str, str]) -> str:
    """`copies` has the new name of each step that is copied."""
    text, settings = change.now.text(model), change.network.settings
    config["name"] = config["name"] and copies.get(model, model)
    for step in config.get("ensemble_scheduling", {}).get("step", ()):
        if copy := copies.get(step["model_name"]):
            named = rf"""(\bmodel_name\s*:\s*)(["']){re.escape(step["model_name"])}\2"""
            text, step["model_name"] = re.sub(named, rf"\1{quote(copy)}", text), copy
    if called := config["parameters"].get(BLS_NETWORK):
        called["string_value"] = copies[called["string_value"]]
    sources = {key: settings[key].source if key in settings else "" for key in change.settings}
    return with_sources(text, config, sources)
