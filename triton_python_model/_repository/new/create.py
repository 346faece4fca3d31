"""Writing new models. They are drafted, checked, and only then moved into the repository."""

import os
import re
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from triton_python_model._local.fake.monitoring import filtered_log
from triton_python_model._local.repository.folders import CONFIG_FILE, ModelFolder, is_model_folder
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._repository import pbtxt, templates
from triton_python_model._repository.check.findings import Finding
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.dockerfile import (
    DOCKERFILE,
    dockerfile_release,
    extras_for,
    update_dockerfile,
)
from triton_python_model._repository.examples.evidence import Evidence
from triton_python_model._repository.examples.replay import STEM
from triton_python_model._repository.graph_edits import Served
from triton_python_model._repository.guesses import Command
from triton_python_model._repository.layouts import hook_inputs, layout_for
from triton_python_model._repository.new.choosing import SET_ADVICE, Plugin
from triton_python_model._repository.new.configured_network import ConfiguredNetwork
from triton_python_model._repository.new.onnx_network import open_onnx
from triton_python_model._repository.new.plan import Plan, make_plan
from triton_python_model._repository.onnx_file import copy_network
from triton_python_model._repository.photos import PHOTOS
from triton_python_model._repository.releases import release_remarks
from triton_python_model._repository.saving import unwinding_on_termination, write_files
from triton_python_model._repository.settings import CHOSEN, idle
from triton_python_model._repository.templates import PYTEST_FILE, UNFILLED
from triton_python_model._tensors import Shape, Size, object_array
from triton_python_model.backend.config import TensorSpec
from triton_python_model.backend.loading import LABEL_FILE
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.formats import Objects, parse_document
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.formats.fields import Box
from triton_python_model.labels import Labels
from triton_python_model.preprocess import own_function
from triton_python_model.presets.kit import Preset

_PHOTO_SIDE = 320  # Of the first of `PHOTOS`.
# Triton pastes a model's path into a shell command, and a name also goes into URLs.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


def plan_network(
    arguments: Namespace, preset: Plugin[Preset] | None, evidence: Evidence, command: Command
) -> Plan:
    """Open the user's network and plan its models, unless they would overwrite something."""
    directory, config = arguments.directory, arguments.config
    layout = layout_for(arguments.device, arguments.uint8, arguments.name)
    source = ConfiguredNetwork(config, directory, on_gpu=layout.on_gpu) if config else None
    names = layout.names
    if source and source.name_in_place:  # A model of the repository keeps its name.
        refuse_to_overwrite(directory, [names.pre, names.post, names.ensemble], may_add=True)
        layout = replace(layout, names=names._replace(network=source.name_in_place))
    else:
        refuse_to_overwrite(directory, names, may_add=bool(arguments.name))
    return make_plan(
        source or open_onnx(arguments.onnx, evidence),
        layout,
        preset=preset,
        task=arguments.task,
        label_file=arguments.labels,
        chosen=dict(arguments.set),
        evidence=evidence,
        outputs=arguments.output,
        command=command,
    )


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
        write_files(draft, _files(plan))
        if isinstance(plan.source, ConfiguredNetwork):
            plan.source.copy_to(draft / names.network)
        else:
            copy_network(network.file, draft / names.network / "1", network.graph_edits)
        write_examples(draft / names.pre, network)
        write_files(draft / names.pre / "1" / own_function.FOLDER, network.function_files)
        if faults := _faults(draft, plan, directory):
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
            config = pbtxt.network_config(network, on_gpu=plan.layout.on_gpu)
            files[f"{names.network}/{CONFIG_FILE}"] = config
    return files | plan.layout.files(network, plan.post)


def _hook_gets(plan: Plan) -> list[tuple[TensorSpec, Shape]]:
    """Each of the hook's inputs without its batch axis, and its shape in the test run."""
    network, batching, tensors = plan.served, plan.served.batching, []
    for spec, output in zip(hook_inputs(network), network.reading.outputs, strict=True):
        dims, shape = spec.dims[bool(batching.fixed) :], output.shape[bool(batching.limit) :]
        tensors.append((replace(spec, dims=dims or (1,)), shape or (1,)))
    return tensors


