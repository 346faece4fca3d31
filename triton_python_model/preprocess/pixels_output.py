"""The output `pixels`: what the config says of it, and how an image becomes it."""

from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array, Shape, Size, cast, numpy_type, per_image
from triton_python_model.backend.config import GEOMETRY, TensorSpec
from triton_python_model.core import rgbx
from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.geometry import Geometry, check_image_size
from triton_python_model.ops import placement
from triton_python_model.ops.images import ImageFile
from triton_python_model.ops.pixels import PIXEL_TYPES, layouts_of
from triton_python_model.ops.resize import memory_to_resize, pad, resize_into, resized, squared
from triton_python_model.preprocess.extra_outputs import image_inputs

PIXELS = "pixels"
# Each resize mode, with the mode-specific settings that it uses.
RESIZE_MODES = {
    "stretch": ("size",),
    "letterbox": ("size", "pad_value", "pad_position", "upscale", "round_down"),
    "center_crop": ("size", "crop_fraction", "round_down", "round_long_edge"),
    "stretch_crop": ("size", "crop_fraction", "round_down"),
    "shortest_edge": ("size", "max_size"),
    "none": (),
    "pad_square": ("size", "pad_value", "pad_position"),
    "fixed_height": ("size", "max_size", "pad_value"),
    "stretch_to_multiple": ("size_multiple",),
}
SIZELESS_MODES = ("none", "stretch_to_multiple")  # The input's size is about the image's.
# Every setting that affects the pixels made from a decoded image.
PIXEL_SETTINGS = {
    *(name for names in RESIZE_MODES.values() for name in names),
    *("resize", "pad_multiple", "interpolation", "antialias"),
    *("channel_order", "grey_after_resize", "divide_by", "mean", "std"),
}
_WHOLE_MODES = ("letterbox", "shortest_edge", "none")  # They keep all of the image, unstretched.


class Recipe(NamedTuple):
    """The settings of `PreImageModel` that a hook or a request may change for one image."""

    resize: str
    interpolation: str
    antialias: bool
    max_size: int | None
    crop_fraction: float
    pad_position: str
    pad_multiple: int | None
    round_down: bool
    round_long_edge: bool
    size_multiple: int
    upscale: bool
    channel_order: str
    grey_after_resize: bool
    divide_by: float
    reduced_decoding: bool
    max_image_pixels: int
    max_resized_pixels: int
    pad_value: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def of(cls, settings: object) -> "Recipe":
        """Read the recipe from any object with these attributes. Lists become tuples."""
        values = _RECIPE_VALUES(settings)
        return cls._make((*values[:-3], *map(tuple, values[-3:])))

    @property
    def centered(self) -> bool:
        return self.pad_position == "center"


_RECIPE_VALUES = attrgetter(*Recipe._fields)


