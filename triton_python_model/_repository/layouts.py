"""The ways to serve one network. `new` writes them, and `update` and `check` find them again."""

from __future__ import annotations

import json
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

from triton_python_model._local.repository.config import Json, parse_config
from triton_python_model._local.repository.ensembles import Step, steps_of
from triton_python_model._local.repository.folders import (
    CONFIG_FILE,
    ENSEMBLE,
    ONNX,
    PYTHON,
    ModelFolder,
    version_numbers,
)
from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._local.runtime.stages import pre_of, stages_of, weights_of
from triton_python_model._repository import pbtxt, templates
from triton_python_model._repository.examples.replay import examples_of
from triton_python_model._repository.graph_edits import EDITS, UINT8, GraphEdit, Served
from triton_python_model._repository.network import Batching
from triton_python_model._repository.onnx_file import MODEL_FILE, RECORD, external_files, read_model
from triton_python_model._repository.settings import split_by_class
from triton_python_model._text import read_text
from triton_python_model.backend.config import (
    GEOMETRY,
    GEOMETRY_SPEC,
    ModelConfig,
    TensorSpec,
    beside_geometry,
)
from triton_python_model.backend.loading import LABEL_FILE
from triton_python_model.backend.onnx_session import usable_cores
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.labels import Labels
from triton_python_model.preprocess import PreImageModel
from triton_python_model.preprocess.pixels_output import PIXELS
from triton_python_model.presets.kit import Settings, settings_from
from triton_python_model.presets.kit.preset import ALL_METADATA
from triton_python_model.task.base import PostModel, labels_of
from triton_python_model.task.in_process import InProcessNetwork

_MOST_INSTANCES = 8  # They use cores better than threads do, but each holds the weights.


class Names(NamedTuple):
    """Of the four models that serve one network. In a one-model layout they are all one."""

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

    extra: ClassVar[str] = ""  # The extra of this library that the server needs.

    @property
    def steps(self) -> list[str]:
        """Its models besides the one that callers use."""
        return [name for name in self.names if name != self.names.ensemble]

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

    @abstractmethod
    def refit(
        self, configs: Mapping[str, Json], network: Served, tensors: Renamed, new_batch: bool
    ) -> None:
        """Change the user's configs, by model, as far as the tensors of new weights need."""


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


