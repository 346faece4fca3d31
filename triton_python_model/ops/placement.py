"""Ways to place an image in a network's input. Sizes are (height, width).

Each rounds as the library that it imitates does: a one-pixel shift changes a network's scores.
"""

import math

from triton_python_model._tensors import Size
from triton_python_model.geometry import Geometry

__all__ = ["center_crop", "letterbox", "shortest_edge"]


def letterbox(
    image_size: Size,
    input_size: Size,
    *,
    centered: bool = True,
    upscale: bool = True,
    round_down: bool = False,
) -> Geometry:
    """Return the geometry that fits the whole image at its own aspect ratio, with padding.

    Unless `centered`, the padding is right and below. The new size is rounded as ultralytics does
    or, with `round_down`, as YOLOX does.
    """
    ratio = min(input_size[0] / image_size[0], input_size[1] / image_size[1])
    if not upscale:
        ratio = min(ratio, 1)
    to_whole = math.floor if round_down else round
    height, width = (max(1, to_whole(side * ratio)) for side in image_size)
    return _padded(image_size, input_size, (height, width), centered)


def pad_square(image_size: Size, input_size: Size, *, centered: bool = True) -> Geometry:
    """Pad to a square and then stretch, so the image's edge may fall within a pixel."""
    side = max(image_size)
    top, left = ((side - length) // 2 * centered for length in image_size)
    scale_y, scale_x = (length / side for length in input_size)
    return Geometry(image_size, input_size, (scale_x, scale_y), (left * scale_x, top * scale_y))


def padded_to_multiple(geometry: Geometry, multiple: int, *, centered: bool = True) -> Geometry:
    """The same resized image, in the smallest input whose sides are multiples."""
    height, width = (math.ceil(side / multiple) * multiple for side in geometry.resized_size)
    return _padded(geometry.image_size, (height, width), geometry.resized_size, centered)


def stretched_to_multiple(image_size: Size, multiple: int) -> Geometry:
    """Each side grows to the next multiple."""
    height, width = (math.ceil(side / multiple) * multiple for side in image_size)
    return Geometry.stretch(image_size, (height, width))


def center_crop(
    image_size: Size,
    input_size: Size,
    crop_fraction: float = 1,
    *,
    stretch: bool = False,
    round_down: bool = False,
    round_long_edge: bool = False,
) -> Geometry:
    """Return the geometry that resizes to cover `input_size / crop_fraction`, and keeps the middle.

    `stretch` ignores the aspect ratio. The crop's corner is rounded as torchvision does or, with
    `round_down`, as transformers does. Both truncate the longer edge; `round_long_edge` rounds it
    as PaddleClas does.
    """
    height, width = image_size
    cover_height, cover_width = (int(side / crop_fraction) for side in input_size)
    if stretch:
        resized = (cover_height, cover_width)
    elif round_long_edge:
        ratio = max(cover_height / height, cover_width / width)
        resized = (round(height * ratio), round(width * ratio))
    elif cover_height * width >= cover_width * height:
        resized = (cover_height, cover_height * width // height)
    else:
        resized = (cover_width * height // width, cover_width)
    to_whole = math.floor if round_down else round
    top, left = (to_whole((resized[axis] - input_size[axis]) / 2) for axis in (0, 1))
    return Geometry.placed(image_size, input_size, resized, (-left, -top))


def shortest_edge(image_size: Size, size: int, max_size: int | None = None) -> Geometry:
    """Return DETR's geometry: the shorter side is `size`, or less to stay within `max_size`."""
    short, long = sorted(image_size)
    exact: float = size
    if max_size is not None and long / short * size > max_size:
        exact = max_size * short / long
    new_short = max(1, round(exact))
    # transformers leaves an image alone whose shorter side is right. A line must still shrink.
    new_long = long if round(exact) == short else int(exact * long / short)
    is_wide = image_size[0] <= image_size[1]
    return Geometry.stretch(image_size, (new_short, new_long) if is_wide else (new_long, new_short))


def fixed_height(image_size: Size, input_size: Size, widest: int | None) -> Geometry:
    """A line of text at the input's height, padded on the right, as PP-OCR does it.

    The input widens for a long line. Past `widest`, the line is squeezed.
    """
    height, exact = input_size[0], input_size[0] * image_size[1] / image_size[0]
    width = max(input_size[1], int(min(exact, widest or exact)))
    return Geometry.placed(image_size, (height, width), (height, min(math.ceil(exact), width)))


def _padded(image_size: Size, input_size: Size, resized: Size, centered: bool) -> Geometry:
    top, left = ((input_size[axis] - resized[axis]) // 2 if centered else 0 for axis in (0, 1))
    return Geometry.placed(image_size, input_size, resized, (left, top))
