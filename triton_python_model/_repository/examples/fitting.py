"""Measuring how near a recipe comes to the examples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from triton_python_model._repository.examples.recipes import NORMALISING, Levels, Recipe
from triton_python_model._repository.examples.replay import LEAST_CONTRAST
from triton_python_model._repository.network import Signature
from triton_python_model._tensors import Array, Size
from triton_python_model._text import refuse_an_address
from triton_python_model.errors import ConfigError, InvalidInputError, ResultError
from triton_python_model.geometry import MAX_IMAGE_PIXELS, Geometry
from triton_python_model.ops.images import MAX_FILE_BYTES, ImageFile
from triton_python_model.ops.rgb import parse_background
from triton_python_model.preprocess.own_function import lone_input

# For each channel_order, the rows of `Example.sketch` that the tensor's channels would show.
ORDERS = {"rgb": [0, 1, 2], "bgr": [2, 1, 0], "grey": [3, 3, 3]}
_STEPS = np.arange(32)


@dataclass(frozen=True)
class Example:
    photo_file: Path
    tensor_name: str  # What messages call the tensor.
    photo: Image.Image
    planes: Array  # The tensor, as (channels, height, width).
    # For each recipe that has been applied, its mean and its largest error.
    tried: dict[object, tuple[float, float]] = field(default_factory=dict)

    @property
    def size(self) -> Size:
        return self.planes.shape[1], self.planes.shape[2]

    @cached_property
    def sketch(self) -> Array:
        """The photo's red, green, blue and grey, at a few times the tensor's resolution."""
        small = self.photo.resize([min(3 * side, 2000) for side in self.size[::-1]])
        return np.stack([np.asarray(plane) for plane in (*small.split(), small.convert("L"))])


def read_photo(file: Path, typed: Recipe) -> Image.Image:
    decoding = parse_background(typed.get("background")), typed.get("bit_depth")
    try:
        refuse_an_address(file)
        return ImageFile(file.read_bytes(), MAX_FILE_BYTES, MAX_IMAGE_PIXELS, *decoding).decode()
    except InvalidInputError as error:
        raise ConfigError(f"{file}: {error}") from error


def as_planes(values: object, name: str, signature: Signature) -> Array:
    """A network's input as (channels, height, width), of any height and width."""
    try:
        tensor = lone_input(values, is_channels_first=signature.is_channels_first)
    except ResultError as error:
        raise ConfigError(f"{name}: {error}") from error
    if tensor.ndim == 4 and len(tensor) == signature.batch:
        tensor = tensor[0]
    channel_axis = 0 if signature.is_channels_first else 2
    if tensor.ndim != 3 or tensor.shape[channel_axis] != signature.channels:
        raise ConfigError(
            f"{name} is {list(tensor.shape)}, but the network takes {list(signature.image.dims)}. "
            "It must be the exact tensor that goes into the network, for one photo."
        )
    return np.array(np.moveaxis(tensor, channel_axis, 0), np.float32)


def refuse_a_blank(example: Example) -> None:
    is_faint = np.ptp(example.sketch, (1, 2)).min() < LEAST_CONTRAST
    if is_faint or not np.ptp(example.planes, (1, 2)).all():
        raise ConfigError(
            f"{example.photo_file.name} or {example.tensor_name} is nearly blank. "
            "Use a photo with more detail."
        )


def mismatch_at(example: Example, geometry: Geometry) -> dict[str, float]:
    """For each channel order, 0 if the tensor shows the photo in this place, up to 1 if not.

    It looks at few pixels, so that thousands of places can be tried.
    """
    rows, columns = (
        s.start + _STEPS * (s.stop - 1 - s.start) // _STEPS[-1] for s in _inside(geometry)
    )
    theirs = example.planes[:, rows[:, None], columns].reshape(len(example.planes), -1)

    def in_the_sketch(places: Array, axis: int) -> Array:
        # Filters look at a pixel's centre, but OpenCV's nearest at its corner.
        starts = np.add.outer([0.5, 0], places) - geometry.offset[1 - axis]
        fractions = (starts / geometry.resized_size[axis]).clip(0, 0.9999)
        indices: Array = (fractions * example.sketch.shape[1 + axis]).astype(int)
        return indices

    ours = example.sketch[:, in_the_sketch(rows, 0)[..., None], in_the_sketch(columns, 1)[:, None]]
    alike = np.abs(_standardised(ours.reshape(4, 2, -1)) @ _standardised(theirs).T).max(axis=1)
    if len(theirs) == 1:
        return {"grey": 1 - alike[3, 0]}
    return {order: 1 - alike[shown, range(3)].mean() for order, shown in ORDERS.items()}


def _standardised(rows: Array) -> Array:
    """Scale rows so that the product of two is their correlation, or 0 if one is flat."""
    centred = rows.astype(float, order="C")
    centred -= centred.mean(axis=-1, keepdims=True)
    scaled: Array = centred / np.sqrt(np.square(centred).sum(axis=-1, keepdims=True) + 1e-60)
    return scaled


