"""Resizing with the same pixels as the pipelines that networks were trained with."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import lru_cache, partial, reduce

import numpy as np
from PIL import Image

from triton_python_model.dtypes import Array, Size
from triton_python_model.geometry import Geometry

__all__ = ["fit_image", "resize_image"]

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "area")
_LONGEST_SAMPLED = 20_000  # Up to here, Pillow's running sum of positions stays within _NUDGE.
_NUDGE = 1e-6  # Keeps a position that is exactly on a pixel's edge from rounding down.
_STRIP = 32  # Rows blended at once, to stay in the processor's cache.


def resize_image(
    image: Image.Image, size: Size, interpolation: str = "bilinear", antialias: bool = True
) -> Array:
    """An RGB or grey image as a (height, width, channels) uint8 array of the new size.

    With `antialias`, bilinear and bicubic are Pillow's, as in torchvision, timm and transformers.
    Without it they are OpenCV's. It makes no difference to nearest and area.
    """
    if interpolation not in INTERPOLATIONS:
        raise ValueError(f"interpolation must be one of {INTERPOLATIONS}; got {interpolation!r}")
    if image.mode not in ("RGB", "L"):
        raise ValueError(f"the image's mode must be RGB or L; got {image.mode}")
    if size == (image.height, image.width):
        return _as_array(image)
    if interpolation == "nearest" or (antialias and interpolation != "area"):
        resized = image.resize(size[::-1], Image.Resampling[interpolation.upper()])
        return _as_array(resized)
    shrinks = size[0] <= image.height and size[1] <= image.width
    if interpolation == "bilinear" and shrinks and max(image.size) <= _LONGEST_SAMPLED:
        return _shrink_bilinear(image, size)
    return _resample(image, size, interpolation)


def fit_image(
    image: Image.Image,
    geometry: Geometry,
    *,
    interpolation: str = "bilinear",
    antialias: bool = True,
    pad_value: int | tuple[int, ...] = 0,
) -> Array:
    """Resize, then pad or crop, as `geometry` says. Gives (height, width, channels) uint8."""
    resized = resize_image(image, geometry.resized_size, interpolation, antialias)
    height, width = geometry.input_size
    left, top = (round(offset) for offset in geometry.offset)
    seen = resized[max(-top, 0) : height - top, max(-left, 0) : width - left]
    if seen.shape[:2] == (height, width):
        return seen
    row = np.full((width, seen.shape[2]), pad_value, np.uint8)
    canvas = np.repeat(row[None], height, axis=0)
    top, left = max(top, 0), max(left, 0)
    canvas[top : top + seen.shape[0], left : left + seen.shape[1]] = seen
    return canvas


def _as_array(image: Image.Image) -> Array:
    return np.asarray(image).reshape(image.height, image.width, -1)


def _shrink_bilinear(image: Image.Image, size: Size) -> Array:
    """Pillow picks out each new pixel's four neighbours, so the large image is never copied."""
    step_y, step_x = image.height / size[0], image.width / size[1]
    down, across = (
        _taps(image.height, size[0], "bilinear")[1],
        _taps(image.width, size[1], "bilinear")[1],
    )

    def neighbours(below: int, beside: int) -> Array:
        shift = (step_x, 0, beside - 0.5 + _NUDGE, 0, step_y, below - 0.5 + _NUDGE)
        return _as_array(image.transform(size[::-1], Image.Transform.AFFINE, shift))

    corners = [[neighbours(y, x) for x in range(len(across))] for y in range(len(down))]
    if len(down) == len(across) == 1:  # At an odd whole ratio, such as 3, there is only one.
        return corners[0][0]
    result = np.empty_like(corners[0][0])
    across = across[:, :, None].repeat(result.shape[2], axis=2)
    for strip in (slice(top, top + _STRIP) for top in range(0, size[0], _STRIP)):
        lines = [_blend([pixels[strip] for pixels in row], across) for row in corners]
        result[strip] = _blend(lines, down[:, strip, None, None]) + 0.5
    return result


def _blend(taps: Iterable[Array], weights: Array) -> Array:
    """The weighted sum, in float32. Each tap is used up."""
    terms = (tap.astype(np.float32, copy=False) for tap in taps)
    total: Array = reduce(operator.iadd, map(operator.imul, terms, weights))
    return total


def _resample(image: Image.Image, size: Size, interpolation: str) -> Array:
    """Separable resampling: each new pixel is a weighted sum of a few old ones."""
    pixels = _as_array(image)
    # The axis that shrinks more goes first, so that the array in between stays small.
    for axis in sorted((0, 1), key=lambda axis: size[axis] / pixels.shape[axis]):
        indices, weights = _taps(pixels.shape[axis], size[axis], interpolation)
        if axis == 1:  # Flat rows keep NumPy's inner loops long.
            channels = pixels.shape[2]
            indices = (indices[:, :, None] * channels + np.arange(channels)).reshape(
                len(indices), -1
            )
            weights = weights.repeat(channels, axis=1)
        else:
            weights = weights[:, :, None]
        rows = pixels.reshape(len(pixels), -1)
        total = _blend(map(partial(rows.take, axis=axis), indices), weights)
        pixels = total.reshape(len(total), -1, pixels.shape[2])
    pixels += 0.5
    np.clip(pixels, 0, 255, out=pixels)
    return pixels.astype(np.uint8)


@lru_cache(maxsize=16)
def _taps(old: int, new: int, interpolation: str) -> tuple[Array, Array]:
    """For one axis, the (taps, new) indices of old pixels and their weights."""
    step = old / new
    if interpolation == "area":
        starts = np.arange(new) * step
        indices = np.floor(starts) + np.arange(np.ceil(step) + 1)[:, None]
        covered = np.minimum(indices + 1, starts + step) - np.maximum(indices, starts)
        weights = np.maximum(covered, 0) / step
    else:
        centres = ((2 * np.arange(new) + 1) * old - new) / (2 * new)
        reach = 1 if interpolation == "bilinear" else 2
        indices = np.floor(centres) + np.arange(1 - reach, 1 + reach)[:, None]
        distance = np.abs(indices - centres)
        weights = 1 - distance if interpolation == "bilinear" else _cubic(distance)
    used = weights.any(axis=1)
    return np.clip(indices[used], 0, old - 1).astype(np.intp), weights[used].astype(np.float32)


def _cubic(distance: Array) -> Array:
    """Keys' kernel with a = -0.75, the one in OpenCV and PyTorch."""
    a = -0.75
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, far)
