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
from triton_python_model._repository.settings import CHOSEN, split_by_class
from triton_python_model._text import read_text
from triton_python_model.backend.config import (
    GEOMETRY,
    GEOMETRY_SPEC,
    ModelConfig,
    TensorSpec,
    beside_geometry,
)
from triton_python_model.backend.loading import LABEL_FILE
from triton_python_model.errors import ConfigError
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.labels import Labels
from triton_python_model.preprocess import PreImageModel
from triton_python_model.preprocess.pixels_output import PIXELS
from triton_python_model.presets.kit import Settings, settings_from
from triton_python_model.presets.kit.preset import ALL_METADATA
from triton_python_model.task.base import PostModel, labels_of
from triton_python_model.task.network import BlsNetwork, InProcessNetwork

Configs = Mapping[str, Json]  # By model.
NewNames = Mapping[str, str]  # For each step that a new version copies, the name of the copy.
# The old network's inputs and then its outputs, each with the one that takes its place.
Renamed = Sequence[tuple[TensorSpec, TensorSpec]]
# More rows in a front model's batch save little, and would leave other instances idle.
_LARGEST_FRONT_BATCH = 8


class Names(NamedTuple):
    """The names of the four models that serve a network. In some layouts, several are equal."""

    pre: str = "pre"
    network: str = "infer"
    post: str = "post"
    ensemble: str = "ensemble"

    @classmethod
    def one_model(cls, model: str, network: str) -> Names:
        return cls(model, network, model, model)

    @classmethod
    def of(cls, name: str | None) -> Names:
        return cls() if name is None else cls(f"{name}_pre", f"{name}_infer", f"{name}_post", name)


@dataclass(frozen=True)
class Layout(ABC):
    """How a network and its two Python steps are spread over the models of a repository."""

    names: Names
    edits: Sequence[GraphEdit] = ()

    device: ClassVar[str | None] = None  # The value of `--device` that writes it.
    own_stages: ClassVar[Sequence[type]] = ()  # Classes with settings, besides pre and post.
    extra: ClassVar[str] = ""  # The extra of this library that the server needs.

    @property
    def steps(self) -> list[str]:
        """The layout's models, except the one that callers use."""
        return [name for name in self.names if name != self.names.ensemble]

    @property
    def on_gpu(self) -> bool:
        return self.device == "gpu"

    def fit(self, network: Served) -> Served:
        """Adapt the user's network and its settings to this layout."""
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
    def copy_version(self, now: InService, root: Path, number: int, copies: NewNames) -> Path:
        """Copy what a new version keeps of the old to `root`. Returns its weights' folder."""

    def refit(self, configs: Configs, network: Served, tensors: Renamed, new_batch: bool) -> None:
        """Change the user's configs, by model, as far as the tensors of new weights need."""
        if not (own := configs.get(self.names.network)):  # The network brings its own.
            return
        made = parse_config(pbtxt.network_config(network, on_gpu=self.on_gpu))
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
        """The version folder that holds the weights."""
        return self.network.path / self.weights.relative_to(self.network.path).parts[0]

    @property
    def labels(self) -> Labels:
        return labels_of(self.post)

    @property
    def examples(self) -> list[Path]:
        """The files of its examples: each tensor and its photo."""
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


class Ensemble(Layout):
    """The default: `pre`, the network and `post` are three models, joined by an ensemble."""

    @classmethod
    def find(cls, config: ModelConfig, runner: Runner) -> InService | None:
        """Recognise an ensemble with one task's model and one network, of any backend."""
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
        layout = cls(names, edits_in(weights) if folder.kind == ONNX else ())
        outputs = [made[wire] for wire in wires if wire in made]
        pre = loaded.get(names.pre)
        return InService(layout, pre, loaded[post].instance, folder, weights, outputs)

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

    def copy_version(self, now: InService, root: Path, number: int, copies: NewNames) -> Path:
        """All versions of a model share one config, so each step is copied under another name."""
        (own := root / self.names.ensemble / str(number)).mkdir(parents=True)
        (own / ".gitkeep").touch()  # Without its folder, Triton would not start from a clone.
        steps = steps_of(ModelConfig.from_dict(now.config(self.names.ensemble)))
        for name, version in {s.model: s.version for s in steps if s.model in copies}.items():
            folder = ModelFolder.read(now.repository / name)
            kept = None if name == self.names.network else version or folder.versions[-1]
            others = [str(n) for n in version_numbers(folder.path) if n != kept]
            examples = [file.name for file in now.examples]
            copy_folder(folder.path, root / copies[name], others + examples)
        return root / copies[self.names.network] / now.version_folder.name

    def refit(self, configs: Configs, network: Served, tensors: Renamed, new_batch: bool) -> None:
        super().refit(configs, network, tensors, new_batch)
        if not new_batch and all(was == will for was, will in tensors):
            return

        names = self.names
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
        from_pre = {PIXELS: PIXELS} | extras | geometry
        steps = [
            Step(names.pre, None, {pbtxt.IMAGE.name: pbtxt.IMAGE.name}, from_pre),
            Step(names.network, None, {signature.image.name: PIXELS} | extras, outputs),
            Step(names.post, None, to_post | geometry, {JSON_OUTPUT: JSON_OUTPUT}),
        ]
        return pbtxt.ensemble_config(network.batching.limit, steps)


def hook_inputs(network: Served) -> list[TensorSpec]:
    """The network's outputs, as the config of `post` has them."""
    outputs = network.signature.outputs
    names = [output.name for output in network.reading.outputs]
    named = [replace(outputs[name], name=beside_geometry(name, outputs)) for name in names]
    return _in_python(named, network.batching)