def measure(
    recipe: Recipe, examples: Sequence[Example], usual: Recipe, typed: Recipe
) -> tuple[Recipe, list[Array]]:
    """The recipe, with the normalisation and padding that suit it best. Then, for each example,
    by how many grey levels each value is off.
    """
    channels = len(examples[0].planes)
    drawn = [Levels(recipe, channels).from_image(e.photo) for e in examples]
    ours = np.hstack([_samples(levels, geometry) for levels, geometry in drawn])
    theirs = np.hstack([_samples(e.planes, g) for e, (_, g) in zip(examples, drawn, strict=True)])
    recipe = recipe | _normalisation(ours, theirs, usual, typed.get("divide_by")) | typed
    wanted = [as_levels(example.planes, recipe) for example in examples]
    padded = [levels for levels, (_, g) in zip(wanted, drawn, strict=True) if _is_padded(g)]
    if padded and "pad_value" not in typed:
        colour = np.rint(padded[0][:, -1, -1]).clip(0, 255).astype(int)
        recipe["pad_value"] = _one_if_equal(colour.tolist())
        drawn = [Levels(recipe, channels).from_image(e.photo) for e in examples]
    return recipe, [np.abs(a - b) for a, (b, _) in zip(wanted, drawn, strict=True)]


def as_levels(planes: Array, recipe: Recipe) -> Array:
    """(channels, height, width) with a recipe's normalisation undone."""
    divide_by, mean, std = (np.float32(recipe[name]).reshape(-1, 1, 1) for name in NORMALISING)
    levels: Array = (planes * std + mean) * divide_by
    return levels


def _is_padded(geometry: Geometry) -> bool:
    """If there is any padding, the bottom right corner has it."""
    ends = np.add(geometry.offset[::-1], geometry.resized_size)
    return bool((ends < np.subtract(geometry.input_size, 0.5)).any())


def _inside(geometry: Geometry) -> list[slice]:
    """The input's rows and columns that show the photo, and that no padding bleeds into."""
    spans = []
    for axis, length in enumerate(geometry.input_size):
        offset = math.floor(geometry.offset[1 - axis])
        start, stop = max(offset, 0), min(offset + geometry.resized_size[axis], length)
        margin = min(6 * math.ceil(geometry.scale[1 - axis]), (stop - start) // 4)
        spans.append(slice(start + margin, stop - margin))
    return spans


def _samples(planes: Array, geometry: Geometry) -> Array:
    rows, columns = _inside(geometry)
    values = planes[:, rows, columns].reshape(len(planes), -1)
    return values[:, :: 1 + values.shape[1] // 20_000].astype(np.float64)


def _normalisation(levels: Array, values: Array, usual: Recipe, divide_by: float | None) -> Recipe:
    """Fit a line from each channel's levels to its values, with as few digits as possible."""
    lines, spread = [], 0.0
    for x, y in zip(levels, values, strict=True):
        slope, offset = _line(x, y)
        # Most pixels are often exact. Without those that rounded the other way, so is the line.
        if (is_near := np.abs((y - offset) / slope - x) < 0.5).mean() > 0.5:
            x, y = x[is_near], y[is_near]
            slope, offset = _line(x, y)
        lines.append((slope, offset))
        spread = max(spread, float(np.std((y - offset) / slope - x)))
    slopes, offsets = np.transpose(lines)
    is_fp16 = np.array_equal(values.clip(-6e4, 6e4).astype(np.float16), values)
    ends, tolerance = np.array([0, 255]), max(0.05 if is_fp16 else 0.002, spread / 3)
    at_ends = (np.outer(slopes, ends) + offsets[:, None])[:, None]

    def rounded(digits: int, divisor: float) -> Recipe:
        mean = np.where(np.abs(offsets / slopes) < tolerance, 0, -offsets / slopes) / divisor
        numbers = {"mean": mean, "std": 1 / slopes / divisor}
        return {"divide_by": divisor} | {
            name: _one_if_equal([float(f"{number:.{digits}g}") for number in row])
            for name, row in numbers.items()
        }

    divisors = [divide_by] if divide_by else [255.0, 1.0]
    candidates = [rounded(digits, divisor) for digits in range(1, 9) for divisor in divisors]
    fits_the_channels = {len(usual["mean"]), len(usual["std"])} <= {1, len(lines)}
    if usual["divide_by"] in divisors and fits_the_channels:
        candidates.insert(0, {name: usual[name] for name in NORMALISING})
    near = (c for c in candidates if np.abs(as_levels(at_ends, c) - ends).max() <= tolerance)
    return next(near, candidates[-1])


def _line(x: Array, y: Array) -> tuple[float, float]:
    """Least squares. Where nothing varies, any slope will do."""
    centred = x - x.mean()
    slope = float(centred @ y / (centred @ centred or 1)) or 1.0
    return slope, float(y.mean() - slope * x.mean())


def _one_if_equal(values: Sequence[float]) -> tuple[float, ...]:
    return tuple(values[:1] if len(set(values)) == 1 else values)
