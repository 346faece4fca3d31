"""Resizing with the same pixels as the pipelines that networks were trained with."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from PIL import Image

from triton_python_model import core
from triton_python_model._tensors import Array, Size
from triton_python_model.core import rgbx
from triton_python_model.geometry import Geometry

__all__ = ["fit_image", "resize_image"]

INTERPOLATIONS = (
    *("nearest", "bilinear", "bicubic", "area", "exact_bilinear"),
    *("lanczos", "opencv_nearest"),
)
_UNCHANGED = np.tile(np.arange(256, dtype=np.uint8), (3, 1))  # Each colour's levels.
_STRIP = 2**16  # In pixels.
# By interpolation and antialiasing, the filters that the core has.
_CORE_FILTERS = {
    ("bilinear", False): "opencv_bilinear",
    ("bilinear", True): "pillow_bilinear",
    ("bicubic", True): "pillow_bicubic",
}


def resize_image(
    image: Image.Image, size: Size, interpolation: str = "bilinear", antialias: bool = True
) -> Array:
    """Resize an RGB or grey image to `size`, and return a (height, width, channels) uint8 array.

    With `antialias`, bilinear, bicubic and lanczos match Pillow, as torchvision, timm and
    transformers do. Without it they, and area, match OpenCV. nearest matches Pillow, and
    exact_bilinear matches PyTorch on floats. Raises ValueError for another mode or interpolation.
    """
    geometry = Geometry.stretch((image.height, image.width), size)
    return fit_image(image, geometry, interpolation=interpolation, antialias=antialias)


def fit_image(
    image: Image.Image,
    geometry: Geometry,
    *,
    interpolation: str = "bilinear",
    antialias: bool = True,
    pad_value: int | tuple[int, ...] = 0,
) -> Array:
    """Resize, then pad or crop, as `geometry` says. Returns and raises as `resize_image` does."""
    if interpolation not in INTERPOLATIONS:
        raise ValueError(f"interpolation must be one of {INTERPOLATIONS}; got {interpolation!r}")
    if image.mode not in ("RGB", "L"):
        raise ValueError(f"the image's mode must be RGB or L; got {image.mode}")
    channels = len(image.mode)
    fitted = np.empty((*geometry.input_size, channels), np.uint8)
    planes = fitted.transpose(2, 0, 1)
    pad(planes, geometry, np.full(channels, pad_value, np.uint8))
    resize_into(
        planes, rgbx.pixels_of(image), geometry, _UNCHANGED[:channels], interpolation, antialias
    )
    return fitted


def resized(pixels: Array, size: Size, interpolation: str, antialias: bool) -> Array:
    """RGBX pixels at another size."""
    result = np.empty((*size, 4), np.uint8)
    geometry = Geometry.stretch((pixels.shape[0], pixels.shape[1]), size)
    resize_into(
        result.transpose(2, 0, 1)[:3], pixels, geometry, _UNCHANGED, interpolation, antialias
    )
    return result


def memory_to_resize(geometry: Geometry, interpolation: str, antialias: bool) -> int:
    """Return the bytes needed. The compiled core holds a few rows; Pillow holds them all."""
    if core.IN_USE == "compiled" and (interpolation, bool(antialias)) in _CORE_FILTERS:
        return 0
    height, width = geometry.resized_size
    return 4 * width * (2 * height + geometry.image_size[0])


def pad(planes: Array, geometry: Geometry, values: Array) -> None:
    """Fill (channels, height, width) round the image's place, with a value for each channel."""
    rows, columns = _place(geometry)
    # NumPy copies whole rows far faster than single pixels.
    row = np.empty_like(planes[:, :1])
    row[:] = values[:, None, None]
    planes[:, : rows.start] = planes[:, rows.stop :] = row
    for side in (slice(0, columns.start), slice(columns.stop, planes.shape[2])):
        if side.start < side.stop:
            planes[:, rows, side] = row[:, :, side]


