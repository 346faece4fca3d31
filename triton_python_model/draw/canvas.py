"""A picture in the making, and the sizes that suit it."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image, ImageDraw

from triton_python_model._tensors import Array
from triton_python_model.draw.room import Room
from triton_python_model.ops.quads import signed_areas

_SMALLEST_SIDE = 320  # A smaller picture is enlarged, or its labels would hide it.
_SMALL_OBJECT = 0.02  # Of the picture's area.


class Canvas:
    def __init__(self, source: Image.Image, font: str | None) -> None:
        self.source_size = (source.height, source.width)
        self.zoom = -(-_SMALLEST_SIDE // max(source.size))
        self.image = source.resize((source.width * self.zoom, source.height * self.zoom))
        self.pen = ImageDraw.Draw(self.image)
        self.room = Room(*self.image.size)
        self.font = font
        # By the longer side alone, one label would fill a panorama's height.
        side = math.sqrt(self.image.width * self.image.height)
        self.line_width = max(2, round(side / 320))
        self.text_size = max(13, round(side / 45))
        self.small_text_size = max(10, round(side / 80))

    def place(self, points: Array) -> Array:
        """From the source's pixels to the picture's."""
        # Pillow's coordinates are 32-bit. Clipping nearer than that would bend an outline.
        placed: Array = np.clip(points, -1e6, 1e6).astype(np.float64) * self.zoom
        return placed

    def is_small(self, outline: Array) -> bool:
        """Whether a label could hide much of this polygon."""
        area = abs(signed_areas(outline[None])[0])
        return bool(area < _SMALL_OBJECT * self.image.width * self.image.height)
