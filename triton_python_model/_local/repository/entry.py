"""The model of a repository that callers most likely mean."""

from __future__ import annotations

import re
from pathlib import Path

from triton_python_model._local.repository.folders import ENSEMBLE, PYTHON, ModelFolder, model_paths
from triton_python_model.errors import ConfigError

# No model is loaded here, so a pipeline is told by what its file imports.
_IMPORTS_A_PIPELINE = re.compile(
    r"triton_python_model(\.| +import +)pipeline\b"
    r"|triton_python_model(\.| +import +)presets\b.*\b(Cascade|Tiled|PaddleOcr)\b",
    re.DOTALL,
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
    ensembles = [folder for folder in folders if folder.kind == ENSEMBLE]
    steps = {
        step["model_name"]
        for folder in ensembles
        for step in folder.config.get("ensemble_scheduling", {}).get("step", ())
    }
    names = [folder.path.name for folder in ensembles or folders]
    names = [name for name in names if name not in steps] or names
    if len(names) > 1:
        choices = ", ".join(dict.fromkeys([*outermost, *inner, *names]))
        raise ConfigError(f"choose a model of {repository} with --model: {choices}")
    return names[0]


def _pipelines_and_their_strings(folders: list[ModelFolder]) -> dict[str, set[str]]:
    """For each pipeline, its parameters' values and the strings in its code."""
    mentions: dict[str, set[str]] = {}
    for folder in folders:
        file = folder.model_file(folder.versions[-1]) if folder.versions else None
        if folder.kind == PYTHON and file and file.is_file():
            code = file.read_text(encoding="utf-8", errors="replace")
            if _IMPORTS_A_PIPELINE.search(code):
                values = {value["string_value"] for value in folder.config["parameters"].values()}
                mentions[folder.path.name] = values | set(
                    re.findall(r"""["']([\w.-]+)["']""", code)
                )
    return mentions
