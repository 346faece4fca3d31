"""The layouts of `--device`, in which the task's model decodes the images too."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from triton_python_model._local.repository.config import Json
from triton_python_model._local.repository.folders import (
    CONFIG_FILE,
    ONNX,
    ModelFolder,
    version_numbers,
)
from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.stages import weights_of
from triton_python_model._repository import pbtxt
from triton_python_model._repository.graph_edits import GraphEdit, Served
from triton_python_model._repository.layouts.base import (
    InService,
    Layout,
    Names,
    Renamed,
    copy_folder,
    edits_in,
)
from triton_python_model._repository.onnx_file import MODEL_FILE, RECORD, external_files
from triton_python_model._repository.settings import CHOSEN, split_by_class
from triton_python_model.backend.config import TensorSpec
from triton_python_model.backend.loading import LABEL_FILE
from triton_python_model.errors import ConfigError
from triton_python_model.preprocess import PreImageModel
from triton_python_model.presets.kit import Settings, settings_from
from triton_python_model.task.base import PostModel
from triton_python_model.task.network import BlsNetwork, InProcessNetwork

T = TypeVar("T", bound="OneModel")

# More rows in a front model's batch save little, and would leave other instances idle.
_LARGEST_FRONT_BATCH = 8


class OneModel(Layout):
    """`pre`, `post` and the ensemble are one model, with one config."""

    @classmethod
    def named(cls: type[T], model: str, network: str, edits: Sequence[GraphEdit]) -> T:
        return cls(Names(model, network, model, model), edits)

    def fit(self, network: Served) -> Served:
        network = super().fit(network)
        signature = network.signature
        # The ensemble's `pre` has these in its dims.
        stated: dict[str, object] = {"layout": "chw" if signature.is_channels_first else "hwc"}
        stated |= {} if -1 in signature.sides else {"size": signature.sides}
        settings = settings_from("the network's input", **stated) | network.settings
        return replace(network, settings=settings)

    def files(self, network: Served, post: type[PostModel]) -> dict[str, str]:
        split_by_class(network.settings, PreImageModel, *self.own_stages, post)  # Finds typos.
        limit = network.batching.limit
        scheduling = pbtxt.DYNAMIC_BATCHING if self.on_gpu else ""
        config = pbtxt.python_config(
            limit, [pbtxt.IMAGE], [pbtxt.JSON], network.settings, self.device, scheduling
        )
        return {f"{self.names.ensemble}/{CONFIG_FILE}": config}

    def _with_network(self, settings: Settings, **values: object) -> Settings:
        """With those that say where the network is, and what it takes and gives."""
        if typed := [key for key in values if key in settings and settings[key].source == CHOSEN]:
            raise ConfigError(f"{typed[0]} follows from the network, so --set cannot change it")
        return settings | settings_from(f"--device {self.device}", **values)

    def _copy_own_version(self, now: InService, root: Path, number: int, *left_out: str) -> Path:
        folder, own = root / self.names.ensemble / str(number), now.repository / self.names.ensemble
        (version,) = ModelFolder.read(own).versions
        old = [*left_out, CONFIG_FILE, LABEL_FILE, *(file.name for file in now.examples)]
        copy_folder(own / str(version), folder, old)
        return folder


class InProcess(OneModel):
    """`--device cpu`: the network runs in the model's own process."""

    device, extra, own_stages = "cpu", "cpu", (InProcessNetwork,)

    @classmethod
    def find(cls, model: LocalModel, stage: InProcessNetwork) -> InService:
        weights, folder = weights_of(model), ModelFolder.read(model.folder)
        assert weights
        layout = cls.named(model.config.name, model.config.name, edits_in(weights))
        return InService(layout, model, model.instance, folder, weights, stage.output_names)

    def fit(self, network: Served) -> Served:
        network = super().fit(network)
        outputs = _as_list([output.name for output in network.reading.outputs])
        settings = self._with_network(
            network.settings, in_process_network=MODEL_FILE, in_process_outputs=outputs
        )
        note = (
            f"{self.names.ensemble} is one model, which runs the network on the CPU. Its instance "
            f"count, {pbtxt.instances(self.device)}, suits this machine; they share the server's "
            "cores."
        )
        return replace(network, settings=settings, notes=[*network.notes, note])

    def copy_version(
        self, now: InService, root: Path, number: int, copies: Mapping[str, str]
    ) -> Path:
        weights = [now.weights.name, *external_files(now.weights), RECORD]
        return self._copy_own_version(now, root, number, *weights)

    def refit(
        self, configs: Mapping[str, Json], network: Served, tensors: Renamed, new_batch: bool
    ) -> None:
        """Its config names none of the network's tensors."""


class FrontModel(OneModel):
    """`--device gpu`: the network is a model of its own, which gets whole batches through BLS."""

    device, own_stages = "gpu", (BlsNetwork,)

    @classmethod
    def find(cls, model: LocalModel, stage: BlsNetwork) -> InService:
        folder = ModelFolder.read(model.folder.with_name(stage.bls_network))
        weights = folder.model_file(max(folder.versions, default=1))
        edits = edits_in(weights) if folder.kind == ONNX else ()
        layout = cls.named(model.config.name, stage.bls_network, edits)
        return InService(layout, model, model.instance, folder, weights, stage.output_names)

    def fit(self, network: Served) -> Served:
        network = super().fit(network)
        signature, batching = network.signature, network.batching
        if batching.is_free and batching.limit > _LARGEST_FRONT_BATCH:
            batching = replace(batching, limit=_LARGEST_FRONT_BATCH, reason="Triton joins them")

        def as_called(specs: Sequence[TensorSpec]) -> str | list[str]:
            """A config gives a scalar the dims [1]."""
            least = 1 + bool(batching.network_limit)
            whole = [replace(s, dims=s.dims + (1,) * (least - len(s.dims))) for s in specs]
            return _as_list([spec.to_text() for spec in whole])

        outputs = [signature.outputs[output.name] for output in network.reading.outputs]
        # Its instances fill the cores, so decoding needs no threads.
        settings = settings_from("--device gpu", threads=1) | network.settings
        settings = self._with_network(
            settings,
            bls_network=self.names.network,
            bls_inputs=as_called(signature.inputs),
            bls_outputs=as_called(outputs),
        )
        note = (
            f"{self.names.ensemble} decodes, calls {self.names.network} and answers. Its instance "
            f"count, {pbtxt.instances(self.device)}, suits this machine; set it to twice the "
            "server's cores."
        )
        return replace(network, settings=settings, batching=batching, notes=[*network.notes, note])

    def copy_version(
        self, now: InService, root: Path, number: int, copies: Mapping[str, str]
    ) -> Path:
        self._copy_own_version(now, root, number)
        copy = root / copies[self.names.network]
        copy_folder(now.network.path, copy, list(map(str, version_numbers(now.network.path))))
        return copy / now.version_folder.name


def _as_list(items: list[str]) -> str | list[str]:
    """A list with commas cannot hold every name."""
    return items if re.fullmatch(r"[\w./:-]*", "".join(items)) else json.dumps(items)
