"""Finding the preset or the task that the user named, installed or not."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Generic, TypeVar

from triton_python_model._local.fake.scope import is_installed
from triton_python_model._plugins import Plugins, is_built_in
from triton_python_model.errors import ConfigError
from triton_python_model.presets._registry import PRESETS
from triton_python_model.presets.kit import Preset

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Plugin(Generic[T]):
    entry: EntryPoint
    offered: T
    files: Mapping[str, str] = field(default_factory=dict)  # Its code, if it is not installed.

    def remarks(self, model: str) -> list[str]:
        """What a server needs before `model` can load."""
        if self.files:
            return [f"{model} has a copy of {', '.join(self.files)}, and imports that."]
        if is_built_in(self.entry):
            return []
        package = self.entry.dist.name if self.entry.dist else self.entry.module
        return [f"{model} needs the package {package}. Add it to the Dockerfile."]


def installed_presets() -> list[Plugin[Preset]]:
    return [Plugin(entry, preset) for entry, preset in PRESETS.load_all().items()]


def preset_of(model_class: type) -> Plugin[Preset] | None:
    """The installed one whose class is the nearest base of this."""
    fitting = [p for p in installed_presets() if issubclass(model_class, p.offered.model)]
    return max(fitting, key=lambda p: len(p.offered.model.__mro__), default=None)


def named(plugins: Plugins[T], typed: str) -> Plugin[T]:
    """By its entry point's name, by that of a preset's class, or as module:NAME."""
    if ":" in typed:
        return _from_module(plugins, EntryPoint(typed, typed, ""))
    entries = plugins.entries()
    for entry in entries:
        if _plain(typed).removeprefix(plugins.kind) == _plain(entry.name).removeprefix(
            plugins.kind
        ):
            return Plugin(entry, plugins.load(entry))
    for entry, offered in plugins.load_all().items():
        if isinstance(offered, Preset) and _plain(typed) == _plain(offered.model.__name__):
            return Plugin(entry, offered)
    names = ", ".join(entry.name for entry in entries)
    raise ConfigError(f"unknown {plugins.kind} {typed!r}; the {plugins.kind}s are {names}")


def _plain(name: str) -> str:
    return re.sub("[-_]", "", name.lower())


def _from_module(plugins: Plugins[T], entry: EntryPoint) -> Plugin[T]:
    """It may lie in the working folder. A server has no such folder, so its files go along."""
    before, folder = set(sys.modules), os.getcwd()
    sys.path.append(folder)
    try:
        offered = plugins.load(entry)
    finally:
        sys.path.remove(folder)
    packages = {name.partition(".")[0] for name in (entry.module, *(sys.modules.keys() - before))}
    files = {}
    for name, module in sorted(sys.modules.items()):
        package, file = name.partition(".")[0], getattr(module, "__file__", None) or ""
        if (
            package in packages - {"triton_python_model"}
            and file.endswith(".py")
            and not is_installed(name)
        ):
            ending = "/__init__.py" if hasattr(module, "__path__") else ".py"
            files[name.replace(".", "/") + ending] = Path(file).read_text(encoding="utf-8-sig")
    return Plugin(entry, offered, files)
