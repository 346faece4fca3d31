"""Writing a new version outside the repository: the user's files, with only what must change."""

import filecmp
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from triton_python_model._local.repository.config import Json, parse_config
from triton_python_model._local.repository.folders import (
    CONFIG_FILE,
    ONNX,
    PYTHON,
    ModelFolder,
    model_paths,
    version_numbers,
)
from triton_python_model._local.repository.rules import stray_label_faults
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._local.runtime.stages import pre_of
from triton_python_model._repository import pbtxt
from triton_python_model._repository.dockerfile import extras_for
from triton_python_model._repository.layouts import copy_folder
from triton_python_model._repository.network import Source, texts_of
from triton_python_model._repository.new.choosing import Plugin, choose_assembly, preset_of
from triton_python_model._repository.new.configured_network import ConfiguredNetwork
from triton_python_model._repository.new.create import label_lines, write_examples
from triton_python_model._repository.new.pipelines import described_files, parts_of
from triton_python_model._repository.onnx_file import MODEL_FILE, RECORD, copy_network
from triton_python_model._repository.saving import write_files
from triton_python_model._repository.settings import CHOSEN, FUNCTION, split_by_class
from triton_python_model._repository.update.planning import Difference, Given
from triton_python_model._repository.versions import RETIRED
from triton_python_model._text import read_text
from triton_python_model.backend.config import BLS_NETWORK, ModelConfig
from triton_python_model.backend.loading import LABEL_FILE
from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.labels import Labels
from triton_python_model.parameters import declarations
from triton_python_model.preprocess import own_function
from triton_python_model.presets.kit import (
    ASSUMED,
    DEFAULT,
    Assembly,
    Parts,
    Preset,
    Settings,
    settings_from,
)

_USUAL = (ASSUMED, DEFAULT)


class Written(NamedTuple):
    """A new version, outside the repository."""

    number: int
    changes: list[str]  # Empty if it is the same as the version in service.
    has_new_weights: bool
    models: list[str]  # The models that it adds.
    old_names: Labels = Labels()
    new_names: Labels = Labels()
    extras: Sequence[str] = ()  # The extras of this library that the server needs for it.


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
        write_files(folder, {CONFIG_FILE: text if model in copies else pbtxt.pinned(text, number)})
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
            text, step["model_name"] = re.sub(named, rf"\1{pbtxt.quote(copy)}", text), copy
    if called := config["parameters"].get(BLS_NETWORK):
        called["string_value"] = copies[called["string_value"]]
    sources = {key: settings[key].source if key in settings else "" for key in change.settings}
    return pbtxt.with_sources(text, config, sources)


def own_networks(pipeline: ModelFolder) -> dict[str, ModelFolder]:
    """The ONNX models that its settings name, by setting."""
    paths = {path.name: path for path in model_paths(pipeline.path.parent)}
    is_pipeline = pipeline.kind == PYTHON and not pipeline.serves_a_network
    settings = pipeline.model_config.parameters if is_pipeline else {}
    named = {key: ModelFolder.read(paths[name]) for key, name in settings.items() if name in paths}
    return {key: folder for key, folder in named.items() if folder.kind == ONNX}


