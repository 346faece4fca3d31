"""What every layout has: the names of its models, and the version that is in service."""

from __future__ import annotations

import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from triton_python_model._local.repository.config import Json, parse_config
from triton_python_model._local.repository.folders import CONFIG_FILE, ONNX, PYTHON, ModelFolder
from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._repository import pbtxt
from triton_python_model._repository.examples.replay import examples_of
from triton_python_model._repository.graph_edits import EDITS, UINT8, GraphEdit, Served
from triton_python_model._repository.onnx_file import MODEL_FILE, read_model
from triton_python_model._text import read_text
from triton_python_model.backend.config import TensorSpec
from triton_python_model.labels import Labels
from triton_python_model.presets.kit import Settings
from triton_python_model.presets.kit.preset import ALL_METADATA
from triton_python_model.task.base import PostModel, labels_of


class Names(NamedTuple):
    """Of the four models that serve one network. In some layouts, one model is several of them."""

    pre: str = "pre"
    network: str = "infer"
    post: str = "post"
    ensemble: str = "ensemble"

    @classmethod
    def of(cls, name: str | None) -> Names:
        return cls() if name is None else cls(f"{name}_pre", f"{name}_infer", f"{name}_post", name)


@dataclass(frozen=True)
class Layout(ABC):
    """How a network and its two Python steps are spread over the models of a repository."""

    names: Names
    edits: Sequence[GraphEdit] = ()

    device: ClassVar[str | None] = None  # The value of `--device` that writes it.
    own_stages: ClassVar[Sequence[type]] = ()  # Those with settings, besides the two steps.
    extra: ClassVar[str] = ""  # The extra of this library that the server needs.

    @property
    def steps(self) -> list[str]:
        """Its models besides the one that callers use."""
        return [name for name in self.names if name != self.names.ensemble]

    @property
    def on_gpu(self) -> bool:
        return self.device == "gpu"

    def network_config(self, network: Served) -> str:
        """For an ONNX file."""
        return pbtxt.network_config(
            network.signature, network.reading, network.batching, on_gpu=self.on_gpu
        )

    def fit(self, network: Served) -> Served:
        """The user's network, as this layout holds it."""
        for edit in self.edits:
            network = edit.apply(network)
        return network

    def unfit(self, settings: Settings, metadata: Mapping[str, str]) -> Settings:
        """The reverse of `fit`, for the settings. `metadata` is the edited file's."""
        for edit in self.edits:
            settings = edit.undo(settings, metadata[edit.key])
        return {key: choice for key, choice in settings.items() if key != "fixed_batch"}

    @abstractmethod
    def files(self, network: Served, post: type[PostModel]) -> dict[str, str]:
        """The text of its configs, and of whatever else only this layout has, by path."""

    @abstractmethod
    def copy_version(
        self, now: InService, root: Path, number: int, copies: Mapping[str, str]
    ) -> Path:
        """Copy what a new version keeps of the old to `root`. Gives the folder for its weights.

        `copies` has the new name of each of the `steps`.
        """

    def refit(
        self, configs: Mapping[str, Json], network: Served, tensors: Renamed, new_batch: bool
    ) -> None:
        """Change the user's configs, by model, as far as the tensors of new weights need."""
        if not (own := configs.get(self.names.network)):  # The network brings its own.
            return
        made = parse_config(self.network_config(network))
        own["default_model_filename"] = own["default_model_filename"] and MODEL_FILE
        for key in (ALL_METADATA, UINT8.key):  # These describe the file.
            own["parameters"].pop(key, None)
            own["parameters"] |= {k: v for k, v in made["parameters"].items() if k == key}
        if new_batch or any(was != will for was, will in tensors):
            own |= {key: made[key] for key in ("input", "output", "model_warmup")}
        if new_batch:
            own["max_batch_size"] = made["max_batch_size"]
            batching = own.pop("dynamic_batching", made.get("dynamic_batching"))
            if "dynamic_batching" in made:
                own["dynamic_batching"] = batching


# The old network's inputs and then its outputs, each with the one that takes its place.
Renamed = Sequence[tuple[TensorSpec, TensorSpec]]


@dataclass(frozen=True)
class InService:
    """The version of a layout that a repository serves now."""

    layout: Layout
    pre: LocalModel | None  # None if no `PreImageModel` feeds the network.
    post: PostModel
    network: ModelFolder
    weights: Path
    outputs: list[str]  # The network's, in the order in which `post` takes them.

    @property
    def repository(self) -> Path:
        return self.network.path.parent

    @property
    def is_onnx(self) -> bool:
        """Whether its weights are an ONNX file, as they are where a Python model runs them."""
        return self.network.kind in (ONNX, PYTHON)

    @property
    def version_folder(self) -> Path:
        """The one that has the weights."""
        return self.network.path / self.weights.relative_to(self.network.path).parts[0]

    @property
    def labels(self) -> Labels:
        return labels_of(self.post)

    @property
    def examples(self) -> list[Path]:
        """Each tensor and its photo."""
        tensors = examples_of(self.pre) if self.pre else []
        return [file for tensor in tensors for file in tensor.parent.glob(f"{tensor.stem}.*")]

    def text(self, model: str) -> str:
        return read_text(self.repository / model / CONFIG_FILE)

    def config(self, model: str) -> Json:
        return parse_config(self.text(model))


def edits_in(weights: Path) -> list[GraphEdit]:
    keys = {entry.key for entry in read_model(weights).metadata_props}
    return [edit for edit in EDITS if edit.key in keys]


def copy_folder(source: Path, target: Path, left_out: list[str]) -> None:
    def ignored(folder: str, _: list[str]) -> list[str]:
        return ["__pycache__", *(left_out if Path(folder) == source else ())]

    shutil.copytree(source, target, ignore=ignored)
