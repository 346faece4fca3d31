"""TASK_MATTE and TASK_DEPTH: a number for each pixel, sent as a PNG."""

from __future__ import annotations

import base64
import io
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from triton_python_model._tensors import Array, Size
from triton_python_model.errors import ResultError, describe
from triton_python_model.formats.arrays import lone_array
from triton_python_model.formats.base import Json, Result, TensorForm
from triton_python_model.formats.fields import Corners
from triton_python_model.formats.schema import NUMBER, TEXT, record
from triton_python_model.labels import Labels
from triton_python_model.ops.frames import Frame
from triton_python_model.ops.quads import box_corners
from triton_python_model.ops.scores import as_float32, probabilities

if TYPE_CHECKING:
    from typing_extensions import Self

_CORNERS = Corners().named("corners")
_PNG = {"png": TEXT | {"contentEncoding": "base64", "contentMediaType": "image/png"}}
_DEPTH_STEPS = 2**16 - 2  # From level 1, the minimum, to the last. Level 0 has no value.
_LESS_THE_ROW_ABOVE = 2  # PNG's filter "Up".


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(Result):
    """A number for each pixel, at any resolution. It covers the image, or a crop's `corners`."""

    corners: Array | None = None

    @property
    def _plane(self) -> Array:
        plane: Array = getattr(self, self.tensor_form[0].name)
        return plane

    def checked_values(self) -> dict[str, Any]:
        name, plane = self.tensor_form[0].name, np.asarray(self._plane)
        if plane.ndim != 2 or not plane.size or plane.dtype.kind not in "biuf":
            raise ResultError(f"{name} must be numbers of shape (h, w); got {describe(plane)}")
        corners = None if self.corners is None else _CORNERS.check([self.corners])[0]
        return {name: self._checked(as_float32(plane)), "corners": corners}

    def resized(self, size: Size) -> Self:
        """Return the map resized bilinearly to this (height, width), such as its image's."""
        from PIL import Image  # Other tasks' post-processing need not load Pillow.

        from triton_python_model.core.rgbx import as_array

        plane = Image.fromarray(self._plane).resize(size[::-1], Image.Resampling.BILINEAR)
        return self._replace_unchecked({self.tensor_form[0].name: as_array(plane)})

    def moved(self, dx: float, dy: float) -> Self:
        """Return the map with its `corners` shifted. Raises ResultError if it has none."""
        if self.corners is None:
            raise ResultError("a map that covers the whole image cannot be moved")
        return self._replace_unchecked({"corners": _CORNERS.moved(self.corners, dx, dy)})

    def to_body(self, labels: Labels) -> Json:
        levels, body = self._as_levels()
        if self.corners is not None:
            body["corners"] = _CORNERS.write(self.corners[None], labels)[0]
        return {"png": base64.b64encode(_grey_png(levels)).decode(), **body}

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self:
        from PIL import Image

        try:
            levels = np.asarray(
                Image.open(io.BytesIO(base64.b64decode(body["png"])), formats=["PNG"])
            )
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise ResultError(f"the map of a {cls.task} entry is not a PNG: {error}") from error
        corners = _CORNERS.read([body["corners"]])[0] if "corners" in body else None
        return cls(**{cls.tensor_form[0].name: cls._from_levels(levels, body)}, corners=corners)

    @classmethod
    def from_tuple(cls, arrays: Any) -> Self:
        return cls(**{cls.tensor_form[0].name: lone_array(arrays)})

    def _mapped(self, frame: Frame) -> Self:
        if frame.shift == (0, 0) and frame.size == frame.image_size:
            return self
        whole = box_corners(np.array([[0, 0, *frame.size[::-1]]]))[0]
        corners = frame.points_to_image(whole if self.corners is None else self.corners)
        return self._replace_unchecked({"corners": corners})

    def _lost_in_tensors(self) -> str | None:
        return None if self.corners is None else "corners"

    def _checked(self, plane: Array) -> Array:
        """Return a validated copy, or raise ResultError."""
        raise NotImplementedError

    def _as_levels(self) -> tuple[Array, Json]:
        """The PNG's pixels, and what else the JSON needs to undo them."""
        raise NotImplementedError

    @classmethod
    def _from_levels(cls, levels: Array, body: Mapping[str, Any]) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Matte(Map):
    """`alpha` (h, w) is 1 on the subject and 0 on the background. It is sent with 8 bits.

    Examples:
        >>> Matte(alpha=[[0, 1]]).resized((1, 4)).alpha.tolist()
        [[0.0, 0.25, 0.75, 1.0]]
    """

    task = "TASK_MATTE"
    tensor_form = (TensorForm("alpha", "TYPE_FP32", (-1, -1)),)
    _triton_schema = record(_PNG, corners=_CORNERS._triton_schema)

    alpha: Array

    def _checked(self, plane: Array) -> Array:
        if 0 <= plane.min() <= plane.max() <= 1:
            return plane.copy()
        return probabilities(plane, "alpha").clip(0, 1)  # A quantised sigmoid may overshoot.

    def _as_levels(self) -> tuple[Array, Json]:
        return (self.alpha * 255 + 0.5).astype(np.uint8), {}

    @classmethod
    def _from_levels(cls, levels: Array, body: Mapping[str, Any]) -> Array:
        return levels / np.float32(255)


