"""A clone made without Git LFS has a few lines of text in place of each large file."""

from __future__ import annotations

from pathlib import Path

_START = b"version https://git-lfs"
_MAX_POINTER_BYTES = 1024


def pointer_fault(file: Path, shown_as: object) -> str | None:
    is_small = file.is_file() and file.stat().st_size < _MAX_POINTER_BYTES
    if is_small and file.read_bytes().startswith(_START):
        return f"{shown_as} is a Git LFS pointer, not the file itself. Run git lfs pull."
    return None
