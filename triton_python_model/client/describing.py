"""Asking a model what it is, and refusing the request parameters that it would ignore."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from PIL import Image

from triton_python_model._local.repository.ensembles import running_order
from triton_python_model.backend.config import ModelConfig
from triton_python_model.backend.describing import DESCRIBE, UNKNOWN, description_in, joined
from triton_python_model.backend.triton import CALLERS, DEAD_PROCESS
from triton_python_model.backend.unread import ANY_NAME, resembled
from triton_python_model.client.inputs import image_requests
from triton_python_model.client.predictor import Transport
from triton_python_model.errors import InferenceError, TritonModelError, describe
from triton_python_model.formats.base import Json
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.parameters import fold

Connect = Callable[[str], Transport]  # To another model of the same server, by its name.

_NETWORKS = ("onnxruntime", "tensorrt", "pytorch", "tensorflow", "openvino", "dali")


def takes_an_image(config: ModelConfig) -> bool:
    """Whether a model takes one image. A server may have text models, which must not get one."""
    specs = [spec for spec in config.inputs.values() if not spec.optional]
    if len(specs) != 1 or (specs[0].name != "image" and JSON_OUTPUT not in config.outputs):
        return False
    (spec,) = specs
    return spec.data_type == "TYPE_STRING" or (
        spec.data_type == "TYPE_UINT8" and len(spec.dims) > 2
    )


def description_of(
    model: Transport, connect: Connect, headers: Mapping[str, Any] | None = None
) -> Json:
    """Ask a model that takes an image to describe itself. Raises InferenceError if it fails."""

    def ask(target: Transport, name: str) -> Json:
        (tensors,) = image_requests(_any_image(), target.config)
        outputs = [JSON_OUTPUT] if JSON_OUTPUT in target.config.outputs else []
        answer = target.infer(
            tensors, outputs=outputs, parameters={DESCRIBE: name}, headers=headers
        )
        return description_in(answer)

    # An ensemble passes on only what its last step says, so its first is asked directly.
    *others, (name, last) = _steps_within(model, connect)
    try:
        described = ask(model, name)
    except InferenceError as error:
        if error.code != "INVALID_ARG":  # A model that rejects the image is still alive.
            raise
        described = UNKNOWN
    parts: list[Json] = [{"reads": ["top_k"] * (JSON_OUTPUT not in model.config.outputs)}]
    for index, (name, step) in enumerate(others):
        part: Json = {} if _backend(step) in _NETWORKS else UNKNOWN
        if part and step and not index:
            try:
                part = {k: v for k, v in ask(step, name).items() if k in ("parameters", "reads")}
            except TritonModelError as error:  # It may not take a picture by itself.
                if DEAD_PROCESS.search(str(error)):
                    raise
        parts.append(part)
    if _backend(last) != "python":  # If Triton hides its config, it may be an ensemble.
        described = described | ({"reads": []} if _backend(last) in _NETWORKS else UNKNOWN)
    return joined([*parts, described])


def parameter_fault(names: Iterable[str], description: Json) -> str | None:
    """Return an error message for the first of these names that the model would ignore."""
    known = [*description["parameters"], *description["reads"]]
    starts = tuple(fold(name[:-1]) for name in known if name.endswith(ANY_NAME))
    exact = {DESCRIBE, CALLERS, *map(fold, known)}
    for name in names:
        if fold(name) not in exact and not fold(name).startswith(starts):
            meant = resembled(name, known)
            return (
                f"the model would ignore the parameter {describe(name)}. "
                + (f"Did you mean {meant!r}? " if meant else "")
                + f"A request can set {', '.join(sorted(set(known))) or 'nothing'}. Any other "
                "setting belongs in config.pbtxt."
            )
    return None


def best_description(
    model: Transport, connect: Connect, headers: Mapping[str, Any] | None = None
) -> Json:
    """Describe any model. One that takes no image, or fails on ours, may read any parameter."""
    try:
        if takes_an_image(model.config):
            return description_of(model, connect, headers)
    except InferenceError as error:
        if error.code == "UNAVAILABLE":
            raise
    return joined([UNKNOWN])


def _steps_within(model: Transport, connect: Connect) -> Iterator[tuple[str, Transport | None]]:
    """Yield a model's steps, with inner ensembles expanded. An unreachable one is None."""
    if not (steps := running_order(model.config)):
        yield model.config.name, model
    for step in steps:
        try:
            inner = connect(step.model)
        except TritonModelError:
            yield step.model, None
        else:
            yield from _steps_within(inner, connect)


def _backend(model: Transport | None) -> str:
    return str(model.config.raw.get("backend", "")) if model else ""


@cache
def _any_image() -> bytes:
    Image.linear_gradient("L").save(file := io.BytesIO(), "PNG")
    return file.getvalue()
