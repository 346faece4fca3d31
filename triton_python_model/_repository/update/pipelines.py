"""A new version of a pipeline that has networks of its own, as PP-OCR has.

Its preset puts the parts together again, with each new file in the place of one of the old.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from triton_python_model._local.repository.config import parse_config
from triton_python_model._local.repository.folders import (
    CONFIG_FILE,
    ONNX,
    PYTHON,
    ModelFolder,
    model_paths,
)
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._repository.config_text import edited, pinned, with_sources
from triton_python_model._repository.layouts.base import copy_folder
from triton_python_model._repository.new.choosing import choose_assembly
from triton_python_model._repository.new.pipelines import described_files, parts_of
from triton_python_model._repository.new.plugins import Plugin, preset_of
from triton_python_model._repository.onnx_file import MODEL_FILE, copy_network
from triton_python_model._repository.pbtxt import bare_network_config
from triton_python_model._repository.settings import CHOSEN, split_by_class
from triton_python_model._repository.update.planning import Given
from triton_python_model._repository.update.writing import Written, are_same, free_names
from triton_python_model._text import read_text
from triton_python_model.backend.config import ModelConfig
from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.parameters import declarations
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


def own_networks(pipeline: ModelFolder) -> dict[str, ModelFolder]:
    """The ONNX models that its settings name, by setting."""
    paths = {path.name: path for path in model_paths(pipeline.path.parent)}
    is_pipeline = pipeline.kind == PYTHON and not pipeline.serves_a_network
    settings = ModelConfig.from_dict(pipeline.config).parameters if is_pipeline else {}
    named = {key: ModelFolder.read(paths[name]) for key, name in settings.items() if name in paths}
    return {key: folder for key, folder in named.items() if folder.kind == ONNX}


def write_pipeline_version(entry: ModelFolder, given: Given, root: Path) -> Written:
    """Its folder, and a model for each new file."""
    if given.evidence or given.config:
        raise InvalidInputError(
            "--from-command, --preprocess, --example and --config are for one network"
        )
    labels, chosen = given.labels, given.chosen
    repository, name, old = entry.path.parent, entry.path.name, own_networks(entry)
    with Runner(repository) as runner:
        model_class = type(runner.model(name).instance)
    if not (preset := preset_of(model_class)) or not preset.offered.assemble:
        raise ConfigError(f"{name} is of no installed preset, so its networks cannot be told apart")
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
    now, places = ModelConfig.from_dict(entry.config).parameters, Settings()
    for file, text in after.files.items():
        # All versions share the model's folder, so only a setting can give each its own file.
        keys = [key for key, kind in declarations(model_class).items() if kind.default == file]
        was = read_text(entry.path / (now.get(keys[0], file) if keys else file))
        text = text if labels or text != before.files.get(file) else was  # The user's edits stay.
        if keys:
            (own / file).parent.mkdir(parents=True, exist_ok=True)
            (own / file).write_text(text, encoding="utf-8")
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
    text = with_sources(text, config, sources, *(c.source for c in before.settings.values()))
    (own / CONFIG_FILE).write_text(pinned(text, number), encoding="utf-8")
    added = [model for model in models.values() if model in copies.values()]
    return Written(number, lines, bool(files), added)


def _assembled(
    preset: Plugin[Preset], parts: Parts, new: Sequence[Path], old: Sequence[Path]
) -> Assembly:
    """Of the new files and as many of the old as go with them."""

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
    """It keeps the old one's config, but for what describes the file."""
    text = bare_network_config(network, on_gpu=on_gpu)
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
        text = edited(text, config)
    copy_network(file, folder / "1")
    (folder / CONFIG_FILE).write_text(text, encoding="utf-8")
