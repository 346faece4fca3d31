"""Images as (height, width, 4) arrays of red, green, blue and a spare byte, as Pillow keeps them.

`np.asarray(image)` repacks every pixel and copies it twice, which takes longer than resizing.
"""

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array, Size


def copied(image: Image.Image) -> Array:
    """The pixels of an RGB or grey image. A grey level fills all three colours."""
    pixels = np.empty((image.height, image.width, 4), np.uint8)
    source = image if image.mode == "RGB" else image.convert("RGB")
    source.load()
    _as_image(pixels).im.paste(source.im, (0, 0, *image.size))
    return pixels


def resized(pixels: Array, size: Size, filter_name: str) -> Array:
    """By one of Pillow's filters, across and then down.

    Left to itself, Pillow 13 takes some sizes in the other order, which rounds differently.
    """
    resampling = Image.Resampling[filter_name.upper()]
    across = _as_image(pixels).resize((size[1], len(pixels)), resampling)
    return np.asarray(across.resize(size[::-1], resampling))


def _as_image(pixels: Array) -> Image.Image:
    """An RGBX image, which shares the memory of a contiguous array."""
    height, width, _ = pixels.shape
    packed = np.ascontiguousarray(pixels.view(np.uint32))
    return Image.frombuffer("RGBX", (width, height), packed, "raw", "RGBX", 0, 1)
