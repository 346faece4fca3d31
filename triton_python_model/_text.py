"""Reading text files in the encodings that editors save, and printing untrusted text."""

import json
import os
import re
from pathlib import Path

from triton_python_model.errors import ConfigError, InvalidInputError

_POINTER_START, _MAX_POINTER_BYTES = b"version https://git-lfs", 1024
# Control codes, line separators, and the marks that reverse the direction of what follows.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: object, *, keep_lines: bool = False) -> str:
    """Escape the characters that a terminal would act on. A file name may hold anything."""
    lines = str(text).split("\n") if keep_lines else [str(text)]
    return "\n".join(_UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], line) for line in lines)


def printable_error(error: BaseException | None) -> str:
    """Escape an error. Only input errors are kept to one line: others may hold a traceback."""
    return printable(error, keep_lines=not isinstance(error, InvalidInputError | OSError))


def native_path(path: str | os.PathLike[str]) -> bytes:
    """Encode a path so that it opens inside Triton too, where file names are otherwise ASCII."""
    return os.fspath(path).encode("utf-8", "surrogateescape")


def refuse_an_address(path: str | os.PathLike[str]) -> None:
    if re.match(r"\w{2,}:/", str(path)) and not os.path.exists(path):  # A Path keeps one slash.
        raise InvalidInputError("streams and URLs are not read. Save the file, and give its path")


def read_text(path: str | os.PathLike[str], name: str | None = None) -> str:
    """Return the text of a UTF-8 or UTF-16 file, with LF line endings.

    Raises ConfigError, which calls the file `name`, if it cannot be read or is not text.
    """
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
