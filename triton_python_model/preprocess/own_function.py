"""A user's own function from an image to the network's input."""

import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array
from triton_python_model.backend import triton
from triton_python_model.errors import ConfigError, ResultError, describe

FOLDER = "preprocess"  # In a model's version folder. It has the function's files.


class Function(NamedTuple):
    call: Callable[[Image.Image], Any]
    root: Path  # The folder from which it imports the user's other files.
    files: list[Path]  # Its own first, and then those that it imports from there.


def load_function(text: str, folder: Path) -> Function:
    """Import FILE:FUNCTION. Its modules then leave `sys.modules`, so others may reuse the names."""
    path, _, name = text.rpartition(":")
    file = Path(os.path.abspath(folder / path))
    if file.suffix != ".py" or not name.isidentifier():
        raise ConfigError(f"expected FILE:FUNCTION, such as mine.py:to_tensor; got {text!r}")
    if not file.is_file():
        raise ConfigError(f"there is no file {folder / path}")
    root = next(parent for parent in file.parents if not (parent / "__init__.py").exists())
    paths = [str(root), *sys.path, str(file.parent)]
    if root == file.parent and file.is_relative_to(here := Path(os.path.abspath(folder))):
        root, paths = here, [str(root), str(here), *sys.path]  # It may import from either.
    # Import it under a fixed name, since its own may clash with a model or an installed package.
    dotted = ".".join([*file.parent.relative_to(root).parts, "_input_function"])
    spec = importlib.util.spec_from_file_location(dotted, file)
    assert spec and spec.loader
    before, state = set(sys.modules), (sys.path, sys.argv, sys.dont_write_bytecode)
    module = sys.modules[dotted] = importlib.util.module_from_spec(spec)
    sys.path, sys.argv, sys.dont_write_bytecode = paths, [path], True
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        advice = 'Put its script code under `if __name__ == "__main__":`.'
        if isinstance(error, ImportError):
            advice = "Install what it imports in this environment too."
        raise ConfigError(f"importing {path} raised {triton.summary(error)}. {advice}") from error
    finally:
        sys.path, sys.argv, sys.dont_write_bytecode = state
        del sys.modules[dotted]
        added = sorted(sys.modules.keys() - before)
        own = [key for key in added if _lies_in(root, key) or _lies_in(file.parent, key)]
        files = [getattr(sys.modules.pop(key), "__file__", None) for key in own]
    if not callable(function := getattr(module, name, None)):
        raise ConfigError(f"{path} has no function {name!r}")
    marks = [p / "__init__.py" for p in file.parents if root in p.parents]
    return Function(
        function, root, [file, *filter(Path.exists, marks), *map(Path, filter(None, files))]
    )


def _lies_in(folder: Path, module: str) -> bool:
    """Whether a module was imported from this folder, and not from an environment inside it."""
    package = folder / module.partition(".")[0]
    spec = getattr(sys.modules[module], "__spec__", None)
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    return bool(place and (place == f"{package}.py" or Path(place).is_relative_to(package)))


def lone_input(values: Any, *, is_channels_first: bool) -> Array:
    """Return a function's output with three axes. It may be a batch of copies, or 2-D grey."""
    array = np.asarray(None if isinstance(values, tuple | dict) else values)
    if array.dtype.kind not in "fiu" or not array.size:
        raise ResultError(
            f"expected the network's input alone, as an array; got {describe(values)}"
        )
    if array.ndim == 4 and (array[1:] == array[0]).all():
        array = array[0]
    return np.expand_dims(array, 0 if is_channels_first else 2) if array.ndim == 2 else array
