"""The faults of a model that loads and answers, but cannot be what its owner meant."""

import re
from collections.abc import Iterator, Mapping

from triton_python_model._local.repository.ensembles import steps_of
from triton_python_model._local.repository.folders import CONFIG_FILE, ONNX
from triton_python_model._local.repository.rules import THREADS
from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.python_model import PythonModel
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._local.runtime.stages import pre_of, stages_of, weights_of
from triton_python_model._text import read_text
from triton_python_model._tools.check.files import Finding
from triton_python_model._tools.check.weights import swap_findings
from triton_python_model._tools.examples import replay_faults
from triton_python_model._tools.stubs import UNFILLED, hook_stub
from triton_python_model.backend.model import Model
from triton_python_model.parameters import declarations, fold
from triton_python_model.presets.kit import ASSUMED
from triton_python_model.task.base import PostModel, labels_of, result_class


def loaded_faults(model: LocalModel, others: Mapping[str, LocalModel]) -> Iterator[str]:
    code = "".join(f.read_text("utf-8", "replace") for f in model.folder.rglob("*.py"))
    instance = model.instance
    if isinstance(model, PythonModel) and pre_of(model):
        yield from replay_faults(model)
    if isinstance(instance, PostModel) and _has_stub(instance, code):
        yield (
            f'its hook is still as `new` wrote it, at "{UNFILLED}". Fill it in or, if it is right '
            "as it is, delete that line."
        )
    # A model's own code may read any parameter, and the client reads a bare classifier's top_k.
    own, declared = _declared(model), {name: _declared(other) for name, other in others.items()}
    for key in model.config.parameters:
        owners = [name for name, keys in declared.items() if fold(key) in keys]
        is_read = key in code or (key == "top_k" and not isinstance(instance, Model))
        is_read |= key == THREADS and model.config.raw["backend"] == ONNX
        if owners and fold(key) not in own and not is_read:
            yield f"the parameter {key!r} does nothing here. Move it to {' or '.join(owners)}."


def class_name_findings(model: LocalModel, runner: Runner) -> Iterator[Finding]:
    """For an ensemble or a model that has one network and one set of names."""
    parts = [runner.model(step.model, step.version) for step in steps_of(model.config)] or [model]
    posts = [part.instance for part in parts if isinstance(part.instance, PostModel)]
    files = [(file, part) for part in parts if (file := weights_of(part))]
    if len(posts) == len(files) == 1:
        (file, network), names = files[0], labels_of(posts[0]).names
        yield from swap_findings(model.config.name, file, names, network.config.parameters)


def assumption_notes(model: LocalModel) -> Iterator[Finding]:
    config = model.config
    if config.raw["backend"] == ONNX and THREADS not in config.parameters:
        message = f"without a GPU, its idle threads spin in NVIDIA's container. Set {THREADS} to 1."
        yield Finding(config.name, message, is_note=True)
    if pre_of(model) and (model.folder / CONFIG_FILE).exists():
        text = read_text(model.folder / CONFIG_FILE)
        if names := re.findall(rf'key: "(\w+)".*# {ASSUMED}$', text, re.MULTILINE):
            message = f"nothing has proved {', '.join(names)}. `new --example` would."
            yield Finding(config.name, message, is_note=True)


def _has_stub(post: PostModel, code: str) -> bool:
    """Earlier releases wrote the same lines in another order."""
    return set(hook_stub(result_class(type(post))).splitlines()) <= set(code.splitlines())


def _declared(model: LocalModel) -> set[str]:
    configured = model.config.parameters
    return {
        fold(key) for stage in stages_of(model) for key in declarations(type(stage), configured)
    }
