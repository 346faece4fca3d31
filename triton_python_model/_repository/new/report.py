"""What `new` concluded, and why, in a few lines."""

import math

import numpy as np

from triton_python_model._repository.graph_edits import BEST_CLASS, Served
from triton_python_model._repository.network import texts_of
from triton_python_model._repository.new.plan import Plan
from triton_python_model._tensors import Size, numpy_type
from triton_python_model.formats import Objects, Result
from triton_python_model.formats.fields import Label
from triton_python_model.parameters import declarations
from triton_python_model.presets.kit import ASSUMED, Settings, Tensor


def settings_lines(settings: Settings, *more: str) -> list[str]:
    """A line for each source, then `more`, and last what was assumed."""
    by_source: dict[str, list[str]] = {}
    for name, choice in settings.items():
        by_source.setdefault(choice.source, []).append(f"{name}={choice.value}")
    assumed = by_source.pop(ASSUMED, None)
    lines = [f"  {' '.join(values)} ({source})" for source, values in by_source.items()]
    lines += [f"  {line}" for line in more]
    if assumed:
        lines.append(f"Assumed, so check them against its training: {' '.join(assumed)}")
    return lines


def conclusions(plan: Plan) -> list[str]:
    names, settings, batching = plan.layout.names, plan.original.settings, plan.served.batching
    classes, limit, more = plan.original.reading.classes, batching.limit, []
    if classes.names:
        more.append(f"{len(classes)} class name{'s' * (len(classes) > 1)} ({classes.source})")
    if not classes.names and _has_classes(plan.result):
        more.append(f"no class names, so indices; list them in {names.post}/labels.txt")
    images = f"up to {limit} images" if limit > 1 else "one image"
    more.append(f"{images} a request ({batching.reason})")
    lines = [_headline(plan), *settings_lines(settings, *more)]
    lines += [*_thresholds(plan), *plan.source.notes, *plan.plugin.remarks(names.post)]
    if plan.other_family:
        lines.append(f"Warning: {plan.other_family}")
    if not plan.source.was_tried:
        lines.append(
            "The network could not be tried here, so nothing was checked against its outputs. "
            f"Its model file belongs in {names.network}/1."
        )
    elif not plan.served.notes:
        now = _megabytes(plan.original, plan.input_size, plan.source.signature.image.data_type)
        least = _megabytes(BEST_CLASS.apply(plan.original), plan.input_size, "TYPE_UINT8")
        lines.append(
            f"Triton copies {now:.1f} MB between these models for each image. With --device gpu "
            f"it would be {least:.1f} MB, and with --device cpu none."
        )
    return [*lines, *plan.served.notes, *filter(None, [plan.open_question])]


def _thresholds(plan: Plan) -> list[str]:
    """Nothing records those of the user's own code."""
    given = texts_of(plan.original.settings)
    values = {name: s.default for name, s in declarations(plan.post, given).items()} | given
    ours = [f"{name}={values[name]}" for name in ("confidence", "iou") if values.get(name)]
    advice = (
        f"It keeps objects by {' and '.join(ours)}. If your code has other values, `triton-model "
        "compare` shows objects that are only on one side, and --set changes ours."
    )
    return [advice] if ours and issubclass(plan.result, Objects) else []


def _has_classes(result: type[Result]) -> bool:
    fields = getattr(result, "_fields", ())
    is_named = any(isinstance(field, Label) and not field.optional for field in fields)
    return is_named if fields else hasattr(result, "labels")


def _headline(plan: Plan) -> str:
    if plan.preset is None:
        file = f"{plan.layout.names.post}/1/model.py"
        return f"{plan.source.name} gets a hook for you to fill in, in {file}."
    why = plan.original.reading.evidence or "you said so, and its shapes fit"
    return f"{plan.source.name} is {plan.preset.what} ({plan.plugin.entry.name}): {why}."


def _megabytes(network: Served, size: Size, pixel_type: str) -> float:
    tensors = [
        Tensor("", pixel_type, (network.signature.channels, *size)),
        *network.reading.outputs,
    ]
    sizes = [math.prod(t.shape) * np.dtype(numpy_type(t.data_type)).itemsize for t in tensors]
    return sum(sizes) / 1e6
