"""Post-processing for any task: from a hook's result to JSON and tensors."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.backend.config import IN_PROCESS_NETWORK
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.describing import of_task
from triton_python_model.backend.driver import Driver
from triton_python_model.backend.hooks import for_each_image, overrides
from triton_python_model.errors import (
    ConfigError,
    InvalidInputError,
    ResultError,
    TritonModelError,
    describe,
)
from triton_python_model.formats.arrays import length_of
from triton_python_model.formats.base import Json, Result
from triton_python_model.formats.document import JSON_OUTPUT, write_document
from triton_python_model.formats.objects import Objects
from triton_python_model.parameters import fold
from triton_python_model.task.batch_hook import BATCH_HOOK, BatchHook
from triton_python_model.task.labels import find_labels, labels_of
from triton_python_model.task.outputs import Outputs

if TYPE_CHECKING:
    from triton_python_model.task.base import PostModel


class PostDriver(Driver["PostModel"]):
    hook_name = "post_process_per_image"
    stages: Sequence[str] = ("post",)

    def __init__(self, model: PostModel, args: Mapping[str, str]) -> None:
        if IN_PROCESS_NETWORK in map(fold, json.loads(args["model_config"]).get("parameters", {})):
            from triton_python_model.task.in_process import InProcessNetwork  # It loads Pillow.

            self.network = InProcessNetwork(model, args)
            args, self.stages = self.network.post_args, ("pre", "network", "post")
        super().__init__(model, args)
        if not hasattr(model, "_result_type"):
            raise ConfigError(
                "subclass a task's class, such as PostDetectionModel, or name a result class: "
                "class TritonPythonModel(PostModel, result=...)"
            )
        self.result_type = model._result_type
        self.outputs = Outputs(self.config, self.result_type, model.output_names)
        model.output_names = list(model.output_names or self.outputs.tensor_names)
        self.label_file = find_labels(self.config, args["model_repository"])
        if not hasattr(model, "labels"):
            model.labels = self.label_file
        self.whole_request = BatchHook(self)
        if overrides(model, BATCH_HOOK):
            self.batch_hook = self.whole_request.results
        self.has_users_hook = bool(self.batch_hook) or overrides(model, self.hook_name)

    def answer(self, inputs: Inputs, context: Context) -> Result:
        returned = self.hook(inputs, context)
        if self.model.keep_batch_axis:
            returned = _only_image(returned)
        try:
            return self.to_result(returned, context)
        except ResultError as error:
            raise ResultError(f"{self.hook.name}: {error}{self.hook.advice}") from error

    def to_result(self, returned: Any, context: Context) -> Result:
        """From what a hook gave to a checked result that fits the image."""
        if type(returned) is tuple:  # `isinstance` is slow on the classes below.
            result = self.result_type.from_tuple(returned)
        elif isinstance(returned, self.result_type):
            # A user's code may have written to its arrays since it was made and checked.
            result = returned._rechecked() if self.has_users_hook else returned
        elif isinstance(returned, Result):
            raise ResultError(f"got {describe(returned)}. Return {self.result_type.__name__}(...).")
        else:
            result = self.result_type.from_tuple(returned)
        return result._fitted_to(context.geometry.image_size) if context.geometry else result

    def assemble(self, answers: list[Result], wanted: Collection[str]) -> dict[str, Array]:
        self.tally.objects = sum(len(found) for found in answers if isinstance(found, Objects))
        labels = labels_of(self.model)
        arrays = self.outputs.tensors(answers, labels, wanted) if self.outputs.specs else {}
        if JSON_OUTPUT in wanted:
            write = partial(write_document, labels, self.settings["include_class_id"])
            arrays |= self.json_output(for_each_image(write, answers))
        return arrays

    def describe(self, inputs: Inputs, context: Context) -> Json:
        told = super().describe(inputs, context) | of_task(self.result_type, labels_of(self.model))
        try:
            if not self.batch_hook:
                self.answer(inputs, context)
        except TritonModelError as error:
            told["hook_fails"] = not isinstance(error, InvalidInputError)
        return told

    def stack(self, results: list[Result]) -> Any:
        """The tensor form, as an override of `post_process_batch_request` gets it."""
        return self.outputs.stack(results, labels_of(self.model))


def _only_image(returned: Any) -> Any:
    """With `keep_batch_axis`, a hook gives batches of one. Take that image out of each."""

    def only(batch: Any) -> Any:
        if length_of(batch) not in (0, 1):
            raise ResultError(
                f"with keep_batch_axis, each array must be a batch of one; got {describe(batch)}"
            )
        # A hook that appends to its lists only when it finds something leaves them empty.
        return batch[0] if len(batch) else []

    if isinstance(returned, Mapping):
        return {name: only(batch) for name, batch in returned.items()}
    if isinstance(returned, tuple | list):
        return tuple(only(batch) for batch in returned)
    return only(returned) if isinstance(returned, np.ndarray) else returned
