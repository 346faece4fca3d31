"""Lazy exports that editors and mypy can still see.

A package lists its public names once, as imports in its `__init__.pyi`.
"""

import ast
import importlib
import sys
from collections.abc import Callable
from pathlib import Path


def exports(package: str) -> tuple[list[str], Callable[[str], object], Callable[[], list[str]]]:
    """Return the package's `__all__`, `__getattr__` and `__dir__`."""
    own = vars(sys.modules[package])
    stub = ast.parse(Path(own["__file__"]).with_suffix(".pyi").read_bytes())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    homes = {
        alias.name: "." * node.level + str(node.module) for node in imports for alias in node.names
    }

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        own[name] = getattr(importlib.import_module(homes[name], package), name)
        return own[name]

    return sorted(homes), load, lambda: sorted({*own, *homes})
