"""Pre-processing: from an image file or array to a network's pixels, and the geometry back."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

from triton_python_model.backend.config import TensorSpec
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.model import GEOMETRY, Model, blame, fit_output
from triton_python_model.dtypes import Array, Size
from triton_python_model.errors import ConfigError, InvalidInputError, ResultError, describe
from triton_python_model.formats.base import stack
from triton_python_model.geometry import Geometry, check_image_size
from triton_python_model.ops import placement
from triton_python_model.ops.images import MAX_FILE_BYTES, ImageFile, to_rgb
from triton_python_model.ops.pixels import from_array, layouts_of, normalize
from triton_python_model.ops.resize import INTERPOLATIONS, fit_image
from triton_python_model.parameters import Setting

__all__ = ["PreImageModel"]

_MODES = ("stretch", "letterbox", "center_crop", "shortest_edge")
_LAYOUTS = ("chw", "hwc")


class PreImageModel(Model):
    """Takes `image`; gives `pixels` and `geometry`. Size, layout and type come from `pixels`."""

    resize = Setting(str, "stretch", choices=_MODES)
    interpolation = Setting(str, "bilinear", choices=INTERPOLATIONS)
    antialias = Setting(bool, True)
    size = Setting(tuple[int, ...], minimum=1)
    max_size = Setting(int, minimum=1)
    crop_fraction = Setting(float, 1.0, minimum=0.01, maximum=1)
    pad_value = Setting(tuple[int, ...], (114,), minimum=0, maximum=255)
    pad_position = Setting(str, "center", choices=("center", "top_left"))
    upscale = Setting(bool, True)

    channel_order = Setting(str, "rgb", choices=("rgb", "bgr"))
    divide_by = Setting(float, 255.0)
    mean = Setting(tuple[float, ...], (0.0,))
    std = Setting(tuple[float, ...], (1.0,))
    layout = Setting(str, choices=_LAYOUTS)
    input_layout = Setting(str, choices=_LAYOUTS)

    reduced_decoding = Setting(bool, False)
    threads = Setting(int, minimum=1, maximum=64)
    max_file_bytes = Setting(int, MAX_FILE_BYTES, minimum=1)
    max_resized_pixels = Setting(int, 32_000_000, minimum=1)

    _hook_name = "pre_process_per_image"
    __pool: ThreadPoolExecutor | None = None

    def pre_process_per_image(self, inputs: Inputs, context: Context | None = None) -> Any:
        """Give one image's pixels, as the network takes them, and its `Geometry`."""
        tensor = inputs[self.__image.name]
        file = self.__open(tensor) if self.reduced_decoding and tensor.dtype == object else None
        if file is None or file.format != "JPEG":
            return self.prepare(self.decode(tensor))
        geometry = self.__place(file.size)
        return self.__pixels_of(file.decode(at_least=geometry.resized_size), geometry), geometry

    def decode(self, tensor: Array) -> Image.Image:
        """One image's input, a file or a UINT8 array, as an upright RGB image."""
        if tensor.dtype == object:
            file = self.__open(tensor)
            self.__place(file.size)  # A refusal should cost no decoding.
            return file.decode()
        declared = layouts_of(self.__image.shape[-3:], channels=(1, 3, 4))
        layout = self.input_layout or (declared[0] if len(declared) == 1 else None)
        return from_array(tensor, layout, self.max_image_pixels)

    def prepare(self, image: Image.Image) -> tuple[Array, Geometry]:
        """Resize and normalise an image as the settings say."""
        geometry = self.__place((image.height, image.width))
        return self.__pixels_of(to_rgb(image), geometry), geometry

    def finalize(self) -> None:
        if self.__pool:
            self.__pool.shutdown()
        super().finalize()

    def __open(self, tensor: Array) -> ImageFile:
        if tensor.size != 1:
            raise InvalidInputError(f"an image is one file; got {tensor.size}")
        return ImageFile(tensor.item(), self.max_file_bytes, self.max_image_pixels)

    def __place(self, image_size: Size) -> Geometry:
        check_image_size(image_size, self.max_image_pixels)
        size = self.__input_size
        if self.resize == "letterbox":
            centered = self.pad_position == "center"
            geometry = placement.letterbox(
                image_size, size, centered=centered, upscale=self.upscale
            )
        elif self.resize == "center_crop":
            geometry = placement.center_crop(image_size, size, self.crop_fraction)
        elif self.resize == "shortest_edge":
            geometry = placement.shortest_edge(image_size, size[0], self.max_size)
        else:
            geometry = Geometry.stretch(image_size, size)
        height, width = geometry.resized_size
        if height * width > self.max_resized_pixels:
            raise InvalidInputError(
                f"the image of {image_size[1]} x {image_size[0]} would be resized to {width} x "
                f"{height}; the limit is {self.max_resized_pixels:,} pixels (max_resized_pixels)"
            )
        return geometry

    def __pixels_of(self, image: Image.Image, geometry: Geometry) -> Array:
        order = -1 if self.channel_order == "bgr" else 1
        pixels = fit_image(
            image.convert("L") if self.__channels == 1 else image,
            geometry,
            interpolation=self.interpolation,
            antialias=self.antialias,
            pad_value=self.pad_value[::order],
        )
        planes = pixels.transpose(2, 0, 1)[::order]
        if self.__pixels.data_type != "TYPE_UINT8":
            planes = normalize(planes, self.divide_by, self.mean, self.std)
        return planes if self.__layout == "chw" else planes.transpose(1, 2, 0)

    def _answer(self, request: Any, wanted: Collection[str]) -> dict[str, Array]:
        images = self._split(request)
        spread = self.__pool.map if self.__pool and len(images) > 1 else map
        results = list(spread(self.__process, images))
        if len(shapes := {pixels.shape for pixels, _ in results}) > 1:
            raise InvalidInputError(
                f"the images resize to {sorted(shapes)}, which cannot share a tensor. "
                "Send images of different proportions in separate requests."
            )
        outputs = {self.__pixels.name: stack([pixels for pixels, _ in results])}
        if spec := self._triton_config.outputs.get(GEOMETRY):
            outputs[GEOMETRY] = stack(
                [found.to_array().reshape(spec.shape) for _, found in results]
            )
        batched = self._triton_config.batched
        return {name: a if batched else a[0] for name, a in outputs.items() if name in wanted}

    def __process(self, image: tuple[Inputs, Context]) -> tuple[Array, Any]:
        with blame(image[1].index):
            returned = self._call_hook(*image)
            is_pair = isinstance(returned, tuple) and len(returned) == 2
            pixels, geometry = returned if is_pair else (returned, None)
            needs_geometry = GEOMETRY in self._triton_config.outputs
            if not isinstance(pixels, np.ndarray) or (
                needs_geometry and not isinstance(geometry, Geometry)
            ):
                raise ResultError(
                    f"{self._hook_name} gave {describe(returned)}. "
                    "Return an array of pixels and a Geometry, as self.prepare(image) does."
                )
            if self.__has_own_hook:
                pixels = pixels.copy()  # The hook may reuse its buffer.
                if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
                    raise ResultError("there is a NaN or an infinity in the pixels")
            shape = self.__pixels.shape
            if pixels.ndim == len(shape) - 1:  # With max_batch_size 0, dims may start with a 1.
                pixels = pixels[None]
            return np.ascontiguousarray(fit_output(pixels, self.__pixels, shape)), geometry

    def _set_up(self, model_folder: str) -> None:
        config = self._triton_config
        self.__image = config.inputs[
            "image" if "image" in self.input_names else self.input_names[0]
        ]
        if self.__image.data_type not in ("TYPE_STRING", "TYPE_UINT8"):
            raise ConfigError(
                f"the input {self.__image} must be TYPE_STRING with dims [1] for a file, "
                "or TYPE_UINT8 with dims such as [-1, -1, 3] for an array"
            )
        self.__pixels = _pixels_output(list(config.outputs.values()))
        self.output_names = list(config.outputs)
        self.__layout = _layout(self.__pixels, self.layout)
        shape = self.__pixels.shape[-3:]
        channels, *sides = shape if self.__layout == "chw" else (shape[2], *shape[:2])
        self.__channels = 3 if channels == -1 else channels
        self.__input_size = _input_size(sides, self.size, self.resize)
        self.__check_values()

        self.__has_own_hook = any(
            getattr(type(self), name) is not getattr(PreImageModel, name)
            for name in (self._hook_name, "decode", "prepare")
        )
        # Pillow and NumPy release the GIL. A user's hook may not expect threads, so it must ask.
        threads = self.threads or (1 if self.__has_own_hook else min(4, os.cpu_count() or 1))
        self.__pool = ThreadPoolExecutor(threads) if threads > 1 else None

    def __check_values(self) -> None:
        for name in ("mean", "std", "pad_value"):
            if len(getattr(self, name)) not in (1, self.__channels):
                raise ConfigError(
                    f"set {name!r} to one value, or one for each of the {self.__channels} channels"
                )
        if 0 in (*self.std, self.divide_by):
            raise ConfigError("std and divide_by must not be 0")
        normalizes = any(self.mean) or set(self.std) != {1} or self.divide_by not in (1, 255)
        if normalizes and self.__pixels.data_type == "TYPE_UINT8":
            raise ConfigError(
                f"{self.__pixels} cannot be normalised: set mean to 0, std and divide_by to 1"
            )


