"""Adding a pipeline to a repository: a cascade, a tiled model, or OCR with its networks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from triton_python_model._local.repository.ensembles import steps_of
from triton_python_model._local.repository.folders import CONFIG_FILE, ModelFolder
from triton_python_model._local.repository.onnx_file import describe_network, open_session
from triton_python_model._text import read_text
from triton_python_model._tools.new import scaffold, templates
from triton_python_model._tools.new.copying import copy_network
from triton_python_model._tools.new.draft import Draft, drafting, refuse_to_overwrite
from triton_python_model._tools.new.report import settings_lines
from triton_python_model._tools.new.settings import CHOSEN, split_by_class
from triton_python_model.backend.config import ModelConfig
from triton_python_model.errors import ConfigError
from triton_python_model.pipeline import Pipeline
from triton_python_model.presets import Cascade, PaddleOcr, Tiled
from triton_python_model.presets.paddle_ocr import recognition
from triton_python_model.presets.paddle_ocr.model import ALPHABET_FILE
from triton_python_model.presets.recognition import ASSUMED, Settings, settings_from


def add_cascade(
    directory: Path,
    name: str,
    first: str,
    second: str,
    chosen: Mapping[str, str],
    release: str | None,
) -> list[str]:
    """Each of these gives the lines to print."""
    settings = settings_from("--cascade", first=first, second=second)
    settings |= settings_from(CHOSEN, **chosen)
    _add(directory, name, Cascade, settings, release)
    return [f"{name} asks {second} about each object of {first}.", *settings_lines(settings)]


def add_tiled(
    directory: Path, name: str, model: str, chosen: Mapping[str, str], release: str | None
) -> list[str]:
    settings = settings_from("--tiled", model=model) | _tile_size(directory, model)
    settings |= settings_from(CHOSEN, **chosen)
    _add(directory, name, Tiled, settings, release)
    return [f"{name} runs {model} on tiles of each image.", *settings_lines(settings)]


def add_ocr(
    directory: Path,
    name: str,
    files: Sequence[Path],
    alphabet: Path | None,
    chosen: Mapping[str, str],
    release: str | None,
    *,
    may_add: bool,
) -> list[str]:
    networks = {str(f): describe_network(open_session(f, optimize=False)) for f in files}
    reading = recognition.read(networks, read_text(alphabet) if alphabet else None)
    models = {role: f"{name}_{role}" for role in reading.files}
    refuse_to_overwrite(directory, [name, *models.values()], may_add=may_add)
    settings = (
        settings_from("--onnx", **models) | reading.settings | settings_from(CHOSEN, **chosen)
    )
    with drafting(directory, [*models.values(), name], release, extra="ocr") as draft:
        for role, file in reading.files.items():
            draft.write(
                {f"{models[role]}/{CONFIG_FILE}": scaffold.bare_network_config(networks[file])}
            )
            copy_network(Path(file), draft.path / models[role] / "1")
        draft.write({f"{name}/{ALPHABET_FILE}": "".join(f"{c}\n" for c in reading.alphabet)})
        _write_pipeline(draft, name, PaddleOcr, settings, with_existing=False)
    roles = [f"  {file} is for {role}" for role, file in reading.files.items()]
    count = f"  {len(reading.alphabet)} characters ({'--labels' if alphabet else 'the metadata'})"
    return [
        f"{name} is PP-OCR ({recognition.PRESET_NAME}).",
        *roles,
        count,
        *settings_lines(settings),
    ]


def _add(
    directory: Path, name: str, preset: type[Pipeline], settings: Settings, release: str | None
) -> None:
    if not directory.is_dir():
        raise ConfigError(
            f"there is no repository {directory}. Add its networks first, with --name."
        )
    refuse_to_overwrite(directory, [name], may_add=True)
    with drafting(directory, [name], release) as draft:
        _write_pipeline(draft, name, preset, settings, with_existing=True)


def _write_pipeline(
    draft: Draft, name: str, preset: type[Pipeline], settings: Settings, *, with_existing: bool
) -> None:
    (declared,) = split_by_class(settings, preset)
    config, model = scaffold.pipeline_config(declared), templates.subclass(preset)
    draft.write({f"{name}/{CONFIG_FILE}": config, f"{name}/1/model.py": model})
    draft.write(templates.tests(name))
    if errors := draft.errors(with_existing=with_existing):
        raise ConfigError("\n".join([f"{name} would not work:", *map(str, errors)]))


def _tile_size(directory: Path, model: str) -> Settings:
    """The size of the network's input, at which a tile needs no resizing."""
    seen = set()
    while model and model not in seen and (directory / model).is_dir():
        seen.add(model)
        config = _config_of(directory / model)
        if size := _input_size(directory, config):
            return settings_from(f"the input of {model}", tile_size=size)
        # A cascade hands the image to its `first`, and a tiled model to its `model`.
        model = config.parameters.get("first") or config.parameters.get("model", "")
    return settings_from(ASSUMED, tile_size=640)


def _input_size(directory: Path, ensemble: ModelConfig) -> list[int] | str | None:
    for step in steps_of(ensemble):
        if "image" in step.inputs and (directory / step.model).is_dir():
            pre = _config_of(directory / step.model)
            dims = pre.outputs["pixels"].dims[-3:] if "pixels" in pre.outputs else ()
            sides = [side for side in dims if side > 3]
            if size := sides if len(sides) == 2 else pre.parameters.get("size"):
                return size
    return None


def _config_of(folder: Path) -> ModelConfig:
    return ModelConfig.from_dict(ModelFolder.read(folder).config)
