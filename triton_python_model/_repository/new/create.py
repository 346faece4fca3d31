"""Writing the models that serve one network."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from triton_python_model._local.fake.monitoring import diverted_log
from triton_python_model._local.repository.folders import CONFIG_FILE
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._repository import templates
from triton_python_model._repository.dockerfile import extras_for
from triton_python_model._repository.examples.evidence import Evidence
from triton_python_model._repository.examples.function import write_files
from triton_python_model._repository.examples.replay import STEM
from triton_python_model._repository.graph_edits import Served
from triton_python_model._repository.guesses import Command
from triton_python_model._repository.layouts.base import Layout
from triton_python_model._repository.layouts.ensemble import hook_inputs
from triton_python_model._repository.network import Source
from triton_python_model._repository.new.choosing import SET_ADVICE
from triton_python_model._repository.new.configured_network import ConfiguredNetwork
from triton_python_model._repository.new.draft import Draft, drafting, refuse_to_overwrite
from triton_python_model._repository.new.onnx_network import open_onnx
from triton_python_model._repository.new.plan import Plan
from triton_python_model._repository.onnx_file import copy_network
from triton_python_model._repository.photos import PHOTOS
from triton_python_model._repository.settings import CHOSEN, idle
from triton_python_model._repository.templates import UNFILLED
from triton_python_model._tensors import Shape, Size, object_array
from triton_python_model.backend.config import TensorSpec
from triton_python_model.backend.loading import LABEL_FILE
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.formats import Objects, parse_document
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.formats.fields import Box
from triton_python_model.labels import Labels
from triton_python_model.preprocess import own_function

_PHOTO_SIDE = 320  # Of the first of `PHOTOS`.


def source_for(
    directory: Path,
    layout: Layout,
    onnx: Path | None,
    config: Path | None,
    evidence: Evidence,
    *,
    may_add: bool,
) -> tuple[Source, Layout]:
    """Open the user's network, if its models have room. One in the repository keeps its name."""
    source = ConfiguredNetwork(config, directory, on_gpu=layout.on_gpu) if config else None
    names, in_place = layout.names, source and source.name_in_place
    if in_place:
        refuse_to_overwrite(directory, [names.pre, names.post, names.ensemble], may_add=True)
        layout = replace(layout, names=names._replace(network=in_place))
    else:
        refuse_to_overwrite(directory, names, may_add=may_add)
    return source or open_onnx(onnx, evidence), layout


def add_network(directory: Path, plan: Plan, release: str | None, command: Command) -> None:
    layout, names, network = plan.layout, plan.layout.names, plan.served
    settings = plan.original.settings
    if unread := [name for name in sorted(idle(settings)) if settings[name].source == CHOSEN]:
        raise ConfigError(
            f"{unread[0]} does nothing with resize={settings['resize'].value}. Leave it out, or "
            "pass --set resize=MODE too."
        )
    models = [*layout.steps, names.ensemble]
    with drafting(directory, models, release, layout.extra, *extras_for(plan.post)) as draft:
        draft.write(_files(plan))
        if isinstance(plan.source, ConfiguredNetwork):
            plan.source.copy_to(draft.path / names.network)
        else:
            copy_network(network.file, draft.path / names.network / "1", network.graph_edits)
        write_examples(draft.path / names.pre, network)
        write_files(draft.path / names.pre / "1" / own_function.FOLDER, network.function_files)
        if faults := _faults(draft, plan):
            headline = f"{plan.source.name} does not fit {plan.post.__name__}:"
            advice = [plan.other_family or SET_ADVICE, *[plan.hook_advice] * bool(plan.preset)]
            raise ConfigError("\n".join([headline, *faults, *advice]))
        command.refuse_guesses(settings, plan.open_question)  # Last, so that its advice works.


def write_examples(folder: Path, network: Served) -> None:
    for number, example in enumerate(network.examples, 1):
        file = folder / f"{STEM}{number}.npy"
        is_chw = network.signature.is_channels_first
        np.save(file, example.planes if is_chw else example.planes.transpose(1, 2, 0))
        shutil.copyfile(example.photo_file, file.with_suffix(example.photo_file.suffix))


def label_lines(labels: Labels) -> str:
    """A blank last line would not be read, so a class without a name gets its index."""
    return "".join(f"{labels.name(index)}\n" for index in range(len(labels)))


def _files(plan: Plan) -> dict[str, str]:
    """The text of every file but the network's weights."""
    names, network = plan.layout.names, plan.served
    files = {f"{names.post}/{name}": text for name, text in plan.plugin.files.items()}
    if plan.preset:
        code = templates.subclass(plan.post)
    else:
        code = templates.model_with_hook(plan.post, plan.result, _hook_gets(plan), plan.input_size)
    files[f"{names.post}/1/model.py"] = code
    if network.reading.classes.names:
        files[f"{names.post}/{LABEL_FILE}"] = label_lines(network.reading.classes)
    if plan.source.was_tried:  # Otherwise it has a config, and the test could not run it.
        files |= templates.tests(names.ensemble, plan.result.task)
        if names.network in plan.layout.steps:
            files[f"{names.network}/{CONFIG_FILE}"] = plan.layout.network_config(network)
    return files | plan.layout.files(network, plan.post)


def _hook_gets(plan: Plan) -> list[tuple[TensorSpec, Shape]]:
    """Each tensor without any batch axis, and its shape in the trial."""
    network, has_batch = plan.served, bool(plan.served.batching.limit)
    return [
        (
            replace(spec, dims=spec.dims[bool(network.batching.fixed) :] or (1,)),
            o.shape[has_batch:] or (1,),
        )
        for spec, o in zip(hook_inputs(network), network.reading.outputs, strict=True)
    ]


def _faults(draft: Draft, plan: Plan) -> list[str]:
    errors, names = draft.errors(with_existing=bool(plan.source.name_in_place)), plan.layout.names
    if not plan.source.was_tried:
        errors = [error for error in errors if error.model in (names.pre, names.post)]
    if errors or plan.preset is None or not plan.source.was_tried:
        return [str(e) for e in errors if plan.preset or UNFILLED not in e.message]
    try:
        fault = _implausible_boxes(draft.path / names.ensemble, plan.input_size)
    except InferenceError as error:
        return [f"a request with a photo fails: {error}"]
    return [f"in a photo, {fault}. That is not how its outputs are to be read."] if fault else []


def _implausible_boxes(ensemble: Path, input_size: Size) -> str | None:
    """What is wrong with the boxes that an ensemble finds in the photo, at any confidence."""
    with Runner(ensemble.parent) as runner, diverted_log(lambda record: None):
        model = runner.model(ensemble.name)
        image = object_array([PHOTOS[0].read_bytes()], (1, 1) if model.config.batched else (1,))
        answer = model.infer({"image": image}, parameters={"confidence": 0})[JSON_OUTPUT]
    (found,) = parse_document(answer.item())
    xyxy = found.values_of(Box) if isinstance(found, Objects) else None
    if xyxy is None or not len(xyxy):
        return None
    xyxy = xyxy[(xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)] * min(input_size) / _PHOTO_SIDE
    if len(xyxy) < len(found) / 10:
        return (
            f"of {len(found)} boxes, {len(found) - len(xyxy)} lie outside the picture or are empty"
        )
    if (largest := (xyxy[:, 2:] - xyxy[:, :2]).max()) < 4:
        return f"the largest box is {largest:.1f} pixels"
    return "every box lies in the top left corner" if xyxy.max() < 8 else None
