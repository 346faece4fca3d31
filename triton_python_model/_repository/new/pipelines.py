"""Writing a new pipeline, and the networks that come with it."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from triton_python_model._local.repository.folders import CONFIG_FILE, ModelFolder, is_model_folder
from triton_python_model._repository import pbtxt, templates
from triton_python_model._repository.guesses import Command
from triton_python_model._repository.network import as_tensors, texts_of
from triton_python_model._repository.new.choosing import Plugin, choose_assembly
from triton_python_model._repository.new.create import _draft_errors, drafting, refuse_to_overwrite
from triton_python_model._repository.new.plan import settings_lines
from triton_python_model._repository.onnx_file import copy_network
from triton_python_model._repository.saving import write_files
from triton_python_model._repository.settings import split_by_class
from triton_python_model._text import read_text
from triton_python_model.backend.config import ModelConfig
from triton_python_model.backend.onnx_session import describe_network, open_session
from triton_python_model.errors import ConfigError
from triton_python_model.parameters import declarations
from triton_python_model.presets.kit import Network, Parts, Preset, Settings, settings_from


def add_pipeline(
    arguments: Namespace, preset: Plugin[Preset] | None, given: Settings, command: Command
) -> tuple[str, list[str]]:
    """Returns its name and the lines to print. With no `preset`, the files must be recognised."""
    directory, name, device = arguments.directory, arguments.name, arguments.device
    files, labels, release = arguments.onnx, arguments.labels, arguments.release
    if not files and not directory.is_dir():
        raise ConfigError(
            f"there is no repository {directory}. Add its networks first, with --name."
        )
    networks, chosen = described_files(files), texts_of(given)
    parts = parts_of(directory, networks, chosen, labels)
    preset, assembly = choose_assembly(parts, preset)

    may_add, name = name is not None or not files, name or assembly.name
    models = {key: f"{name}_{key}" for key in assembly.networks}
    refuse_to_overwrite(directory, [name, *models.values()], may_add=may_add)
    settings = settings_from("--onnx", **models) | assembly.settings
    if device and "fixed_shapes" in declarations(preset.offered.model):
        settings |= settings_from("--device gpu", fixed_shapes=True)
    settings |= given
    (declared,) = split_by_class(settings, preset.offered.model)
    command.refuse_guesses(settings, None)
    own_files = {
        CONFIG_FILE: pbtxt.python_config(pbtxt.PIPELINE_BATCH_SIZE, declared, device),
        "1/model.py": templates.subclass(preset.offered.model),
        **assembly.files,
        **preset.files,
    }
    with drafting(directory, [*models.values(), name], release, assembly.extra) as draft:
        write_files(draft / name, own_files)
        write_files(draft, templates.tests(name))
        for key, file in assembly.networks.items():
            config = pbtxt.bare_network_config(networks[file], on_gpu=bool(device))
            write_files(draft, {f"{models[key]}/{CONFIG_FILE}": config})
            copy_network(Path(file), draft / models[key] / "1")
        if errors := _draft_errors(draft, directory):
            raise ConfigError("\n".join([f"{name} would not work:", *map(str, errors)]))
    return name, [f"{name} {assembly.summary}", *settings_lines(settings), *preset.remarks(name)]


def described_files(files: Sequence[Path]) -> dict[str, ModelConfig]:
    return {str(file): describe_network(open_session(file, optimize=False)) for file in files}


def parts_of(
    directory: Path,
    files: Mapping[str, ModelConfig],
    chosen: Mapping[str, str],
    labels: Path | None,
) -> Parts:
    networks = {
        file: Network(
            inputs=as_tensors(config.inputs.values()),
            outputs=list(as_tensors(config.outputs.values()).values()),
            metadata=config.parameters,
        )
        for file, config in files.items()
    }
    existing = {}
    for path in filter(is_model_folder, directory.glob("*")):
        with suppress(ConfigError):  # If the pipeline needs it, the draft's check says so.
            existing[path.name] = ModelFolder.read(path).config
    text = read_text(labels) if labels else None
    return Parts(networks=networks, models=existing, chosen=chosen, labels=text)
