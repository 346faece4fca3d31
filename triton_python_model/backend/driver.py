"""The one way in which a request is answered, for every kind of model."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from triton_python_model._resolver import ParameterResolver
from triton_python_model._tensors import Array
from triton_python_model.backend import triton
from triton_python_model.backend.allocator import keep_freed_memory
from triton_python_model.backend.config import GEOMETRY, ModelConfig
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.hooks import Hook, naming_the_image
from triton_python_model.backend.load_checks import check_tensors, parameter_warnings
from triton_python_model.errors import InvalidInputError
from triton_python_model.geometry import Geometry, check_image_size

if TYPE_CHECKING:
    from triton_python_model.backend.model import Model

M = TypeVar("M", bound="Model")


class Driver(ABC, Generic[M]):
    """Splits each request into images for a model's hook, and keeps failures apart."""

    hook_name: ClassVar[str]

    def __init__(self, model: M, args: Mapping[str, str]) -> None:
        """Read the config into the model, and refuse one that cannot work."""
        triton.require_intact_tensors()
        keep_freed_memory()
        self.model = model
        self.config = ModelConfig.from_dict(json.loads(args["model_config"]))
        self.parameters = ParameterResolver(model, self.config.parameters)
        self._values = self.parameters.defaults
        vars(model).update(self.parameters.attributes)
        self.fixed_batch: int | None = self.config_only("fixed_batch")
        if self.fixed_batch:
            self.config = self.config.as_batched(self.fixed_batch)
        self._required_inputs = {s.name for s in self.config.inputs.values() if not s.optional}
        model.input_names = list(model.input_names or self.config.inputs)
        check_tensors(self.config, model.input_names)
        for warning in parameter_warnings(self.config, self.parameters):
            triton.warn(warning)
        self.hook = Hook(model, self.hook_name)

    @abstractmethod
    def answer(self, request: Any, wanted: Collection[str]) -> dict[str, Array]:
        """The arrays of the outputs that the request wants."""

    def close(self) -> None:
        """Release what the driver holds."""

    def respond(self, request: Any) -> Any:
        """The response, or an error response. Nothing that a hook raises gets past this."""
        try:
            sent = triton.request_parameters(request)
            self._values = self.parameters.resolve(sent)
            with self._as_attributes(sent) if sent else nullcontext():
                arrays = self.answer(request, request.requested_output_names())
            return triton.response(arrays)
        except (Exception, SystemExit) as error:
            return triton.error_response(error, self.config.name, request)

    def config_only(self, name: str) -> Any:
        """The current value of one of the library's `ConfigOnly` declarations."""
        return self.parameters.shadowed_defaults.get(name, self._values[name])

    def split(self, request: Any) -> list[tuple[Inputs, Context]]:
        """The hook's arguments for each image of a request."""
        arrays = triton.input_arrays(request)
        # Triton only counts a request's inputs, so an optional one can hide a missing one.
        if missing := self._required_inputs - arrays.keys():
            raise InvalidInputError(f"the request lacks the inputs {sorted(missing)}")
        images = self._unbatched(arrays) if self.config.batched else [arrays]
        return [self._arguments(image, i, request.request_id()) for i, image in enumerate(images)]

    @contextmanager
    def _as_attributes(self, sent: Mapping[str, Any]) -> Iterator[None]:
        """Show the request's values as the model's attributes, such as `self.iou`.

        Triton gives a model one request at a time, so no other request can see them.
        """
        attributes = vars(self.model)
        previous = {name: attributes[name] for name in self.parameters.attributes_among(sent)}
        attributes.update({name: self._values[name] for name in previous})
        try:
            yield
        finally:
            attributes.update(previous)

    def _unbatched(self, arrays: dict[str, Array]) -> list[dict[str, Array]]:
        if self.fixed_batch and GEOMETRY in arrays:  # The network's further rows are padding.
            arrays = {name: array[: len(arrays[GEOMETRY])] for name, array in arrays.items()}
        lengths = {name: len(array) for name, array in arrays.items()}
        if len(set(lengths.values())) != 1:
            raise InvalidInputError(f"the inputs must share a batch length; got {lengths}")
        count = max(lengths.values())
        if not 0 < count <= self.config.max_batch_size:  # With a fixed batch, Triton cannot know.
            raise InvalidInputError(f"send 1 to {self.config.max_batch_size} images; got {count}")
        images = []
        for index in range(count):
            rows = slice(index, index + 1) if self.model.keep_batch_axis else index
            # The ellipsis keeps a single value an array.
            images.append({name: array[rows, ...] for name, array in arrays.items()})
        return images

    def _arguments(
        self, image: dict[str, Array], index: int, request_id: str
    ) -> tuple[Inputs, Context]:
        geometry = None
        if GEOMETRY in image:
            with naming_the_image(index):
                geometry = Geometry.from_array(image[GEOMETRY])
                check_image_size(geometry.image_size, self.model.max_image_pixels)
        names = self.model.input_names
        inputs = Inputs([image.get(name) for name in names], names)
        return inputs, Context(self._values, request_id, index, geometry)
