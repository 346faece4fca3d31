"""Test runs of an ONNX network on sample photos, alone and in batches."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from triton_python_model._repository.network import Signature
from triton_python_model._repository.photos import PHOTOS
from triton_python_model._tensors import Array, Size, numpy_type
from triton_python_model.backend.config import TensorSpec
from triton_python_model.errors import ConfigError
from triton_python_model.geometry import Geometry
from triton_python_model.preprocess.extra_outputs import extra_output

# Tried in turn where nothing states the input's size. The last two are for a line of text.
_USUAL_SIZES = ((640, 640), (224, 224), (512, 512), (384, 384), (48, 320), (32, 320))


class Tester:
    def __init__(self, session: Any, signature: Signature) -> None:
        """Only the names of the signature's outputs are used, not their dims."""
        self._session, self._signature = session, signature
        self.photo = Image.open(PHOTOS[0]).convert("RGB")

    def takes_zeros(self, size: Size) -> bool:
        """Whether the network accepts zeros. A warm-up that failed would stop the load."""
        with suppress(Exception):  # ONNX Runtime's errors share no base.
            shapes = self._signature.shapes_at(size)
            types = {spec.name: numpy_type(spec.data_type) for spec in self._signature.inputs}
            feeds = {name: np.zeros(shape, types[name]) for name, shape in shapes.items()}
            return bool(self._session.run(list(self._signature.outputs), feeds))
        return False

    def first_run(self, stated: Size | None) -> tuple[Size, dict[str, Array]]:
        """Run the sample photo at the first size that works. Returns that size and the outputs."""
        height, width = self._signature.size
        guesses = [stated] if stated else _USUAL_SIZES
        sizes = [(h if height < 0 else height, w if width < 0 else width) for h, w in guesses]
        failures = []
        for size in dict.fromkeys(sizes):
            try:
                return size, self.run([self.photo], size, list(self._signature.outputs))
            except ConfigError as error:
                failures.append(error)
        raise failures[0]

    def has_a_row_for_each(self, size: Size, alone: Mapping[str, Array]) -> bool:
        with suppress(ConfigError):
            pair = self.run([self.photo] * 2, size, list(alone))
            return all((len(alone[name]), len(pair[name])) == (1, 2) for name in alone)
        return False

    def is_sound(self, count: int, size: Size, alone: Mapping[str, Array]) -> bool:
        """Whether the photo gets its own answer, first and last in a batch with another between."""
        other = ImageOps.invert(ImageOps.flip(self.photo))
        try:
            together = self.run([self.photo, *[other] * (count - 2), self.photo], size, list(alone))
        except ConfigError:
            return False
        return all(
            len(together[name]) == count and _are_alike(together[name][row], alone[name][0])
            for name in alone
            for row in (0, -1)
        )

    def keeps_images_apart(self, size: Size, names: list[str]) -> bool:
        """Whether a row has exactly the same bits whatever the other row is.

        A graph may scale a batch by its darkest or brightest value, which most photos share.
        """
        harsh, pale = self.photo, self.photo.point(lambda level: 96 + level // 4)
        pairs = [pale, pale], [pale, harsh], [harsh, harsh]
        try:
            pales, mixed, harshes = (self.run(pair, size, names) for pair in pairs)
        except ConfigError:
            return False
        return all(
            mixed[name][row : row + 1].tobytes() == same[name][row : row + 1].tobytes()
            for name in names
            for row, same in enumerate((pales, harshes))
            if mixed[name].dtype != object  # Its bytes would be addresses.
        )

    def run(self, images: list[Image.Image], size: Size, names: list[str]) -> dict[str, Array]:
        """Run these images as one batch. A fixed batch is padded with the last image."""
        signature = self._signature
        images = images + images[-1:] * (signature.batch - len(images))
        per_image = {signature.image.name: [self._pixels(image, size) for image in images]}
        for spec in signature.extra_inputs:
            per_image[spec.name] = [self._extra(spec, size)] * len(images)
        feeds = {name: np.stack(a) if signature.batch else a[0] for name, a in per_image.items()}
        try:
            arrays = self._session.run(names, feeds)
        except Exception as error:  # ONNX Runtime's errors share no base.
            shape = list(feeds[signature.image.name].shape)
            advice = " Pass --set size=HEIGHT,WIDTH." if -1 in signature.size else ""
            raise ConfigError(
                f"the network fails on an input of {shape}: {error}{advice}"
            ) from error
        return {name: np.asarray(array) for name, array in zip(names, arrays, strict=True)}

    def _pixels(self, image: Image.Image, size: Size) -> Array:
        """RGB from 0 to 1: not every network's scale, but it shows what kind its outputs are."""
        signature = self._signature
        resized = image.convert("L" if signature.channels == 1 else "RGB").resize(size[::-1])
        pixels = np.atleast_3d(np.asarray(resized))
        if signature.image.data_type != "TYPE_UINT8":
            pixels = (pixels / 255).astype(numpy_type(signature.image.data_type))
        pixels = pixels.transpose(2, 0, 1) if signature.is_channels_first else pixels
        return np.ascontiguousarray(pixels)

    def _extra(self, spec: TensorSpec, size: Size) -> Array:
        dims = spec.dims[1:] if self._signature.batch else spec.dims
        return extra_output(replace(spec, dims=dims), Geometry.stretch(size, size))


def _are_alike(first: Array, second: Array) -> bool:
    """Whether two outputs are one answer. Rounding may reorder objects whose scores nearly tie."""
    if first.shape != second.shape or first.dtype.kind not in "biuf":
        return bool(np.array_equal(first, second))
    one, other = (np.sort(array, axis=None) for array in (first, second))
    return np.count_nonzero(~are_close(one, other)) <= np.count_nonzero(other) / 100


def are_close(first: Array, second: Array) -> Array:
    if first.dtype.kind not in "biuf":
        return np.asarray(first == second)
    precision = 1e-2 if first.dtype == np.float16 else 1e-3
    one, other = (array.astype(np.float64) for array in (first, second))
    return np.isclose(one, other, rtol=precision, atol=precision, equal_nan=True)
