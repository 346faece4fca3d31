"""Which parts of a picture a label may still cover."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image, ImageDraw

from triton_python_model._tensors import Array

Rectangle = tuple[int, int, int, int]  # Left, top, right, bottom; the last two are outside it.


class Room:
    """A map of pixels, so that a test costs the same however many objects there are."""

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
