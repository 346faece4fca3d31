"""The preset, which runs the three networks in turn."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from triton_python_model._tensors import Array, object_array
from triton_python_model.backend import Context, triton
from triton_python_model.errors import ConfigError
from triton_python_model.formats import Texts
from triton_python_model.ops.scores import above, finite
from triton_python_model.parameters import Parameter, Setting, require_settings
from triton_python_model.pipeline import Pipeline, View
from triton_python_model.presets.paddle_ocr import lines, regions

ROLES = ("detection", "recognition", "direction")
ALPHABET_FILE = "alphabet.txt"
_UPSIDE_DOWN_FROM = 0.9


class PaddleOcr(Pipeline):
    """`detection`, `recognition` and, if there is one, `direction` name the networks' own models.

    `network_inputs` has the name of each one's input, in that order.
    """

    detection = Setting(str, "")
    recognition = Setting(str, "")
    direction = Setting(str, "")
    network_inputs = Setting(tuple[str, ...], ("x", "x", "x"))

    min_side = Setting(int, 736, minimum=32)
    max_side = Setting(int, 2000, minimum=32)
    pixel_threshold = Setting(float, 0.3, minimum=0, maximum=1)
    region_threshold = Setting(float, 0.5, minimum=0, maximum=1)
    growth = Setting(float, 1.6, minimum=0)
    line_height = Setting(int, 48, minimum=8)
    background = ("auto",)

    confidence = Parameter(float, 0.5, minimum=0, maximum=1)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        require_settings(self, "detection", "recognition")
        if len(self.network_inputs) < len(self.callees()):
            raise ConfigError(f"network_inputs needs a name for each of {list(self.callees())}")
        regions.opencv()  # If it is missing, say so now and not at the first request.
        file = os.path.join(self._triton_driver.folder, ALPHABET_FILE)
        self.alphabet = lines.read_alphabet(file, ALPHABET_FILE)

    def process_image(self, image: View, context: Context) -> Texts:
        pixels, geometry = regions.detector_input(image.pixels, self.min_side, self.max_side)
        text_map = _run(self, "detection", pixels[None])[0, 0]
        found = regions.find(text_map, self.pixel_threshold, self.region_threshold, self.growth)
        corners = regions.as_lines(geometry.points_to_image(found, clip=False), image.size)
        if self.direction:
            corners = _turned_upright(self, image, corners)

        views = _views_of(image, corners)
        texts, scores = [""] * len(views), np.zeros(len(views))
        for rows, width in lines.batches_by_width(
            views, self.line_height, _batch_size(self, self.recognition)
        ):
            batch = lines.as_batch([views[row] for row in rows], (self.line_height, width))
            for row, steps in zip(rows, _run(self, "recognition", batch), strict=True):
                texts[row], scores[row] = lines.decode(steps, self.alphabet)
        read = Texts(corners=corners, texts=object_array(texts), scores=scores)
        read = read[[row for row in above(scores, self.confidence) if texts[row].strip()]]
        return read[lines.reading_order(np.asarray(read.corners))]

    def callees(self) -> Mapping[str, Collection[str]]:
        return {name: () for name in (self.detection, self.recognition, self.direction) if name}


def _run(model: PaddleOcr, role: str, pixels: Array) -> Array:
    inputs = {model.network_inputs[ROLES.index(role)]: pixels}
    outputs = triton.call_model(getattr(model, role), inputs, [], {})
    if len(outputs) != 1:
        raise ConfigError(f"the {role} network must have one output; got {list(outputs)}")
    return finite(next(iter(outputs.values())))


def _batch_size(model: PaddleOcr, name: str) -> int:
    return model._triton_driver.callee(name).max_batch_size or 1


def _views_of(image: View, corners: Array) -> list[View]:
    return image.crops(Texts(corners=corners, texts=np.full(len(corners), "")))


def _turned_upright(model: PaddleOcr, image: View, corners: Array) -> Array:
    """The corners, with those of upside-down lines begun at the opposite one."""
    turned, views = corners.copy(), _views_of(image, corners)
    for rows in _chunks(range(len(views)), _batch_size(model, model.direction)):
        batch = lines.as_batch([views[row] for row in rows], lines.DIRECTION_SIZE)
        for row, (_, upside_down) in zip(rows, _run(model, "direction", batch), strict=True):
            if upside_down > _UPSIDE_DOWN_FROM:
                turned[row] = np.roll(corners[row], 2, axis=0)
    return turned


def _chunks(rows: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
