"""What `check` finds in one model: first in its files, and then once it has loaded."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from triton_python_model._local.repository.folders import (
    CONFIG_FILE,
    ONNX,
    PYTHON,
    ModelFolder,
    has_byte_order_mark,
    python_files,
)
from triton_python_model._local.repository.rules import THREADS
from triton_python_model._local.runtime.local_model import LocalModel, explain
from triton_python_model._local.runtime.python_model import PythonModel
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._local.runtime.stages import pre_of, stages_of
from triton_python_model._repository.examples.replay import examples_of, replay_faults
from triton_python_model._repository.examples.solver import SOLVED
from triton_python_model._repository.label_files import suspicious_line
from triton_python_model._repository.layouts import InService, in_service
from triton_python_model._repository.onnx_file import RECORD, names_in, stated_names
from triton_python_model._repository.templates import UNFILLED, hook_stub
from triton_python_model._repository.versions import RETIRED, names_kept, own_files, shared_files
from triton_python_model._tensors import Array, numpy_type, object_array
from triton_python_model._text import pointer_fault, read_text
from triton_python_model.backend.model import Model, unread_keys_of
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.labels import Labels
from triton_python_model.parameters import declarations, fold
from triton_python_model.pipeline import Pipeline
from triton_python_model.presets.kit import ASSUMED
from triton_python_model.task.base import PostModel, labels_of, result_class


@dataclass(frozen=True)
class Finding:
    model: str
    message: str
    is_warning: bool = False
    is_note: bool = False  # A note says what could not be checked, and is not a fault.

    @property
    def level(self) -> str:
        return "note" if self.is_note else "warning" if self.is_warning else "error"

    def __str__(self) -> str:
        return f"{self.level}: {self.model}: {self.message}"


ENVIRONMENT = "EXECUTION_ENV_PATH"
TO_RETIRE = "`triton-model update --to-version N`, for the version in service, moves it aside."
_MODEL_DIRECTORY = "$$TRITON_MODEL_DIRECTORY"


def text_faults(folder: Path) -> Iterator[str]:
    """Yield syntax errors, even in files that are imported late, and byte order marks."""
    for file in sorted(python_files(folder)):
        try:
            compile(file.read_bytes(), file, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            yield explain(error, folder.parent)
    if has_byte_order_mark(folder / CONFIG_FILE):
        yield f"Triton cannot read {CONFIG_FILE}'s byte order mark. Save it as plain UTF-8."


def own_environment(folder: ModelFolder) -> str:
    """The config's path to the Python environment that the model runs in, if it has its own."""
    parameter = folder.config["parameters"].get(ENVIRONMENT)
    return str(parameter["string_value"]) if parameter and folder.kind == PYTHON else ""


def environment_findings(folder: ModelFolder) -> Iterator[Finding]:
    if not (text := own_environment(folder)):
        return
    name, shown = folder.path.name, f"{ENVIRONMENT}, {text},"
    path = Path(text.replace(_MODEL_DIRECTORY, str(folder.path)))
    if _MODEL_DIRECTORY not in text:
        if not (path.is_absolute() and path.exists()):
            yield Finding(name, f"{shown} is not here. Make sure the server has it.", True)
    elif not path.exists():
        yield Finding(name, f"{shown} is missing. Put the environment there.")
    elif path.is_dir() and not (path / "bin" / "activate").is_file():
        yield Finding(name, f"{shown} has no bin/activate. Give an environment or its archive.")
    elif fault := pointer_fault(path, shown):
        yield Finding(name, fault)


def pointer_warnings(folder: ModelFolder) -> Iterator[Finding]:
    """Warn of Git LFS pointers beside the model's own file, which `folder_faults` checks."""
    for version in folder.versions:
        for file in sorted((folder.path / str(version)).rglob("*")):
            shown = file.relative_to(folder.path.parent)
            if file != folder.model_file(version) and (fault := pointer_fault(file, shown)):
                yield Finding(folder.path.name, fault, is_warning=True)


def version_findings(model: Path) -> Iterator[Finding]:
    """Warn of files whose edits would have no effect, and of files that no version needs."""
    unmoved = {file for _, _, file in shared_files(model)}
    for _, served, name in own_files(model):
        if (file := model / name).exists():
            message = f"its {name} is not in service, so an edit does nothing. Edit {served}"
            advice = TO_RETIRE if file in unmoved else "Delete the other."
            yield Finding(model.name, f"{message}. {advice}", is_warning=file in unmoved)
    kept = names_kept(model)
    for path in sorted(model.glob(f"{RETIRED}/*")):
        if path.name not in kept:
            message = f"no version uses {RETIRED}/{path.name}. It can be deleted."
            yield Finding(model.name, message, is_warning=True)


def loaded_faults(model: LocalModel, others: Mapping[str, LocalModel]) -> Iterator[Finding]:
    name = model.config.name
    code = "".join(f.read_text("utf-8", "replace") for f in model.folder.rglob("*.py"))
    instance = model.instance
    if isinstance(model, PythonModel) and pre_of(model):
        yield from (Finding(name, fault) for fault in replay_faults(model))
    if isinstance(instance, PostModel) and _has_stub(instance, code):
        advice = "Fill it in or, if it is right as it is, delete that line."
        yield Finding(name, f'its hook is still as `new` wrote it, at "{UNFILLED}". {advice}')
    # A model's own code may read any parameter, and the client reads a bare classifier's top_k.
    own, declared = _declared(model), {other: _declared(others[other]) for other in others}
    unread = unread_keys_of(instance) if isinstance(instance, Model) else []
    for key in model.config.parameters:
        owners = [other for other, keys in declared.items() if fold(key) in keys]
        is_read = key in code or (key == "top_k" and not isinstance(instance, Model))
        is_read |= key == THREADS and model.config.raw["backend"] == ONNX
        if owners and fold(key) not in own and not is_read:
            advice = f"Move it to {' or '.join(owners)}."
            yield Finding(name, f"the parameter {key!r} does nothing here. {advice}")
        elif key in unread:
            yield Finding(name, f"nothing here reads the parameter {key!r}.", is_warning=True)