class PixelsOutput:
    def __init__(
        self,
        outputs: Sequence[TensorSpec],
        recipe: Recipe,
        size: tuple[int, ...] | None,
        layout: str | None,
        *,
        keeps_precision: bool = False,
        takes_any_size: bool = False,
    ) -> None:
        """Raises ConfigError if the settings do not suit the dims of the pixels among `outputs`."""
        self.spec = _find_pixels(outputs)
        self.is_channels_first = _layout(self.spec, layout) == "chw"
        if self.is_channels_first:
            channels, height, width = self.spec.shape[-3:]
        else:
            height, width, channels = self.spec.shape[-3:]
        self._fixed_width = None if width == -1 else width
        self._channels = 3 if channels == -1 else channels
        is_halved_later = keeps_precision and self.spec.data_type == "TYPE_FP16"
        self._data_type = "TYPE_FP32" if is_halved_later else self.spec.data_type
        size = size or ((abs(height), abs(width)) if takes_any_size else None)
        self._input_size = _input_size((height, width), size, recipe.resize)
        self._check_normalisation(recipe)
        self._rows: Iterator[Array] = iter(())
        self.place = lru_cache(maxsize=64)(self._place)
        if recipe.pad_multiple and (
            recipe.resize not in _WHOLE_MODES or (height, width) != (-1, -1)
        ):
            raise ConfigError(
                "pad_multiple needs -1 for the height and width in the dims of the pixels, and one "
                f"of these as 'resize': {', '.join(_WHOLE_MODES)}"
            )

    def _place(self, image_size: Size, recipe: Recipe) -> Geometry:
        """Return where an image of this size goes in the network's input, and check the limits."""
        check_image_size(image_size, recipe.max_image_pixels)
        geometry = self._placement(image_size, recipe)
        if multiple := recipe.pad_multiple:
            geometry = placement.padded_to_multiple(geometry, multiple, centered=recipe.centered)
        (height, width), change, kept = geometry.resized_size, "resized", 0
        if recipe.resize == "pad_square":
            height = width = max(image_size)
            change, kept = "padded", image_size[0] * image_size[1]
        if height * width - kept > recipe.max_resized_pixels:
            raise InvalidInputError(
                f"the image of {image_size[1]} x {image_size[0]} would be {change} to {width} x "
                f"{height}; the limit is {recipe.max_resized_pixels:,} pixels "
                "(max_resized_pixels)"
            )
        return geometry

    def from_file(self, file: ImageFile, recipe: Recipe) -> tuple[Array, Geometry]:
        geometry = self.place(file.size, recipe)
        at_least = geometry.resized_size if recipe.reduced_decoding else None
        pixels = file.pixels(at_least, self.memory_to_place(geometry, recipe))
        if self._is_grey(recipe) and not recipe.grey_after_resize:
            rgbx.make_grey(pixels)
        return self._tensor(pixels, geometry, recipe), geometry

    def from_image(self, image: Image.Image, recipe: Recipe) -> tuple[Array, Geometry]:
        geometry = self.place((image.height, image.width), recipe)
        is_grey = self._is_grey(recipe) and not recipe.grey_after_resize
        pixels = rgbx.pixels_of(image.convert("L") if is_grey else image)
        return self._tensor(pixels, geometry, recipe), geometry

    def memory_to_place(self, geometry: Geometry, recipe: Recipe, *, is_image: bool = False) -> int:
        """Return the bytes needed besides the decoded pixels, by `from_file` or `from_image`."""
        (height, width), (rows, columns) = geometry.image_size, geometry.input_size
        needed = 12 * rows * columns  # The tensor.
        if is_image and self._is_grey(recipe):
            needed += 5 * height * width
        if recipe.resize == "pad_square":
            needed += 4 * max(height, width) ** 2
        return needed + memory_to_resize(geometry, recipe.interpolation, recipe.antialias)

    @contextmanager
    def in_one_tensor(self, count: int) -> Iterator[None]:
        """Write the next `count` images into rows of one array, so that batching needs no copy."""
        if count > 1 and -1 not in self._input_size:
            shape = count, *self._shape_at(self._input_size)
            self._rows = iter(np.empty(shape, numpy_type(self._data_type)))
        try:
            yield
        finally:
            self._rows = iter(())

    def _shape_at(self, size: Size) -> Shape:
        return (self._channels, *size) if self.is_channels_first else (*size, self._channels)

    def _is_grey(self, recipe: Recipe) -> bool:
        return self._channels == 1 or recipe.channel_order == "grey"

    def _tensor(self, pixels: Array, geometry: Geometry, recipe: Recipe) -> Array:
        """Resize, pad and normalise RGBX pixels."""
        channels = self._channels
        levels = _levels(self._data_type, channels, recipe.divide_by, recipe.mean, recipe.std)
        tensor = next(self._rows, None) if geometry.input_size == self._input_size else None
        if tensor is None:
            tensor = np.empty(self._shape_at(geometry.input_size), levels.dtype)
        planes = tensor if self.is_channels_first else tensor.transpose(2, 0, 1)
        if recipe.resize == "pad_square":
            colour = np.array(recipe.pad_value)[:: -1 if recipe.channel_order == "bgr" else 1]
            pixels = squared(pixels, colour, centered=recipe.centered)
            geometry = Geometry.stretch((len(pixels), len(pixels)), geometry.input_size)
        elif geometry.resized_size != geometry.input_size or any(geometry.offset):
            pad(planes, geometry, levels[range(channels), recipe.pad_value])
        if recipe.grey_after_resize and self._is_grey(recipe):
            pixels = resized(pixels, geometry.resized_size, recipe.interpolation, recipe.antialias)
            rgbx.make_grey(pixels)
        if recipe.channel_order == "bgr":
            planes, levels = planes[::-1], levels[::-1]
        resize_into(planes, pixels, geometry, levels, recipe.interpolation, recipe.antialias)
        return tensor

    def _placement(self, image_size: Size, recipe: Recipe) -> Geometry:
        size = self._input_size
        if recipe.resize == "letterbox":
            return placement.letterbox(
                image_size,
                size,
                centered=recipe.centered,
                upscale=recipe.upscale,
                round_down=recipe.round_down,
            )
        if recipe.resize == "pad_square":
            return placement.pad_square(image_size, size, centered=recipe.centered)
        if recipe.resize in ("center_crop", "stretch_crop"):
            return placement.center_crop(
                image_size,
                size,
                recipe.crop_fraction,
                stretch=recipe.resize == "stretch_crop",
                round_down=recipe.round_down,
                round_long_edge=recipe.round_long_edge,
            )
        if recipe.resize == "stretch_to_multiple":
            return placement.stretched_to_multiple(image_size, recipe.size_multiple)
        if recipe.resize == "fixed_height":
            return placement.fixed_height(image_size, size, self._fixed_width or recipe.max_size)
        if recipe.resize == "shortest_edge":
            return placement.shortest_edge(image_size, size[0], recipe.max_size)
        return Geometry.stretch(image_size, image_size if recipe.resize == "none" else size)

    def _check_normalisation(self, recipe: Recipe) -> None:
        check_normalisation(
            recipe.divide_by, recipe.mean, recipe.std, self._channels, recipe.pad_value
        )
        # 255 is the default of divide_by, so a config need not undo it for UINT8.
        scales = set(recipe.std) != {1} or recipe.divide_by not in (1, 255)
        if self.spec.data_type == "TYPE_UINT8" and (scales or any(recipe.mean)):
            raise ConfigError(
                f"{self.spec} cannot be normalised: set mean to 0, std and divide_by to 1"
            )