class Ensemble(Layout):
    """The default: `pre`, the network and `post` are three models, joined by an ensemble."""

    @classmethod
    def find(cls, config: ModelConfig, runner: Runner) -> InService | None:
        """If it has one network and one task's model. The network may be of any backend."""
        steps = {step.model: step for step in steps_of(config)}
        folders = {name: ModelFolder.read(runner.path / name) for name in steps}
        loaded = {n: runner.model(n, steps[n].version) for n in steps if folders[n].kind == PYTHON}
        pres = [name for name in loaded if pre_of(loaded[name])]
        posts = [name for name in loaded if isinstance(loaded[name].instance, PostModel)]
        networks = [name for name in steps if folders[name].kind not in (PYTHON, ENSEMBLE)]
        if not len(posts) == len(networks) == 1:
            return None
        (post,), (network,) = posts, networks
        names = Names(pres[0] if len(pres) == 1 else "", network, post, config.name)
        made = {wire: output for output, wire in steps[network].outputs.items()}
        wires = map(steps[post].inputs.get, loaded[post].instance.input_names)
        folder = folders[network]
        weights = folder.model_file(steps[network].version or max(folder.versions, default=1))
        return InService(
            cls(names, _edits_in(weights) if folder.kind == ONNX else ()),
            loaded.get(names.pre),
            loaded[post].instance,
            folder,
            weights,
            [made[wire] for wire in wires if wire in made],
        )

    def fit(self, network: Served) -> Served:
        network = super().fit(network)
        if not network.batching.fixed:
            return network
        fixed = settings_from("the network's input", fixed_batch=network.batching.fixed)
        return replace(network, settings=network.settings | fixed)

    def files(self, network: Served, post: type[PostModel]) -> dict[str, str]:
        for_pre, for_post = split_by_class(network.settings, PreImageModel, post)
        names = self.names
        return {
            f"{names.pre}/{CONFIG_FILE}": _pre_config(network, for_pre),
            f"{names.pre}/1/model.py": templates.subclass(PreImageModel),
            f"{names.post}/{CONFIG_FILE}": _post_config(network, for_post),
            f"{names.ensemble}/{CONFIG_FILE}": self._ensemble_config(network),
            f"{names.ensemble}/1/.gitkeep": "",
        }

    def copy_version(
        self, now: InService, root: Path, number: int, copies: Mapping[str, str]
    ) -> Path:
        """All versions of a model share one config, so each step is copied under another name."""
        (own := root / self.names.ensemble / str(number)).mkdir(parents=True)
        (own / ".gitkeep").touch()  # Without its folder, Triton would not start from a clone.
        steps = steps_of(ModelConfig.from_dict(now.config(self.names.ensemble)))
        for name, version in {s.model: s.version for s in steps if s.model in copies}.items():
            folder = ModelFolder.read(now.repository / name)
            kept = None if name == self.names.network else version or folder.versions[-1]
            others = [str(n) for n in version_numbers(folder.path) if n != kept]
            copy_folder(
                folder.path, root / copies[name], [*others, *(f.name for f in now.examples)]
            )
        return root / copies[self.names.network] / now.version_folder.name

    def refit(
        self, configs: Mapping[str, Json], network: Served, tensors: Renamed, new_batch: bool
    ) -> None:
        names, is_alike = self.names, not new_batch and all(was == will for was, will in tensors)
        if own := configs.get(names.network):  # Unless the network brings its own.
            made = parse_config(
                pbtxt.network_config(network.signature, network.reading, network.batching)
            )
            own["default_model_filename"] = own["default_model_filename"] and MODEL_FILE
            for key in (ALL_METADATA, UINT8.key):  # These describe the file.
                own["parameters"].pop(key, None)
                own["parameters"] |= {k: v for k, v in made["parameters"].items() if k == key}
            if not is_alike:
                own |= {key: made[key] for key in ("input", "output", "model_warmup")}
            if new_batch:
                own["max_batch_size"] = made["max_batch_size"]
        if is_alike:
            return

        steps = {s["model_name"]: s for s in configs[names.ensemble]["ensemble_scheduling"]["step"]}
        step, count = steps[names.network], len(network.signature.inputs)
        wire_of = step["input_map"] | step["output_map"]
        wires = [(will.name, wire_of[was.name]) for was, will in tensors]
        step |= {"input_map": dict(wires[:count]), "output_map": dict(wires[count:])}

        # The steps before and after it keep their tensors' names, which hooks may use.
        for model, like, side, own_wires in (
            (names.pre, parse_config(_pre_config(network, {})), "output", wires[:count]),
            (names.post, parse_config(_post_config(network, {})), "input", wires[count:]),
        ):
            by_wire = {wire: t for (_, wire), t in zip(own_wires, like[side], strict=False)}
            by_name = {t["name"]: t for t in like["input"] + like["output"] if new_batch}
            for tensor in configs[model]["input"] + configs[model]["output"]:
                wire = steps[model][f"{side}_map"].get(tensor["name"])
                if needed := by_wire.get(wire) or by_name.get(tensor["name"]):
                    tensor |= {"data_type": needed["data_type"], "dims": needed["dims"]}
            if new_batch:
                configs[model]["max_batch_size"] = like["max_batch_size"]

    def _ensemble_config(self, network: Served) -> str:
        signature, names = network.signature, self.names
        extras = {spec.name: spec.name for spec in signature.extra_inputs}
        geometry = {GEOMETRY: GEOMETRY}
        outputs = {output.name: f"infer.{output.name}" for output in network.reading.outputs}
        to_post = {beside_geometry(name, signature.outputs): wire for name, wire in outputs.items()}
        steps = [
            Step(
                names.pre,
                None,
                {pbtxt.IMAGE.name: pbtxt.IMAGE.name},
                {PIXELS: PIXELS} | extras | geometry,
            ),
            Step(names.network, None, {signature.image.name: PIXELS} | extras, outputs),
            Step(names.post, None, to_post | geometry, {JSON_OUTPUT: JSON_OUTPUT}),
        ]
        limit, scheduling = network.batching.limit, pbtxt.scheduling(steps)
        return pbtxt.model_config(
            'platform: "ensemble"', limit, [pbtxt.IMAGE], [pbtxt.JSON], scheduling
        )


