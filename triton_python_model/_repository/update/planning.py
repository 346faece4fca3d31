"""What the new weights need, given what the user has made of the old ones.

`new` plans for both files. Where its two plans agree, the user's value stays.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from triton_python_model._repository.examples.evidence import Evidence
from triton_python_model._repository.examples.replay import examples_of, read_tensor
from triton_python_model._repository.examples.solver import SOLVED
from triton_python_model._repository.graph_edits import Served
from triton_python_model._repository.guesses import Command
from triton_python_model._repository.label_files import read_class_names
from triton_python_model._repository.layouts import InService
from triton_python_model._repository.network import (
    Batching,
    Signature,
    Source,
    as_tensors,
    texts_of,
)
from triton_python_model._repository.new.choosing import preset_of
from triton_python_model._repository.new.plan import Plan, make_plan
from triton_python_model._repository.onnx_file import stated_names
from triton_python_model._repository.pbtxt import comments_of
from triton_python_model._repository.settings import CHOSEN, FUNCTION, OF_PIXELS, has_a_size
from triton_python_model.backend.loading import LABEL_FILE
from triton_python_model.errors import ConfigError
from triton_python_model.labels import Labels
from triton_python_model.parameters import declarations, split_list
from triton_python_model.presets.kit import (
    ASSUMED,
    DEFAULT,
    TRIAL,
    Network,
    Reading,
    Settings,
    client_parameters,
    settings_from,
    stated_preprocessing,
)
from triton_python_model.presets.kit.preset import Choice
from triton_python_model.task.base import OWN_LABELS, result_class

_SIZES = ("size", "max_size")
_UNSET = Choice("", "")
_LARGEST_TRIED = 8  # Whoever has raised a batch beyond that knows more than a test run does.


def _configured(now: InService) -> Settings:
    """The settings in service. Each one's source is the comment after it in the config."""
    found: Settings = {}
    for model in (now.layout.names.post, now.layout.names.pre):
        comments = comments_of(now.text(model))
        for key, value in now.config(model)["parameters"].items():
            found[key] = Choice(value["string_value"], comments[key])
    return found


@dataclass(frozen=True)
class Given:
    """The user's new files, and what they know of them."""

    files: Sequence[Path]
    config: Path | None  # The config.pbtxt of another backend's model, in place of ONNX files.
    labels: Path | None
    chosen: Mapping[str, str]
    evidence: Evidence
    command: Command

    @property
    def has_a_network(self) -> bool:
        return bool(self.files or self.config or self.evidence.program)


def plan_names(now: InService, old: Source, given: Given) -> Served:
    """The weights in service, with other names."""
    assert given.labels
    if given.evidence or given.chosen.keys() & OF_PIXELS:
        raise ConfigError("to change the pixels, give the original network too, with --onnx")
    classes = Labels(tuple(read_class_names(given.labels)), "--labels")
    with suppress(ConfigError):  # Its preset may add a name, such as the background's.
        classes = plan_weights(now, old, old, given)[1].reading.classes
    classes.expect(len(now.labels) or len(classes))
    parameters = now.network.model_config.parameters
    if task := (told := Network(metadata=parameters)).task:
        parameters = {**parameters, **client_parameters(told, task, classes.names)}
    outputs = as_tensors(old.signature.outputs[name] for name in now.outputs)
    reading = Reading(None, list(outputs.values()), {}, classes, parameters)
    limit = now.config(now.layout.names.ensemble)["max_batch_size"]
    settings = _configured(now) | settings_from(CHOSEN, **given.chosen)
    return Served(old.path, old.signature, reading, settings, Batching(limit, ""))


