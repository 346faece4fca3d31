"""Putting class names at their indices, whether they came from a file or from metadata."""

import ast
import json
import re
from collections.abc import Iterable
from typing import Any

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
            raise ConfigError(f"{place}: {describe(key)} is not an index. Use 0 to {_MAX_INDEX}.")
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


def class_names_in(value: object, source: str) -> list[str]:
    """Return the names in a list, an index-to-name map, or the text of either. None has none."""
    if isinstance(value, str):
        value = parse_literal(value, source) if value.strip() else None
    if value is None:
        return []
    if not isinstance(value, dict | list | tuple):
        raise ConfigError(f"{source}: {describe(value)} is not a list or map of names. {AS_LIST}")
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return in_order(((source, index, name) for index, name in pairs), source)


def unique_keys(pairs: Iterable[tuple[Any, Any]], source: str) -> dict[Any, Any]:
    """A dict of the pairs. Raises ConfigError for a repeated key, which parsers let pass."""
    found = {}
    for key, value in pairs:
        if key in found:
            raise ConfigError(f"{source}: the key {describe(key)} is there twice. Keep one.")
        found[key] = value
    return found


def parse_literal(text: str, source: str) -> object:
    try:
        return json.loads(text, parse_float=str, object_pairs_hook=lambda p: unique_keys(p, source))
    except ConfigError:
        raise
    except (ValueError, RecursionError) as error:
        problem = error
    try:
        tree = ast.parse(text.strip(), mode="eval")
        value = ast.literal_eval(tree)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise ConfigError(f"{source} is not valid JSON: {problem}. {AS_LIST}") from problem
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            unique_keys(((ast.literal_eval(key), None) for key in node.keys if key), source)
    return value
