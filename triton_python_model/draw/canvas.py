"""The picture being drawn, with line and text sizes to suit it."""

import math

import numpy as np
from PIL import Image, ImageDraw

from triton_python_model._tensors import Array
from triton_python_model.ops.quads import signed_areas

Rectangle = tuple[int, int, int, int]  # Left, top, right, bottom; the last two are outside it.
Colour = tuple[int, int, int]

BLACK, WHITE = (0, 0, 0), (255, 255, 255)


class Room:
    """Which parts of a picture a label may still cover.

    It is a map of pixels, so that a test costs the same however many objects there are.
    """

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._taken = np.zeros((height, width), bool)

    def is_free(self, rectangle: Rectangle) -> bool:
        left, top, right, bottom = rectangle
        if left < 0 or top < 0 or right > self.width or bottom > self.height:
            return False
        # In a crowd, the middle pixel settles most tests.
        middle = self._taken[(top + bottom) // 2, (left + right) // 2]
        return not (middle or self._taken[top:bottom, left:right].any())

    def take(self, rectangle: Rectangle) -> None:
        left, top, right, bottom = (max(0, edge) for edge in rectangle)
        self._taken[top:bottom, left:right] = True

    def take_polygon(self, outline: Array) -> None:
        """Only the polygon: the hull of a slanted line of text takes in the gaps beside it."""
        if (hull := self.hull(outline)) is not None:
            left, top, right, bottom = hull
            stencil = Image.new("1", (right - left, bottom - top))
            ImageDraw.Draw(stencil).polygon((outline - (left, top)).ravel().tolist(), 1)
            self._taken[top:bottom, left:right] |= np.asarray(stencil)

    def hull(self, outline: Array) -> Rectangle | None:
        """The pixels that the outline spans, or None if it lies outside the picture."""
        xs, ys = outline.T.tolist()
        left, right = max(0, math.floor(min(xs))), min(self.width, math.floor(max(xs)) + 1)
        top, bottom = max(0, math.floor(min(ys))), min(self.height, math.floor(max(ys)) + 1)
        return (left, top, right, bottom) if left < right and top < bottom else None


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
        return self._excess(outline) < 1

    def middle_of(self, outline: Array) -> Array:
        """What no label may cover: all of a small polygon, and that much of a larger one."""
        centre = outline.mean(axis=0)
        shrunk: Array = centre + (outline - centre) / math.sqrt(max(1, self._excess(outline)))
        return shrunk

    def _excess(self, outline: Array) -> float:
        area = float(abs(signed_areas(outline[None])[0]))
        return area / (_SMALL_OBJECT * self.image.width * self.image.height)
