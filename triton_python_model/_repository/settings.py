"""Combining a preset's settings with the user's, and dividing them among the Python models."""

from collections.abc import Mapping

from triton_python_model._repository.network import Signature, texts_of
from triton_python_model._tensors import Size
from triton_python_model.errors import ConfigError
from triton_python_model.parameters import declarations
from triton_python_model.preprocess.pixels_output import (
    PIXEL_SETTINGS,
    RESIZE_MODES,
    SIZELESS_MODES,
)
from triton_python_model.presets.kit import ASSUMED, Settings, preprocessing_from, settings_from
from triton_python_model.presets.kit.preset import Choice

CHOSEN = "--set"
FUNCTION, PLACEMENT = "input_function", "input_placement"
OF_PIXELS = {*PIXEL_SETTINGS, FUNCTION, PLACEMENT}
OF_SOME_MODES = {name for names in RESIZE_MODES.values() for name in names}
_VARYING_MODES = ("shortest_edge", *SIZELESS_MODES)


def final_settings(proposed: Settings, chosen: Mapping[str, str], signature: Signature) -> Settings:
    """A preset's settings, less what the network's input rules out, then the user's over them."""
    settings = dict(proposed) if "resize" in proposed else preprocessing_from(ASSUMED) | proposed
    unusable = set()
    if -1 not in signature.size:
        unusable |= {"size", "max_size"}
        if settings["resize"].value in _VARYING_MODES:
            settings |= settings_from(ASSUMED, resize="stretch")
    if signature.image.data_type == "TYPE_UINT8":
        unusable |= {"mean", "std"}
        settings |= settings_from(ASSUMED, divide_by=1)  # That is, the graph normalises.
    if signature.channels == 1:
        unusable.add("channel_order")
    settings |= settings_from(CHOSEN, **chosen)
    if "resize" in chosen:  # It may need settings that the preset's own way did not.
        for name, guess in preprocessing_from(ASSUMED, resize=chosen["resize"]).items():
            settings.setdefault(name, guess)
        unusable |= idle(settings)
    return {name: c for name, c in settings.items() if name not in unusable or name in chosen}


def with_solved(settings: Settings, solved: Settings) -> Settings:
    """Replace the pre-processing with what the examples show. Values from `--set` stay."""
    kept = {n: c for n, c in settings.items() if n not in OF_PIXELS or c.source == CHOSEN}
    if "pad_position" in solved and "pad_value" not in solved:  # No example needed padding.
        solved = solved | {"pad_value": settings.get("pad_value", Choice("114", ASSUMED))}
    return solved | kept


def idle(settings: Settings) -> set[str]:
    """The settings that the chosen resize mode does not use."""
    if FUNCTION in settings:
        return set()  # The model refuses those when it loads.
    used = set(RESIZE_MODES.get(settings["resize"].value, OF_SOME_MODES))
    if "pad_multiple" in settings:
        used |= {"pad_value", "pad_position"}
    return settings.keys() & OF_SOME_MODES - used


def size_varies(settings: Settings) -> bool:
    """Whether images of different proportions give inputs of different sizes."""
    if FUNCTION in settings:
        return False  # Only examples show it.
    widens = settings["resize"].value == "fixed_height" and "size" in settings
    return widens or settings["resize"].value in _VARYING_MODES or "pad_multiple" in settings


def has_a_size(settings: Settings) -> bool:
    """Whether these settings need `size`, for a network whose input size is dynamic."""
    return FUNCTION not in settings and texts_of(settings).get("resize") not in SIZELESS_MODES


def input_size(settings: Settings, signature: Signature, tried: Size) -> Size:
    """A size that the network will get."""
    if -1 not in signature.size or not has_a_size(settings):
        return tried
    if size := parse_size(settings["size"].value if "size" in settings else None):
        return size
    raise ConfigError("the file leaves its input's size open. Pass --set size=HEIGHT,WIDTH.")


def parse_size(text: str | None) -> Size | None:
    if text is None:
        return None
    sides = text.strip("[] ").split(",")
    if len(sides) > 2 or not all(side.strip().isdecimal() and int(side) for side in sides):
        raise ConfigError(f"cannot read the size {text!r}. Pass --set size=HEIGHT,WIDTH.")
    return int(sides[0]), int(sides[-1])


def split_by_class(settings: Settings, *classes: type) -> list[Settings]:
    """For each class, the settings that it declares."""
    values = texts_of(settings)
    declared = [declarations(owner, values) for owner in classes]
    known = {name for names in declared for name in names}
    if unknown := [name for name in settings if name not in known]:
        listed = ", ".join(sorted(known))
        raise ConfigError(f"there is no parameter {unknown[0]!r}; there are {listed}")
    return [{k: v for k, v in settings.items() if k in names} for names in declared]