def write_pipeline_version(entry: ModelFolder, given: Given, root: Path) -> Written:
    """Write a new version of a pipeline that has its own networks, as PP-OCR has.

    Its preset assembles the parts again, with each new file in the place of one of the old.
    """
    if given.evidence or given.config:
        raise InvalidInputError(
            "--from-command, --preprocess, --example and --config are for one network"
        )
    labels, chosen = given.labels, given.chosen
    repository, name, old = entry.path.parent, entry.path.name, own_networks(entry)
    with Runner(repository) as runner:
        model_class = type(runner.model(name).instance)
    if not (preset := preset_of(model_class)) or not preset.offered.assemble:
        raise ConfigError(f"{name} uses no installed preset, so its networks cannot be told apart")
    old_files = [folder.model_file(folder.versions[-1]) for folder in old.values()]
    files = [new for new in given.files if not any(are_same(new, file) for file in old_files)]
    networks = described_files([*old_files, *files])
    parts = parts_of(repository, networks, chosen, labels)
    before, after = Assembly("", ""), _assembled(preset, parts, files, old_files)
    with suppress(ConfigError):  # It needed --labels.
        before = _assembled(preset, replace(parts, labels=None), old_files, [])

    models = {key: old[key].path.name if key in old else f"{name}_{key}" for key in after.networks}
    number, copies = free_names(entry.path, models.values())
    on_gpu = all(folder.asks_for_a_gpu for folder in old.values())
    own, lines = root / name / str(number), []
    copy_folder(entry.path / str(entry.versions[0]), own, [CONFIG_FILE])
    for key, file in after.networks.items():
        if Path(file) in files:
            models[key] = copies[models[key]]
            _write_network(root / models[key], Path(file), networks[file], old.get(key), on_gpu)
            lines.append(f"{key} weights: {file}")

    settings = settings_from("--onnx", **models)
    for key, choice in after.settings.items():
        # A guess replaces only what the old files had shown.
        if choice != before.settings.get(key, choice if choice.source in _USUAL else None):
            settings[key] = choice
    given.command.refuse_guesses({k: c for k, c in settings.items() if k not in chosen}, None)
    now, places = entry.model_config.parameters, Settings()
    for file, text in after.files.items():
        # All versions share the model's folder, so only a setting can give each its own file.
        keys = [key for key, kind in declarations(model_class).items() if kind.default == file]
        was = read_text(entry.path / (now.get(keys[0], file) if keys else file))
        text = text if labels or text != before.files.get(file) else was  # The user's edits stay.
        if keys:
            write_files(own, {file: text})
            places |= settings_from("--onnx", **{keys[0]: f"{number}/{file}"})
        elif text != was:
            raise ConfigError(f"{file} would change, but no setting of {name} says where it lies")
        lines += [f"a new {file}"] * (text != was)
    settings |= settings_from(CHOSEN, **chosen)
    split_by_class(settings, model_class)  # Finds typos.

    lines += [
        f"{key}: {now.get(key, 'unset')} -> {choice.value} ({choice.source})"
        for key, choice in settings.items()
        if choice.value != now.get(key)
    ]
    settings = places | settings
    config = parse_config(text := read_text(entry.path / CONFIG_FILE))
    config["parameters"] |= {key: {"string_value": c.value} for key, c in settings.items()}
    sources = {key: choice.source for key, choice in settings.items()}
    text = pbtxt.with_sources(text, config, sources, *(c.source for c in before.settings.values()))
    (own / CONFIG_FILE).write_text(pbtxt.pinned(text, number), encoding="utf-8")
    added = [model for model in models.values() if model in copies.values()]
    return Written(number, lines, bool(files), added)


def _assembled(
    preset: Plugin[Preset], parts: Parts, new: Sequence[Path], old: Sequence[Path]
) -> Assembly:
    """Assemble the new files with as many of the old ones as go with them."""

    def only(*files: Path) -> Parts:
        return replace(parts, networks={file: parts.networks[file] for file in map(str, files)})

    assert preset.offered.assemble
    for count in range(len(old), 0, -1):
        for kept in combinations(old, count):
            assembly = preset.offered.assemble(only(*kept, *new))
            if assembly and set(map(str, new)) <= set(assembly.networks.values()):
                return assembly
    return choose_assembly(only(*new), preset)[1]


def _write_network(
    folder: Path, file: Path, network: ModelConfig, old: ModelFolder | None, on_gpu: bool
) -> None:
    """Write a network's model. It keeps the old config, except what describes the file."""
    text = pbtxt.bare_network_config(network, on_gpu=on_gpu)
    if old:
        made, text = parse_config(text), read_text(old.path / CONFIG_FILE)
        config = parse_config(text)
        if bool(made["max_batch_size"]) != bool(config["max_batch_size"]):
            config.pop("dynamic_batching", None)
            config |= {k: made[k] for k in made.keys() & {"max_batch_size", "dynamic_batching"}}
        if any(made[side] != config[side] for side in ("input", "output")):
            config |= {key: made[key] for key in ("input", "output", "model_warmup")}
        config["name"] = config["name"] and folder.name
        config["default_model_filename"] = config["default_model_filename"] and MODEL_FILE
        config.pop("version_policy", None)
        text = pbtxt.edited(text, config)
    copy_network(file, folder / "1")
    (folder / CONFIG_FILE).write_text(text, encoding="utf-8")
