"""The default layout: `pre`, the network and `post` are three models, joined by an ensemble."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from triton_python_model._local.repository import pbtxt
from triton_python_model._local.repository.config import Json, parse_config
from triton_python_model._local.repository.ensembles import Step, steps_of
from triton_python_model._local.repository.folders import CONFIG_FILE, ModelFolder, version_numbers
from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._local.runtime.stages import pre_of, weights_of
from triton_python_model._repository import templates
from triton_python_model._repository.configs import (
    IMAGE,
    JSON,
    as_configured,
    network_config,
    python_config,
)
from triton_python_model._repository.layouts.base import (
    InService,
    Layout,
    Names,
    Renamed,
    copy_folder,
    edits_in,
)
from triton_python_model._repository.layouts.edits import UINT8, Served
from triton_python_model._repository.network import Batching
from triton_python_model._repository.onnx_copy import MODEL_FILE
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
from triton_python_model.presets.kit.preset import ALL_METADATA
from triton_python_model.task.base import PostModel


class Ensemble(Layout):
    @classmethod
    def find(cls, model: LocalModel, runner: Runner) -> InService | None:
        """If the model is an ensemble with one ONNX network and one task's model."""
        steps = {step.model: step for step in steps_of(model.config)}
        loaded = {name: runner.model(name, step.version) for name, step in steps.items()}
        pres = [name for name in steps if pre_of(loaded[name])]
        posts = [name for name in steps if isinstance(loaded[name].instance, PostModel)]
        files = {name: file for name in steps if (file := weights_of(loaded[name]))}
        if not len(posts) == len(files) == 1:
            return None
        (post,), ((network, weights),) = posts, files.items()
        names = Names(pres[0] if len(pres) == 1 else "", network, post, model.config.name)
        made = {wire: output for output, wire in steps[network].outputs.items()}
        wires = map(steps[post].inputs.get, loaded[post].instance.input_names)
        return InService(
            cls(names, edits_in(weights)),
            loaded.get(names.pre),
            loaded[post].instance,
            loaded[network],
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
        (root / self.names.ensemble / str(number)).mkdir(parents=True)
        steps = steps_of(ModelConfig.from_dict(now.config(self.names.ensemble)))
        for name, version in {s.model: s.version for s in steps if s.model in copies}.items():
            folder = ModelFolder.read(now.repository / name)
            kept = None if name == self.names.network else version or folder.versions[-1]
            others = [str(n) for n in version_numbers(folder.path) if n != kept]
            copy_folder(
                folder.path, root / copies[name], [*others, *(f.name for f in now.examples)]
            )
        return root / copies[self.names.network] / now.weights.parent.name

    def refit(
        self, configs: Mapping[str, Json], network: Served, tensors: Renamed, new_batch: bool
    ) -> None:
        names, own = self.names, configs[self.names.network]
        made = parse_config(network_config(network.signature, network.reading, network.batching))
        own["default_model_filename"] = own["default_model_filename"] and MODEL_FILE
        for key in (ALL_METADATA, UINT8.key):  # These describe the file.
            own["parameters"].pop(key, None)
            own["parameters"] |= {k: value for k, value in made["parameters"].items() if k == key}
        if not new_batch and all(was == will for was, will in tensors):
            return
        own |= {key: made[key] for key in ("input", "output", "model_warmup")}
        if new_batch:
            own["max_batch_size"] = made["max_batch_size"]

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
            Step(names.pre, None, {IMAGE.name: IMAGE.name}, {PIXELS: PIXELS} | extras | geometry),
            Step(names.network, None, {signature.image.name: PIXELS} | extras, outputs),
            Step(names.post, None, to_post | geometry, {JSON_OUTPUT: JSON_OUTPUT}),
        ]
        limit, scheduling = network.batching.limit, pbtxt.scheduling(steps)
        return pbtxt.model_config('platform: "ensemble"', limit, [IMAGE], [JSON], scheduling)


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
    image, geometry = _ours([IMAGE, GEOMETRY_SPEC], batching)
    return python_config(_limit(batching), [image], [*outputs, geometry], settings)


def _post_config(network: Served, settings: Settings) -> str:
    geometry, text = _ours([GEOMETRY_SPEC, JSON], network.batching)
    return python_config(
        _limit(network.batching), [*hook_inputs(network), geometry], [text], settings
    )


def _limit(batching: Batching) -> int:
    """Round a fixed batch, Triton batches nothing, and the dims spell out the batch axis."""
    return 0 if batching.fixed else batching.limit


def _ours(specs: Sequence[TensorSpec], batching: Batching) -> list[TensorSpec]:
    return [replace(spec, dims=(-1, *spec.dims)) if batching.fixed else spec for spec in specs]


def _in_python(specs: Sequence[TensorSpec], batching: Batching) -> list[TensorSpec]:
    """The network's tensors, in a Python model's config."""
    return [replace(as_configured(spec, _limit(batching)), reshape=None) for spec in specs]
