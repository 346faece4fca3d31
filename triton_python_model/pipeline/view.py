"""Views: regions of an image that store their position, and no pixels of their own."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array, Size
from triton_python_model.core import rgbx
from triton_python_model.errors import InvalidInputError, ResultError, describe
from triton_python_model.formats import Objects, Result
from triton_python_model.formats.fields import Box, Corners, Text
from triton_python_model.ops.boxes import whole_pixel_boxes
from triton_python_model.ops.frames import Frame
from triton_python_model.ops.memory import UNLIMITED, MemoryBudget
from triton_python_model.ops.pixels import from_array
from triton_python_model.ops.rgb import to_rgb

R = TypeVar("R", bound=Result)

MAX_CROPS = MAX_TILES = 10_000


@dataclass(frozen=True)
class Original:
    """What all the views of one image share."""

    image: Image.Image
    file: bytes | None = None  # If it decodes to exactly those pixels.
    max_crops: int = MAX_CROPS
    max_tiles: int = MAX_TILES
    budget: MemoryBudget = UNLIMITED


class View:
    """A region of an image. `View(image)` covers all of a PIL image or an RGB array.

    Examples:
        >>> [tile.size for tile in View(Image.new("RGB", (100, 60))).tiles(60)]
        [(60, 60), (60, 60)]
    """

    def __init__(self, image: Image.Image | Array | Original, frame: Frame | None = None) -> None:
        if isinstance(image, np.ndarray):
            image = from_array(image, "hwc")
        self._original = image if isinstance(image, Original) else Original(to_rgb(image))
        whole = self._original.image
        self._frame = frame or Frame.whole((whole.height, whole.width))

    @property
    def size(self) -> Size:
        """The view's height and width."""
        return self._frame.size

    @property
    def corners(self) -> Array:
        """The view's (4, 2) corners in the original image, clockwise from its own top left."""
        height, width = self.size
        own = np.array([[0, 0], [width, 0], [width, height], [0, height]])
        return self._frame.points_to_image(own)

    @property
    def pixels(self) -> Array:
        """The view as an upright RGB uint8 array (height, width, 3), cropped on each access."""
        return rgbx.as_array(self._cut(spare=3))

    def crops(self, result: Objects, margin: float = 0) -> list[View]:
        """Return a view of each object in `result`, which is in the original image's pixels.

        `margin` adds that fraction of an object's size on each side. An object with corners is
        straightened by the least rotation, except that text starts at its first corner. Raises
        ResultError without boxes, ValueError for a negative margin, and InvalidInputError beyond
        `max_crops`.
        """
        if not isinstance(result, Objects) or result.values_of(Box) is None:
            raise ResultError(f"crops needs a result with boxes; got {describe(result)}")
        if not 0 <= margin < math.inf:
            raise ValueError(f"margin must be finite and at least 0; got {margin}")
        _refuse_beyond(self._original.max_crops, len(result), "crops")
        corners = result.values_of(Corners)
        if corners is not None:
            if result.values_of(Text) is None:  # The order of a text's corners is how it reads.
                corners = self._least_turned(corners)
            return [View(self._original, self._frame.straightened(c, margin)) for c in corners]

        xyxy = self._frame.boxes_from_image(result.values_of(Box))
        growth = (xyxy[:, 2:] - xyxy[:, :2]) * margin
        boxes = whole_pixel_boxes(xyxy + np.hstack([-growth, growth]), self.size)
        # Every object gets at least one pixel, so that answers stay in step with objects.
        starts = np.minimum(boxes[:, :2], np.array(self.size[::-1]) - 1)
        sizes = np.maximum(boxes[:, 2:] - starts, 1)
        return [
            self._part(left, top, (height, width))
            for (left, top), (width, height) in zip(starts.tolist(), sizes.tolist(), strict=True)
        ]

    def tiles(self, size: int | Size, overlap: float = 0.2) -> list[View]:
        """Return evenly spaced views of this size that cover this view, row by row.

        Neighbours share at least the fraction `overlap`. Raises ValueError if an argument is out of
        range, and InvalidInputError beyond `max_tiles`.
        """
        wanted = (size, size) if isinstance(size, int | np.integer) else size
        if min(wanted) < 1 or not 0 <= overlap < 1:
            raise ValueError(
                f"size must be at least 1, and overlap from 0 to below 1; got {size}, {overlap}"
            )
        height, width = (min(int(wanted[axis]), self.size[axis]) for axis in (0, 1))
        tops, lefts = _starts(self.size[0], height, overlap), _starts(self.size[1], width, overlap)
        _refuse_beyond(self._original.max_tiles, len(tops) * len(lefts), "tiles")
        return [self._part(left, top, (height, width)) for top in tops for left in lefts]

    def to_original(self, result: R) -> R:
        """Map a result from this view's pixels to the original's, or raise ResultError."""
        return result._mapped(self._frame)._fitted_to(self._frame.image_size)

    def _least_turned(self, corners: Array) -> Array:
        """Reorder (n, 4, 2) corners to start at the one that is top left in this view."""
        a, b, c, d = (self._frame.points_from_image(corners) @ [1, 1j]).T
        # The rightward direction, plus the downward one rotated back by 90 degrees.
        quarters = np.angle((b - a + c - d) - 1j * (d - a + c - b)) / (np.pi / 2)
        # Just off a half, so that rounding errors do not choose the corner at 45 degrees.
        first = -np.floor(quarters + 0.499).astype(int)
        return np.take_along_axis(corners, (first[:, None] + np.arange(4))[..., None] % 4, axis=1)

    def _part(self, left: int, top: int, size: Size) -> View:
        return View(self._original, self._frame.part(left, top, size))

    def _is_whole(self) -> bool:
        return self._frame.shift == (0, 0) and self.size == self._frame.image_size

    def _require_memory(self, needed: int) -> None:
        """Raises InvalidInputError unless so many bytes fit beside the original's pixels."""
        what = f"the image, with a view of {self.size[1]} x {self.size[0]},"
        self._original.budget.require(4 * math.prod(self._frame.image_size) + needed, what)

    def _cut(self, spare: int = 0) -> Image.Image:
        """Return the view as a PIL image. Beyond the original's edge, it is black.

        `spare` is the memory that the caller needs besides, in bytes a pixel.
        """
        self._require_memory((spare + 4 * (not self._is_whole())) * math.prod(self.size))
        image, (height, width) = self._original.image, self.size
        if self._is_whole():
            return image
        if self._frame.shift is not None:
            left, top = self._frame.shift
            return image.crop((left, top, left + width, top + height))
        coefficients = (self._frame.matrix / self._frame.matrix[2, 2]).ravel()[:8].tolist()
        return image.transform(
            (width, height), Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BICUBIC
        )


def _starts(length: int, tile: int, overlap: float) -> list[int]:
    longest_step = max(1, math.floor(tile * (1 - overlap) + 1e-9))
    count = math.ceil((length - tile) / longest_step) + 1
    return list(np.linspace(0, length - tile, count).round().astype(int).tolist())


def _refuse_beyond(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise InvalidInputError(
            f"the image would need {count:,} {what}; the limit is {limit:,} (max_{what})"
        )
