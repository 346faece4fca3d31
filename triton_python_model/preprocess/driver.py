"""Running the pre-processing hook on a request's images, and batching what it gives."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from triton_python_model._tensors import Array, with_batch_axis
from triton_python_model.backend.config import GEOMETRY
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.driver import Driver
from triton_python_model.backend.hooks import overrides
from triton_python_model.errors import InvalidInputError, ResultError, describe
from triton_python_model.formats.arrays import stack
from triton_python_model.geometry import Geometry
from triton_python_model.preprocess.extra_outputs import extra_output
from triton_python_model.preprocess.image_input import ImageInput
from triton_python_model.preprocess.pixels_output import PixelsOutput

if TYPE_CHECKING:
    from triton_python_model.preprocess.model import PreImageModel


class PreDriver(Driver["PreImageModel"]):
    hook_name = "pre_process_per_image"
    stages = ("pre",)

    def __init__(self, model: PreImageModel, args: Mapping[str, str]) -> None:
        super().__init__(model, args)
        self.image = ImageInput(
            model, self.config, self.settings["background"], self.settings["bit_depth"]
        )
        model.output_names = list(self.config.outputs)
        methods = (self.hook_name, "decode", "prepare")
        self.overridden = {name for name in methods if overrides(model, name)}
        self.pixels = PixelsOutput(
            model,
            list(self.config.outputs.values()),
            self.settings["pad_multiple"],
            self.settings["round_down"],
            keeps_precision=bool(self.overridden),  # An override may go on calculating with them.
        )
        self._leading_axes = (1,) * (len(self.pixels.spec.shape) - 3)
        # The heavy work releases the GIL. A user's method may not expect threads, so it must ask.
        threads = model.threads or (1 if self.overridden else min(4, os.cpu_count() or 1))
        self.threads = ThreadPoolExecutor(threads) if threads > 1 else None

    def answer(self, inputs: Inputs, context: Context) -> dict[str, Array]:
        spec, returned = self.pixels.spec, self.hook(inputs, context)
        pixels, geometry = self._checked(returned) if self.overridden else returned
        outputs = {spec.name: pixels.reshape(self._leading_axes + pixels.shape[-3:])}
        for name, other in self.config.outputs.items():
            if name == GEOMETRY:
                outputs[name] = geometry.to_array().reshape(other.shape)
            elif name not in outputs:
                outputs[name] = extra_output(other, geometry)
        return outputs

    def assemble(
        self, answers: list[dict[str, Array]], wanted: Collection[str]
    ) -> dict[str, Array]:
        shapes = {outputs[self.pixels.spec.name].shape for outputs in answers}
        if len(shapes) > 1:
            raise InvalidInputError(
                f"the images resize to {sorted(shapes)}, which cannot share a tensor. "
                "Send images of different proportions in separate requests."
            )
        if not self.config.batched:
            return {name: answers[0][name] for name in wanted}
        batches = {name: [outputs[name] for outputs in answers] for name in wanted}
        # A network with a fixed batch gets copies of the last image, which `geometry` leaves out.
        spare = max(0, (self.fixed_batch or 0) - len(answers))
        for name in batches.keys() - {GEOMETRY}:
            batches[name] += batches[name][-1:] * spare
        return {name: stack(arrays) for name, arrays in batches.items()}

    def _checked(self, returned: Any) -> tuple[Array, Any]:
        """A user's pixels and geometry. With no other output, the pixels alone will do."""
        is_pair = isinstance(returned, tuple) and len(returned) == 2
        pixels, geometry = returned if is_pair else (returned, None)
        lacks_geometry = len(self.config.outputs) > 1 and not isinstance(geometry, Geometry)
        if not isinstance(pixels, np.ndarray) or lacks_geometry:
            raise ResultError(
                f"{self.hook_name} gave {describe(returned)}. "
                "Return an array of pixels and a Geometry, as self.prepare(image) does."
            )
        pixels = pixels.copy()  # The user's code may reuse its buffer for the next image.
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise ResultError("there is a NaN or an infinity in the pixels")
        spec = self.pixels.spec
        return spec.fit(with_batch_axis(pixels, spec.shape), spec.shape), geometry
