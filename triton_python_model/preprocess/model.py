"""The pre-processing model: its settings, and the three methods that may be overridden."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array, Size, object_array
from triton_python_model.backend.config import ModelConfig, TensorSpec
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.hooks import Hook, overrides
from triton_python_model.backend.job import Job
from triton_python_model.backend.loop import Stage
from triton_python_model.backend.model import NOT_INITIALIZED, Model, settings_of
from triton_python_model.errors import ConfigError, ResultError, describe
from triton_python_model.geometry import Geometry
from triton_python_model.ops.images import MAX_FILE_BYTES
from triton_python_model.ops.memory import MAX_DECODE_BYTES
from triton_python_model.ops.pixels import LAYOUTS
from triton_python_model.ops.resize import INTERPOLATIONS
from triton_python_model.ops.rgb import to_rgb
from triton_python_model.parameters import ParameterResolver, Setting, fold
from triton_python_model.preprocess.image_input import ImageInput
from triton_python_model.preprocess.measuring import UNKNOWN, Rule, measure
from triton_python_model.preprocess.own_function import FOLDER, load_function, lone_input
from triton_python_model.preprocess.pixels_output import (
    PIXEL_SETTINGS,
    RESIZE_MODES,
    PixelsOutput,
    Recipe,
)
from triton_python_model.preprocess.stages import Pixels, WritePixels


class PreImageModel(Model):
    """Takes the input `image`, and gives the outputs `pixels` and `geometry`.

    The size, layout and data type come from the config's entry for `pixels`.

    Examples:
        >>> class TritonPythonModel(PreImageModel):
        ...     resize = "letterbox"
    """

    resize = Setting(str, "stretch", choices=tuple(RESIZE_MODES))
    interpolation = Setting(str, "bilinear", choices=INTERPOLATIONS)
    antialias = Setting(bool, True)
    size = Setting(tuple[int, ...], minimum=1)
    max_size = Setting(int, minimum=1)
    crop_fraction = Setting(float, 1.0, minimum=0.01, maximum=1)
    pad_value = Setting(tuple[int, ...], (114,), minimum=0, maximum=255)
    pad_position = Setting(str, "center", choices=("center", "top_left"))
    upscale = Setting(bool, True)

    channel_order = Setting(str, "rgb", choices=("rgb", "bgr", "grey"))
    divide_by = Setting(float, 255.0)
    mean = Setting(tuple[float, ...], (0.0,))
    std = Setting(tuple[float, ...], (1.0,))
    layout = Setting(str, choices=LAYOUTS)
    input_layout = Setting(str, choices=LAYOUTS)

    reduced_decoding = Setting(bool, False)
    threads = Setting(int, minimum=1, maximum=64)
    max_file_bytes = Setting(int, MAX_FILE_BYTES, minimum=1)
    max_decode_bytes = Setting(int, MAX_DECODE_BYTES, minimum=1)
    max_resized_pixels = Setting(int, 32_000_000, minimum=1)
    background = Setting(tuple[str, ...])
    bit_depth = Setting(int, minimum=8, maximum=16)
    pad_multiple = Setting(int, minimum=1)
    round_down = Setting(bool, False)
    round_long_edge = Setting(bool, False)
    size_multiple = Setting(int, 32, minimum=1)
    grey_after_resize = Setting(bool, False)

    input_function = Setting(str)
    input_placement = Setting(str)

    _triton_pixels: Pixels
    _triton_host: "Host | None" = None
    _triton_function: Callable[[Image.Image], Any] | None = None
    _triton_rule: Rule | ConfigError | None = None

    def initialize(self, args: Mapping[str, str]) -> None:
        """Load the model from Triton's `args`. Raises ConfigError if its config is invalid.

        An override must call `super().initialize(args)` first.
        """
        if host := self._triton_host:
            parameters = ParameterResolver(self, host.config.parameters, host.siblings)
            self._triton_set_up(host.config, parameters, host.outputs, args)
        else:
            super().initialize(args)

    def pre_process_per_image(self, inputs: Inputs, context: Context | None = None) -> Any:
        """Take one image's inputs, and return the network's input array and its `Geometry`.

        Raises InvalidInputError if the image cannot be decoded or exceeds a limit.
        """
        stage = self._triton_pixels
        tensor = inputs[stage.input.spec.name]
        if tensor.dtype != object or stage.needs_pil_image:
            image = self.decode(tensor)
            size, prepared = image.size[::-1], self.prepare(image)  # It may resize in place.
            if isinstance(prepared, tuple) or len(self.output_names) == 1:
                return prepared
            return self._triton_placed(prepared, size, self.prepare)
        file = stage.input.open(tensor, self, context.parameters if context else settings_of(self))
        return stage.output.from_file(file, Recipe.of(self))

    def decode(self, tensor: Array) -> Image.Image:
        """Return a file or a UINT8 array as an upright RGB image, or raise InvalidInputError."""
        stage = self._triton_pixels
        if tensor.dtype != object:
            return stage.input.from_array(tensor, self)
        file = stage.input.open(tensor, self, settings_of(self))
        geometry = stage.output.place(file.size, recipe := Recipe.of(self))
        return file.decode(spare=stage.output.memory_to_place(geometry, recipe, is_image=True))

    def prepare(self, image: Image.Image) -> tuple[Array, Geometry]:
        """Resize and normalise an RGB image, and return the network's input and its `Geometry`.

        Raises InvalidInputError if the image exceeds a limit. An override may return the array
        alone: the geometry is then measured with test images.
        """
        rgb = to_rgb(image, self.bit_depth)
        if function := self._triton_function:
            size = rgb.height, rgb.width
            return self._triton_placed(function(rgb), size, function)
        return self._triton_pixels.output.from_image(rgb, Recipe.of(self))

    def _triton_placed(
        self, values: Any, image_size: Size, function: Callable[[Image.Image], Any]
    ) -> tuple[Array, Geometry]:
        """Return the pixels that a user's function gave, with their measured geometry."""
        is_chw = self._triton_pixels.output.is_channels_first
        pixels = lone_input(values, is_channels_first=is_chw)
        if pixels.ndim != 3:
            raise ResultError(f"the pixels must be one image's; got {describe(pixels)}")
        axes = (0, 1, 2) if is_chw else (2, 0, 1)
        if self._triton_rule is None and (tunable := self._triton_hook.parameters.tunable):
            self._triton_rule = ConfigError(f"it may depend on a request's {', '.join(tunable)}")
        elif self._triton_rule is None:
            pixels = pixels.copy()  # The function may reuse its buffer.

            def to_planes(image: Image.Image) -> Array:
                given = lone_input(function(image), is_channels_first=is_chw)
                return np.array(given.transpose(axes))

            try:
                self._triton_rule = measure(to_planes)
            except ConfigError as error:
                self._triton_rule = error
        if isinstance(self._triton_rule, ConfigError):
            raise ConfigError(
                f"cannot tell where the image lies in the network's input: {self._triton_rule}. "
                "Have `prepare` return a Geometry too or, if results have no positions, set "
                f"input_placement to {UNKNOWN}."
            )
        _, height, width = pixels.transpose(axes).shape
        return pixels, self._triton_rule.geometry(image_size, (height, width))

    def _triton_stages(
        self, config: ModelConfig, parameters: ParameterResolver, args: Mapping[str, str]
    ) -> list[Stage]:
        self._triton_set_up(config, parameters, config.outputs, args)
        return [self._triton_pixels, WritePixels(config)]

    def _triton_set_up(
        self,
        config: ModelConfig,
        parameters: ParameterResolver,
        outputs: Mapping[str, TensorSpec],
        args: Mapping[str, str],
    ) -> None:
        if self.input_placement:
            self._triton_rule = Rule.parse(self.input_placement)
        if self.input_function:
            if idle := [key for key in config.parameters if fold(key) in PIXEL_SETTINGS - {"size"}]:
                raise ConfigError(f"{idle[0]} does nothing, since input_function makes the pixels")
            folder = Path(args["model_repository"], args["model_version"], FOLDER)
            self._triton_function = load_function(self.input_function, folder).call
        hook = Hook(
            "pre_process_per_image", "pre", parameters, config.inputs, batched=config.batched
        )
        is_own = bool(self.input_function) or overrides(self, "prepare")
        if self.input_placement and not is_own:
            raise ConfigError("input_placement is for an input_function, or a `prepare` of yours")
        needs_pil_image = is_own or overrides(self, "decode")
        hook.is_users |= needs_pil_image
        self._triton_hook, self.output_names = hook, list(outputs)
        self._triton_pixels = Pixels(
            hook,
            ImageInput(config, self.input_names, self.background, self.bit_depth),
            # An override may go on calculating with the pixels.
            PixelsOutput(
                list(outputs.values()),
                Recipe.of(self),
                self.size,
                self.layout,
                keeps_precision=hook.is_users,
                takes_any_size=bool(self.input_function),
            ),
            outputs,
            # The heavy work releases the GIL. A user's method may not expect threads.
            threads=self.threads or (1 if hook.is_users else min(4, os.cpu_count() or 1)),
            needs_pil_image=needs_pil_image,
        )


class Host(NamedTuple):
    """A model that runs a `PreImageModel` as its first stage."""

    config: ModelConfig
    outputs: Mapping[str, TensorSpec]  # What that stage must give.
    siblings: Sequence[type]  # The other classes whose settings the config holds.


def load_within(host: Host, pre: PreImageModel, args: Mapping[str, str]) -> Pixels:
    """Initialize a pre-processor inside a host model, and return its stage."""
    pre._triton_host = host
    pre.initialize(args)
    if "_triton_pixels" not in vars(pre):
        raise ConfigError(f"in {type(pre).__name__}, {NOT_INITIALIZED}")
    return pre._triton_pixels


def pixels_of(pre: PreImageModel, file: bytes) -> Array:
    """Return what a loaded model would feed the network for an image file, without a request."""
    stage = pre._triton_pixels
    image = {stage.input.spec.name: object_array([file])}
    job = Job(None, values={stage.step: pre._triton_hook.values}, images=[image])
    stage.run_one(job)
    return np.asarray(job.images[0][stage.output.spec.name])
