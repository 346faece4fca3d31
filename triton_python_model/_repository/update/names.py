"""The new version's class names, and what depends on their order."""

import json
import re

from triton_python_model._repository.layouts.base import InService
from triton_python_model._repository.onnx_file import stated_names
from triton_python_model.errors import ConfigError
from triton_python_model.labels import Labels
from triton_python_model.parameters import split_list
from triton_python_model.presets.kit import Settings


def class_names(now: InService, found: Labels) -> Labels:
    """From those that the new file states. Where it states none, the old ones."""
    names = now.labels.names
    if not found.names or found.source == "the family":
        return now.labels
    if not now.is_onnx:
        return found
    # The user may have renamed the old file's classes. Each keeps that name, wherever it now is.
    stated = stated_names(now.weights, as_recorded=True)
    if stated == list(found.names) and stated_names(now.weights) == stated and names:
        return now.labels
    renamed = dict(zip(stated, names, strict=True)) if len(stated) == len(names) else {}
    own = tuple(name if name in names else renamed.get(name, name) for name in found.names)
    return Labels(own, found.source)


def with_moved_indices(settings: Settings, old: Labels, new: Labels) -> Settings:
    """Those that give a class by its index, with the index that the class now has."""

    def moved(key: str, item: str) -> str:
        found = re.fullmatch(r"\s*([0-9]+)\s*(=.*)?", item)
        if not found or found[1] in old.names or int(found[1]) >= len(old):
            return item
        if new.names.count(name := old.name(int(found[1]))) != 1:
            raise ConfigError(
                f"{key} has the index {found[1]}, which was {name!r}. The new names do not have "
                f"that once, so say what it should be with --set {key}=..."
            )
        return f"{new.names.index(name)}{found[2] or ''}"

    changed = {}
    for key in settings.keys() & {"classes", "class_confidence"} if old.names != new.names else ():
        before = list(map(str, split_list(settings[key].value)))
        if (items := [moved(key, item) for item in before]) != before:
            text = json.dumps(items) if "," in "".join(items) else ",".join(items)
            changed[key] = settings[key]._replace(value=text)
    return changed
