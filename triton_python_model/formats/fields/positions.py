"""Fields that say where an object is, in pixels of the image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from triton_python_model._tensors import Array, Size
from triton_python_model.errors import ResultError
from triton_python_model.formats.arrays import finite_numbers, json_numbers, numbers
from triton_python_model.formats.columns import Column, ltwh_column
from triton_python_model.formats.fields.base import Field, Siblings
from triton_python_model.formats.schema import NUMBER, list_of, record
from triton_python_model.labels import Labels
from triton_python_model.ops import boxes, quads
from triton_python_model.ops.frames import Frame


class Box(Field):
    """Boxes (n, 4) as x1, y1, x2, y2. An optional one that is left out is the corners' hull."""

    key = "bounding_box"
    _triton_schema = record(dict.fromkeys(("top", "left", "width", "height"), NUMBER))
    _written_as: type = np.float32

    def check(self, values: Any) -> Array:
        xyxy = finite_numbers(self.name, values, (4,))
        boxes.refuse_inverted(xyxy)
        return xyxy

    def complete(self, values: Array | None, count: int, siblings: Siblings) -> Array:
        if values is None:
            raise ResultError(f"give {self.name}, or corners")
        return values

    def moved(self, values: Array, dx: float, dy: float) -> Array:
        return _shifted(values, dx, dy, dx, dy)

    def mapped(self, values: Array, frame: Frame, siblings: Siblings) -> Array:
        if frame.shift is not None:
            return self.moved(values, *frame.shift)
        return frame.boxes_to_image(values)

    def write(self, values: Array, labels: Labels) -> list[Any]:
        ltwh = boxes.xyxy_to_ltwh(values) + 0  # The addition turns -0.0 into 0.0.
        return [
            {"top": top, "left": left, "width": width, "height": height}
            for left, top, width, height in json_numbers(ltwh.astype(self._written_as))
        ]

    def read(self, written: list[Any]) -> Array:
        rows = [[box["left"], box["top"], box["width"], box["height"]] for box in written]
        return boxes.ltwh_to_xyxy(numbers("boxes", rows, (4,)))

    def column(self) -> Column:
        return ltwh_column(self.name)


class WholeBox(Box):
    """The box that a `Mask` covers: whole pixels, clipped to the image when it is sent."""

    _written_as = np.int64

    def check(self, values: Any) -> Array:
        xyxy = super().check(values)
        if ((xyxy != np.floor(xyxy)) | (np.abs(xyxy) > 2**24)).any():
            raise ResultError(
                "the boxes of masks must be whole pixels. Fix each box first, then cut its mask to "
                "it; the Instances.from_* methods do both."
            )
        return xyxy.astype(np.int64)

    def moved(self, values: Array, dx: float, dy: float) -> Array:
        if not (float(dx).is_integer() and float(dy).is_integer()):
            raise ResultError(f"masks move only by whole pixels; got {dx}, {dy}")
        return super().moved(values, dx, dy)

    def mapped(self, values: Array, frame: Frame, siblings: Siblings) -> Array:
        xyxy = super().mapped(values, frame, siblings)
        return xyxy if frame.shift is not None else boxes.whole_pixel_boxes(xyxy, frame.image_size)

    def fitted_to(self, values: Array, image_size: Size, siblings: Siblings) -> Array:
        return boxes.clipped(values, image_size)

    def column(self) -> Column:
        return ltwh_column(self.name, marks_padding=False)  # The empty mask marks it.


class _PointsField(Field):
    """For each object, a list of points. In the JSON, each point is a dict with the `_axes`."""

    _axes: tuple[str, ...]

    def write(self, values: Array, labels: Labels) -> list[Any]:
        axes = self._axes
        return [
            [dict(zip(axes, point, strict=True)) for point in points]
            for points in json_numbers(values.astype(np.float32))
        ]

    def read(self, written: list[Any]) -> list[Array]:
        axes = self._axes
        return [
            np.reshape([[point[axis] for axis in axes] for point in points], (-1, len(axes)))
            for points in written
        ]


class Corners(_PointsField):
    """Quadrilaterals (n, 4, 2), put in clockwise order from their first corner. Never clipped."""

    key = "corners"
    _axes = ("x", "y")
    _triton_schema = list_of(record(dict.fromkeys(_axes, NUMBER)), minItems=4, maxItems=4)

    def check(self, values: Any) -> Array:
        corners = finite_numbers(self.name, values, (4, 2))
        if (crossed := quads.are_twisted(corners)).any():
            row = int(crossed.argmax())
            raise ResultError(
                f"the sides of object {row} cross: {corners[row].tolist()}. "
                "Give the corners in their order round the outline, or drop those for which "
                "ops.quads.are_twisted is true."
            )
        is_anticlockwise = quads.signed_areas(corners) < 0
        corners[is_anticlockwise] = corners[is_anticlockwise][:, [0, 3, 2, 1]]
        return corners

    def join(self, parts: Sequence[Any]) -> Any:
        """Concatenate the corners. A result that has only boxes contributes their corners."""
        own = [getattr(part, self.name) for part in parts]
        if all(corners is None for corners in own):
            return None
        return np.concatenate(
            [
                quads.box_corners(part.values_of(Box)) if corners is None else corners
                for part, corners in zip(parts, own, strict=True)
            ]
        )

    def moved(self, values: Array, dx: float, dy: float) -> Array:
        return _shifted(values, dx, dy)

    def mapped(self, values: Array, frame: Frame, siblings: Siblings) -> Array:
        return frame.points_to_image(values)


class Points(_PointsField):
    """Keypoints (n, K, 3) as x, y and confidence."""

    key = "keypoints"
    _axes = ("x", "y", "v")
    _triton_schema = list_of(record(dict.fromkeys(_axes, NUMBER)))

    def check(self, values: Any) -> Array:
        return finite_numbers(self.name, values, (-1, 3)).astype(np.float32)

    def moved(self, values: Array, dx: float, dy: float) -> Array:
        return _shifted(values, dx, dy, 0)

    def mapped(self, values: Array, frame: Frame, siblings: Siblings) -> Array:
        return np.concatenate([frame.points_to_image(values[..., :2]), values[..., 2:]], axis=-1)

    def column(self) -> Column:
        return Column(self.name, (-1, 3), note="as x, y, v")


def box_beside_corners(cut: Array | None, corners: Array) -> Array:
    """Return the boxes to go with corners: the clipped boxes `cut` if given, else their hulls."""
    hulls = quads.upright_hulls(corners)
    if cut is None or len(cut) != len(hulls):
        return hulls
    has_area = (cut[:, 2:] > cut[:, :2]).all(axis=1)
    overhang = np.maximum(hulls[:, :2] - cut[:, :2], cut[:, 2:] - hulls[:, 2:])
    if (overhang[has_area] > 1).any():
        raise ResultError("a box reaches beyond its corners. With new corners, give xyxy=None.")
    return cut


def _shifted(values: Array, *offsets: float) -> Array:
    shifted: Array = values + np.array(offsets, np.float64)
    return shifted
