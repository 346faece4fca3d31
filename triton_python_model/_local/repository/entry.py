"""The model of a repository that callers most likely mean."""

import re
from contextlib import suppress
from pathlib import Path

from triton_python_model._local.repository.ensembles import inner_names
from triton_python_model._local.repository.folders import PYTHON, ModelFolder, model_folders
from triton_python_model.backend.config import GEOMETRY
from triton_python_model.errors import ConfigError
from triton_python_model.presets._registry import PRESETS

# No model is loaded here, so a pipeline is recognised by what its files import.
_IMPORTS_PIPELINE = re.compile(
    r"triton_python_model(\.| +import +)pipeline\b"
    r"|triton_python_model(\.| +import +(\([^)]*|.*)\b)Pipeline\b"
)


def entry_model(repository: Path) -> str:
    """The one pipeline that no other calls, or else the outermost ensemble or the only model."""
    folders = model_folders(repository)
    mentions = _pipelines_and_their_strings(folders)
    called = {name for caller, strings in mentions.items() for name in strings - {caller}}
    inner = [name for name in mentions if name in called]
    outermost = [name for name in mentions if name not in inner]
    if len(outermost) == 1:
        return outermost[0]
    ensembles = [folder for folder in folders if folder.serves_a_network]
    steps = inner_names(folder.model_config for folder in ensembles)
    names = [folder.path.name for folder in ensembles or folders]
    names = [name for name in names if name not in steps] or names
    if len(names) > 1:
        choices = ", ".join(dict.fromkeys([*outermost, *inner, *names]))
        raise ConfigError(f"choose a model of {repository} with --model: {choices}")
    return names[0]


def pipelines_in(repository: Path) -> list[str]:
    return list(_pipelines_and_their_strings(model_folders(repository)))


def _pipelines_and_their_strings(folders: list[ModelFolder]) -> dict[str, set[str]]:
    """For each pipeline, its parameters' values and the strings in its code."""
    mentions: dict[str, set[str]] = {}
    for folder in folders:
        file = folder.model_file(folder.versions[-1]) if folder.versions else None
        config = folder.model_config
        has_geometry = GEOMETRY in config.inputs or GEOMETRY in config.outputs
        if folder.kind == PYTHON and file and file.is_file() and not has_geometry:
            code = file.read_text(encoding="utf-8", errors="replace")
            if _is_a_pipeline(code, folder.path):
                strings = re.findall(r"""["']([\w.-]+)["']""", code)
                mentions[folder.path.name] = {*config.parameters.values(), *strings}
    return mentions


def _is_a_pipeline(code: str, folder: Path) -> bool:
    words = set(re.findall(r"\w+", code))
    imported = [path for path in folder.iterdir() if path.stem in words]
    own = [path for path in imported if path.suffix == ".py"]
    own += [file for path in imported for file in path.rglob("*.py")]
    code += "".join(file.read_text(encoding="utf-8", errors="replace") for file in own)
    for entry in PRESETS.entries():
        with suppress(ConfigError):  # If the model needs a broken plug-in, loading it says so.
            preset = PRESETS.load(entry) if entry.module.partition(".")[0] in words else None
            if preset and preset.assemble and preset.model.__name__ in words:
                return True
    return bool(_IMPORTS_PIPELINE.search(code))