def _pre_config(network: Served, settings: Settings) -> str:
    signature, batching = network.signature, network.batching
    outputs = _in_python([replace(signature.image, name=PIXELS), *signature.extra_inputs], batching)
    image, geometry = _with_batch_axis([pbtxt.IMAGE, GEOMETRY_SPEC], batching)
    outputs.append(geometry)
    return pbtxt.python_config(_limit(batching), settings, inputs=[image], outputs=outputs)


def _post_config(network: Served, settings: Settings) -> str:
    geometry, text = _with_batch_axis([GEOMETRY_SPEC, pbtxt.JSON], network.batching)
    inputs = [*hook_inputs(network), geometry]
    return pbtxt.python_config(_limit(network.batching), settings, inputs=inputs, outputs=[text])


def _limit(batching: Batching) -> int:
    """The Python models' max_batch_size. With a fixed batch it is 0, and dims have that axis."""
    return 0 if batching.fixed else batching.limit


def _with_batch_axis(specs: Sequence[TensorSpec], batching: Batching) -> list[TensorSpec]:
    return [replace(spec, dims=(-1, *spec.dims)) if batching.fixed else spec for spec in specs]


def _in_python(specs: Sequence[TensorSpec], batching: Batching) -> list[TensorSpec]:
    """The network's tensors, in a Python model's config."""
    return [replace(pbtxt.as_configured(spec, _limit(batching)), reshape=None) for spec in specs]


class OneModel(Layout):
    """`pre`, `post` and the ensemble are one model, with one config."""

    def fit(self, network: Served) -> Served:
        network = super().fit(network)
        signature = network.signature
        # The ensemble's `pre` has these in its dims.
        stated: dict[str, object] = {"layout": "chw" if signature.is_channels_first else "hwc"}
        stated |= {} if -1 in signature.size else {"size": signature.size}
        settings = settings_from("the network's input", **stated) | network.settings
        return replace(network, settings=settings)

    def files(self, network: Served, post: type[PostModel]) -> dict[str, str]:
        split_by_class(network.settings, PreImageModel, *self.own_stages, post)  # Finds typos.
        limit = network.batching.limit
        scheduling = pbtxt.DYNAMIC_BATCHING if self.on_gpu else ""
        config = pbtxt.python_config(limit, network.settings, self.device, scheduling)
        return {f"{self.names.ensemble}/{CONFIG_FILE}": config}

    def _with_network(self, settings: Settings, **values: object) -> Settings:
        """Add the settings that say where the network is, and what it takes and returns."""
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
        layout = cls(Names.one_model(model.config.name, model.config.name), edits_in(weights))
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
        return network.with_note(note, settings=settings)

    def copy_version(self, now: InService, root: Path, number: int, copies: NewNames) -> Path:
        weights = [now.weights.name, *external_files(now.weights), RECORD]
        return self._copy_own_version(now, root, number, *weights)

    def refit(self, configs: Configs, network: Served, tensors: Renamed, new_batch: bool) -> None:
        """There is nothing to change: this layout's config names none of the network's tensors."""


class FrontModel(OneModel):
    """`--device gpu`: the network is a model of its own, which gets whole batches through BLS."""

    device, own_stages = "gpu", (BlsNetwork,)

    @classmethod
    def find(cls, model: LocalModel, stage: BlsNetwork) -> InService:
        folder = ModelFolder.read(model.folder.with_name(stage.bls_network))
        weights = folder.model_file(max(folder.versions, default=1))
        edits = edits_in(weights) if folder.kind == ONNX else ()
        layout = cls(Names.one_model(model.config.name, stage.bls_network), edits)
        return InService(layout, model, model.instance, folder, weights, stage.output_names)

    def fit(self, network: Served) -> Served:
        network = super().fit(network)
        signature, batching = network.signature, network.batching
        if batching.is_free and batching.limit > _LARGEST_FRONT_BATCH:
            batching = replace(batching, limit=_LARGEST_FRONT_BATCH, reason="Triton joins them")

        def as_called(specs: Sequence[TensorSpec]) -> str | list[str]:
            """The tensors as a BLS call sees them. A config gives a scalar the dims [1]."""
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
        return network.with_note(note, settings=settings, batching=batching)

    def copy_version(self, now: InService, root: Path, number: int, copies: NewNames) -> Path:
        self._copy_own_version(now, root, number)
        copy = root / copies[self.names.network]
        copy_folder(now.network.path, copy, list(map(str, version_numbers(now.network.path))))
        return copy / now.version_folder.name


def _as_list(items: list[str]) -> str | list[str]:
    """Use JSON if a name could not be written in a comma-separated list."""
    return items if re.fullmatch(r"[\w./:-]*", "".join(items)) else json.dumps(items)


def layout_for(device: str | None, uint8: bool, name: str | None) -> Layout:
    """The layout that these flags of `new` ask for."""
    names, edits = Names.of(name), [UINT8] * uint8
    if device == "cpu":
        return InProcess(Names.one_model(names.ensemble, names.ensemble), edits)
    if device == "gpu":
        return FrontModel(Names.one_model(names.ensemble, names.network), EDITS)
    return Ensemble(names, edits)


def in_service(name: str, runner: Runner) -> InService | None:
    """What a model serves, if it has one of the layouts. This loads its Python steps."""
    folder = ModelFolder.read(runner.path / name)
    if folder.kind == ENSEMBLE:
        return Ensemble.find(folder.model_config, runner)
    model = runner.model(name)
    for stage in stages_of(model):
        if isinstance(stage, InProcessNetwork):
            return InProcess.find(model, stage)
        if isinstance(stage, BlsNetwork):
            return FrontModel.find(model, stage)
    return None
