"""Images as (height, width, 4) arrays of red, green, blue and a spare byte, as Pillow keeps them.

`np.asarray(image)` repacks every pixel and copies it twice, which takes longer than resizing.
Nothing here holds a second copy of a whole image, so that the largest photos fit in memory.
"""

from collections.abc import Iterable

import numpy as np
from PIL import Image, _imaging

from triton_python_model._tensors import Array, Size

_STRIP = 2**23  # In pixels. So many take 32 MiB, which glibc gives back as soon as they are freed.


def pixels_of(image: Image.Image) -> Array:
    """Those of an RGB or grey image: the array that it lies in, or else a copy."""
    image.load()
    memory, pixels = vars(image).get("_rgbx", (None, None))
    if memory is not image.im:
        pixels = np.empty((image.height, image.width, 4), np.uint8)
        if image.mode == "RGB":
            as_rgb(pixels).im.paste(image.im, (0, 0, *image.size))
        else:
            _fill_with_grey(pixels, image)
    return np.asarray(pixels)


def as_rgb(pixels: Array) -> Image.Image:
    """An RGB image, which shares the memory of a contiguous array."""
    packed = np.ascontiguousarray(pixels.view(np.uint32)).view(np.uint8)
    # `Image.frombuffer` makes this call too, but would name the mode RGBX.
    memory = _imaging.map_buffer(packed, packed.shape[1::-1], "raw", 0, ("RGB", 0, 1))
    image = Image.Image()._new(memory)
    vars(image)["_rgbx"] = memory, packed
    return image


def decode_into_an_array(file: Image.Image) -> None:
    """Have an RGB file that is not yet loaded put its pixels where `pixels_of` needs no copy."""
    if file.mode == "RGB":
        pixels = np.zeros((file.height, file.width, 4), np.uint8)
        file.im = as_rgb(pixels).im
        vars(file)["_rgbx"] = file.im, pixels


def as_array(image: Image.Image) -> Array:
    """`np.array(image)`, which would hold two more copies on the way."""
    first, *others = strips(image.size[::-1], _STRIP // 8)
    if not others:
        return np.array(image)
    row = np.asarray(image.crop((0, 0, image.width, 1)))[0]
    array = np.empty((image.height, *row.shape), row.dtype)
    for rows in (first, *others):
        array[rows] = image.crop((0, rows.start, image.width, rows.stop))
    return array


def make_grey(pixels: Array) -> None:
    for rows in strips(pixels.shape):
        _fill_with_grey(pixels[rows], as_rgb(pixels[rows]).convert("L"))


def flipped_in_place(pixels: Array, axes: Iterable[int]) -> Array:
    for axis in axes:
        for part in np.array_split(pixels.view(np.uint32), 64, axis=1 - axis):
            part[:] = np.flip(part, axis)
    return pixels


def rot90_in_place(pixels: Array) -> Array:
    """`np.rot90`, but contiguous. It empties `pixels`, which must own its memory and have no views.

    Each array is cut short as soon as its end has been copied.
    """
    height, width, _ = pixels.shape
    parts: list[Array] = []
    for rows in reversed(strips(pixels.shape)):
        parts.insert(0, pixels[rows].view(np.uint32).swapaxes(0, 1).copy())
        pixels.resize((rows.start, width, 4), refcheck=False)
    result = np.empty((0, height, 4), np.uint8)
    for rows in reversed(strips((width, height))):
        done = len(result)
        result.resize((width - rows.start, height, 4), refcheck=False)
        np.concatenate([part[rows][::-1] for part in parts], 1, result[done:].view(np.uint32))
        for part in parts:
            part.resize((rows.start, *part.shape[1:]), refcheck=False)
    return result


def resized(pixels: Array, size: Size, filter_name: str) -> Array:
    """By one of Pillow's filters, across and then down.

    Left to itself, Pillow 13 takes some sizes in the other order, which rounds differently.
    """
    resampling = Image.Resampling[filter_name.upper()]
    across = Image.new("RGB", (size[1], len(pixels)))
    for rows in strips(pixels.shape):
        strip = as_rgb(pixels[rows])
        across.paste(strip.resize((size[1], strip.height), resampling), (0, rows.start))
    return pixels_of(across.resize(size[::-1], resampling))


def strips(shape: tuple[int, ...], pixels: int = _STRIP) -> list[slice]:
    """The rows of an array of this shape, in runs of just over so many pixels."""
    step = pixels // shape[1] + 1
    return [slice(top, min(top + step, shape[0])) for top in range(0, shape[0], step)]


def _fill_with_grey(pixels: Array, grey: Image.Image) -> None:
    for rows in strips(pixels.shape):
        levels = np.asarray(grey.crop((0, rows.start, grey.width, rows.stop)))
        np.multiply(
            levels, np.uint32(0x01010101), out=pixels[rows].view(np.uint32)[..., 0], dtype=np.uint32
        )
