"""Deciding how a network is served, before anything is written."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from triton_python_model._tensors import Size
from triton_python_model._tools.new.choosing import choose_reading
from triton_python_model._tools.new.plugins import Plugin, named
from triton_python_model._tools.new.settings import final_settings, input_size, size_varies
from triton_python_model._tools.new.source import IN_GRAPH, Batching, Names, Source
from triton_python_model.errors import ConfigError
from triton_python_model.formats.base import TASK_PLUGINS, Result
from triton_python_model.presets import _sources as sources
from triton_python_model.presets.kit import (
    ASSUMED,
    Network,
    Preset,
    Reading,
    Settings,
    preprocessing_from,
)
from triton_python_model.task.base import PostModel


@dataclass(frozen=True)
class Plan:
    source: Source
    names: Names
    plugin: Plugin[Any]  # A preset, or the task whose hook the user will fill in.
    post: type[PostModel]
    result: type[Result]
    reading: Reading
    settings: Settings
    input_size: Size
    batching: Batching
    doubt: str = ""  # Set if the network looks like another preset's than the one asked for.

    @property
    def preset(self) -> Preset | None:
        return self.plugin.offered if isinstance(self.plugin.offered, Preset) else None


def make_plan(
    source: Source,
    names: Names,
    *,
    preset: Plugin[Preset] | None = None,
    task: str | None = None,
    labels: Sequence[str] = (),
    chosen: Mapping[str, str] | None = None,
) -> Plan:
    """With neither `preset` nor `task`, the network must be recognised."""
    chosen = chosen or {}
    network = source.describe(labels, chosen)
    if IN_GRAPH in network.metadata:  # A preset would, for one, swap the channels a second time.
        raise ConfigError(
            f"{source.path} was written by --uint8, and has {network.metadata[IN_GRAPH]} in its "
            "graph. Give the original network."
        )
    plugin: Plugin[Any]
    post: Any
    if task is not None:
        plugin, reading, doubt = named(TASK_PLUGINS, task), _reading_for_a_hook(network), ""
        result, post = plugin.offered
        post = PostModel if post is result else post
    else:
        plugin, reading, doubt = choose_reading(network, preset)
        post = plugin.offered.model
        result = post._result_type
        if labels and reading.classes.source != (typed := sources.class_names(network)).source:
            typed.expect(len(reading.classes) or len(typed))
            reading = replace(reading, classes=typed)
    settings = final_settings(reading.settings, chosen, source.signature)
    size = input_size(settings, source.signature, network.input_size)
    batching = source.batching(reading, size)
    if batching.is_free and batching.limit > (reading.largest_batch or batching.limit):
        batching = Batching(reading.largest_batch or 1, "it was exported for no more", is_free=True)
    if size_varies(settings) and batching.limit > 1:
        reason = "the input's size follows each image's"
        batching = replace(batching, limit=1, reason=reason, across_requests=batching.limit)
    return Plan(source, names, plugin, post, result, reading, settings, size, batching, doubt)


def _reading_for_a_hook(network: Network) -> Reading:
    settings = preprocessing_from(ASSUMED) | sources.ultralytics.size(network)
    with suppress(ConfigError):  # The user will look at `pre` anyway, and is told what is assumed.
        settings = sources.stated_preprocessing(network) or settings
    classes = sources.class_names(network, from_side_files=False)
    return Reading(None, network.outputs, settings, classes)
