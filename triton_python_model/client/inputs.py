"""From what a caller has (files, images, arrays) to a model's input tensors."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from triton_python_model import _tensors
from triton_python_model._tensors import Array, shapes_agree, with_batch_axis
from triton_python_model._text import refuse_an_address
from triton_python_model.backend.config import ModelConfig, TensorSpec
from triton_python_model.errors import InvalidInputError, describe
from triton_python_model.ops.images import ImageFile
from triton_python_model.ops.pixels import from_array, layouts_of
from triton_python_model.ops.rgb import lossless_file, upright_rgb

Tensors = dict[str, Array]


def as_sent(values: Any) -> Array:
    """Return an array of the values' own type, with text as bytes."""
    array = _tensors.as_array(values)
    try:
        return _tensors.as_bytes(array) if array.dtype == object else array
    except ValueError as error:
        raise InvalidInputError(str(error)) from error


def as_input(values: Any, spec: TensorSpec) -> Array:
    """Cast values to the input's type. Raises InvalidInputError if they do not fit."""
    try:
        return _tensors.cast(values, spec.data_type)
    except ValueError as error:
        raise InvalidInputError(f"input {spec.name!r}: {error}") from error


def named_tensors(inputs: Mapping[str, Any], config: ModelConfig) -> Tensors:
    """Arrays keep their type. Lists take that of the input with their name."""
    return {
        name: as_input(values, config.inputs[name])
        if name in config.inputs and isinstance(values, list | tuple)
        else as_sent(values)
        for name, values in inputs.items()
    }


def split_tensors(tensors: Tensors, config: ModelConfig) -> Iterator[Tensors]:
    """Yield requests that fit `max_batch_size`. The server rejects what cannot be split."""
    lengths = {array.shape[:1] for array in tensors.values()}
    has_batch_axis = all(
        name in config.inputs and array.ndim == len(config.inputs[name].dims) + 1
        for name, array in tensors.items()
    )
    if not config.batched or not has_batch_axis or len(lengths) != 1:
        yield tensors
        return
    step = config.max_batch_size
    for start in range(0, lengths.pop()[0], step):
        yield {name: array[start : start + step] for name, array in tensors.items()}


def image_requests(images: Any, config: ModelConfig) -> Iterator[Tensors]:
    """Yield requests that carry the images in order. Files are read as they are needed."""
    spec = image_input(config)
    batch: list[Array] = []
    for index, image in enumerate(_each_image(images, spec, config)):
        try:
            array = _as_tensor(image, spec)
        except InvalidInputError as error:
            raise InvalidInputError(f"image {index}: {error}") from error
        if batch and (len(batch) >= config.max_batch_size or array.shape != batch[0].shape):
            yield {spec.name: np.stack(batch) if config.batched else batch[0]}
            batch = []
        batch.append(array)
    if batch:
        yield {spec.name: np.stack(batch) if config.batched else batch[0]}


def image_input(config: ModelConfig) -> TensorSpec:
    specs = [spec for spec in config.inputs.values() if not spec.optional]
    if len(specs := specs or list(config.inputs.values())) != 1:
        raise InvalidInputError(
            f"model {config.name!r} takes the tensors {[spec.name for spec in specs]}, not an "
            "image. Pass them as a dict, or call an ensemble that starts with pre-processing."
        )
    return specs[0]


def _each_image(images: Any, spec: TensorSpec, config: ModelConfig) -> Iterable[Any]:
    if isinstance(images, np.ndarray):
        takes_pixels = spec.data_type in ("TYPE_STRING", "TYPE_UINT8")
        rank = 3 if takes_pixels and images.ndim > 2 else len(spec.dims)
        is_files = images.dtype.kind in "OSU"
        if is_files or (images.ndim == rank + 1 and (images.ndim != 2 or not takes_pixels)):
            return images.flat if is_files else images
        return [images]
    is_one = isinstance(images, str | os.PathLike | bytes | bytearray | memoryview | Image.Image)
    return [images] if is_one or isinstance(images, Mapping) or not np.iterable(images) else images


def _as_tensor(image: Any, spec: TensorSpec) -> Array:
    """One image as the input wants it, without the batch axis."""
    if isinstance(image, str | os.PathLike):
        refuse_an_address(image)
        try:
            with open(image, "rb") as file:
                image = file.read()
        except OSError as error:
            raise InvalidInputError(f"cannot read {image}: {error.strerror}") from error
    if isinstance(image, bytearray | memoryview):
        image = bytes(image)
    if not isinstance(image, bytes | Image.Image | np.ndarray):
        raise InvalidInputError(f"{describe(image)} is not a path, bytes, a PIL image or an array")
    if spec.data_type == "TYPE_STRING":
        return _tensors.object_array([_as_file(image)], (1,) * len(spec.dims))
    if isinstance(image, np.ndarray):
        if spec.data_type != "TYPE_UINT8" or shapes_agree(image.shape, spec.dims):
            return with_batch_axis(as_input(image, spec), spec.dims)
        image = from_array(image)
    if spec.data_type != "TYPE_UINT8" or len(spec.dims) < 3:
        raise InvalidInputError(
            f"the input {spec} takes a pre-processed tensor, not an image. Pass an array, or call "
            "an ensemble that starts with pre-processing."
        )
    pixels = np.asarray(
        ImageFile(image).decode() if isinstance(image, bytes) else upright_rgb(image)
    )
    if layouts_of(spec.dims[-3:], channels=(3,)) == ["chw"]:
        pixels = pixels.transpose(2, 0, 1)
    return with_batch_axis(pixels, spec.dims)


def _as_file(image: bytes | Image.Image | Array) -> bytes:
    """Return a file unchanged, and encode pixels in a lossless format."""
    if isinstance(image, bytes):
        return image
    if not isinstance(image, np.ndarray):
        return lossless_file(image)
    picture = from_array(image)
    if image.shape[-1] == 4 and image.shape[-3:-1] == (picture.height, picture.width):
        picture.putalpha(Image.fromarray(image.reshape(image.shape[-3:])[:, :, 3]))
    return lossless_file(picture)