def squared(pixels: Array, colour: Array, *, centered: bool) -> Array:
    """RGBX pixels, padded to a square with a colour of one or three levels."""
    height, width, _ = pixels.shape
    side = max(height, width)
    top, left = ((side - length) // 2 * centered for length in (height, width))
    square = np.empty((side, side, 4), np.uint8)
    square[:] = np.tile(np.resize(colour, 4), (side, 1))
    square[top : top + height, left : left + width] = pixels
    return square


def resize_into(
    planes: Array,
    pixels: Array,
    geometry: Geometry,
    levels: Array,
    interpolation: str,
    antialias: bool,
) -> None:
    """Resize RGBX pixels into their place in (channels, height, width). A pixel of 7 becomes
    `levels[channel, 7]`.
    """
    size, (rows, columns) = geometry.resized_size, _place(geometry)
    if rows.start == rows.stop or columns.start == columns.stop:
        return
    core_filter = _CORE_FILTERS.get((interpolation, bool(antialias)))
    if core_filter is None and size != pixels.shape[:2]:
        pixels = _resample(pixels, size, interpolation, antialias)
    corner = (rows.start - round(geometry.offset[1]), columns.start - round(geometry.offset[0]))
    out = planes[:, rows, columns]
    core.resize(pixels, core_filter or "opencv_bilinear", size, corner, levels, out)


@lru_cache(maxsize=64)  # Each image asks twice, and a camera's all have one size.
def _place(geometry: Geometry) -> tuple[slice, slice]:
    """The input's rows and columns that the image covers."""

    def along(axis: int) -> slice:
        start, limit = round(geometry.offset[1 - axis]), geometry.input_size[axis]
        stop = start + geometry.resized_size[axis]
        return slice(min(max(start, 0), limit), min(max(stop, 0), limit))

    return along(0), along(1)


def _resample(pixels: Array, size: Size, interpolation: str, antialias: bool) -> Array:
    """Resize with a filter that the core lacks."""
    if interpolation == "nearest" or (interpolation == "lanczos" and antialias):
        return rgbx.resized(pixels, size, interpolation)
    grows = size[0] > pixels.shape[0] or size[1] > pixels.shape[1]
    if interpolation == "area" and grows and not antialias:
        interpolation = "opencv_growing_area"
    result = np.empty((*size, 4), np.uint8)
    # The axis that shrinks more goes first, and a strip at a time, so that the floats are few.
    is_turned = size[1] / pixels.shape[1] < size[0] / pixels.shape[0]
    old, new = (array.swapaxes(0, int(is_turned)) for array in (pixels, result))
    (rows, down), (columns, across) = (
        _taps(old.shape[n], new.shape[n], interpolation) for n in (0, 1)
    )
    across = across[:, :, None].repeat(4, axis=2)
    for strip in rgbx.strips((len(new), max(old.shape[1], new.shape[1])), _STRIP):
        lines = _weighted_sum(partial(_rows_of, old), rows[:, strip], down[:, strip, None, None])
        total = _weighted_sum(partial(lines.take, axis=1), columns, across)
        new[strip] = np.clip(total + 0.5, 0, 255, out=total)
    return result


def _rows_of(pixels: Array, rows: Array) -> Array:
    """`take` would first copy all of a turned image. As one number, a pixel is copied faster."""
    return np.ascontiguousarray(pixels.view(np.uint32)[rows]).view(np.uint8)


def _weighted_sum(pick: Callable[[Array], Array], indices: Array, weights: Array) -> Array:
    total: Array = pick(indices[0]) * weights[0]
    for tap in range(1, len(indices)):
        total += pick(indices[tap]) * weights[tap]
    return total


def _taps(old: int, new: int, interpolation: str) -> tuple[Array, Array]:
    """For one axis, the (taps, new) indices of old pixels and their weights."""
    step = old / new
    starts = np.arange(new) * (1 / (new / old))  # Rounded as in OpenCV, since `floor` shows it.
    if interpolation == "opencv_nearest":
        indices, weights = np.floor(starts)[None], np.ones((1, new))
    elif interpolation == "opencv_growing_area":  # Two taps, even on an axis that shrinks.
        indices = np.floor(starts) + np.arange(2)[:, None]
        second = np.maximum(np.arange(new) + 1 - indices[1] / step, 0) % 1
        weights = np.array([1 - second, second])
    elif interpolation == "area":
        indices = np.floor(starts) + np.arange(np.ceil(step) + 1)[:, None]
        covered = np.minimum(indices + 1, starts + step) - np.maximum(indices, starts)
        weights = np.maximum(covered, 0) / step
    else:
        centres = ((2 * np.arange(new) + 1) * old - new) / (2 * new)
        indices = np.floor(centres) + np.arange(-3, 5)[:, None]
        weights = _KERNELS[interpolation](np.abs(indices - centres))
    used = weights.any(axis=1)
    return np.clip(indices[used], 0, old - 1).astype(np.intp), weights[used].astype(np.float32)


def _cubic(distance: Array) -> Array:
    """Keys' kernel with a = -0.75, the one in OpenCV and PyTorch."""
    a = -0.75
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, far * (distance < 2))


def _lanczos(distance: Array) -> Array:
    """Return OpenCV's Lanczos weights. Its kernel has four lobes, where Pillow's has three."""
    weights: Array = np.sinc(distance) * np.sinc(distance / 4)
    weights /= weights.sum(axis=0)
    return weights


_KERNELS: dict[str, Callable[[Array], Array]] = {
    "bicubic": _cubic,
    "lanczos": _lanczos,
    "exact_bilinear": lambda distance: np.maximum(1 - distance, 0),
}
