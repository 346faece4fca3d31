"""The model of a repository that callers most likely mean."""

import re
from contextlib import suppress
from pathlib import Path

from triton_python_model._local.repository.ensembles import inner_names
from triton_python_model._local.repository.folders import PYTHON, ModelFolder, model_paths
from triton_python_model.backend.config import GEOMETRY, ModelConfig
from triton_python_model.errors import ConfigError
from triton_python_model.presets._registry import PRESETS

# No model is loaded here, so a pipeline is told by what its files import.
_IMPORTS_PIPELINE = re.compile(
    r"triton_python_model(\.| +import +)pipeline\b"
    r"|triton_python_model(\.| +import +(\([^)]*|.*)\b)Pipeline\b"
)


def entry_model(repository: Path) -> str:
    """The one pipeline that no other calls. Else the outermost ensemble, or the only model."""
    folders = [ModelFolder.read(path) for path in model_paths(repository)]
    mentions = _pipelines_and_their_strings(folders)
    inner = [
        name
        for name in mentions
        if any(name in strings for other, strings in mentions.items() if other != name)
    ]
    outermost = [name for name in mentions if name not in inner]
    if len(outermost) == 1:
        return outermost[0]
    ensembles = [folder for folder in folders if folder.serves_a_network]
    steps = inner_names(ModelConfig.from_dict(folder.config) for folder in ensembles)
    names = [folder.path.name for folder in ensembles or folders]
    names = [name for name in names if name not in steps] or names
    if len(names) > 1:
        choices = ", ".join(dict.fromkeys([*outermost, *inner, *names]))
        raise ConfigError(f"choose a model of {repository} with --model: {choices}")
    return names[0]


def pipelines_in(repository: Path) -> list[str]:
    return list(_pipelines_and_their_strings([*map(ModelFolder.read, model_paths(repository))]))


def _pipelines_and_their_strings(folders: list[ModelFolder]) -> dict[str, set[str]]:
    """For each pipeline, its parameters' values and the strings in its code."""
    mentions: dict[str, set[str]] = {}
    for folder in folders:
        file = folder.model_file(folder.versions[-1]) if folder.versions else None
        tensors = {tensor["name"] for tensor in folder.config["input"] + folder.config["output"]}
        if folder.kind == PYTHON and file and file.is_file() and GEOMETRY not in tensors:
            code = file.read_text(encoding="utf-8", errors="replace")
            if _is_a_pipeline(code, folder.path):
                values = {value["string_value"] for value in folder.config["parameters"].values()}
                mentions[folder.path.name] = values | set(
                    re.findall(r"""["']([\w.-]+)["']""", code)
                )
    return mentions


def _is_a_pipeline(code: str, folder: Path) -> bool:
    words = set(re.findall(r"\w+", code))
    imported = [path for path in folder.iterdir() if path.stem in words]
    own = [
        *(p for p in imported if p.suffix == ".py"),
        *(f for p in imported for f in p.rglob("*.py")),
    ]
    code += "".join(file.read_text(encoding="utf-8", errors="replace") for file in own)
    for entry in PRESETS.entries():
        with suppress(ConfigError):  # If the model needs a broken plug-in, loading it says so.
            preset = PRESETS.load(entry) if entry.module.partition(".")[0] in words else None
            if preset and preset.assemble and preset.model.__name__ in words:
                return True
    return bool(_IMPORTS_PIPELINE.search(code))
