"""The faults of a model that loads and answers, but cannot be what its owner meant."""

import re
from collections.abc import Iterator, Mapping

from triton_python_model._local.repository.folders import CONFIG_FILE
from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.python_model import PythonModel
from triton_python_model._local.runtime.stages import pre_of, stages_of
from triton_python_model._text import read_text
from triton_python_model._tools.check.files import Finding
from triton_python_model._tools.examples import replay_faults
from triton_python_model._tools.stubs import UNFILLED, hook_stub
from triton_python_model.backend.model import Model
from triton_python_model.parameters import declarations, fold
from triton_python_model.presets.kit import ASSUMED
from triton_python_model.task.base import PostModel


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
    for key in model.config.parameters:
        owners = [name for name, other in others.items() if fold(key) in _declared(other)]
        is_read = key in code or (key == "top_k" and not isinstance(instance, Model))
        if owners and fold(key) not in _declared(model) and not is_read:
            yield f"the parameter {key!r} does nothing here. Move it to {' or '.join(owners)}."


def assumption_notes(model: LocalModel) -> Iterator[Finding]:
    if pre_of(model) and (model.folder / CONFIG_FILE).exists():
        config = read_text(model.folder / CONFIG_FILE)
        if names := re.findall(rf'key: "(\w+)".*# {ASSUMED}$', config, re.MULTILINE):
            message = f"nothing has proved {', '.join(names)}. `new --example` would."
            yield Finding(model.config.name, message, is_note=True)


def _has_stub(post: PostModel, code: str) -> bool:
    """Earlier releases wrote the same lines in another order."""
    return set(hook_stub(type(post), post._result_type).splitlines()) <= set(code.splitlines())


def _declared(model: LocalModel) -> set[str]:
    configured = model.config.parameters
    return {
        fold(key) for stage in stages_of(model) for key in declarations(type(stage), configured)
    }
