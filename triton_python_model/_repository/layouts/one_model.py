"""`--device cpu`: one model does all, with the network in its own process."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from triton_python_model._local.repository.config import Json
from triton_python_model._local.repository.folders import CONFIG_FILE
from triton_python_model._local.repository.onnx_file import external_files
from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._local.runtime.stages import stages_of, weights_of
from triton_python_model._repository.configs import IMAGE, JSON, python_config
from triton_python_model._repository.layouts.base import (
    InService,
    Layout,
    Names,
    Renamed,
    copy_folder,
    edits_in,
)
from triton_python_model._repository.layouts.edits import GraphEdit, Served
from triton_python_model._repository.onnx_copy import MODEL_FILE, RECORD
from triton_python_model._repository.settings import split_by_class
from triton_python_model.backend.loading import LABEL_FILE
from triton_python_model.backend.onnx_session import usable_cores
from triton_python_model.preprocess import PreImageModel
from triton_python_model.presets.kit import settings_from
from triton_python_model.task.base import PostModel
from triton_python_model.task.in_process import InProcessNetwork

_MOST_INSTANCES = 8  # They use cores better than threads do, but each holds the weights.


class OneModel(Layout):
    extra = "cpu"

    @classmethod
    def named(cls, name: str | None, edits: Sequence[GraphEdit]) -> "OneModel":
        return cls(Names(*[Names.of(name).ensemble] * 4), edits)

    @classmethod
    def find(cls, model: LocalModel, runner: Runner) -> InService | None:
        """If the model runs its own network."""
        networks = [part for part in stages_of(model) if isinstance(part, InProcessNetwork)]
        if not (networks and (weights := weights_of(model))):
            return None
        layout = cls.named(model.config.name, edits_in(weights))
        return InService(layout, model, model.instance, model, weights, networks[0].output_names)

    def fit(self, network: Served) -> Served:
        network = super().fit(network)
        signature, names = network.signature, [output.name for output in network.reading.outputs]
        # A list with commas cannot hold every name.
        outputs = names if re.fullmatch(r"[\w./:-]*", "".join(names)) else json.dumps(names)
        # The ensemble's `pre` has these in its dims.
        stated: dict[str, object] = {"layout": "chw" if signature.is_channels_first else "hwc"}
        stated |= {} if -1 in signature.sides else {"size": signature.sides}
        settings = settings_from("the network's input", **stated) | network.settings
        settings |= settings_from(
            "--device cpu", in_process_network=MODEL_FILE, in_process_outputs=outputs
        )
        note = (
            f"{self.names.ensemble} is one model, which runs the network on the CPU. Its instance "
            f"count, {_instances()}, suits this machine; they share the server's cores."
        )
        return replace(network, settings=settings, notes=[*network.notes, note])

    def files(self, network: Served, post: type[PostModel]) -> dict[str, str]:
        split_by_class(network.settings, PreImageModel, InProcessNetwork, post)  # Finds typos.
        limit = network.batching.limit
        config = python_config(limit, [IMAGE], [JSON], network.settings, _instances())
        return {f"{self.names.ensemble}/{CONFIG_FILE}": config}

    def copy_version(
        self, now: InService, root: Path, number: int, copies: Mapping[str, str]
    ) -> Path:
        folder = root / self.names.ensemble / str(number)
        old = [now.weights.name, *external_files(now.weights), RECORD, CONFIG_FILE, LABEL_FILE]
        copy_folder(now.weights.parent, folder, [*old, *(file.name for file in now.examples)])
        return folder

    def refit(
        self, configs: Mapping[str, Json], network: Served, tensors: Renamed, new_batch: bool
    ) -> None:
        """Its config names none of the network's tensors."""


def _instances() -> int:
    return min(usable_cores(), _MOST_INSTANCES)
