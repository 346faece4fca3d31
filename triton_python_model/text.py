"""Reading text files as people save them."""

from __future__ import annotations

import codecs
import os
import re

from triton_python_model.errors import ConfigError

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (b"", "utf-8"),
)
_LINE_END = re.compile(r"\r\n?")


def native_path(path: str | os.PathLike[str]) -> bytes:
    """A path that opens inside Triton too, where file names are otherwise ASCII."""
    return os.fspath(path).encode("utf-8", "surrogateescape")


def read_text(path: str | os.PathLike[str], name: str | None = None) -> str:
    """A file's text with LF line ends. Messages call the file `name`."""
    name = name or os.fspath(path)
    try:
        with open(native_path(path), "rb") as file:
            return decode_text(file.read(), name)
    except OSError as error:
        raise ConfigError(f"cannot read {name}: {error.strerror}") from error


def starts_with_mark(data: bytes) -> bool:
    return any(data.startswith(mark) for mark, _ in _MARKS if mark)


def decode_text(data: bytes, name: str) -> str:
    """Decode UTF-8, or whatever a byte order mark announces."""
    mark, encoding = next(pair for pair in _MARKS if data.startswith(pair[0]))
    body = data[len(mark) :]
    try:
        text = body.decode(encoding)
    except UnicodeDecodeError as error:
        readable = body[: error.start].decode(encoding)
    else:
        if "\0" not in text:  # NULs mean UTF-16 without its mark, or no text at all.
            return _LINE_END.sub("\n", text)
        readable = text[: text.index("\0")]
    line = _LINE_END.sub("\n", readable).count("\n") + 1
    raise ConfigError(f"{name}, line {line}: not valid {encoding.upper()} text. Save it as UTF-8.")
