"""Calling a model's hook for a request, and reporting where it failed."""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from triton_python_model.backend import triton
from triton_python_model.backend.config import GEOMETRY, TensorSpec
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.job import FAILURES, Job, Tensors, collect
from triton_python_model.errors import ConfigError, HookError, TritonModelError
from triton_python_model.geometry import Geometry, check_image_size
from triton_python_model.parameters import ParameterResolver, ParameterValues


class Method:
    """A method that users override. It may leave out the argument `context`."""

    def __init__(self, model: object, name: str) -> None:
        self.name, self.is_users = name, overrides(model, name)
        self.advice = ""  # Added to the message of a failure.
        self._method = getattr(model, name)
        signature = inspect.signature(self._method)
        self._context_by_position = _accepts(signature, "inputs", "context")
        self._context_by_name = _accepts(signature, "inputs", context="context")
        if not (
            self._context_by_position or self._context_by_name or _accepts(signature, "inputs")
        ):
            raise ConfigError(f"{name} must take (self, inputs) or (self, inputs, context)")

    def __call__(self, inputs: object, context: Context | None = None) -> Any:
        """Call the method. Exceptions that are not the library's are wrapped in a HookError."""
        try:
            if context and self._context_by_position:
                return self._method(inputs, context)
            if context and self._context_by_name:
                return self._method(inputs, context=context)
            return self._method(inputs)
        except TritonModelError:
            raise
        except FAILURES as error:
            raise HookError(f"{self.name} raised {triton.summary(error)}{self.advice}") from error


class Hook(Method):
    """The method that a step calls for each image, and the request that it is serving."""

    def __init__(
        self,
        name: str,
        step: str,
        parameters: ParameterResolver,
        inputs: Mapping[str, TensorSpec],
        *,
        batched: bool,
    ) -> None:
        """`inputs` are the tensors that the hook may take: the config's, or a network's outputs."""
        self.model = parameters.owner
        super().__init__(self.model, name)
        self.step, self.parameters, self.inputs, self._batched = step, parameters, inputs, batched
        self.job: Job | None = None  # The current request, if any.
        self.model.input_names = list(self.model.input_names or inputs)
        if unknown := [name for name in self.model.input_names if name not in inputs]:
            raise ConfigError(
                f"input_names has {unknown}, but the config's inputs are {list(inputs)}"
            )

    @property
    def values(self) -> ParameterValues:
        """The current request's parameters or, between requests, the config's."""
        job = self.job
        return job.values[self.step] if job else self.parameters.defaults

    def serve(self, job: Job, work: Callable[[Job], None]) -> None:
        """Call `work` while `self.confidence`, `self.call` and the like refer to this request.

        Everything that may run user code for the request belongs in `work`.
        """
        attributes, tuned = vars(self.model), job.values[self.step].tuned
        previous = {name: attributes[name] for name in tuned} if tuned else {}
        attributes.update(tuned)
        self.job = job
        try:
            work(job)
        finally:
            self.job = None
            attributes.update(previous)

    def arguments(self, job: Job, images: list[Tensors]) -> list[tuple[Inputs, Context]]:
        """Return the hook's two arguments for each of a request's images."""
        names, values, found = self.model.input_names, job.values[self.step], []
        geometries = collect(map(self._geometry, images)) if GEOMETRY in images[0] else None
        for index, image in enumerate(images):
            if self.model.keep_batch_axis and self._batched:
                image = {name: array[None] for name, array in image.items()}
            context = Context(values, job.id, index, geometries[index] if geometries else None)
            found.append((Inputs(map(image.get, names), names), context))
        return found

    def _geometry(self, image: Tensors) -> Geometry:
        numbers = np.asarray(image[GEOMETRY], np.float32).tobytes()
        return _checked_geometry(numbers, self.model.max_image_pixels)


def overrides(instance: object, name: str) -> bool:
    """Whether the method of this name is the user's, and not the library's."""
    owner = next(base for base in type(instance).__mro__ if name in vars(base))
    return not owner.__module__.startswith("triton_python_model.")


@lru_cache(maxsize=64)  # A camera's images all have one size.
def _checked_geometry(numbers: bytes, max_pixels: int) -> Geometry:
    geometry = Geometry.from_array(np.frombuffer(numbers, np.float32))
    check_image_size(geometry.image_size, max_pixels)
    return geometry


def _accepts(signature: inspect.Signature, *arguments: object, **keywords: object) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True
