"""Pictures of results."""

from __future__ import annotations

import colorsys
import os
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from triton_python_model.dtypes import Array
from triton_python_model.formats import (
    Classification,
    Detections,
    Instances,
    Keypoints,
    RawOutputs,
    Result,
    Stuffs,
    Texts,
)
from triton_python_model.formats.fields import label_names
from triton_python_model.labels import Labels
from triton_python_model.ops.images import decode_image, upright_rgb

__all__ = ["draw"]

Colour = tuple[int, int, int]

# Pillow's own font has only Latin letters, so wider ones are tried first.
_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")
_CJK_FONTS = ("NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc", "Arial Unicode.ttf", "msyh.ttc")
_VISIBLE = 0.5  # Keypoints with less confidence are not drawn.
_SMALLEST_SIDE = 320  # A smaller picture is enlarged, or its labels would hide it.
# Chains of COCO's 17 keypoints: face, arms and shoulders, legs and hips, and the two flanks.
_COCO_CHAINS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))
_COCO_SKELETON = [pair for chain in _COCO_CHAINS for pair in pairwise(chain)]


def draw(
    image: Image.Image | bytes | str | os.PathLike[str],
    result: Result,
    *,
    skeleton: Sequence[tuple[int, int]] | None = None,
    font: str | None = None,
) -> Image.Image:
    """A copy of the upright image with one result on it.

    `skeleton` pairs the keypoints to join; 17 keypoints get COCO's. `font` is a font file.
    """
    if not isinstance(image, Image.Image):
        image = decode_image(image if isinstance(image, bytes) else Path(image).read_bytes())
    canvas = _Canvas(upright_rgb(image), font)
    if isinstance(result, Detections | Instances):
        names = label_names(result.labels, Labels())
        if isinstance(result, Instances):
            for index, name in enumerate(names):
                canvas.tint(result.mask(index), result.xyxy[index], _colour(name))
        canvas.boxes(result.xyxy, names, result.scores, [_colour(name) for name in names])
    elif isinstance(result, Texts):
        colours = [_colour("text")] * len(result)
        canvas.boxes(result.xyxy, result.texts.tolist(), result.scores, colours)
    elif isinstance(result, Keypoints):
        colours = [_hue(index * 0.382) for index in range(len(result))]
        for points, colour in zip(result.keypoints, colours, strict=True):
            default = _COCO_SKELETON if len(points) == 17 else ()
            canvas.pose(points, default if skeleton is None else skeleton, colour)
        canvas.boxes(result.xyxy, [""] * len(result), result.scores, colours)
    elif isinstance(result, Stuffs):
        names = label_names(result.labels, Labels())
        colours = [_hue(0.55 + index * 0.382) for index in range(len(result))]
        for index, colour in enumerate(colours):
            canvas.tint(result.mask(index, canvas.image_size), (0, 0), colour)
        canvas.legend(names, colours)
    elif isinstance(result, Classification):
        body = result.to_json()["classification"]
        lines = [_caption(item["category"], item["score"]) for item in body.get("top_k", [body])]
        canvas.legend(lines, [(255, 255, 255)] * len(lines))
    elif isinstance(result, RawOutputs):
        lines = [f"{name} {list(array.shape)}" for name, array in result.arrays.items()]
        canvas.legend(lines, [(255, 255, 255)] * len(lines))
    else:
        raise TypeError(f"draw takes one result from parse_document; got {type(result).__name__}")
    return canvas.image


class _Canvas:
    """Takes image coordinates, and sizes its strokes and text to the picture."""

    def __init__(self, image: Image.Image, font: str | None) -> None:
        self.image_size = (image.height, image.width)
        self._zoom = -(-_SMALLEST_SIDE // max(image.size))
        self.image = image.resize((image.width * self._zoom, image.height * self._zoom))
        self._pen = ImageDraw.Draw(self.image)
        self._line = max(2, round(max(self.image.size) / 400))
        self._font, self._text_size = font, max(12, round(max(self.image.size) / 48))
        self._captions: list[tuple[float, float, float, float]] = []

    def tint(self, mask: Array, corner: Sequence[int] | Array, colour: Colour) -> None:
        if mask.size:
            opacity = Image.fromarray(np.ascontiguousarray(mask) * np.uint8(120))
            opacity = opacity.resize((opacity.width * self._zoom, opacity.height * self._zoom))
            left, top = (int(edge) * self._zoom for edge in corner[:2])
            self.image.paste(
                colour, (left, top, left + opacity.width, top + opacity.height), opacity
            )

    def boxes(self, xyxy: Array, names: list[str], scores: Array, colours: list[Colour]) -> None:
        reach = max(self.image.size) + self._line
        boxes = np.clip(xyxy * self._zoom, -reach, reach).tolist()
        for box, colour in zip(boxes, colours, strict=True):
            self._pen.rectangle(box, outline=colour, width=self._line)
        for box, name, score, colour in zip(boxes, names, scores, colours, strict=True):
            self._write(_caption(name, score), box[0], box[1], colour)

    def pose(self, points: Array, skeleton: Sequence[tuple[int, int]], colour: Colour) -> None:
        shown = {
            index: (x * self._zoom, y * self._zoom)
            for index, (x, y, confidence) in enumerate(points.tolist())
            if confidence >= _VISIBLE
        }
        for first, second in skeleton:
            if first in shown and second in shown:
                self._pen.line([shown[first], shown[second]], colour, self._line)
        for point in shown.values():
            self._pen.circle(point, self._line * 1.25, "white", colour)

    def legend(self, lines: list[str], colours: list[Colour]) -> None:
        for line, colour in zip(lines, colours, strict=True):
            self._write(line, 0, 0, colour)

    def _write(self, text: str, x: float, y: float, colour: Colour) -> None:
        """A caption above (x, y), moved to stay in the picture and off earlier captions."""
        text = " ".join(text.split())
        is_cjk = any(ord(letter) >= 0x2E80 for letter in text)
        names = (self._font,) if self._font else (_CJK_FONTS if is_cjk else ()) + _FONTS
        font, margin = _load_font(names, self._text_size, self._font is None), self._text_size / 5
        width, height = font.getlength(text) + 2 * margin, round(self._text_size * 1.4)
        x = max(0, min(x, self.image.width - width))
        y = max(0, min(y - height, self.image.height - height))
        while y + 2 * height <= self.image.height and any(
            x < right and left < x + width and y < bottom and top < y + height
            for left, top, right, bottom in self._captions
        ):
            y += height / 2
        self._captions.append((x, y, x + width, y + height))
        self._pen.rectangle(self._captions[-1], colour)
        self._pen.text((x + margin, y + height / 2), text, "black", font, anchor="lm")


@lru_cache(maxsize=16)
def _load_font(
    names: tuple[str, ...], size: int, may_fall_back: bool
) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in names:
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            if not may_fall_back:
                raise
    return ImageFont.load_default(size)


def _caption(name: str, score: float) -> str:
    return name if score == -1 else f"{name} {score:.2f}"


def _colour(name: str) -> Colour:
    """The same for a class in every picture."""
    return _hue(zlib.crc32(name.encode()) * 0.618034)


def _hue(turns: float) -> Colour:
    """Light enough for black text."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(turns % 1, 0.6, 1))
    return red, green, blue
