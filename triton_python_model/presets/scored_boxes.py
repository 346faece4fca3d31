"""Detectors that give scores and decoded boxes, but leave out NMS: UltraFace, and many SSDs."""

from collections.abc import Mapping

import numpy as np

from triton_python_model import Context, Detections, Inputs, Parameter, PostDetectionModel, Setting
from triton_python_model.errors import ConfigError
from triton_python_model.labels import Labels
from triton_python_model.ops.scores import are_probabilities, confident_rows, finite
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Array, Shape

_EXPECTED = kit.Expected(2, "scores [n, classes], then boxes [n, 4] as x1, y1, x2, y2, before NMS")
_CLASSES = {"none": slice(0, None), "first": slice(1, None), "last": slice(0, -1)}
_COORDINATES = ("pixels", "normalized")


class ScoredBoxDetection(kit.NmsSettings, PostDetectionModel):
    """Takes scores [n, classes] and xyxy boxes [n, 4], and runs NMS.

    A class's index is its column, so the labels must name a `background_column` too.
    """

    background_column = Setting(str, choices=tuple(_CLASSES), required=True)
    coordinates = Setting(str, choices=_COORDINATES, required=True)

    iou = Parameter(float, 0.3, minimum=0, maximum=1)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        _EXPECTED.check(self, _fits)

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Detections:
        scores, boxes = (finite(_EXPECTED.one_image(a, 2)) for a in kit.tensors_of(self, inputs))
        if not _fits(scores.shape, boxes.shape):
            raise _EXPECTED.misfit(scores.shape, boxes.shape)
        kit.labels_of(self).expect(scores.shape[1])
        columns = _CLASSES[str(self.background_column)]
        rows, best = confident_rows(scores[:, columns], kit.lowest_confidence(self, context))
        classes = scores[rows, columns].argmax(axis=1) + columns.start
        picked = kit.pick_finished(self, context, boxes[rows], best, classes, suppress=True)
        return kit.detections_of(context, picked, normalized=self.coordinates == "normalized")


def _fits(scores: Shape, boxes: Shape) -> bool:
    return len(boxes) > 1 and boxes[-1] == 4 and scores[:-1] == boxes[:-1]


def _read(network: kit.Network) -> kit.Reading | None:
    pair = list(network.outputs)
    if len(pair) != 2 or not all(o.is_float and o.dims(rank=2) for o in pair) or network.task:
        return None
    orders = [(s, b) for s, b in (pair, pair[::-1]) if _fits(s.shape, b.shape) and _holds(s, b)]
    if not orders:
        return None
    if len(orders) == 2 and len(orders := [o for o in orders if "box" in o[1].name.lower()]) != 1:
        raise ConfigError("both outputs have four columns. Put 'box' in only the boxes' name.")
    (scores, boxes), shown, evidence = orders[0], {}, None
    if scores.values is not None and boxes.values is not None:
        shown = _shown_by(scores.values.reshape(-1, scores.shape[-1]), boxes.values)
        if not _run_along_rows(boxes.values.reshape(-1, 4)[:, [1, 0, 3, 2]]):
            evidence = "it has scores and corners for each of its candidates"
        elif "coordinates" not in network.chosen:
            raise ConfigError(
                "its boxes seem to be y1, x1, y2, x2, which needs a hook. If they are x1, y1, x2, "
                "y2, pass --set coordinates=pixels or --set coordinates=normalized."
            )
    for name, values in (("background_column", _CLASSES), ("coordinates", _COORDINATES)):
        if name not in shown and name not in network.chosen:
            raise ConfigError(f"cannot infer its {name}. Pass --set {name}={'|'.join(values)}.")
    pixels = kit.preprocessing_from(kit.ASSUMED, antialias=False, divide_by=1, mean=127, std=128)
    names = _with_background(network, scores.shape[-1], {**shown, **network.chosen})
    settings = pixels | kit.settings_from(kit.TRIAL, **shown)
    return kit.Reading(evidence, [scores, boxes], settings, names)


def _holds(scores: kit.Tensor, boxes: kit.Tensor) -> bool:
    """Whether the values can be scores and corners. Other forms of box would often be inverted."""
    if scores.values is None or boxes.values is None:
        return True
    is_sound = boxes.values[..., 2:] > boxes.values[..., :2]
    return is_sound.size > 20 and is_sound.mean() > 0.99 and are_probabilities(scores.values)


def _shown_by(scores: Array, boxes: Array) -> dict[str, str]:
    """Infer the settings. A softmax has a background column, which wins for most candidates."""
    shown = {"coordinates": "normalized" if np.quantile(boxes, 0.9) <= 2 else "pixels"}
    means = scores.mean(axis=0, dtype=np.float64)
    if means.max() < 0.5 and not np.allclose(scores.sum(axis=1), 1, atol=0.01):
        shown["background_column"] = "none"
    elif len(means) > 1 and max(means[[0, -1]]) > 0.5:
        shown["background_column"] = "first" if means[0] > 0.5 else "last"
    return shown


def _run_along_rows(xyxy: Array) -> bool:
    """Whether y rises with the index and x does not, as when candidates follow a grid's rows."""
    first = xyxy[: len(xyxy) // 2]
    with np.errstate(all="ignore"):
        x, y = np.corrcoef(np.arange(len(first)), (first[:, :2] + first[:, 2:]).T)[0, 1:]
    return bool(y > x + 0.5)


def _with_background(network: kit.Network, columns: int, settings: Mapping[str, str]) -> Labels:
    given, place = kit.class_names(network, from_side_files=False), settings["background_column"]
    named = [index for index, name in enumerate(given.names) if "background" in name.lower()]
    if place != "none" and named and {"first": 0, "last": columns - 1}.get(place) not in named:
        raise ConfigError(
            f"the background is the network's {place} class, but not in {given.source}."
        )
    if place == "none" or not given.names or len(given) != columns - 1:
        return given
    names = ("background", *given.names) if place == "first" else (*given.names, "background")
    return Labels(names, given.source)


PRESET = kit.Preset("a detector without its NMS", ScoredBoxDetection, _EXPECTED.text, _read)