def plan_weights(now: InService, old: Source, new: Source, given: Given) -> tuple[Plan, Served]:
    """What `new` would make of the file, and the version with the user's settings and names."""
    chosen, evidence = given.chosen, given.evidence
    ours = now.layout.unfit(_configured(now), old.metadata)
    superseded = {*_SIZES, *(OF_PIXELS if evidence else ())}
    typed = {k: c.value for k, c in ours.items() if c.source == CHOSEN and k not in superseded}
    preset = preset_of(type(now.post))
    height, width = old.signature.size
    size = ours.get("size") or (min(height, width) > 0 and Choice(f"{height},{width}", ASSUMED))
    if not (size or has_a_size(ours)):  # Then a size is only for the test run.
        size = Choice("640,640", ASSUMED)
        for file in examples_of(now.pre)[:1]:
            shape = read_tensor(file).shape
            height, width = shape[-2:] if old.signature.is_channels_first else shape[-3:-1]
            size = Choice(f"{height},{width}", ASSUMED)

    def planned(network: Source, chosen: Mapping[str, str], **options: Any) -> Plan:
        options |= {"preset": preset} if preset else {"task": "unspecified"}
        if network.signature.outputs.keys() >= set(now.outputs):
            options["outputs"] = now.outputs
        is_shown = options.get("evidence") and (evidence.program or evidence.function)
        if -1 not in network.signature.size or not size or "size" in chosen or is_shown:
            return make_plan(network, now.layout, chosen=chosen, **options)
        with suppress(ConfigError):
            plan = make_plan(network, now.layout, chosen=chosen, **options)
            if plan.original.settings.get("size", _UNSET).source != ASSUMED:
                return plan
        plan = make_plan(network, now.layout, chosen={**chosen, "size": size.value}, **options)
        plan.original.settings["size"] = size  # It was not typed, and keeps its source.
        return plan

    all_chosen, result = typed | dict(chosen), result_class(type(now.post))
    plan = planned(new, all_chosen, label_file=given.labels, evidence=evidence, hooks_result=result)
    sources = {TRIAL, *(choice.source for choice in plan.original.settings.values())} - {CHOSEN}
    base, is_another_kind = {k: c for k, c in ours.items() if c.source in sources}, False
    base |= stated_preprocessing(Network(metadata=old.metadata)) or {}
    with suppress(ConfigError):  # A graph that `new` has edited cannot be planned for.
        before = planned(old, typed)
        base |= before.original.settings
        is_another_kind = bool(plan.other_family and not before.other_family)
    other, reading = plan.other_family.partition(" For that,")[0], plan.original.reading
    if is_another_kind or len(reading.outputs) != len(now.outputs):
        raise ConfigError(
            f"{new.name} is another kind of network than {now.layout.names.ensemble}'s, which "
            f"gives {now.outputs}. {other} Add it beside the old one, with new --name."
        )
    settings = _merged(ours, base, plan, chosen, type(now.post))
    changed = {k: c for k, c in settings.items() if c.value != ours.get(k, _UNSET).value}
    given.command.refuse_guesses(changed, plan.open_question)
    classes = reading.classes if given.labels else class_names(now, reading.classes)
    unchosen = {key: choice for key, choice in settings.items() if key not in chosen}
    settings |= with_moved_indices(unchosen, now.labels, classes)
    network = replace(plan.original, settings=settings, reading=replace(reading, classes=classes))
    return plan, plan.layout.fit(network)


def _merged(
    ours: Settings, base: Settings, plan: Plan, chosen: Mapping[str, str], post_class: type
) -> Settings:
    theirs, merged = plan.original.settings, dict(ours)
    tunable = {key for key, setting in declarations(post_class).items() if setting.per_request}
    is_open = -1 in plan.source.signature.size
    for key in ours | theirs:
        own, was, now = (_plain(s[key].value) if key in s else None for s in (ours, base, theirs))
        is_certain = key in theirs and theirs[key].source not in (ASSUMED, DEFAULT)
        is_users = key in ours and ours[key].source in (CHOSEN, SOLVED)
        is_users |= key in OF_PIXELS and FUNCTION in ours
        is_ordered = key in chosen or (key in OF_PIXELS and plan.original.examples)
        needs_a_size = key == "size" and own is None and is_open and has_a_size(ours)
        is_news = now not in (was, own) and key not in tunable
        # A guess replaces only what the old file had shown, and the user has left alone.
        was_shown = key in base and own == was and base[key].source not in (ASSUMED, DEFAULT)
        follows = is_certain or (was_shown and key not in OF_PIXELS)
        if is_ordered or needs_a_size or (is_news and follows and not is_users):
            merged[key] = theirs.get(key, _UNSET)
        elif key in _SIZES and not is_open:
            merged[key] = _UNSET
        elif is_news and is_certain:
            present = ours.get(key) or ours[FUNCTION]
            raise ConfigError(
                f"{key} is {present.value} ({present.source}), but for the new file it is "
                f"{theirs[key].value} ({theirs[key].source}). Choose one with --set "
                f"{key}=VALUE, or show it with --from-command, --example or --preprocess."
            )
    return {key: choice for key, choice in merged.items() if choice is not _UNSET}


def _plain(value: str) -> str:
    """Collapse a list of equal values, so that "0.5,0.5,0.5" equals "0.5"."""
    return value if len(items := set(value.split(","))) > 1 else items.pop()


