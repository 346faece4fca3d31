"""Reading text files as people save them."""

import json
import os
import re
from pathlib import Path

from triton_python_model.errors import ConfigError, InvalidInputError

_POINTER_START, _MAX_POINTER_BYTES = b"version https://git-lfs", 1024


def native_path(path: str | os.PathLike[str]) -> bytes:
    """A path that opens inside Triton too, where file names are otherwise ASCII."""
    return os.fspath(path).encode("utf-8", "surrogateescape")


def refuse_an_address(path: str | os.PathLike[str]) -> None:
    if re.match(r"\w{2,}:/", str(path)) and not os.path.exists(path):  # A Path keeps one slash.
        raise InvalidInputError("streams and URLs are not read. Save it, and give the file's path")


def read_text(path: str | os.PathLike[str], name: str | None = None) -> str:
    """A UTF-8 or UTF-16 file's text, with LF line ends. Messages call the file `name`."""
    name = name or os.fspath(path)
    try:
        with open(native_path(path), "rb") as file:
            data = file.read()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigError(f"cannot read {name}: {error.strerror}") from error
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    return re.sub("\r\n?", "\n", text)


def pointer_fault(file: Path, shown_as: object) -> str | None:
    is_small = file.is_file() and file.stat().st_size < _MAX_POINTER_BYTES
    if is_small and file.read_bytes().startswith(_POINTER_START):
        return f"{shown_as} is a Git LFS pointer, not the file itself. Run git lfs pull."
    return None