@dataclass(frozen=True, eq=False, kw_only=True)
class Depth(Map):
    """`values` (h, w) are in the network's own units, and NaN where a pixel has none.

    They are sent with 16 bits, which span their range.

    Examples:
        >>> float(Depth(values=[[2, 9.5, np.nan]]).to_json()["depth"]["maximum"])
        9.5
    """

    task = "TASK_DEPTH"
    tensor_form = (TensorForm("values", "TYPE_FP32", (-1, -1)),)
    _triton_schema = record(
        _PNG | {"minimum": NUMBER, "maximum": NUMBER}, corners=_CORNERS._triton_schema
    )

    values: Array

    def _checked(self, plane: Array) -> Array:
        if np.isinf(plane).any():
            raise ResultError("there is an infinity in values. Use NaN for an unknown depth.")
        return plane.copy()

    def _range(self) -> tuple[np.float32, np.float32]:
        """Return the lowest and highest value. Both are 0 if no pixel has a value."""
        low, high = (np.nan_to_num(f.reduce(self.values, axis=None)) for f in (np.fmin, np.fmax))
        return np.float32(low), np.float32(high)

    def _as_levels(self) -> tuple[Array, Json]:
        low, high = self._range()
        scale = _DEPTH_STEPS / (float(high) - float(low) or 1)
        # In strips, since doubles are large. `fmax` turns a NaN into 0, and the cast rounds down.
        levels = [
            np.fmax(np.subtract(rows, low, dtype=np.float64) * scale + 1.5, 0).astype(np.uint16)
            for rows in np.array_split(self.values, 1 + self.values.size // 2**20)
        ]
        return np.concatenate(levels), {"minimum": low, "maximum": high}

    @classmethod
    def _from_levels(cls, levels: Array, body: Mapping[str, Any]) -> Array:
        step = (body["maximum"] - body["minimum"]) / _DEPTH_STEPS
        return np.where(levels, body["minimum"] + (levels - 1.0) * step, np.nan)


def largest_gap(first: Mapping[str, Any], second: Mapping[str, Any]) -> float:
    """Return two maps' largest difference, as a fraction of their range. NaN differs by 1."""
    kind: type[Map] = Depth if "minimum" in first else Matte
    try:
        maps = [kind.from_body(body) for body in (first, second)]
    except (ResultError, KeyError):  # A user's own task may have the key `png` too.
        return float(first["png"] != second["png"])
    size = max(found._plane.shape for found in maps)
    planes = np.array([found.resized((size[0], size[1]))._plane for found in maps], np.float64)
    span = 1.0 if kind is Matte else np.fmax.reduce(planes, None) - np.fmin.reduce(planes, None)
    gaps = np.nan_to_num(np.abs(planes[0] - planes[1]) / (span or 1))
    return float(np.maximum(gaps, np.isnan(planes[0]) != np.isnan(planes[1])).max())


def _grey_png(levels: Array) -> bytes:
    """Encode (h, w) uint8 or uint16. Pillow tries every filter, and takes three times as long."""
    height, width = levels.shape
    stored = np.ascontiguousarray(levels, levels.dtype.newbyteorder(">")).view(np.uint8)
    rows = np.empty((height, 1 + stored.shape[1]), np.uint8)
    rows[:, 0], rows[0, 1:] = _LESS_THE_ROW_ABOVE, stored[0]
    np.subtract(stored[1:], stored[:-1], out=rows[1:, 1:])
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    chunks = [
        b"IHDR" + struct.pack(">IIB4x", width, height, 8 * levels.itemsize),
        b"IDAT" + packer.compress(rows.data) + packer.flush(),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
