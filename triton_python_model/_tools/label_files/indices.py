"""Putting class names at their indices, whatever kind of file they came from."""

from __future__ import annotations

import re
from collections.abc import Iterable

from triton_python_model.errors import ConfigError, describe

_MAX_INDEX = 999_999  # Above this it is a database's id, and its gaps would fill the memory.
AS_LIST = 'Give the names in index order as a JSON list: ["cat", "dog"].'
INTEGER = re.compile(r"-?[0-9]{1,18}")
SYNSET = re.compile(r"n[0-9]{8}[\s,;:]+(.+)")


def in_order(entries: Iterable[tuple[str, object, object]], source: str) -> list[str]:
    """Check each (place, index, name), and put the names at their indices."""
    names: dict[int, str] = {}
    for place, key, name in entries:
        digits = str(key).strip().removesuffix(".0")  # As pandas writes a column with a gap.
        index = int(digits) if INTEGER.fullmatch(digits) else -1
        if not 0 <= index <= _MAX_INDEX:
            raise ConfigError(f"{place}: {describe(key)} is no index. Use 0 to {_MAX_INDEX}.")
        if index in names:
            raise ConfigError(f"{place}: index {index} is there twice. Give each class its own.")
        if name is not None and type(name) is not int and not isinstance(name, str):
            raise ConfigError(f"{place}: name {index} is {describe(name)}. Give text, in quotes.")
        # YAML and Python leave an emoji that was escaped for JSON in two halves.
        halves = ("" if name is None else str(name)).encode("utf-16", "surrogatepass")
        names[index] = halves.decode("utf-16", "surrogatepass")
        if re.search(r"[\r\n\0\ud800-\udfff]", names[index]):
            raise ConfigError(
                f"{place}: {describe(name)} has a line break or a broken character. Remove it."
            )
    if not "".join(names.values()).strip():
        raise ConfigError(f"{source} has no class names. {AS_LIST}")
    return [names.get(index, "").strip() for index in range(max(names) + 1)]
