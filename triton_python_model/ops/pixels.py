"""Pixel arrays: their layout, and their conversion to PIL images."""

from collections.abc import Collection, Sequence

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array, has_batch_axis
from triton_python_model.errors import InvalidInputError, describe
from triton_python_model.geometry import MAX_IMAGE_PIXELS, check_image_size
from triton_python_model.ops.rgb import Background, flattened

LAYOUTS = ("chw", "hwc")
PIXEL_TYPES = ("TYPE_FP32", "TYPE_FP16", "TYPE_UINT8")


def layouts_of(shape: Sequence[int], channels: Collection[int]) -> list[str]:
    """Which of "hwc" and "chw" a shape can be."""
    if len(shape) != 3:
        return []
    return [name for name, axis in (("hwc", 2), ("chw", 0)) if shape[axis] in channels]


def from_array(
    array: Array,
    layout: str | None = None,
    max_pixels: int = MAX_IMAGE_PIXELS,
    background: Background = None,
) -> Image.Image:
    """An RGB image from a uint8 array: grey, RGB or RGBA."""
    if has_batch_axis(array.shape, rank=3):
        array = array[0]
    if array.ndim == 2:
        array, layout = array[:, :, None], "hwc"
    possible = [name for name in layouts_of(array.shape, (1, 3, 4)) if layout in (None, name)]
    if array.dtype != np.uint8 or not possible:
        raise InvalidInputError(
            f"an image array must be uint8 with 1, 3 or 4 channels; got {describe(array)}"
        )
    if len(possible) > 1:
        raise InvalidInputError(
            f"an array of shape {array.shape} could be HWC or CHW: the model's config must say "
            "which, in its dims or with the parameter 'input_layout'"
        )
    if possible == ["chw"]:
        array = array.transpose(1, 2, 0)
    check_image_size((array.shape[0], array.shape[1]), max_pixels)
    image = Image.fromarray(array[:, :, 0] if array.shape[2] == 1 else array)
    image = flattened(image, background)
    return image if image.mode == "RGB" else image.convert("RGB")