def class_name_findings(model: LocalModel, runner: Runner) -> Iterator[Finding]:
    """Warn of label lines that are not plain names, or that contradict the network's file."""
    labels = labels_of(model.instance) if isinstance(model.instance, PostModel) else Labels()
    if number := suspicious_line(labels.names):
        message = (
            f"{labels.source}, line {number}: answers would have {labels.names[number - 1]!r} as "
            f"the name of class {number - 1}. Unless it is, write only a name on each line, in the "
            "network's order."
        )
        yield Finding(model.config.name, message, is_warning=True)
    try:
        runner.with_inner_models(model.config.name)
    except ConfigError:  # A front model's network has its own finding.
        return
    if now := in_service(model.config.name, runner):
        yield from _swap_findings(model.config.name, now)


def assumption_notes(model: LocalModel) -> Iterator[Finding]:
    config = model.config
    if config.raw["backend"] == ONNX and THREADS not in config.parameters:
        message = f"without a GPU, its idle threads spin in NVIDIA's container. Set {THREADS} to 1."
        yield Finding(config.name, message, is_note=True)
    if pre_of(model) and (model.folder / CONFIG_FILE).exists():
        text = read_text(model.folder / CONFIG_FILE)
        # If `new` solved the examples, a setting that is still marked is one that they leave open.
        is_proved = examples_of(model) and SOLVED not in text
        if not is_proved and (names := re.findall(rf'key: "(\w+)".*# {ASSUMED}$', text, re.M)):
            message = f"nothing has verified {', '.join(names)}. `new --from-command` can do so."
            yield Finding(config.name, message, is_note=True)


def _has_stub(post: PostModel, code: str) -> bool:
    """Whether the hook is unfilled. Earlier releases wrote its lines in another order."""
    return set(hook_stub(result_class(type(post))).splitlines()) <= set(code.splitlines())


def _declared(model: LocalModel) -> set[str]:
    declared = (declarations(type(stage), model.config.parameters) for stage in stages_of(model))
    return {fold(key) for keys in declared for key in keys}


def warm_up_faults(model: LocalModel) -> Iterator[str]:
    """Send its `model_warmup` as Triton would. If that fails there, the server may crash."""
    is_ours = isinstance(model.instance, Model)
    advice = "Remove it" + ", and set the parameter warm_up_at_load to true" * is_ours
    for sample in model.config.raw["model_warmup"]:
        try:
            if model.instance is None or isinstance(model.instance, Pipeline):
                raise ValueError(
                    "neither an ensemble nor a pipeline can run before the server does"
                )
            arrays = {n: _array(entry, model.folder) for n, entry in sample["inputs"].items()}
            model.infer({n: a[None] if model.config.batched else a for n, a in arrays.items()})
        except (InferenceError, OSError, ValueError) as error:
            yield f"the model_warmup {sample['name']!r} would stop the load: {error}. {advice}."


def _array(entry: Mapping[str, Any], folder: Path) -> Array:
    shape, is_text = tuple(entry["dims"]), entry["data_type"] == "TYPE_STRING"
    count, name = math.prod(shape), entry.get("input_data_file")
    # Without a file it is zeros: random data would be no more of an image or a geometry.
    data = (folder / "warmup" / name).read_bytes() if name else None
    if not is_text:
        dtype = numpy_type(entry["data_type"])
        values = np.zeros(count, dtype) if data is None else np.frombuffer(data, dtype, count)
        return values.reshape(shape)
    if data is None:
        return object_array([b""] * count, shape)
    items = []
    for _ in range(count):
        end = 4 + int.from_bytes(data[:4], "little")
        if end > len(data):
            raise ValueError(
                f"{name} must have each file's length before it, as 4 bytes, low first"
            )
        items.append(data[4:end])
        data = data[end:]
    return object_array(items, shape)


def _swap_findings(model: str, now: InService) -> Iterator[Finding]:
    """Warn if the weights were replaced by a file whose class names differ from the label file."""
    weights, labels = now.weights, now.labels.names
    parameters = now.network.model_config.parameters  # They may have the old weights' names.
    stated = stated_names(weights)
    has_record = weights.with_name(RECORD).exists()
    recorded = stated_names(weights, as_recorded=True) if has_record else names_in(parameters)
    gains_a_background = len(labels) > len(stated) and labels[0] == "background"
    pairs = enumerate(zip(stated, labels[gains_a_background:], strict=False))
    wrong = [(at, name, label) for at, (name, label) in pairs if name not in ("", label)]
    if wrong and recorded != stated:
        at, name, label = wrong[0]
        # With no record, names that merely differ may be the user's own for the same classes.
        is_certain = bool(recorded) or any(name in labels for _, name, _ in wrong)
        message = (
            f"{weights.name} calls class {at} {name!r}, but answers would call it {label!r}. "
            "Put new weights in with `triton-model update`, or fix the label file."
        )
        yield Finding(model, message, is_warning=not is_certain)
