"""PaddlePaddle's PP-OCR: find lines of text, turn them upright, and read them."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from triton_python_model.backend import Context
from triton_python_model.errors import ConfigError
from triton_python_model.formats import Texts
from triton_python_model.labels import Labels
from triton_python_model.ops.scores import above, finite
from triton_python_model.parameters import Parameter, Setting
from triton_python_model.pipeline import Pipeline, View
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Array
from triton_python_model.presets.paddle_ocr import lines, regions

ROLES = ("detection", "recognition", "direction")
ALPHABET_FILE = "alphabet.txt"
_UPSIDE_DOWN_FROM = 0.9


class PaddleOcr(Pipeline):
    """`detection`, `recognition` and, if there is one, `direction` name the networks' own models.

    `network_inputs` has the name of each one's input, in that order.
    """

    detection = Setting(str, "", required=True)
    recognition = Setting(str, "", required=True)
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
        if len(self.network_inputs) < len(self.callees()):
            raise ConfigError(f"network_inputs needs a name for each of {list(self.callees())}")
        regions.opencv()  # If it is missing, say so now and not at the first request.
        file = os.path.join(args["model_repository"], ALPHABET_FILE)
        self.alphabet = lines.split_alphabet(kit.read_text(file, ALPHABET_FILE))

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
            views, self.line_height, kit.batch_size_of(self, self.recognition)
        ):
            batch = lines.as_batch([views[row] for row in rows], (self.line_height, width))
            for row, steps in zip(rows, _run(self, "recognition", batch), strict=True):
                characters = lines.characters_for(self.alphabet, steps.shape[1])
                texts[row], scores[row] = kit.read_ctc(steps, characters)
        read = Texts(corners=corners, texts=np.array(texts, object), scores=scores)
        read = read[[row for row in above(scores, self.confidence) if texts[row].strip()]]
        return read[lines.reading_order(np.asarray(read.corners))]

    def callees(self) -> Mapping[str, Collection[str]]:
        return {name: () for name in (self.detection, self.recognition, self.direction) if name}

    def task_and_labels(self, of: Callable[[str], Any]) -> tuple[str, Labels]:
        return Texts.task, Labels()


def _run(model: PaddleOcr, role: str, pixels: Array) -> Array:
    inputs = {model.network_inputs[ROLES.index(role)]: pixels}
    outputs = model.call(getattr(model, role), inputs)
    if len(outputs) != 1:
        raise ConfigError(f"the {role} network must have one output; got {list(outputs)}")
    return finite(next(iter(outputs.values())))


def _views_of(image: View, corners: Array) -> list[View]:
    return image.crops(Texts(corners=corners, texts=np.full(len(corners), "")))


def _turned_upright(model: PaddleOcr, image: View, corners: Array) -> Array:
    """The corners, with those of upside-down lines begun at the opposite one."""
    turned, views = corners.copy(), _views_of(image, corners)
    for rows in _chunks(range(len(views)), kit.batch_size_of(model, model.direction)):
        batch = lines.as_batch([views[row] for row in rows], lines.DIRECTION_SIZE)
        for row, (_, upside_down) in zip(rows, _run(model, "direction", batch), strict=True):
            if upside_down > _UPSIDE_DOWN_FROM:
                turned[row] = np.roll(corners[row], 2, axis=0)
    return turned


def _chunks(rows: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
