"""What a model does at load, and the steps by which it answers a request."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from triton_python_model._resolver import ParameterResolver
from triton_python_model._tensors import Array, object_array
from triton_python_model.backend import triton
from triton_python_model.backend.config import GEOMETRY, ModelConfig
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.describing import DESCRIBE, tell_by_error
from triton_python_model.backend.hooks import Hook, for_each_image
from triton_python_model.backend.loading import (
    check_tensors,
    json_shape,
    keep_freed_memory,
    parameter_warnings,
)
from triton_python_model.backend.metrics import Metrics, Tally
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import Json, dumps
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.geometry import Geometry, check_image_size

if TYPE_CHECKING:
    from triton_python_model.backend.model import Model

M = TypeVar("M", bound="Model")


class Driver(ABC, Generic[M]):
    """The steps of `outputs_for`, in their order. Each kind of model has its own last two."""

    hook_name: ClassVar[str]
    stages: Sequence[str]  # As the metrics name them, in their order.
    threads: Executor | None = None  # For a request's images, if they may be answered at once.
    batch_hook: Callable[[Any, list[Context]], list[Any]] | None = None  # In place of `answer`.
    network: Any = None  # An `InProcessNetwork`, if the model runs the steps before it by itself.

    def __init__(self, model: M, args: Mapping[str, str]) -> None:
        """Read the config into the model, and refuse one that cannot work."""
        triton.require_intact_tensors()
        keep_freed_memory()
        self.model = model
        self.config = ModelConfig.from_dict(json.loads(args["model_config"]))
        self.parameters = ParameterResolver(model, self.config.parameters)
        self.sent: Mapping[str, Any] = {}  # The current request's own parameters and headers.
        self._values = self.parameters.defaults
        vars(model).update(self.parameters.attributes)
        self.fixed_batch: int | None = self.settings["fixed_batch"]
        if self.fixed_batch:
            self.config = self.config.as_batched(self.fixed_batch)
        self._required_inputs = {s.name for s in self.config.inputs.values() if not s.optional}
        model.input_names = list(model.input_names or self.config.inputs)
        check_tensors(self.config, model.input_names)
        self._json_shape = json_shape(self.config)
        for warning in parameter_warnings(self.config, self.parameters, "pipeline" in self.stages):
            triton.warn(warning)
        self.hook = Hook(model, self.hook_name)
        self.tally = Tally(self.stages[0])
        self._metrics: Metrics | None = None
        if self.settings["send_metrics"]:
            with suppress(Exception):  # Triton can be built without them.
                self._metrics = Metrics(self.config.name, args["model_version"], self.stages)

    @property
    def settings(self) -> Mapping[str, Any]:
        """The current values, but for those whose name a subclass has taken for its own."""
        shadowed = self.parameters.shadowed_defaults
        return {**self._values, **shadowed} if shadowed else self._values

    def respond(self, request: Any) -> Any:
        self.tally, code = Tally(self.stages[0]), "OK"
        try:
            response = triton.response(self.outputs_for(request, request.requested_output_names()))
        except (Exception, SystemExit) as error:  # One request's failure is not another's.
            code = triton.error_code(error)
            response = triton.error_response(error, self.config.name, request)
        if self._metrics:
            self._metrics.count(self.tally, code)
        return response

    def outputs_for(self, request: Any, wanted: Collection[str]) -> dict[str, Array]:
        """A request's whole way through a model. Its values show as attributes, such as `self.iou`.

        Triton gives a model one request at a time, so no other request can see them.
        """
        self.sent = triton.request_parameters(request)
        self.tally.is_counted = DESCRIBE not in self.sent
        self._values, changed = self.parameters.resolve(self.sent)
        attributes = vars(self.model)
        previous = {name: attributes[name] for name in changed}
        attributes.update(changed)
        try:
            if self.network:
                request = self.network.run(request, self.tally)
            inputs, contexts = self.split(request)
            self.tally.images = len(inputs)
            if DESCRIBE in self.sent:
                description = self.describe(inputs[0], contexts[0])
                if JSON_OUTPUT in wanted:
                    return self.json_output([dumps(description)] * len(inputs))
                tell_by_error(description, heard=self.sent[DESCRIBE])
            if self.batch_hook:
                answers = self.batch_hook(request, contexts)
            else:
                threads = self.threads if len(inputs) > 1 else None
                answers = for_each_image(self.answer, inputs, contexts, threads=threads)
            return self.assemble(answers, wanted)
        finally:
            attributes.update(previous)

    def rehearse(self, request: Any) -> None:
        """For warm-up. Only `respond` logs and counts."""
        triton.response(self.outputs_for(request, self.config.outputs))

    def split(self, request: Any) -> tuple[list[Inputs], list[Context]]:
        """The hook's two arguments, for each image of a request."""
        arrays = triton.input_arrays(request)
        # Triton only counts a request's inputs, so an optional one can hide a missing one.
        if missing := self._required_inputs - arrays.keys():
            raise InvalidInputError(f"the request lacks the inputs {sorted(missing)}")
        images = self._unbatched(arrays) if self.config.batched else [arrays]
        names, request_id = self.model.input_names, request.request_id()
        inputs = [Inputs(map(image.get, names), names) for image in images]
        geometries: Sequence[Geometry | None] = [None] * len(images)
        if GEOMETRY in arrays:
            geometries = for_each_image(self._geometry, images)
        return inputs, [Context(self._values, request_id, i, g) for i, g in enumerate(geometries)]

    @abstractmethod
    def answer(self, inputs: Inputs, context: Context) -> Any:
        """Call the hook for one image, and check what it gives."""

    @abstractmethod
    def assemble(self, answers: list[Any], wanted: Collection[str]) -> dict[str, Array]:
        """From each image's answer, the arrays of the outputs that the request wants."""

    def describe(self, inputs: Inputs, context: Context) -> Json:
        """What a caller may know of the model. Those that have a task add it."""
        defaults, tunable = self.parameters.defaults, self.parameters.tunable.values()
        return {"parameters": {s._name: s._described(defaults[s._name]) for s in tunable}}

    def json_output(self, documents: list[bytes]) -> dict[str, Array]:
        return {JSON_OUTPUT: object_array(documents, self._json_shape)}

    def close(self) -> None:
        if self._metrics:
            self._metrics.send()
        if self.threads:
            self.threads.shutdown()
        if self.network:
            self.network.pre.finalize()

    def _unbatched(self, arrays: dict[str, Array]) -> list[dict[str, Array]]:
        if self.fixed_batch and GEOMETRY in arrays:  # The network's further rows are padding.
            arrays = {name: array[: len(arrays[GEOMETRY])] for name, array in arrays.items()}
        count, *others = set(map(len, arrays.values())) or {0}
        if others:
            lengths = {name: len(array) for name, array in arrays.items()}
            raise InvalidInputError(f"the inputs must share a batch length; got {lengths}")
        if not 0 < count <= self.config.max_batch_size:  # With a fixed batch, Triton cannot know.
            raise InvalidInputError(f"send 1 to {self.config.max_batch_size} images; got {count}")
        images = []
        for index in range(count):
            rows = slice(index, index + 1) if self.model.keep_batch_axis else index
            # The ellipsis keeps a single value an array.
            images.append({name: array[rows, ...] for name, array in arrays.items()})
        return images

    def _geometry(self, image: dict[str, Array]) -> Geometry:
        return _checked_geometry(
            np.asarray(image[GEOMETRY], np.float32).tobytes(), self.model.max_image_pixels
        )


@lru_cache(maxsize=64)  # A camera's images all have one size.
def _checked_geometry(numbers: bytes, max_pixels: int) -> Geometry:
    geometry = Geometry.from_array(np.frombuffer(numbers, np.float32))
    check_image_size(geometry.image_size, max_pixels)
    return geometry
