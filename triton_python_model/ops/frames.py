"""Mapping coordinates between a region of an image and the whole image."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from triton_python_model._tensors import Array, Size
from triton_python_model.ops.boxes import clipped
from triton_python_model.ops.quads import box_corners, upright_hulls

_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


@dataclass(frozen=True, eq=False)
class Frame:
    """`matrix` (3, 3) takes the part's points, as x, y, 1, to the image's. Sizes are (h, w)."""

    matrix: Array
    size: Size
    image_size: Size

    @classmethod
    def whole(cls, image_size: Size) -> Frame:
        return cls(np.eye(3), image_size, image_size)

    @cached_property
    def shift(self) -> tuple[int, int] | None:
        """The part's top left corner, if its pixels are the image's own. Otherwise None."""
        left, top = np.round(self.matrix[:2, 2]).astype(int).tolist()
        is_shift = np.abs(self.matrix - _translation(left, top)).max() < 1e-9
        return (left, top) if is_shift else None

    def part(self, left: int, top: int, size: Size) -> Frame:
        """An upright part of this one, given in its own pixels."""
        return Frame(self.matrix @ _translation(left, top), size, self.image_size)

    def straightened(self, corners: Array, margin: float) -> Frame:
        """The part whose corners, clockwise from its top left, are these (4, 2) of the image.

        `margin` adds that fraction of its size on each side.
        """
        top, right, bottom, left = np.linalg.norm(np.roll(corners, -1, axis=0) - corners, axis=1)
        # Corners may lie anywhere, but no part needs more pixels along a side than the image has.
        longest = np.hypot(*self.image_size)
        sides = np.array([max(left, right), max(top, bottom)]) * (1 + 2 * margin)
        height, width = np.clip(np.round(sides), 1, longest).astype(int).tolist()
        to_unit_square = np.diag([(1 + 2 * margin) / width, (1 + 2 * margin) / height, 1])
        to_unit_square[:2, 2] = -margin
        matrix = _from_unit_square(corners, margin) @ to_unit_square
        return Frame(matrix / matrix[2, 2], (height, width), self.image_size)

    def points_to_image(self, points: Array) -> Array:
        """Map (..., 2) points."""
        return _apply(self.matrix, points)

    def points_from_image(self, points: Array) -> Array:
        return _apply(np.linalg.inv(self.matrix), points)

    def boxes_to_image(self, xyxy: Array) -> Array:
        """The upright hull of each mapped box, clipped to the image."""
        return clipped(upright_hulls(self.points_to_image(box_corners(xyxy))), self.image_size)

    def boxes_from_image(self, xyxy: Array) -> Array:
        return upright_hulls(self.points_from_image(box_corners(xyxy)))

    def mask_to_image(self, mask: Array, corner: Array, box: Array) -> Array:
        """Resample a mask that begins at `corner` of the part, to cover `box` of the image."""
        left, top, right, bottom = box.tolist()
        centres = np.stack(np.meshgrid(np.arange(left, right), np.arange(top, bottom)), -1) + 0.5
        x, y = np.moveaxis(np.floor(self.points_from_image(centres) - corner).astype(int), -1, 0)
        is_inside = (x >= 0) & (x < mask.shape[1]) & (y >= 0) & (y < mask.shape[0])
        resampled = np.zeros(is_inside.shape, bool)
        resampled[is_inside] = mask[y[is_inside], x[is_inside]]
        return resampled


def _translation(x: float, y: float) -> Array:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def _apply(matrix: Array, points: Array) -> Array:
    mapped = points @ matrix[:, :2].T + matrix[:, 2]
    result: Array = mapped[..., :2] / mapped[..., 2:]
    return result


def _from_unit_square(corners: Array, margin: float) -> Array:
    """The perspective map that takes the unit square to the corners."""
    origin, right, far, down = corners
    across, downward = right - origin, down - origin
    sides = np.column_stack([right - far, down - far])
    if abs(np.linalg.det(sides)) > 1e-6:
        tilt = np.linalg.solve(sides, origin - right + far - down)
        # A concave shape, or a wide margin, would take the part past the horizon.
        reach = (_UNIT_SQUARE * (1 + 2 * margin) - margin) @ tilt + 1
        if reach.min() > 0.05:
            columns = [across + tilt[0] * right, downward + tilt[1] * down, origin]
            return np.vstack([np.column_stack(columns), [*tilt, 1]])
    if abs(across[0] * downward[1] - across[1] * downward[0]) < 1e-6:  # It has no area.
        across, downward = np.eye(2)
    return np.vstack([np.column_stack([across, downward, origin]), [0, 0, 1]])
