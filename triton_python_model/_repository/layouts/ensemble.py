"""The default layout: three models, joined by an ensemble."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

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
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._local.runtime.stages import pre_of
from triton_python_model._repository import pbtxt, templates
from triton_python_model._repository.graph_edits import Served
from triton_python_model._repository.layouts.base import (
    InService,
    Layout,
    Names,
    Renamed,
    copy_folder,
    edits_in,
)
from triton_python_model._repository.network import Batching
from triton_python_model._repository.settings import split_by_class
from triton_python_model.backend.config import (
    GEOMETRY,
    GEOMETRY_SPEC,
    ModelConfig,
    TensorSpec,
    beside_geometry,
)
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.preprocess import PreImageModel
from triton_python_model.preprocess.pixels_output import PIXELS
from triton_python_model.presets.kit import Settings, settings_from
from triton_python_model.task.base import PostModel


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
            cls(names, edits_in(weights) if folder.kind == ONNX else ()),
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
