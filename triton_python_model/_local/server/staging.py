"""Showing Triton a repository in a form that it can read."""

import re
from pathlib import Path

from triton_python_model._local.repository.folders import (
    CONFIG_FILE,
    clutter,
    has_byte_order_mark,
    model_paths,
)
from triton_python_model._text import read_text

# Triton 24.10 pastes a model's path into a shell command, and its Python reads only ASCII names.
_PLAIN_PATH = re.compile(r"[\w./+@-]+", re.ASCII)


def is_plain(path: Path | str) -> bool:
    return _PLAIN_PATH.fullmatch(str(path)) is not None


def staged(repository: Path, scratch: Path) -> Path:
    """The repository itself or, where Triton would trip over it, a mirror made of links."""
    models = model_paths(repository)
    marked = [path for path in models if has_byte_order_mark(path / CONFIG_FILE)]
    if is_plain(repository) and not marked and not clutter(repository):
        return repository
    mirror = scratch / "models"
    mirror.mkdir()
    for child in repository.iterdir():
        if child in marked:
            (mirror / child.name).mkdir()
            for item in child.iterdir():
                if item.name == CONFIG_FILE:
                    (mirror / child.name / item.name).write_text(read_text(item), encoding="utf-8")
                else:
                    (mirror / child.name / item.name).symlink_to(item)
        elif child in models or child.is_file():
            (mirror / child.name).symlink_to(child)
    return mirror
