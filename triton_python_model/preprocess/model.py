"""The class to subclass: its settings, and the three methods that may be overridden."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array, object_array
from triton_python_model.backend.config import ModelConfig, TensorSpec
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.hooks import Hook, overrides
from triton_python_model.backend.job import Job
from triton_python_model.backend.loop import Stage
from triton_python_model.backend.model import NOT_INITIALIZED, Model, settings_of
from triton_python_model.errors import ConfigError
from triton_python_model.geometry import Geometry
from triton_python_model.ops.images import MAX_FILE_BYTES, to_rgb
from triton_python_model.ops.pixels import LAYOUTS
from triton_python_model.ops.resize import INTERPOLATIONS
from triton_python_model.parameters import ParameterResolver, Setting
from triton_python_model.preprocess.image_input import ImageInput
from triton_python_model.preprocess.pixels_output import RESIZE_MODES, PixelsOutput, Recipe
from triton_python_model.preprocess.stages import Pixels, WritePixels


class PreImageModel(Model):
    """Takes `image`; gives `pixels` and `geometry`. Size, layout and type come from `pixels`.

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
    max_resized_pixels = Setting(int, 32_000_000, minimum=1)
    background = Setting(tuple[str, ...])
    bit_depth = Setting(int, minimum=8, maximum=16)
    pad_multiple = Setting(int, minimum=1)
    round_down = Setting(bool, False)

    _triton_pixels: Pixels
    _triton_host: "Host | None" = None

    def initialize(self, args: Mapping[str, str]) -> None:
        """Triton calls this once, at load. An override calls `super().initialize(args)` first."""
        if host := self._triton_host:
            parameters = ParameterResolver(self, host.config.parameters, host.siblings)
            self._triton_set_up(host.config, parameters, host.outputs)
        else:
            super().initialize(args)

    def pre_process_per_image(self, inputs: Inputs, context: Context | None = None) -> Any:
        """Give one image's pixels, as the network takes them, and its `Geometry`."""
        stage = self._triton_pixels
        tensor = inputs[stage.input.spec.name]
        if tensor.dtype != object or stage.needs_pil_image:
            return self.prepare(self.decode(tensor))
        file = stage.input.open(tensor, self, context.parameters if context else settings_of(self))
        return stage.output.from_file(file, Recipe.of(self))

    def decode(self, tensor: Array) -> Image.Image:
        """One image's input, a file or a UINT8 array, as an upright RGB image."""
        stage = self._triton_pixels
        if tensor.dtype != object:
            return stage.input.from_array(tensor, self)
        file = stage.input.open(tensor, self, settings_of(self))
        stage.output.place(file.size, Recipe.of(self))  # A refusal here saves the decoding.
        return file.decode()

    def prepare(self, image: Image.Image) -> tuple[Array, Geometry]:
        """Resize and normalise an image as the settings say."""
        rgb = to_rgb(image, self.bit_depth)
        return self._triton_pixels.output.from_image(rgb, Recipe.of(self))

    def _triton_stages(
        self, config: ModelConfig, parameters: ParameterResolver, args: Mapping[str, str]
    ) -> list[Stage]:
        self._triton_set_up(config, parameters, config.outputs)
        return [self._triton_pixels, WritePixels(config)]

    def _triton_set_up(
        self, config: ModelConfig, parameters: ParameterResolver, outputs: Mapping[str, TensorSpec]
    ) -> None:
        hook = Hook(
            "pre_process_per_image", "pre", parameters, config.inputs, batched=config.batched
        )
        needs_pil_image = overrides(self, "decode") or overrides(self, "prepare")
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
            ),
            outputs,
            # The heavy work releases the GIL. A user's method may not expect threads.
            threads=self.threads or (1 if hook.is_users else min(4, os.cpu_count() or 1)),
            needs_pil_image=needs_pil_image,
        )


class Host(NamedTuple):
    """Another model, in which a `PreImageModel` does the first stage."""

    config: ModelConfig
    outputs: Mapping[str, TensorSpec]  # What that stage must give.
    siblings: Sequence[type]  # The other classes whose settings the config holds.


def load_within(host: Host, pre: PreImageModel, args: Mapping[str, str]) -> Pixels:
    """Run its `initialize`, and give its stage."""
    pre._triton_host = host
    pre.initialize(args)
    if "_triton_pixels" not in vars(pre):
        raise ConfigError(f"in {type(pre).__name__}, {NOT_INITIALIZED}")
    return pre._triton_pixels


def pixels_of(pre: PreImageModel, file: bytes) -> Array:
    """What a loaded model would feed the network for an image file, with no request."""
    stage = pre._triton_pixels
    image = {stage.input.spec.name: object_array([file])}
    job = Job(None, values={stage.step: pre._triton_hook.values}, images=[image])
    stage.run_one(job)
    return np.asarray(job.images[0][stage.output.spec.name])
