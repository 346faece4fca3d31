"""Running a detector or segmenter on tiles of a large image."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from triton_python_model import Context, Parameter, Pipeline, Setting, View
from triton_python_model.errors import ConfigError
from triton_python_model.formats import Objects, result_classes
from triton_python_model.formats.fields import Box, Corners, Mask, Points, Score, Text
from triton_python_model.ops import rle
from triton_python_model.ops.quads import upright_hulls
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Array
from triton_python_model.presets.tiled.matching import MAX_PAIRS, Sightings

_NOT_JOINED = (Points, Text)  # These cannot be merged from an object's pieces.


class Tiled(Pipeline):
    """Runs `model` on each tile of an image, and merges the objects that cross a seam.

    `whole_image` adds a pass over the whole image, for objects larger than a tile.
    """

    model = Setting(str, "", required=True)
    tile_size = Setting(tuple[int, ...], (640,), minimum=1)
    overlap = Setting(float, 0.2, minimum=0, maximum=0.9)
    whole_image = Setting(bool, False)
    agnostic = Parameter(bool, False)
    max_pairs = Setting(int, MAX_PAIRS, minimum=1)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        if len(self.tile_size) not in (1, 2):
            raise ConfigError("tile_size is one number, or height,width")

    def process_image(self, image: View, context: Context) -> Objects:
        views = image.tiles((self.tile_size[0], self.tile_size[-1]), self.overlap)
        agnostic = context.parameters["agnostic"]
        sent = {**self.request_parameters, **({"agnostic": True} if agnostic else {})}
        results = self.call(self.model, views, sent)
        first = results[0]
        if not isinstance(first, Objects) or not _can_be_joined(first):
            raise ConfigError(f"model {self.model!r} gives {first.task}, which cannot be tiled")
        if len(views) == 1:
            return first
        if self.whole_image:  # By itself, since its proportions may not share the tiles' batch.
            views.append(image)
            results.append(self.call(self.model, image, sent))
        tiles = upright_hulls(np.array([view.corners for view in views]))
        return joined(Sightings(results, tiles, image.size, agnostic), self.max_pairs)

    def callees(self) -> Mapping[str, Collection[str]]:
        others = {result for kind in _NOT_JOINED for result in result_classes(kind)}
        return {self.model: [r.task for r in result_classes(Box, Score) if r not in others]}

    def task_and_labels(self, of: Callable[[str], Any]) -> Any:
        return of(self.model)


def _can_be_joined(found: Objects) -> bool:
    is_ranked = found.values_of(Box) is not None and found.values_of(Score) is not None
    return is_ranked and all(found.values_of(kind) is None for kind in _NOT_JOINED)


def joined(sightings: Sightings, max_pairs: int = MAX_PAIRS) -> Objects:
    """Return the objects, best first: each from a tile that shows it whole, or from its pieces."""
    found, groups = sightings.found, sightings.groups(max_pairs)
    wholes = [sightings.whole_among(group) for group in groups]
    best = [
        group[0] if whole is None else whole for group, whole in zip(groups, wholes, strict=True)
    ]
    # Indexing copies, so these arrays may be written to. They are checked again below.
    objects = found[np.array(best, np.intp)]
    xyxy, corners, rles = map(found.values_of, (Box, Corners, Mask))
    for row, (group, whole) in enumerate(zip(groups, wholes, strict=True)):
        if whole is not None or len(group) == 1:
            continue
        objects.values_of(Box)[row] = box = sightings.extent(group)
        if rles is not None:
            objects.values_of(Mask)[row] = _united_mask(rles[group], xyxy[group], box)
        elif corners is not None:
            objects.values_of(Corners)[row] = _enclosing_rectangle(corners[group])
    checked = replace(objects, boxes_are_clipped=False)
    return checked[np.argsort(-checked.values_of(Score), kind="stable")]


def _united_mask(rles: Array, xyxy: Array, box: Array) -> str:
    left, top, right, bottom = box.tolist()
    united = np.zeros((bottom - top, right - left), bool)
    places = (xyxy - [left, top, left, top]).tolist()
    for counts, (x1, y1, x2, y2) in zip(rles, places, strict=True):
        united[y1:y2, x1:x2] |= rle.decode(counts, (y2 - y1, x2 - x1))
    return rle.encode(united)


def _enclosing_rectangle(pieces: Array) -> Array:
    """The smallest rectangle round (n, 4, 2) corners that is turned as one of the pieces is."""
    rectangles = []
    for piece in pieces:
        x, y = piece[1] - piece[0]
        angle = np.arctan2(y, x)
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        along = pieces.reshape(-1, 2) @ axes.T
        (x1, y1), (x2, y2) = along.min(axis=0), along.max(axis=0)
        corners = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]]) @ axes
        rectangles.append(((x2 - x1) * (y2 - y1), corners))
    smallest: Array = min(rectangles, key=lambda pair: pair[0])[1]
    return smallest


def _assemble(parts: kit.Parts) -> kit.Assembly | None:
    model = parts.chosen.get("model")
    if parts.networks or parts.labels or not model:
        return None
    settings = _tile_size(dict(parts.models), model)
    return kit.Assembly("tiled", f"runs {model} on tiles of each image.", settings)


def _tile_size(unseen: dict[str, Any], model: str) -> kit.Settings:
    """The size of the network's input, at which a tile needs no resizing."""
    while config := unseen.pop(model, None):
        for step in config.get("ensemble_scheduling", {}).get("step", ()):
            pre = unseen.get(step["model_name"]) if "image" in step["input_map"] else None
            if size := pre and _input_size(pre):
                return kit.settings_from(f"the input of {model}", tile_size=size)
        has_a_network = {"in_process_network", "bls_network"} & config["parameters"].keys()
        if has_a_network and (size := _input_size(config)):
            return kit.settings_from(f"the input of {model}", tile_size=size)
        # A cascade hands the image to its `first`, and a tiled model to its `model`.
        model = _parameter(config, "first") or _parameter(config, "model")
    return kit.settings_from(kit.DEFAULT, tile_size=640)


def _input_size(pre: Mapping[str, Any]) -> list[int] | str:
    dims = {output["name"]: output["dims"] for output in pre["output"]}.get("pixels", [])
    sides = [int(side) for side in dims[-3:] if int(side) > 3]
    return sides if len(sides) == 2 else _parameter(pre, "size")


def _parameter(config: Mapping[str, Any], name: str) -> str:
    return str(config["parameters"].get(name, {}).get("string_value", ""))


_EXPECTS = "a model of the repository, as --tiled MODEL, and no file"
PRESET = kit.Preset("a tiled model", Tiled, _EXPECTS, assemble=_assemble)
