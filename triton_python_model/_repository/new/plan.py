"""Deciding how a network is served, before anything is written."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from triton_python_model._repository.examples.evidence import Evidence
from triton_python_model._repository.graph_edits import EDITS, Served
from triton_python_model._repository.guesses import Command
from triton_python_model._repository.label_files import first_class, read_class_names
from triton_python_model._repository.layouts.base import Layout
from triton_python_model._repository.network import Source
from triton_python_model._repository.new.choosing import choose_reading, with_outputs
from triton_python_model._repository.new.plugins import Plugin, named
from triton_python_model._repository.settings import (
    final_settings,
    input_size,
    parse_size,
    size_varies,
)
from triton_python_model._tensors import Size, shapes_agree
from triton_python_model.errors import ConfigError
from triton_python_model.formats import Classification, Embedding, RawOutputs
from triton_python_model.formats.base import TASK_PLUGINS, Result
from triton_python_model.presets import _sources as sources
from triton_python_model.presets.kit import ASSUMED, Network, Preset, Reading, preprocessing_from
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
    other_family: str = ""  # A sentence, if it looks like another preset's than the one asked for.
    open_question: str = ""  # Set if the examples fit several recipes.
    hook_advice: str = ""  # The ending of a refusal.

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
    preset: Plugin[Preset] | None = None,
    task: str | None = None,
    label_file: Path | None = None,
    chosen: Mapping[str, str] | None = None,
    evidence: Evidence | None = None,
    outputs: Sequence[str] = (),
    command: Command | None = None,
    hooks_result: type[Result] | None = None,
) -> Plan:
    """With neither `preset` nor `task`, the network must be recognised.

    `hooks_result` is what the user's hook gives, if they have one already.
    """
    chosen = chosen or {}
    if not source.was_tried:  # Only an ONNX file's graph can be edited.
        layout = replace(layout, edits=())
    labels = read_class_names(label_file) if label_file else []
    first_label = first_class(label_file, labels) if label_file else 0
    examples = evidence.examples(source.signature) if evidence else []
    if odd := [e for e in examples if not shapes_agree(e.size, source.signature.sides)]:
        raise ConfigError(
            f"{odd[0].origin} has a height and width of {list(odd[0].size)}, but the network takes "
            f"{list(source.signature.image.dims)}"
        )
    known = Network(
        labels=labels, first_label=first_label, chosen=chosen, _has_example=bool(examples)
    )
    network = source.describe(
        known, examples[0].size if examples else parse_size(chosen.get("size"))
    )
    for edit in reversed(EDITS):
        if edit.key in network.metadata:  # A preset would, for one, swap the channels twice.
            raise ConfigError(
                f"{source.name} was written by {edit.flag}, and has {network.metadata[edit.key]} "
                "in its graph. Give the original network."
            )
    network = with_outputs(network, outputs)
    is_open = -1 in source.signature.sides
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
        has_positions = not issubclass(
            hooks_result or result, Classification | Embedding | RawOutputs
        )
        settings, question = evidence.settle(
            source.signature, settings, has_positions=has_positions
        )
        size = network.input_size
    else:
        question, size = "", input_size(settings, source.signature, network.input_size)
    if layout.on_gpu and reading.largest_batch != 1:
        source = source.with_free_batch(reading, size)
    batching = source.batching(reading, size)
    if batching.is_free and batching.limit > (reading.largest_batch or batching.limit):
        batching = replace(
            batching, limit=reading.largest_batch or 1, reason="it was exported for no more"
        )
    is_of_any_size = size_varies(settings) or len({e.size for e in examples}) > 1
    if is_of_any_size and batching.limit > 1 and not layout.on_gpu:  # A front model sorts them.
        reason = "the input's size follows each image's"
        batching = replace(batching, limit=1, reason=reason, across_requests=batching.limit)
    original = Served(
        source.path, source.signature, reading, settings, batching, (), source.graph_edits
    )
    if evidence:
        original = replace(original, examples=evidence.kept, function_files=evidence.function_files)
    return Plan(source, layout, plugin, post, result, original, size, other, question, advice)


def _hook_advice(command: Command, network: Network, *, is_open: bool) -> str:
    """It ends in a command that works, unless the outputs have what JSON cannot hold."""
    advice = "For any other network, --task NAME writes a hook for you to fill in (docs/hooks.md)."
    if not all(np.isfinite(values).all() for values in network.values if values.dtype.kind == "f"):
        return f"In the trial, its outputs have a NaN or an infinity.\n{advice}"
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
    with suppress(ConfigError):  # Side files that cannot be followed state nothing.
        settings = sources.stated_preprocessing(network) or settings
    classes = sources.class_names(network, from_side_files=False)
    return Reading(None, network.outputs, settings, classes)