def _pixels_output(outputs: Sequence[TensorSpec]) -> TensorSpec:
    found = [spec for spec in outputs if spec.name != GEOMETRY]
    if (
        len(found) != 1
        or found[0].data_type not in ("TYPE_FP32", "TYPE_FP16", "TYPE_UINT8")
        or len(found[0].shape) < 3
        or found[0].shape[:-3] not in ((), (1,), (-1,))
    ):
        raise ConfigError(
            f"the config has the outputs {', '.join(map(str, outputs))}. It needs 'pixels' "
            "(TYPE_FP32, TYPE_FP16 or TYPE_UINT8, with dims such as [3, 640, 640] or "
            "[640, 640, 3]) and may have 'geometry' (TYPE_FP32, dims [8])."
        )
    return found[0]


def _layout(pixels: TensorSpec, chosen: str | None) -> str:
    shape = pixels.shape[-3:]
    possible = layouts_of(shape, channels=(1, 3, -1) if chosen else (1, 3))
    if chosen in possible or (not chosen and len(possible) == 1):
        return chosen or possible[0]
    raise ConfigError(
        f"cannot tell which axis of {pixels} has the 1 or 3 channels. "
        "Mend its dims, or set the parameter 'layout' to chw or hwc."
    )


def _input_size(sides: Sequence[int], size: tuple[int, ...] | None, resize: str) -> Size:
    """The input's height and width. For shortest_edge, both are that edge."""
    if resize == "shortest_edge" and (set(sides) != {-1} or len(size or ()) != 1):
        raise ConfigError(
            "resize: shortest_edge needs -1 for the height and width in the dims of the pixels, "
            "and one number as the parameter 'size'"
        )
    wanted = (size[0], size[-1]) if size else (sides[0], sides[1])
    if -1 in wanted or len(size or ()) > 2:
        raise ConfigError("the dims leave the size open: set the parameter 'size' to height,width")
    if any(side not in (-1, value) for side, value in zip(sides, wanted, strict=True)):
        raise ConfigError(f"the parameter 'size' is {size}, but the dims say {tuple(sides)}")
    return wanted