class OneModel(Layout):
    """`--device cpu`: one model does all, with the network in its own process."""

    extra = "cpu"

    @classmethod
    def named(cls, name: str | None, edits: Sequence[GraphEdit]) -> OneModel:
        return cls(Names(*[Names.of(name).ensemble] * 4), edits)

    @classmethod
    def find(cls, model: LocalModel) -> InService | None:
        """If the model runs its own network."""
        networks = [part for part in stages_of(model) if isinstance(part, InProcessNetwork)]
        if not (networks and (weights := weights_of(model))):
            return None
        layout = cls.named(model.config.name, _edits_in(weights))
        folder = ModelFolder.read(model.folder)
        return InService(layout, model, model.instance, folder, weights, networks[0].output_names)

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
        config = pbtxt.python_config(
            limit, [pbtxt.IMAGE], [pbtxt.JSON], network.settings, _instances()
        )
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


def layout_for(device: str | None, uint8: bool, name: str | None) -> Layout:
    """For the flags of `new`."""
    edits = EDITS if device == "gpu" else [UINT8] * uint8
    return OneModel.named(name, edits) if device == "cpu" else Ensemble(Names.of(name), edits)


def in_service(name: str, runner: Runner) -> InService | None:
    """What a model serves, if it has one of the layouts. This loads its Python steps."""
    folder = ModelFolder.read(runner.path / name)
    if folder.kind == ENSEMBLE:
        return Ensemble.find(ModelConfig.from_dict(folder.config), runner)
    return OneModel.find(runner.model(name))


def _edits_in(weights: Path) -> list[GraphEdit]:
    keys = {entry.key for entry in read_model(weights).metadata_props}
    return [edit for edit in EDITS if edit.key in keys]


def copy_folder(source: Path, target: Path, left_out: list[str]) -> None:
    def ignored(folder: str, _: list[str]) -> list[str]:
        return ["__pycache__", *(left_out if Path(folder) == source else ())]

    shutil.copytree(source, target, ignore=ignored)


def hook_inputs(network: Served) -> list[TensorSpec]:
    """The network's outputs, as the config of `post` has them."""
    outputs = network.signature.outputs
    named = [
        replace(outputs[o.name], name=beside_geometry(o.name, outputs))
        for o in network.reading.outputs
    ]
    return _in_python(named, network.batching)


def _pre_config(network: Served, settings: Settings) -> str:
    signature, batching = network.signature, network.batching
    outputs = _in_python([replace(signature.image, name=PIXELS), *signature.extra_inputs], batching)
    image, geometry = _ours([pbtxt.IMAGE, GEOMETRY_SPEC], batching)
    return pbtxt.python_config(_limit(batching), [image], [*outputs, geometry], settings)


def _post_config(network: Served, settings: Settings) -> str:
    geometry, text = _ours([GEOMETRY_SPEC, pbtxt.JSON], network.batching)
    return pbtxt.python_config(
        _limit(network.batching), [*hook_inputs(network), geometry], [text], settings
    )


def _limit(batching: Batching) -> int:
    """Round a fixed batch, Triton batches nothing, and the dims spell out the batch axis."""
    return 0 if batching.fixed else batching.limit


def _ours(specs: Sequence[TensorSpec], batching: Batching) -> list[TensorSpec]:
    return [replace(spec, dims=(-1, *spec.dims)) if batching.fixed else spec for spec in specs]


def _in_python(specs: Sequence[TensorSpec], batching: Batching) -> list[TensorSpec]:
    """The network's tensors, in a Python model's config."""
    return [replace(pbtxt.as_configured(spec, _limit(batching)), reshape=None) for spec in specs]


def _instances() -> int:
    return min(usable_cores(), _MOST_INSTANCES)