def _faults(draft: Path, plan: Plan, directory: Path) -> list[str]:
    names = plan.layout.names
    errors = _draft_errors(draft, directory if plan.source.name_in_place else None)
    if not plan.source.was_tried:
        errors = [error for error in errors if error.model in (names.pre, names.post)]
    if errors or plan.preset is None or not plan.source.was_tried:
        return [str(e) for e in errors if plan.preset or UNFILLED not in e.message]
    try:
        fault = _implausible_boxes(draft / names.ensemble, plan.input_size)
    except InferenceError as error:
        return [f"a request with a photo fails: {error}"]
    return [f"in a photo, {fault}. Its outputs must be decoded differently."] if fault else []


def _implausible_boxes(ensemble: Path, input_size: Size) -> str | None:
    """What is wrong with the boxes that an ensemble finds in the photo, at any confidence."""
    with Runner(ensemble.parent) as runner, filtered_log():
        model = runner.model(ensemble.name)
        image = object_array([PHOTOS[0].read_bytes()], (1, 1) if model.config.batched else (1,))
        answer = model.infer({"image": image}, parameters={"confidence": 0})[JSON_OUTPUT]
    (found,) = parse_document(answer.item())
    xyxy = found.values_of(Box) if isinstance(found, Objects) else None
    if xyxy is None or not len(xyxy):
        return None
    xyxy = xyxy[(xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)] * min(input_size) / _PHOTO_SIDE
    if len(xyxy) < len(found) / 10:
        lost = len(found) - len(xyxy)
        return f"of {len(found)} boxes, {lost} lie outside the picture or are empty"
    if (largest := (xyxy[:, 2:] - xyxy[:, :2]).max()) < 4:
        return f"the largest box is {largest:.1f} pixels"
    return "every box lies in the top left corner" if xyxy.max() < 8 else None


def refuse_to_overwrite(directory: Path, models: Sequence[str], *, may_add: bool) -> None:
    """Check the new models' names. Without `may_add`, the directory must be new or empty."""
    if odd := [name for name in models if not _NAME.fullmatch(name)]:
        raise ConfigError(f"{odd[0]!r} cannot name a model. Use ASCII letters, digits, _, . and -.")
    own_files = {DOCKERFILE.casefold(), PYTEST_FILE}
    if reserved := [name for name in models if name.casefold() in own_files]:
        raise ConfigError(f"{reserved[0]!r} cannot name a model: a repository has such a file.")
    if not os.path.lexists(directory):
        return
    if not directory.is_dir() or (any(directory.iterdir()) and not may_add):
        raise ConfigError(
            f"{directory} exists and is not an empty folder. Choose another, or add to a "
            "repository with --name."
        )
    if (directory / CONFIG_FILE).exists():
        raise ConfigError(f"{directory} is one model. Give the repository that holds it.")
    # Two names that differ only in case are one folder on Windows and macOS.
    existing = {child.name.casefold() for child in directory.iterdir()}
    if taken := [name for name in models if name.casefold() in existing]:
        raise ConfigError(f"{directory / taken[0]} exists. Choose another --name.")


def _draft_errors(draft: Path, existing: Path | None) -> list[Finding]:
    """What `check` finds in the new models. They may need the `existing` repository's too."""
    own = [child.name for child in draft.iterdir() if child.is_dir()]
    for other in filter(is_model_folder, existing.resolve().glob("*")) if existing else ():
        (draft / other.name).symlink_to(other, target_is_directory=True)
    return [f for f in check_repository(draft, only=own) if f.model in own and not f.is_warning]


@contextmanager
def drafting(
    directory: Path, models: Sequence[str], release: str | None, *extras: str
) -> Iterator[Path]:
    """Yield a folder for new models. Unless the block fails, they then move to `directory`.

    `models`, `release` and `extras` are for the Dockerfile.
    """
    # The draft is on the same disk, so that moving it is a rename.
    target = directory.resolve()
    nearest = next(folder for folder in (target, *target.parents) if folder.is_dir())
    with (
        unwinding_on_termination(),  # Triton would take a draft that is left over for a model.
        tempfile.TemporaryDirectory(prefix=".new-", dir=nearest) as scratch,
    ):
        yield Path(scratch)
        target.mkdir(parents=True, exist_ok=True)
        for child in Path(scratch).iterdir():
            if not os.path.lexists(target / child.name):  # Such as an earlier pytest.ini.
                child.rename(target / child.name)
    update_dockerfile(target, models, extras, release)
    if release := release or dockerfile_release(target):
        for name in models:
            for remark in release_remarks(ModelFolder.read(target / name), release):
                print(f"Warning: {remark}", file=sys.stderr)