def check_normalisation(
    divide_by: float, mean: Sized, std: Sequence[float], channels: int, pad_value: Sized = (0,)
) -> None:
    for name, values in (("mean", mean), ("std", std), ("pad_value", pad_value)):
        if len(values) not in (1, channels):
            raise ConfigError(
                f"set {name!r} to one value, or one for each of the {channels} channels"
            )
    if 0 in (*std, divide_by):
        raise ConfigError("std and divide_by must not be 0")


@lru_cache(maxsize=16)
def _levels(
    data_type: str, channels: int, divide_by: float, mean: Sequence[float], std: Sequence[float]
) -> Array:
    """Return a (channels, 256) lookup table of the normalised value of each pixel level."""
    levels = np.tile(np.arange(256, dtype=np.uint8), (channels, 1))
    if data_type == "TYPE_UINT8":
        return levels
    means, stds = (np.array(values, np.float32)[:, None] for values in (mean, std))
    try:
        return cast((levels.astype(np.float32) / np.float32(divide_by) - means) / stds, data_type)
    except ValueError as error:
        raise ConfigError(f"with this divide_by, mean and std, {error}") from error


def _find_pixels(outputs: Sequence[TensorSpec]) -> TensorSpec:
    found = image_inputs([spec for spec in outputs if spec.name != GEOMETRY])
    if len(found) != 1 or found[0].data_type not in PIXEL_TYPES or not per_image(found[0].shape, 3):
        raise ConfigError(
            f"the config has the outputs {', '.join(map(str, outputs))}. It needs 'pixels' "
            "(TYPE_FP32, TYPE_FP16 or TYPE_UINT8, with dims such as [3, 640, 640] or "
            "[640, 640, 3]) and may have 'geometry' (TYPE_FP32, dims [8])."
        )
    return found[0]


def _layout(pixels: TensorSpec, chosen: str | None) -> str:
    possible = layouts_of(pixels.shape[-3:], channels=(1, 3, -1) if chosen else (1, 3))
    if chosen in possible or (not chosen and len(possible) == 1):
        return chosen or possible[0]
    raise ConfigError(
        f"cannot tell which axis of {pixels} has the 1 or 3 channels. "
        "Fix its dims, or set the parameter 'layout' to chw or hwc."
    )


def _input_size(sides: Size, size: tuple[int, ...] | None, resize: str) -> Size:
    """The input's height and width, from the dims' `sides` and the setting `size`.

    For shortest_edge, both are that edge.
    """
    if resize in SIZELESS_MODES:
        if sides != (-1, -1):
            raise ConfigError(f"resize: {resize} needs -1 for the height and width of the pixels")
        return sides
    if resize == "shortest_edge" and (set(sides) != {-1} or len(size or ()) != 1):
        raise ConfigError(
            "resize: shortest_edge needs -1 for the height and width in the dims of the pixels, "
            "and one number as the parameter 'size'"
        )
    wanted = (size[0], size[-1]) if size else sides
    if -1 in wanted or len(size or ()) > 2:
        raise ConfigError("the dims do not fix the size: set the parameter 'size' to height,width")
    if any(side not in (-1, value) for side, value in zip(sides, wanted, strict=True)):
        raise ConfigError(f"the parameter 'size' is {size}, but the dims say {sides}")
    return wanted
