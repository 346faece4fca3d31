"""Detectors that give a box's sides as distributions over bins: NanoDet, PicoDet, raw YOLOv8."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from triton_python_model import Context, Detections, Inputs, Parameter, PostDetectionModel, Setting
from triton_python_model.errors import ConfigError
from triton_python_model.ops.scores import are_probabilities, sigmoid, softmax
from triton_python_model.presets import YoloPreprocess, kit
from triton_python_model.presets.kit import Array, Size

_EXPECTED = kit.Expected(
    None,
    "class scores [cells, classes] and bins [cells, 4 x bins], apart or side by side, for each of "
    "three or four grids or for all at once",
)
_ORDERS = ("channels_last", "channels_first")
_USUAL_BINS = (8, 16, 17)
_UNLIKELY = -2  # A logit. In most cells, each class is below it and each side's best bin above.


class GflDetection(kit.NmsSettings, PostDetectionModel):
    """Takes class scores and box distributions for each grid cell, as NanoDet and PicoDet give.

    Set `bins_first` if a grid's bins come before its scores, as tensors or as columns.
    """

    bins = Setting(int, 8, minimum=2)
    bins_first = Setting(bool, False)
    axis_order = Setting(str, _ORDERS[0], choices=_ORDERS)
    sigmoid = Setting(bool, False)
    cell_offset = Setting(float, 0.5, minimum=0, maximum=1)

    confidence = Parameter(float, 0.35, minimum=0, maximum=1)
    iou = Parameter(float, 0.6, minimum=0, maximum=1)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, lambda *shapes: len(shapes) in (1, 2, 3, 4, 6, 8))

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Detections:
        arrays, size = kit.tensors_of(self, inputs), kit.geometry_of(context).input_size
        parts = _parts(arrays, size, self.axis_order, self.bins, self.bins_first)
        if parts is None:
            raise _EXPECTED.misfit(*(array.shape for array in arrays))
        cells, scores, bins = parts

        def boxes_at(rows: Array) -> Array:
            distances = softmax(bins[rows].reshape(-1, 4, self.bins)) @ np.arange(self.bins)
            return kit.boxes_round(cells[rows] + (self.cell_offset, self.cell_offset, 0), distances)

        scores = sigmoid(scores) if self.sigmoid else scores
        return kit.detections_of(context, kit.pick_dense(self, context, boxes_at, scores))


def _parts(
    arrays: Sequence[Array], size: Size, order: str, bins: int, bins_first: bool
) -> tuple[Array, Array, Array] | None:
    """Return each candidate's cell, scores and bins, or None if the arrays have another layout."""
    if order == "channels_first":
        spans = [2 if kit.spans_input(a.shape[-2:], size) else 1 for a in arrays]
        arrays = [
            a.reshape(-1, math.prod(a.shape[-n:])).T for a, n in zip(arrays, spans, strict=True)
        ]
    tables, width = kit.join_grids(arrays), 4 * bins
    if len(tables) == 1:
        tables = np.split(tables[0], [width if bins_first else -width], axis=1)
    elif len(tables) == 2 and tables[0].shape != tables[1].shape:  # Then the widths tell.
        bins_first = tables[0].shape[1] == width
    if len(tables) != 2 or (cells := kit.grid_cells(size, len(tables[0]))) is None:
        return None
    scores, sides = tables[::-1] if bins_first else tables
    return (cells, scores, sides) if sides.shape[1] == width and scores.shape[1] else None


def _readings(network: kit.Network) -> Iterator[tuple[dict[str, object], int]]:
    """Yield the settings that fit the test run's values, each with its number of classes."""
    chosen = network.chosen.get("bins", "")
    counts = [int(chosen)] if chosen.isdecimal() and int(chosen) > 1 else _USUAL_BINS
    for order, count, bins_first in product(_ORDERS, counts, (False, True)):
        if parts := _parts(network.values, network.input_size, order, count, bins_first):
            scores, bins = (table[:: 1 + len(table) // 500] for table in parts[1:])
            are_logits = np.median(scores, axis=0).max() < _UNLIKELY
            has_peaks = np.median(bins.reshape(-1, 4, count).max(axis=2), axis=0).min() > _UNLIKELY
            is_all_bins = has_peaks and not any(map(are_probabilities, bins.T))
            if is_all_bins and (are_logits or are_probabilities(scores)):
                found = {"axis_order": order, "bins": count, "bins_first": bins_first}
                yield {**found, "sigmoid": bool(are_logits)}, scores.shape[1]


def _read(network: kit.Network) -> kit.Reading | None:
    outputs, names = network.outputs, kit.class_names(network, from_side_files=False)
    if not all(o.is_float and len(o.shape) > 1 and all(o.shape) for o in outputs):
        return None
    pixels = kit.preprocessing_from(
        kit.ASSUMED,
        size=320,
        antialias=False,
        channel_order="bgr",
        divide_by=1,
        mean=(103.53, 116.28, 123.675),
        std=(57.375, 57.12, 58.395),
    )
    if not network.values:
        if "bins" not in network.chosen:
            return None
        head = kit.settings_from(kit.ASSUMED, bins_first=False, sigmoid=False, cell_offset=0.5)
        return kit.Reading(None, outputs, pixels | head, names)
    # By their number of classes. Where the widths tell the two tables apart, both orders fit.
    found = {classes: settings for settings, classes in reversed(list(_readings(network)))}
    if len(names) in found:
        found = {len(names): found[len(names)]}
    if not found:
        return None
    if len(found) > 1:
        raise ConfigError(f"it may have {' or '.join(map(str, found))} classes. Pass --set bins=N.")
    (settings,) = found.values()
    if len(outputs) == 1 and not settings["bins_first"] and "cell_offset" not in network.chosen:
        raise ConfigError(
            "NanoDet-Plus measures from a cell's corner and NanoDet from its centre, and their "
            "files look alike. Pass --set cell_offset=0 for the first, or --set cell_offset=0.5."
        )
    if settings["bins"] == 16:
        pixels = kit.preprocessing_from(kit.ASSUMED, YoloPreprocess, size=640)
    evidence = f"each cell of its grids has class scores, and {settings['bins']} bins for each side"
    return kit.Reading(evidence, outputs, pixels | kit.settings_from(kit.TRIAL, **settings), names)


PRESET = kit.Preset("a NanoDet, PicoDet or raw YOLOv8", GflDetection, _EXPECTED.text, _read)
