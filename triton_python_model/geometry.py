"""Mapping coordinates between an image and the network's input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model._tensors import Array, Size
from triton_python_model.errors import InvalidInputError

__all__ = ["Geometry"]

MAX_IMAGE_PIXELS = 256_000_000
MAX_SIDE = 1_000_000


def check_image_size(size: Size, max_pixels: int) -> None:
    height, width = size
    if height < 1 or width < 1:
        raise InvalidInputError(f"the image is {width} x {height}: it has no pixels")
    if height * width > max_pixels or max(size) > MAX_SIDE:
        raise InvalidInputError(
            f"the image is {width} x {height}; the limits are {max_pixels:,} pixels "
            f"(max_image_pixels) and {MAX_SIDE:,} a side"
        )


@dataclass(frozen=True)
class Geometry:
    """Where the upright image lies in the network's input: `input_xy = image_xy * scale + offset`.

    Sizes are (height, width), as in NumPy; `scale` and `offset` are (x, y), as points are. Raises
    InvalidInputError unless sizes and scales are positive and all values are finite.

    Examples:
        >>> geometry = Geometry.stretch(image_size=(1280, 1280), input_size=(640, 640))
        >>> geometry.boxes_to_image([[10, 20, 30, 700]]).tolist()
        [[20.0, 40.0, 60.0, 1280.0]]
    """

    image_size: Size
    input_size: Size
    scale: tuple[float, float]
    offset: tuple[float, float] = (0, 0)

    def __post_init__(self) -> None:
        if not all(0 < scale < math.inf for scale in self.scale):
            raise InvalidInputError(f"geometry: the scale must be above 0; got {self.scale}")
        if not all(map(math.isfinite, self.offset)):
            raise InvalidInputError(f"geometry: the offset must be finite; got {self.offset}")
        if min(*self.image_size, *self.input_size) < 1:
            raise InvalidInputError(
                f"geometry: sizes must be at least 1; got {self.image_size} and {self.input_size}"
            )

    @classmethod
    def stretch(cls, image_size: Size, input_size: Size) -> Geometry:
        """Return the geometry of an image that is stretched to fill the input."""
        return cls.placed(image_size, input_size, input_size)

    @classmethod
    def placed(
        cls, image_size: Size, input_size: Size, resized: Size, offset: tuple[int, int] = (0, 0)
    ) -> Geometry:
        """Return the geometry of an image resized to `resized`, with its top left at `offset`."""
        scale = (resized[1] / image_size[1], resized[0] / image_size[0])
        return cls(image_size, input_size, scale, offset)

    @classmethod
    def from_array(cls, array: ArrayLike) -> Geometry:
        """Read a `geometry` tensor. Raises InvalidInputError unless it has 8 valid numbers."""
        values = np.asarray(array, dtype=np.float64).ravel().tolist()
        if len(values) != 8:
            raise InvalidInputError(f"geometry must hold 8 numbers; got {len(values)}")
        if not all(value.is_integer() for value in values[:4]):
            raise InvalidInputError(f"geometry: sizes must be whole numbers; got {values[:4]}")
        height, width, input_height, input_width = map(int, values[:4])
        scale_x, scale_y, left, top = values[4:]
        return cls((height, width), (input_height, input_width), (scale_x, scale_y), (left, top))

    def to_array(self) -> Array:
        """Return the (8,) float32 `geometry` tensor: both sizes, the scale and the offset."""
        return np.array([*self.image_size, *self.input_size, *self.scale, *self.offset], np.float32)

    @cached_property
    def resized_size(self) -> Size:
        """The image's size in input pixels, before padding or cropping."""
        height, width = self.image_size
        return round(height * self.scale[1]), round(width * self.scale[0])

    @cached_property
    def _as_arrays(self) -> list[Array]:
        return list(np.array([self.offset, self.scale, self.image_size[::-1]], np.float64))

    @property
    def visible_box(self) -> tuple[int, int, int, int]:
        """The xyxy box of the image that the network saw. It is the whole image unless cropped."""
        box = self.boxes_to_image([0, 0, 1, 1], normalized=True)
        left, top, right, bottom = (round(edge) for edge in box.tolist())
        return left, top, right, bottom

    def points_to_image(
        self, points: ArrayLike, *, normalized: bool = False, clip: bool = True
    ) -> Array:
        """Map (..., 2) points from input pixels to image pixels, and return a float64 copy.

        `normalized` points are fractions of the input. `clip` keeps them inside the image. Further
        columns, such as a keypoint's confidence, are left unchanged.
        """
        result = np.array(points, dtype=np.float64)
        if result.size == 0:
            return result
        xy = result[..., :2]
        if normalized:
            xy *= self.input_size[::-1]
        offset, scale, far_corner = self._as_arrays
        xy -= offset
        xy /= scale
        if clip:
            # Infinities stay, so that the result's check sees them.
            np.minimum(np.maximum(xy, 0.0), far_corner, out=xy, where=np.isfinite(xy))
        return result

    def boxes_to_image(
        self, xyxy: ArrayLike, *, normalized: bool = False, clip: bool = True
    ) -> Array:
        """Map (..., 4) xyxy boxes as `points_to_image` does. Another shape raises ValueError."""
        boxes = np.asarray(xyxy)
        if boxes.shape == (0,):
            boxes = boxes.reshape(0, 4)
        if boxes.shape[-1:] != (4,):
            raise ValueError(f"boxes must have shape (n, 4); got {boxes.shape}")
        corners = self.points_to_image(boxes.reshape(-1, 2), normalized=normalized, clip=clip)
        return corners.reshape(boxes.shape)

    def grid_positions(self, grid_size: Sequence[int]) -> tuple[Array, Array]:
        """Return the positions of the image's row and column centres on a grid that spans the
        input.

        The grid's samples lie at whole positions, so its first cell covers -0.5 to 0.5.
        """

        def along(axis: int) -> Array:
            centres = np.arange(self.image_size[axis]) + 0.5
            in_input = centres * self.scale[1 - axis] + self.offset[1 - axis]
            return in_input * (grid_size[axis] / self.input_size[axis]) - 0.5

        return along(0), along(1)

    def mask_to_image(self, mask: ArrayLike, *, fill: int = 0) -> Array:
        """Resize an (h, w) mask or class map that spans the input to the image, by nearest
        neighbour.

        Pixels that the network did not see get `fill`. Another shape raises ValueError.
        """
        grid = np.asarray(mask)
        if grid.ndim != 2 or grid.size == 0:
            raise ValueError(f"a mask must have shape (height, width); got {grid.shape}")
        rows, columns = (
            np.clip(np.floor(positions + 0.5), 0, length - 1).astype(np.intp)
            for positions, length in zip(self.grid_positions(grid.shape), grid.shape, strict=True)
        )
        left, top, right, bottom = self.visible_box
        seen = grid.take(columns[left:right], axis=1).take(rows[top:bottom], axis=0)
        return self.pad_unseen(seen, fill)

    def map_to_image(self, values: ArrayLike, *, fill: float = math.nan) -> Array:
        """Turn an (h, w) map that spans the input into a float32 one that spans the image.

        It keeps its resolution. Padding is cut off, and what a crop left out gets `fill`. Another
        shape raises ValueError.
        """
        plane = np.asarray(values, np.float32)
        if plane.ndim != 2 or plane.size == 0:
            raise ValueError(f"a map must have shape (height, width); got {plane.shape}")
        if self.resized_size == tuple(self.input_size) and not any(self.offset):
            return plane
        for axis in (0, 1):  # Each turn works on the rows, and then transposes.
            length, density = len(plane), len(plane) / self.input_size[axis]
            count = max(1, round(self.resized_size[axis] * density))
            in_input = (np.arange(count) + 0.5) * self.resized_size[axis] / count
            at = ((in_input + self.offset[1 - axis]) * density - 0.5).round(4)
            before, after = (
                to(at).clip(0, length - 1).astype(np.intp) for to in (np.floor, np.ceil)
            )
            share = (at - np.floor(at)).astype(np.float32)[:, None]
            plane = plane[before] + (plane[after] - plane[before]) * share
            plane[(at < -0.5) | (at > length - 0.5)] = fill
            plane = plane.T
        return plane

    def pad_unseen(self, seen: Array, fill: int) -> Array:
        """Return an array that covers `visible_box`, padded with `fill` to the whole image."""
        if seen.shape == self.image_size:
            return seen
        left, top, right, bottom = self.visible_box
        dtype = np.promote_types(seen.dtype, np.min_scalar_type(fill)) if fill else seen.dtype
        whole = np.full(self.image_size, fill, dtype)
        whole[top:bottom, left:right] = seen
        return whole
