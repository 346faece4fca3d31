"""The version that is in service: its models, their configs and its network."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triton_python_model._local.repository.config import Json, parse_config
from triton_python_model._local.repository.ensembles import steps_of
from triton_python_model._local.repository.folders import (
    CONFIG_FILE,
    ENSEMBLE,
    ONNX,
    PYTHON,
    ModelFolder,
    model_paths,
)
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._local.runtime.stages import pre_of
from triton_python_model._text import read_text
from triton_python_model._tools.examples import examples_of
from triton_python_model._tools.new.source import Names
from triton_python_model.backend.config import IN_PROCESS_NETWORK, ModelConfig
from triton_python_model.backend.model import parts_of
from triton_python_model.errors import ConfigError
from triton_python_model.labels import Labels
from triton_python_model.task.base import PostModel, labels_of


def entry_folder(repository: Path, name: str | None) -> ModelFolder:
    """The model to update. A cascade or a tiled model follows the one that it calls."""
    folders = [ModelFolder.read(path) for path in model_paths(repository)]
    having = {
        f.path.name: f
        for f in folders
        if f.kind == ENSEMBLE or IN_PROCESS_NETWORK in f.config["parameters"] or own_networks(f)
    }
    if name is None and len(having) == 1:
        (name,) = having
    if name not in having:
        raise ConfigError(
            "update is for an ensemble, or a model that has networks of its own. "
            + (f"Choose with --model: {', '.join(having)}" if having else f"{repository} has none.")
        )
    if len(versions := having[name].versions) != 1:
        raise ConfigError(f"{name} serves the versions {versions}. For update, it must serve one.")
    return having[name]


def own_networks(pipeline: ModelFolder) -> dict[str, ModelFolder]:
    """The ONNX models that its settings name, by setting."""
    paths = {path.name: path for path in model_paths(pipeline.path.parent)}
    settings = ModelConfig.from_dict(pipeline.config).parameters if pipeline.kind == PYTHON else {}
    named = {key: ModelFolder.read(paths[name]) for key, name in settings.items() if name in paths}
    return {key: folder for key, folder in named.items() if folder.kind == ONNX}


@dataclass(frozen=True)
class InService:
    repository: Path
    names: Names  # In a one-model layout, they are all one.
    versions: dict[str, int]
    weights: Path
    examples: list[Path]  # Each tensor and its photo.
    pre_class: type
    post_class: type
    labels: Labels
    outputs: list[str]  # The network's, in the order in which post-processing takes them.

    @property
    def is_one_model(self) -> bool:
        return self.names.post == self.names.ensemble

    def text(self, model: str) -> str:
        return read_text(self.repository / model / CONFIG_FILE)

    def config(self, model: str) -> Json:
        return parse_config(self.text(model))

    @classmethod
    def read(cls, entry: ModelFolder) -> "InService":
        repository, name = Path(os.path.abspath(entry.path.parent)), entry.path.name
        steps = {step.model: step for step in steps_of(ModelConfig.from_dict(entry.config))}
        folders = {model: ModelFolder.read(repository / model) for model in (name, *steps)}
        with Runner(repository) as runner:
            loaded = {
                model: runner.model(model, steps[model].version if steps else None)
                for model in steps or [name]
                if folders[model].kind != ONNX
            }
            pres = [model for model in loaded if pre_of(loaded[model])]
            posts = [model for model in loaded if isinstance(loaded[model].instance, PostModel)]
            networks = [model for model in steps if model not in loaded] if steps else [name]
            if not len(pres) == len(networks) == len(posts) == 1:
                raise ConfigError(
                    f"{name} must have one PreImageModel, one ONNX network and one task's model"
                )
            names = Names(pres[0], networks[0], posts[0], name)
            versions = {
                m: (m in steps and steps[m].version) or f.versions[-1] for m, f in folders.items()
            }
            post, weights = (
                loaded[names.post].instance,
                folders[names.network].model_file(versions[names.network]),
            )
            if steps:
                made = {wire: output for output, wire in steps[names.network].outputs.items()}
                wires = map(steps[names.post].inputs.get, post.input_names)
                outputs = [made[wire] for wire in wires if wire in made]
            else:
                inner: Any = parts_of(post)[1]
                weights, outputs = weights.with_name(inner.in_process_network), inner.output_names
            return cls(
                repository,
                names,
                versions,
                weights,
                [f for e in examples_of(loaded[names.pre]) for f in e.parent.glob(f"{e.stem}.*")],
                type(pre_of(loaded[names.pre])),
                type(post),
                labels_of(post),
                outputs,
            )
