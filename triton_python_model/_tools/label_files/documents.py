"""Class names in a JSON or YAML document."""

from __future__ import annotations

from typing import Any

from triton_python_model.errors import ConfigError, needs_extra
from triton_python_model.presets._sources.names import (
    AS_LIST,
    INTEGER,
    SYNSET,
    class_names_in,
    in_order,
    unique_keys,
)

KEYS = ("names", "id2label", "categories", "class_names", "classes", "labels")


def parse_yaml(text: str, source: str) -> object:
    with needs_extra("onnx"):
        import yaml

    class Loader(yaml.BaseLoader):  # It knows no types, so `no` and `007` stay as typed.
        def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
            unique_keys(((str(key.value), None) for key, _ in node.value), source)
            return super().construct_mapping(node, deep)

    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, RecursionError) as error:
        problem = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise ConfigError(f"{source} is not valid YAML: {problem}. {AS_LIST}") from error


def from_document(document: Any, source: str) -> list[str]:
    if not isinstance(document, dict):
        return _from_collection(document if isinstance(document, list) else [], source)
    for known in (KEYS, ("label2id", "class_to_idx")):  # The reverse maps are often stale.
        keys = [key for key in known if isinstance(document.get(key), dict | list)]
        found = [_from_collection(document[key], f"{source}, `{key}`") for key in keys]
        if any(names != found[0] for names in found):
            raise ConfigError(f"{source}: {' and '.join(keys)} give different names. Keep one.")
        if found and str(count := document.get("nc", len(found[0]))) != str(len(found[0])):
            raise ConfigError(f"{source} has {len(found[0])} names, but nc is {count}. Mend one.")
        if found:
            return found[0]
    # Settings such as {"width": 640, "height": 480} look like a name-to-index map with gaps.
    values = {str(value) for value in document.values()}
    counts_up = any(values == {str(i + n) for i in range(len(values))} for n in (0, 1))
    if (counts_up and len(values) > 1) or any(INTEGER.fullmatch(str(key)) for key in document):
        return _from_collection(document, source)
    raise ConfigError(f"{source} has no class names under a key such as `names`. {AS_LIST}")


def _from_collection(value: Any, source: str) -> list[str]:
    if isinstance(value, list):
        if not any(isinstance(item, dict) for item in value):
            return class_names_in(value, source)
        for number, item in enumerate(value, 1):
            if not (isinstance(item, dict) and {"id", "name"} <= item.keys()):
                raise ConfigError(f"{source}: entry {number} needs an `id` and a `name`.")
        return in_order(((source, item["id"], item["name"]) for item in value), source)
    keys_count = all(INTEGER.fullmatch(str(key)) for key in value)
    if not keys_count and all(INTEGER.fullmatch(str(index)) for index in value.values()):
        return in_order(((source, index, name) for name, index in value.items()), source)
    for key, name in value.items():
        if type(name) is int and isinstance(key, str) and key != str(name):
            raise ConfigError(f'{source}: either side of "{key}": {name} may be a name. {AS_LIST}')
        if isinstance(name, list) and len(name) == 2 and SYNSET.match(f"{name[0]} {name[1]}"):
            value[key] = name[1]  # Keras gives ["n01440764", "tench"].
    return class_names_in(value, source)
