"""The stages of pre-processing: each image's pixels, and a request's batch of them."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import starmap
from typing import Any

import numpy as np

from triton_python_model._tensors import Array, with_batch_axis
from triton_python_model.backend.config import GEOMETRY, ModelConfig, TensorSpec
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.hooks import Hook
from triton_python_model.backend.job import FAILURES, Job, Tensors, batch, collect, drop_locals
from triton_python_model.backend.loop import Stage
from triton_python_model.errors import ResultError, describe
from triton_python_model.geometry import Geometry
from triton_python_model.preprocess.extra_outputs import extra_output
from triton_python_model.preprocess.image_input import ImageInput
from triton_python_model.preprocess.pixels_output import PixelsOutput


class Pixels(Stage):
    """Decode, place and normalise. Each image becomes a tensor for each of `outputs`."""

    step = "pre"

    def __init__(
        self,
        hook: Hook,
        image: ImageInput,
        pixels: PixelsOutput,
        outputs: Mapping[str, TensorSpec],
        *,
        threads: int,
        needs_pil_image: bool,
    ) -> None:
        self.input, self.output, self.parameters = image, pixels, hook.parameters
        self.needs_pil_image = needs_pil_image  # Otherwise no PIL image is made.
        self._hook, self._outputs = hook, outputs
        self._leading_axes = (1,) * (len(pixels.spec.shape) - 3)
        self._threads = ThreadPoolExecutor(threads) if threads > 1 else None
        # The model's attributes can show only one request's values at a time.
        self._mixes_requests = threads > 1 and not (hook.is_users or hook.parameters.tunable)

    def run(self, jobs: Sequence[Job]) -> None:
        if len(jobs) > 1 and self._mixes_requests:
            self._run_in_threads(jobs)
        elif self._threads or self._hook.is_users:  # The rows would be out of order, or copied.
            super().run(jobs)
        else:
            with self.output.in_one_tensor(sum(len(job.images) for job in jobs)):
                super().run(jobs)

    def _run_in_threads(self, jobs: Sequence[Job]) -> None:
        started = {}
        for job in jobs:
            with suppress(*FAILURES):  # The loop below fails it again, and records that.
                started[job] = self._start(job, in_threads=True)
        for job in jobs:
            try:
                self._finish(job, started.get(job))
            except FAILURES as error:
                job.error = error

    def run_one(self, job: Job) -> None:
        self._hook.serve(job, self._finish)

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown()

    def _start(self, job: Job, *, in_threads: bool) -> Iterator[Tensors]:
        arguments = self._hook.arguments(job, job.images)
        if self._threads and in_threads:
            return self._threads.map(self._within_budget, *zip(*arguments, strict=True))
        return starmap(self._within_budget if self._threads else self._tensors, arguments)

    def _within_budget(self, inputs: Inputs, context: Context) -> Tensors:
        with self.input.budget.turn():
            try:
                return self._tensors(inputs, context)
            except FAILURES as error:
                drop_locals(error)
                raise

    def _finish(self, job: Job, started: Iterator[Tensors] | None = None) -> None:
        job.images = collect(started or self._start(job, in_threads=len(job.images) > 1))

    def _tensors(self, inputs: Inputs, context: Context) -> Tensors:
        returned = self._hook(inputs, context)
        pixels, geometry = self._checked(returned) if self._hook.is_users else returned
        tensors = {self.output.spec.name: pixels.reshape(self._leading_axes + pixels.shape[-3:])}
        for name, spec in self._outputs.items():
            if name == GEOMETRY:
                tensors[name] = geometry.to_array().reshape(spec.shape)
            elif name not in tensors:
                tensors[name] = extra_output(spec, geometry)
        return tensors

    def _checked(self, returned: Any) -> tuple[Array, Any]:
        """Validate a hook's pixels and geometry. With no other output, pixels alone will do."""
        is_pair = isinstance(returned, tuple) and len(returned) == 2
        pixels, geometry = returned if is_pair else (returned, None)
        lacks_geometry = len(self._outputs) > 1 and not isinstance(geometry, Geometry)
        if not isinstance(pixels, np.ndarray) or lacks_geometry:
            raise ResultError(
                f"{self._hook.name} gave {describe(returned)}. "
                "Return an array of pixels and a Geometry, as self.prepare(image) does."
            )
        pixels = pixels.copy()  # The user's code may reuse its buffer for the next image.
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise ResultError("there is a NaN or an infinity in the pixels")
        spec = self.output.spec
        return spec.fit(with_batch_axis(pixels, spec.shape), spec.shape), geometry


class WritePixels(Stage):
    step = "pre"

    def __init__(self, config: ModelConfig) -> None:
        self._config = config

    def run_one(self, job: Job) -> None:
        job.outputs = batch(job.images, job.wanted, self._config)
