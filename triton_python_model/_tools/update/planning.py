"""What the new weights need, given what the user has made of the old ones.

`new` plans for both files. Where its two plans agree, the user's value stays.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from triton_python_model._tools.new.best_class import with_best_class
from triton_python_model._tools.new.devices import in_one_model
from triton_python_model._tools.new.onnx_network import OnnxNetwork
from triton_python_model._tools.new.plan import Plan, make_plan
from triton_python_model._tools.new.plugins import preset_of
from triton_python_model._tools.new.recipes import OF_PIXELS
from triton_python_model._tools.new.settings import CHOSEN
from triton_python_model._tools.new.solver import SOLVED
from triton_python_model._tools.new.source import BEST_CLASS_IN_GRAPH, IN_GRAPH
from triton_python_model._tools.new.uint8 import with_uint8
from triton_python_model._tools.update.config_text import comments_of
from triton_python_model._tools.update.in_service import InService
from triton_python_model._tools.update.names import class_names, with_moved_indices
from triton_python_model.errors import ConfigError
from triton_python_model.parameters import declarations
from triton_python_model.presets.kit import ASSUMED, TRIAL, Settings, settings_from
from triton_python_model.presets.kit.preset import Choice

_SIZES = ("size", "max_size")
_UNSET = Choice("", "")


def configured(now: InService) -> Settings:
    """Each parameter's source is the comment after it."""
    found: Settings = {}
    for model in (now.names.post, now.names.pre):
        comments = comments_of(now.text(model))
        for key, value in now.config(model)["parameters"].items():
            found[key] = Choice(value["string_value"], comments[key])
    return found


def plan_update(
    now: InService,
    old: OnnxNetwork,
    new: OnnxNetwork,
    *,
    labels: Sequence[str],
    first_label: int,
    chosen: Mapping[str, str],
    examples: Sequence[Sequence[Path]],
) -> tuple[Plan, list[str]]:
    """The plan has all of the new version's settings and names. The lines are warnings."""
    ours = _before_the_layout(configured(now), old.metadata.get(IN_GRAPH))
    typed = {key: choice.value for key, choice in ours.items() if choice.source == CHOSEN}
    typed = {
        k: v for k, v in typed.items() if k not in _SIZES and not (examples and k in OF_PIXELS)
    }
    preset = preset_of(now.post_class)
    height, width = old.signature.sides
    size = ours.get("size") or (min(height, width) > 0 and Choice(f"{height},{width}", ASSUMED))

    def planned(network: OnnxNetwork, chosen: Mapping[str, str], **more: object) -> Plan:
        options: dict[str, Any] = {
            "preset": preset,
            "task": None if preset else "unspecified",
            **more,
        }
        if network.signature.outputs.keys() >= set(now.outputs):
            options["outputs"] = now.outputs
        if -1 not in network.signature.sides or not size or "size" in chosen:
            return make_plan(network, now.names, chosen=chosen, **options)
        with suppress(ConfigError):
            plan = make_plan(network, now.names, chosen=chosen, **options)
            if "size" not in plan.settings or plan.settings["size"].source != ASSUMED:
                return plan
        plan = make_plan(network, now.names, chosen={**chosen, "size": size.value}, **options)
        return replace(plan, settings=plan.settings | {"size": size})

    plan = planned(
        new, typed | dict(chosen), labels=labels, first_label=first_label, example_files=examples
    )
    sources = {TRIAL, *(choice.source for choice in plan.settings.values())} - {CHOSEN}
    base, is_another_kind = {k: c for k, c in ours.items() if c.source in sources}, False
    with suppress(ConfigError):  # A graph that `new` has edited cannot be planned for.
        before = planned(old, typed)
        base, is_another_kind = base | before.settings, bool(plan.doubt and not before.doubt)
    doubt = plan.doubt.partition(" For that,")[0]
    if is_another_kind or len(plan.reading.outputs) != len(now.outputs):
        raise ConfigError(
            f"{new.path} is another kind of network than {now.names.ensemble}'s, which gives "
            f"{now.outputs}. {doubt} Add it beside the old one, with new --name."
        )
    settings, warnings = _merged(ours, base, plan, chosen, now.post_class)
    classes, doubts = class_names(now, plan, is_given=bool(labels))
    unchosen = {key: choice for key, choice in settings.items() if key not in chosen}
    settings |= with_moved_indices(unchosen, now.labels, classes)
    plan = replace(plan, settings=settings, reading=replace(plan.reading, classes=classes))
    for change, applies in (
        (with_uint8, IN_GRAPH in old.metadata),
        (with_best_class, BEST_CLASS_IN_GRAPH in old.metadata),
        (in_one_model, now.is_one_model),
    ):
        plan = change(plan)[0] if applies else plan
    return plan, [line for line in (doubt, *warnings, *doubts, plan.open_question) if line]


def _before_the_layout(settings: Settings, in_graph: str | None) -> Settings:
    """As they were before `--uint8` and `--device gpu` moved work into the graph."""
    of_the_layout = [
        "best_class_of",
        "fixed_batch",
        *(["layout", "divide_by"] if in_graph is not None else []),
    ]
    before = {key: choice for key, choice in settings.items() if key not in of_the_layout}
    moved = dict(pair.split("=", 1) for pair in (in_graph or "").split() if "=" in pair)
    if moved.get("channel_order") == "bgr" and (pad := before.get("pad_value")):
        before["pad_value"] = pad._replace(value=",".join(pad.value.split(",")[::-1]))
    return before | settings_from("", **moved)


def _merged(
    ours: Settings, base: Settings, plan: Plan, chosen: Mapping[str, str], post_class: type
) -> tuple[Settings, list[str]]:
    theirs, merged, warnings = plan.settings, dict(ours), []
    tunable = {key for key, setting in declarations(post_class).items() if setting.per_request}
    is_open = -1 in plan.source.signature.sides
    for key in ours | theirs:
        own, was, now = (s[key].value if key in s else None for s in (ours, base, theirs))
        is_certain = key in theirs and theirs[key].source != ASSUMED
        is_users = key in ours and ours[key].source in (CHOSEN, SOLVED)
        is_ordered = key in chosen or (key in OF_PIXELS and plan.examples)
        needs_a_size = key == "size" and own is None and is_open
        is_news = now not in (was, own) and key not in tunable
        # A guess replaces only what the old file had shown, and the user has left alone.
        was_shown = key in base and own == was and base[key].source != ASSUMED
        follows = is_certain or (was_shown and key not in OF_PIXELS)
        if is_ordered or needs_a_size or (is_news and follows and not is_users):
            merged[key] = theirs.get(key, _UNSET)
        elif key in _SIZES and not is_open:
            merged[key] = _UNSET
        elif is_news and is_certain:
            warnings.append(f"{key} stays {own}, but by {theirs[key].source} it is {now}.")
    return {key: choice for key, choice in merged.items() if choice is not _UNSET}, warnings
