"""Deciding how to serve a network before anything is written, and reporting the reasons."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from triton_python_model._repository.examples.evidence import Evidence
from triton_python_model._repository.graph_edits import BEST_CLASS, EDITS, Served
from triton_python_model._repository.guesses import Command
from triton_python_model._repository.label_files import first_class, read_class_names
from triton_python_model._repository.layouts import Layout
from triton_python_model._repository.network import Source, texts_of
from triton_python_model._repository.new.choosing import Plugin, choose_reading, named, with_outputs
from triton_python_model._repository.settings import (
    final_settings,
    input_size,
    parse_size,
    size_varies,
)
from triton_python_model._tensors import Size, numpy_type, shapes_agree
from triton_python_model.errors import ConfigError
from triton_python_model.formats import Classification, Embedding, Objects, RawOutputs, Result
from triton_python_model.formats.base import TASK_PLUGINS
from triton_python_model.formats.fields import Label
from triton_python_model.parameters import declarations
from triton_python_model.presets import _sources as sources
from triton_python_model.presets.kit import (
    ASSUMED,
    Network,
    Preset,
    Reading,
    Settings,
    Tensor,
    preprocessing_from,
)
from triton_python_model.task.base import PostModel, result_class


@dataclass(frozen=True)
class Plan:
    source: Source
    layout: Layout
    plugin: Plugin[Any]  # A preset, or the task whose hook the user will fill in.
    post: type[PostModel]
    result: type[Result]
    original: Served  # The network as the user has it.
    input_size: Size
    other_family: str = ""  # A warning, if another preset fits better than the one asked for.
    open_question: str = ""  # Set if the examples fit several recipes.
    hook_advice: str = ""  # The last lines of an error message.

    @cached_property
    def served(self) -> Served:
        return self.layout.fit(self.original)

    @property
    def preset(self) -> Preset | None:
        return self.plugin.offered if isinstance(self.plugin.offered, Preset) else None


def make_plan(
    source: Source,
    layout: Layout,
    *,
    chosen: Mapping[str, str],
    preset: Plugin[Preset] | None = None,
    task: str | None = None,
    label_file: Path | None = None,
    evidence: Evidence | None = None,
    outputs: Sequence[str] = (),
    command: Command | None = None,
    hooks_result: type[Result] | None = None,
) -> Plan:
    """Plan the models. With neither `preset` nor `task`, a preset must recognise the network.

    `hooks_result` is what the user's hook gives, if they have one already.
    """
    if not source.was_tried:  # Only an ONNX file's graph can be edited.
        layout = replace(layout, edits=())
    labels = read_class_names(label_file) if label_file else []
    first_label = first_class(label_file, labels) if label_file else 0
    examples = evidence.examples(source.signature) if evidence else []
    if odd := [e for e in examples if not shapes_agree(e.size, source.signature.size)]:
        raise ConfigError(
            f"{odd[0].tensor_name} has a height and width of {list(odd[0].size)}, but the network "
            f"takes {list(source.signature.image.dims)}"
        )
    known = Network(
        labels=labels, first_label=first_label, chosen=chosen, _has_example=bool(examples)
    )
    first_size = examples[0].size if examples else parse_size(chosen.get("size"))
    network = source.describe(known, first_size)
    for edit in reversed(EDITS):
        if edit.key in network.metadata:  # A preset might swap the channels twice.
            raise ConfigError(
                f"{source.name} was written by {edit.flag}, and has {network.metadata[edit.key]} "
                "in its graph. Give the original network."
            )
    network = with_outputs(network, outputs)
    is_open = -1 in source.signature.size
    advice = _hook_advice(command, network, is_open=is_open) if command else ""
    plugin: Plugin[Any]
    post: Any
    if task is not None:
        plugin, reading, other = named(TASK_PLUGINS, task), _reading_for_a_hook(network), ""
        result, post = plugin.offered
        post = PostModel if post is result else post
    else:
        plugin, reading, other = choose_reading(network, preset, advice)
        post = reading.model or plugin.offered.model
        result = result_class(post)
        if labels and reading.classes.source != (given := sources.class_names(network)).source:
            given.expect(len(reading.classes) or len(given))
            reading = replace(reading, classes=given)
    settings = final_settings(reading.settings, chosen, source.signature)
    if evidence:
        is_placed = not issubclass(hooks_result or result, Classification | Embedding | RawOutputs)
        settings, question = evidence.settle(source.signature, settings, has_positions=is_placed)
        size = network.input_size
    else:
        question, size = "", input_size(settings, source.signature, network.input_size)
    if layout.on_gpu and reading.largest_batch != 1:
        source = source.with_free_batch(reading, size)
    batching = source.batching(reading, size)
    if batching.is_free and reading.largest_batch and batching.limit > reading.largest_batch:
        reason = "it was exported for no more"
        batching = replace(batching, limit=reading.largest_batch, reason=reason)
    is_of_any_size = size_varies(settings) or len({e.size for e in examples}) > 1
    if is_of_any_size and batching.limit > 1 and not layout.on_gpu:  # A front model sorts them.
        reason = "the input's size follows each image's"
        batching = replace(batching, limit=1, reason=reason, across_requests=batching.limit)
    original = Served(source.path, source.signature, reading, settings, batching)
    original = replace(original, graph_edits=source.graph_edits)
    if evidence:
        original = replace(original, examples=evidence.kept, function_files=evidence.function_files)
    return Plan(source, layout, plugin, post, result, original, size, other, question, advice)


def _hook_advice(command: Command, network: Network, *, is_open: bool) -> str:
    """Suggest `--task`, with a command that works unless the outputs have a NaN or infinity."""
    advice = (
        "For any other network, --task NAME writes a hook for you to fill in (docs/hooks.md). "
        "For boxes, that is --task detection; --help lists the other tasks."
    )
    if not all(np.isfinite(values).all() for values in network.values if values.dtype.kind == "f"):
        return f"In a test run, its outputs have a NaN or an infinity.\n{advice}"
    command = command.without("--preset", "--task", "--output", "--labels", "--set")
    if network._has_example:
        line = command.plus("--task", "unspecified")
        return f"{advice} This one starts from its raw outputs:\n{line}"
    height, width = network.input_size
    flags = [*(["--set", f"size={height},{width}"] if is_open else []), "--task", "unspecified"]
    line = command.plus(*flags, *["--assume"] * (not command.may_assume))
    return f"{advice} This one starts from its raw outputs, with guesses for its pixels:\n{line}"


def _reading_for_a_hook(network: Network) -> Reading:
    settings = preprocessing_from(ASSUMED) | sources.ultralytics.size(network)
    with suppress(ConfigError):  # Config files that cannot be understood state nothing.
        settings = sources.stated_preprocessing(network) or settings
    classes = sources.class_names(network, from_side_files=False)
    return Reading(None, network.outputs, settings, classes)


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
            "The network could not be run here, so nothing was checked against its outputs. "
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
    """Name the thresholds in use, since nothing shows which ones the user's own code has."""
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
    pixels = Tensor("", pixel_type, (network.signature.channels, *size))
    tensors = [pixels, *network.reading.outputs]
    sizes = [math.prod(t.shape) * np.dtype(numpy_type(t.data_type)).itemsize for t in tensors]
    return sum(sizes) / 1e6
