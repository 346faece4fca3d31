"""`--preprocess`: trying the user's own function, and what a repository needs to serve it."""

import ast
import os
import re
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
from PIL import Image

from triton_python_model._repository.dockerfile import DOCKERFILE
from triton_python_model._repository.examples.fitting import Example, as_planes
from triton_python_model._repository.examples.replay import ONE_LEVEL, apart, where_they_differ
from triton_python_model._repository.network import Signature
from triton_python_model._repository.saving import write_files
from triton_python_model._tensors import Array
from triton_python_model.backend import triton
from triton_python_model.errors import ConfigError
from triton_python_model.preprocess.measuring import UNKNOWN, measure
from triton_python_model.preprocess.own_function import load_function
from triton_python_model.presets.kit import Settings, settings_from

_ON_ANY_SERVER = {"numpy", "orjson", "PIL", "triton_python_model", *sys.stdlib_module_names}


class FunctionError(ConfigError):
    """The function has raised for one photo."""


class OwnFunction:
    def __init__(self, text: str) -> None:
        self._call, root, paths = load_function(text, Path())
        self.files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        self.name = f"{next(iter(self.files))}:{text.rpartition(':')[2]}"

    def planes(self, photo: Image.Image, signature: Signature) -> Array:
        try:
            values = self._call(photo.copy())
        except ImportError as error:
            advice = "Import it at the top of the file."
            raise ConfigError(f"in {self.name}: {error}. {advice}") from error
        except (Exception, SystemExit) as error:
            raise FunctionError(
                f"{self.name} raised {triton.summary(error)}. It gets an upright RGB Pillow image, "
                f"here of {photo.width} x {photo.height}."
            ) from error
        if not np.isfinite(planes := as_planes(values, f"what {self.name} gives", signature)).all():
            raise FunctionError(f"what {self.name} gives has a NaN or an infinity")
        return planes

    def check_that_a_copy_works(self, photo: Image.Image, folder: Path) -> None:
        """Raise ConfigError unless the function works outside the user's folder."""
        write_files(folder, self.files)
        before = os.getcwd()
        try:
            os.chdir(folder)
            load_function(self.name, folder).call(photo.copy())
        except (Exception, SystemExit) as error:
            raise ConfigError(
                f"{self.name} fails once it is copied: {error.__cause__ or error}. Only the Python "
                "files that it imports go with it, so put any data in those."
            ) from error
        finally:
            os.chdir(before)

    def check_against(self, example: Example, signature: Signature) -> None:
        """Raise ConfigError unless the function reproduces the example's tensor."""
        ours, theirs = self.planes(example.photo, signature), example.planes
        if ours.shape != theirs.shape:
            fault = f"its height and width are {list(ours.shape[1:])}, not {list(example.size)}"
        elif (levels := apart(ours, theirs)).max() <= ONE_LEVEL:
            return
        elif apart(ours[::-1], theirs).mean() < levels.mean() / 2:
            fault = "its channels are in the other order"
        else:
            fault = f"it is {where_they_differ(levels)}"
        raise ConfigError(
            f"for {example.photo_file.name}, {self.name} differs from {example.tensor_name}: "
            f"{fault}. If that does no harm, give --preprocess with --onnx alone."
        )

    def settings(self, signature: Signature, must_place: bool, is_placed: bool) -> Settings:
        settings = settings_from("--preprocess", input_function=self.name)
        if is_placed:
            return settings
        try:
            rule = measure(lambda picture: self.planes(picture, signature))
        except ConfigError as error:
            if not must_place:
                return settings | settings_from("no rule fits", input_placement=str(UNKNOWN))
            raise ConfigError(
                f"cannot tell where {self.name} puts an image, so answers could not be mapped "
                f"back: {error}. Write a `prepare` that gives the Geometry too, as "
                f"docs/preprocessing.md shows. If no position matters, --set "
                f"input_placement={UNKNOWN}."
            ) from error
        return settings | settings_from("measured", input_placement=str(rule))

    def lacking(self, repository: Path) -> list[str]:
        """The packages that its files import, and the Dockerfile does not name."""
        modules: set[str] = set()
        trees = [ast.parse(code) for name, code in self.files.items() if name.endswith(".py")]
        statements = [statement for tree in trees for statement in tree.body]
        run = [s for s in statements if not ast.unparse(s).startswith("if __name__")]
        for node in (node for statement in run for node in ast.walk(statement)):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                modules.add(node.module)
        own = {part.removesuffix(".py") for name in self.files for part in name.split("/")}
        needed = {name.partition(".")[0] for name in modules} - own - _ON_ANY_SERVER
        file, known = repository / DOCKERFILE, packages_distributions()
        text = re.sub("#.*", "", file.read_text("utf-8", "replace")) if file.is_file() else ""
        packages = {known.get(name, [name])[0] for name in needed}
        return sorted(packages - set(re.findall(r"[\w-]+", text)))
