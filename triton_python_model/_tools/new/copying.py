"""Copying an ONNX network into a repository."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from triton_python_model._local.repository.onnx_file import external_files, read_model
from triton_python_model._tools.new.graph_edits import Edit
from triton_python_model.errors import ConfigError

_MODEL_FILE = "model.onnx"


def copy_network(file: Path, version_folder: Path, edits: Sequence[Edit] = ()) -> None:
    """The graph, and any files that hold its weights."""
    version_folder.mkdir(parents=True)
    if edits:
        model = read_model(file)
        for edit in edits:
            edit(model)
        (version_folder / _MODEL_FILE).write_bytes(model.SerializeToString())
    else:
        shutil.copyfile(file, version_folder / _MODEL_FILE)
    for name in external_files(file):
        if name == _MODEL_FILE:
            raise ConfigError(f"the weights are in {name}, which the graph must be called")
        (version_folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file.parent / name, version_folder / name)
