"""Writing new models. They are drafted, checked, and only then moved into the repository."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from triton_python_model._local.fake.monitoring import diverted_log
from triton_python_model._local.repository.folders import CONFIG_FILE, ModelFolder, is_model_folder
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._repository import templates
from triton_python_model._repository.check.findings import Finding
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.dockerfile import (
    DOCKERFILE,
    dockerfile_release,
    extras_for,
    update_dockerfile,
)
from triton_python_model._repository.examples.evidence import Evidence
from triton_python_model._repository.examples.function import write_files
from triton_python_model._repository.examples.replay import STEM
from triton_python_model._repository.graph_edits import Served
from triton_python_model._repository.guesses import Command
from triton_python_model._repository.layouts import Layout, hook_inputs
from triton_python_model._repository.network import Source, as_tensors, texts_of
from triton_python_model._repository.new.choosing import SET_ADVICE, Plugin, choose_assembly
from triton_python_model._repository.new.configured_network import ConfiguredNetwork
from triton_python_model._repository.new.onnx_network import open_onnx
from triton_python_model._repository.new.plan import Plan, settings_lines
from triton_python_model._repository.onnx_file import copy_network
from triton_python_model._repository.pbtxt import bare_network_config, pipeline_config
from triton_python_model._repository.photos import PHOTOS
from triton_python_model._repository.releases import release_remarks
from triton_python_model._repository.saving import unwinding_on_termination
from triton_python_model._repository.settings import CHOSEN, idle, split_by_class
from triton_python_model._repository.templates import PYTEST_FILE, UNFILLED
from triton_python_model._tensors import Shape, Size, object_array
from triton_python_model._text import read_text
from triton_python_model.backend.config import ModelConfig, TensorSpec
from triton_python_model.backend.loading import LABEL_FILE
from triton_python_model.backend.onnx_session import describe_network, open_session
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.formats import Objects, parse_document
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.formats.fields import Box
from triton_python_model.labels import Labels
from triton_python_model.parameters import declarations
from triton_python_model.preprocess import own_function
from triton_python_model.presets.kit import Network, Parts, Preset, Settings, settings_from

_PHOTO_SIDE = 320  # Of the first of `PHOTOS`.
# Triton pastes a model's path into a shell command, and a name also goes into URLs.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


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


def _faults(draft: "Draft", plan: Plan) -> list[str]:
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


def refuse_to_overwrite(directory: Path, models: Sequence[str], *, may_add: bool) -> None:
    """Without `may_add`, the directory must be new or empty."""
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


class Draft:
    def __init__(self, path: Path, repository: Path) -> None:
        self.path, self._repository = path, repository

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text, encoding="utf-8")

    def errors(self, *, with_existing: bool = False) -> list[Finding]:
        """What `check` finds in the new models. They may need the repository's own beside them."""
        own = [child.name for child in self.path.iterdir() if child.is_dir()]
        others = filter(is_model_folder, self._repository.glob("*")) if with_existing else ()
        for other in others:
            (self.path / other.name).symlink_to(other, target_is_directory=True)
        findings = check_repository(self.path, only=own)
        return [f for f in findings if f.model in own and not f.is_warning]


@contextmanager
def drafting(
    directory: Path, models: Sequence[str], release: str | None, *extras: str
) -> Iterator[Draft]:
    """If the block fails, nothing is written. All but `directory` are for the Dockerfile."""
    # The draft is on the same disk, so that moving it is a rename.
    target = directory.resolve()
    nearest = next(folder for folder in (target, *target.parents) if folder.is_dir())
    with (
        unwinding_on_termination(),  # Triton would take a draft that is left over for a model.
        tempfile.TemporaryDirectory(prefix=".new-", dir=nearest) as scratch,
    ):
        yield Draft(Path(scratch), target)
        target.mkdir(parents=True, exist_ok=True)
        for child in Path(scratch).iterdir():
            if not os.path.lexists(target / child.name):  # Such as an earlier pytest.ini.
                child.rename(target / child.name)
    update_dockerfile(target, models, extras, release)
    if release := release or dockerfile_release(target):
        for name in models:
            for remark in release_remarks(ModelFolder.read(target / name), release):
                print(f"Warning: {remark}", file=sys.stderr)


def add_pipeline(
    directory: Path,
    name: str | None,
    preset: Plugin[Preset] | None,
    *,
    files: Sequence[Path],
    labels: Path | None,
    given: Settings,
    device: str | None,
    release: str | None,
    command: Command,
) -> tuple[str, list[str]]:
    """Gives its name, and the lines to print. With no `preset`, the files must be recognised."""
    if not files and not directory.is_dir():
        raise ConfigError(
            f"there is no repository {directory}. Add its networks first, with --name."
        )
    networks, chosen = described_files(files), texts_of(given)
    parts = parts_of(directory, networks, chosen, labels)
    preset, assembly = choose_assembly(parts, preset)

    may_add, name = name is not None or not files, name or assembly.name
    models = {key: f"{name}_{key}" for key in assembly.networks}
    refuse_to_overwrite(directory, [name, *models.values()], may_add=may_add)
    settings = settings_from("--onnx", **models) | assembly.settings
    if device and "fixed_shapes" in declarations(preset.offered.model):
        settings |= settings_from("--device gpu", fixed_shapes=True)
    settings |= given
    (declared,) = split_by_class(settings, preset.offered.model)
    command.refuse_guesses(settings, None)
    own_files = {
        CONFIG_FILE: pipeline_config(declared, device),
        "1/model.py": templates.subclass(preset.offered.model),
        **assembly.files,
        **preset.files,
    }
    with drafting(directory, [*models.values(), name], release, assembly.extra) as draft:
        draft.write({f"{name}/{file}": text for file, text in own_files.items()})
        draft.write(templates.tests(name))
        for key, file in assembly.networks.items():
            config = bare_network_config(networks[file], on_gpu=bool(device))
            draft.write({f"{models[key]}/{CONFIG_FILE}": config})
            copy_network(Path(file), draft.path / models[key] / "1")
        if errors := draft.errors(with_existing=True):
            raise ConfigError("\n".join([f"{name} would not work:", *map(str, errors)]))
    return name, [f"{name} {assembly.summary}", *settings_lines(settings), *preset.remarks(name)]


def described_files(files: Sequence[Path]) -> dict[str, ModelConfig]:
    return {str(file): describe_network(open_session(file, optimize=False)) for file in files}


def parts_of(
    directory: Path,
    files: Mapping[str, ModelConfig],
    chosen: Mapping[str, str],
    labels: Path | None,
) -> Parts:
    networks = {
        file: Network(
            inputs=as_tensors(config.inputs.values()),
            outputs=list(as_tensors(config.outputs.values()).values()),
            metadata=config.parameters,
        )
        for file, config in files.items()
    }
    existing = {}
    for path in filter(is_model_folder, directory.glob("*")):
        with suppress(ConfigError):  # If the pipeline needs it, the draft's check says so.
            existing[path.name] = ModelFolder.read(path).config
    text = read_text(labels) if labels else None
    return Parts(networks=networks, models=existing, chosen=chosen, labels=text)