class Difference:
    def __init__(self, now: InService, was: Signature, network: Served) -> None:
        self.now, self.network, self.before = now, network, _configured(now)
        will = network.signature
        if [s.name for s in was.extra_inputs] != [s.name for s in will.extra_inputs]:
            raise ConfigError(f"{network.file} takes other inputs. Add it with new --name.")
        self.tensors = list(zip(was.inputs, will.inputs, strict=True))
        for name, output in zip(now.outputs, network.reading.outputs, strict=True):
            self.tensors.append((was.outputs[name], will.outputs[output.name]))

        before, after = texts_of(self.before), texts_of(network.settings)
        self.settings = {
            key: (before.get(key), after.get(key))
            for key in before | after
            if before.get(key) != after.get(key)
        }
        limit = now.config(now.layout.names.ensemble)["max_batch_size"]
        self.has_new_batch = (
            will.batch != was.batch
            or network.batching.limit < min(limit, _LARGEST_TRIED)
            or bool(network.batching.limit) != bool(limit)
        )
        self.has_new_names = network.reading.classes.names != now.labels.names
        if self.has_new_names and now.labels.source == OWN_LABELS:
            raise ConfigError(
                f"the class names would change, but {now.layout.names.post}'s code sets "
                f"{OWN_LABELS}. Move them from there to its {LABEL_FILE} first."
            )
        is_resized = will.image.dims[-3:] != was.image.dims[-3:]
        self.has_new_pixels = is_resized or bool(OF_PIXELS & self.settings.keys())

    def lines(self) -> Iterator[str]:
        network = self.network
        if self.has_new_names:
            yield self._of_names()
        for key, (before, after) in self.settings.items():
            source = "" if after is None else f" ({network.settings[key].source})"
            yield f"{key}: {before or 'unset'} -> {after or 'unset'}{source}"
        yield from (f"{was} -> {will}" for was, will in self.tensors if was != will)
        if self.has_new_batch:
            yield f"max_batch_size: {network.batching.limit} ({network.batching.reason})"
        if network.examples:
            yield f"examples: {len(network.examples)}"
        elif self.has_new_pixels and self.now.examples:
            yield "the old examples do not verify the new pixels; use --from-command for that"

    def _of_names(self) -> str:
        classes = self.network.reading.classes
        old, new = ({n: at for at, n in enumerate(c.names)} for c in (self.now.labels, classes))
        kinds = {
            "moved": [name for name, at in new.items() if old.get(name, at) != at],
            "new": [name for name in new if name not in old],
            "gone": [name for name in old if name not in new],
        }
        told = [f"{kind}: {_some(names)}" for kind, names in kinds.items() if names]
        return f"{len(classes)} class names ({classes.source}); {'; '.join(told)}"


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")


def class_names(now: InService, found: Labels) -> Labels:
    """The new version's class names: those that the new file states, or else the old ones."""
    names = now.labels.names
    if not found.names or found.source == "the family":
        return now.labels
    if not now.is_onnx:
        return found
    # The user may have renamed the old file's classes. Each keeps that name, wherever it now is.
    stated = stated_names(now.weights, as_recorded=True)
    if stated == list(found.names) and stated_names(now.weights) == stated and names:
        return now.labels
    renamed = dict(zip(stated, names, strict=True)) if len(stated) == len(names) else {}
    own = tuple(name if name in names else renamed.get(name, name) for name in found.names)
    return Labels(own, found.source)


def with_moved_indices(settings: Settings, old: Labels, new: Labels) -> Settings:
    """The settings that give a class by its index, updated to the class's new index."""

    def moved(key: str, item: str) -> str:
        found = re.fullmatch(r"\s*([0-9]+)\s*(=.*)?", item)
        if not found or found[1] in old.names or int(found[1]) >= len(old):
            return item
        if new.names.count(name := old.name(int(found[1]))) != 1:
            raise ConfigError(
                f"{key} has the index {found[1]}, which was {name!r}. The new names do not have "
                f"that once, so say what it should be with --set {key}=..."
            )
        return f"{new.names.index(name)}{found[2] or ''}"

    changed = {}
    for key in settings.keys() & {"classes", "class_confidence"} if old.names != new.names else ():
        before = list(map(str, split_list(settings[key].value)))
        if (items := [moved(key, item) for item in before]) != before:
            text = json.dumps(items) if "," in "".join(items) else ",".join(items)
            changed[key] = settings[key]._replace(value=text)
    return changed
