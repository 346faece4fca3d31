"""The layout of a model repository: a folder for each model, and in it one for each version."""

from __future__ import annotations

import compileall
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from triton_python_model._local.repository.config import Json, parse_config
from triton_python_model._text import read_text
from triton_python_model.backend.config import NETWORK_KEYS, ModelConfig
from triton_python_model.errors import ConfigError

CONFIG_FILE = "config.pbtxt"
ENSEMBLE, PYTHON, ONNX, PYTORCH = "ensemble", "python", "onnxruntime", "pytorch"


class _Backend(NamedTuple):
    name: str
    platform: str
    model_file: str


# The backends that Triton infers from a platform or a file, in the order in which it tries them.
_BACKENDS = (
    _Backend("tensorflow", "tensorflow_savedmodel", "model.savedmodel"),
    _Backend("tensorflow", "tensorflow_graphdef", "model.graphdef"),
    _Backend("tensorrt", "tensorrt_plan", "model.plan"),
    _Backend(ONNX, "onnxruntime_onnx", "model.onnx"),
    _Backend("openvino", "", "model.xml"),
    _Backend(PYTORCH, "pytorch_libtorch", "model.pt"),
    _Backend(PYTORCH, "torch_aoti", "model.pt2"),
    _Backend(PYTHON, "", "model.py"),
)


@dataclass(frozen=True)
class ModelFolder:
    """One model, with its config as the file has it, plus what the folder itself tells."""

    path: Path
    config: Json

    @classmethod
    def read(cls, path: Path, config: Json | None = None) -> ModelFolder:
        if not path.is_dir():
            raise ConfigError(f"there is no model folder {path}")
        if config is None:
            file = path / CONFIG_FILE
            config = parse_config(read_text(file) if file.exists() else "", str(file))
        folder = cls(path, config)
        config["name"] = config["name"] or path.name
        if "ensemble_scheduling" in config:
            config["platform"] = config["platform"] or ENSEMBLE
        elif backend := folder._backend():
            config["backend"] = backend.name
            config["platform"] = config["platform"] or backend.platform
            if not config["default_model_filename"]:
                config["default_model_filename"] = backend.model_file
        return folder

    @property
    def model_config(self) -> ModelConfig:
        return ModelConfig.from_dict(self.config)

    @property
    def kind(self) -> str:
        return str(self.config["backend"] or self.config["platform"])

    @property
    def versions(self) -> list[int]:
        """The versions that the version policy serves, in ascending order."""
        found = version_numbers(self.path)
        policy = self.config.get("version_policy") or {"latest": {"num_versions": 1}}
        if "specific" in policy:
            return [version for version in found if version in policy["specific"]["versions"]]
        return found[-policy["latest"]["num_versions"] :] if "latest" in policy else found

    @property
    def serves_a_network(self) -> bool:
        """Whether it is an ensemble, or one model in an ensemble's place."""
        return self.kind == ENSEMBLE or not NETWORK_KEYS.isdisjoint(self.config["parameters"])

    @property
    def asks_for_a_gpu(self) -> bool:
        return any(group["kind"] == "KIND_GPU" for group in self.config["instance_group"])

    def model_file(self, version: int) -> Path:
        path = self.path / str(version) / str(self.config["default_model_filename"])
        return onnx_graph_at(path) if self.kind == ONNX else path

    def _backend(self) -> _Backend | None:
        """Infer the backend from the config's backend, its platform or the model's file."""
        name, platform = self.config["backend"], self.config["platform"]
        if name:
            possible = [backend for backend in _BACKENDS if backend.name == name]
        else:
            possible = [backend for backend in _BACKENDS if platform in ("", backend.platform)]
        named = self.config["default_model_filename"]
        by_platform = [backend for backend in possible if platform and backend.platform == platform]
        by_file = [
            backend
            for backend in possible
            if named == backend.model_file
            or (not named and any(self.path.glob(f"*/{backend.model_file}")))
        ]
        return next(iter(by_platform or by_file or (possible if name else ())), None)


def version_numbers(model: Path) -> list[int]:
    names = [child.name for child in model.iterdir() if child.is_dir()]
    return sorted(int(n) for n in names if n.isascii() and n.isdigit() and n == str(int(n)))


def onnx_graph_at(path: Path) -> Path:
    """An ONNX model may be a folder, which holds the graph and the files of its weights."""
    return path / "model.onnx" if path.is_dir() else path


def is_model_folder(path: Path) -> bool:
    """False for the folders that tools leave behind, though Triton would try to load them."""
    return path.is_dir() and not path.name.startswith(".") and path.name != "__pycache__"


def clutter(repository: Path) -> list[Path]:
    return [path for path in repository.iterdir() if path.is_dir() and not is_model_folder(path)]


def model_paths(repository: Path) -> list[Path]:
    if not repository.is_dir():
        raise ConfigError(
            f"there is no folder {repository}. Give a model repository, as `triton-model new` "
            "writes; for a server's URL, use `triton-model predict`."
        )
    if (repository / CONFIG_FILE).exists():
        raise ConfigError(
            f"{repository} is one model. Give the repository that holds it: "
            f"{repository.resolve().parent}"
        )
    paths = sorted(filter(is_model_folder, repository.iterdir()))
    if not paths:
        raise ConfigError(f"{repository} holds no model folders")
    return paths


def model_folders(repository: Path) -> list[ModelFolder]:
    return [ModelFolder.read(path) for path in model_paths(repository)]


def python_files(model: Path) -> list[Path]:
    return [*model.glob("*.py"), *model.glob("[0-9]*/**/*.py")]


def has_byte_order_mark(file: Path) -> bool:
    """Whether a config starts with a byte order mark, which Triton cannot read."""
    return file.is_file() and json.detect_encoding(file.read_bytes()) != "utf-8"


def precompile(model: Path) -> None:
    """Write the `__pycache__` that loading a model would. Triton takes a new one for a change, and
    loads the model again. Up to 24.10 it ignores PYTHONDONTWRITEBYTECODE.
    """
    compileall.compile_dir(model, rx=re.compile(r"/(test_[^/]*|conftest)\.py$"), quiet=2)
