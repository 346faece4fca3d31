"""Post-processing for any task: from a hook's result to JSON and tensors."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np

from triton_python_model.backend.config import ModelConfig
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.model import Model, blame, call_users_code
from triton_python_model.dtypes import Array, objects
from triton_python_model.errors import ResultError, describe
from triton_python_model.formats.base import Result, length_of
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.labels import Labels
from triton_python_model.task.outputs import Outputs
from triton_python_model.text import native_path


class PostModel(Model):
    """A task class names its result class; this does the rest."""

    labels: Labels  # Left unset, it is the label file, once the model is loaded.

    _result_type: ClassVar[type[Result]]
    _hook_name = "post_process_per_image"

    @abstractmethod
    def post_process_per_image(self, inputs: Inputs, context: Context) -> Any:
        """Give one image's result: the task's result class, or its plain tuple.

        `inputs` has no batch axis. An override may leave out `context`.
        """

    def post_process_batch_request(self, request: Any) -> Any:
        """Give a whole request's tensor form, in `output_names` order.

        An override may give a list with a result class for each image instead.
        """
        results = [self.__result(*image) for image in self._split(request)]
        return self._as_batch(results, self._triton_outputs.stack(results, self._class_labels))

    @property
    def _class_labels(self) -> Labels:
        """`labels`, unless a subclass uses that name for something else."""
        own: object = self.labels
        if isinstance(own, list | tuple) and all(isinstance(name, str) for name in own):
            return Labels(tuple(own), "self.labels")
        return own if isinstance(own, Labels) else self.__label_file

    def _as_batch(self, results: list[Result], tensors: list[Array]) -> Any:
        """What `post_process_batch_request` gives."""
        return tensors

    def _set_up(self, model_folder: str) -> None:
        self._triton_outputs = Outputs(self._triton_config, self._result_type, self.output_names)
        self.output_names = list(self.output_names or self._triton_outputs.tensor_names)
        self.__label_file = find_labels(self._triton_config, model_folder)
        if not hasattr(self, "labels"):
            self.labels = self.__label_file
        overridden = type(self).post_process_batch_request
        self.__takes_whole_requests = overridden is not PostModel.post_process_batch_request

    def _answer(self, request: Any, wanted: Collection[str]) -> dict[str, Array]:
        if self.__takes_whole_requests:
            results = self.__results_of_override(request)
        else:
            results = [self.__result(*image) for image in self._split(request)]
        arrays = self._triton_outputs.tensors(results, self._class_labels, wanted)
        if JSON_OUTPUT in wanted:
            documents = [self.__document(index, result) for index, result in enumerate(results)]
            arrays[JSON_OUTPUT] = objects(documents, self._triton_outputs.json_shape)
        return arrays

    def _to_result(self, returned: Any, context: Context) -> Result:
        """Check what a hook gave."""
        if not isinstance(returned, Result):
            returned = self._result_type.from_tuple(returned)
        elif not isinstance(returned, self._result_type):
            raise ResultError(
                f"got {describe(returned)}. Return {self._result_type.__name__}(...)."
            )
        result: Result = returned
        return result._within(context.geometry.image_size) if context.geometry else result

    def __result(self, inputs: Inputs, context: Context) -> Result:
        with blame(context.index):
            returned = self._call_hook(inputs, context)
            if self.keep_batch_axis:
                return self._to_result(_without_batch_axis(returned), context)
            try:
                return self._to_result(returned, context)
            except ResultError as error:
                raise ResultError(f"{self._hook_name}: {error}{self._hook_advice}") from error

    def __results_of_override(self, request: Any) -> list[Result]:
        contexts = [context for _, context in self._split(request)]
        name = "post_process_batch_request"
        returned = call_users_code(name, "", self.post_process_batch_request, request)
        if isinstance(returned, list | tuple) and any(isinstance(r, Result) for r in returned):
            per_image = list(returned)
        else:
            per_image = self._triton_outputs.unstack(returned)
        if len(per_image) != len(contexts):
            raise ResultError(f"{name} gave {len(per_image)} results for {len(contexts)} images")
        results = []
        for item, context in zip(per_image, contexts, strict=True):
            with blame(context.index):
                results.append(self._to_result(item, context))
        return results

    def __document(self, index: int, result: Result) -> bytes:
        with blame(index):
            return result._document(self._class_labels)


def find_labels(config: ModelConfig, model_folder: str) -> Labels:
    """An output's `label_filename`, else the `labels` parameter, else `labels.txt` if it exists."""
    named = [spec.label_filename for spec in config.outputs.values() if spec.label_filename]
    name = named[0] if named else config.parameters.get("labels", "")
    path = os.path.join(model_folder, name or "labels.txt")
    if not name and not os.path.exists(native_path(path)):
        return Labels()
    return Labels.read(
        path, os.path.basename(path) if os.path.isabs(name) else name or "labels.txt"
    )


def _without_batch_axis(returned: Any) -> Any:
    def only(batch: Any) -> Any:
        if length_of(batch) not in (0, 1):
            raise ResultError(
                f"with keep_batch_axis, each array must be a batch of one; got {describe(batch)}"
            )
        return batch[0] if len(batch) else []  # A loop that found nobody appended nothing.

    if isinstance(returned, Mapping):
        return {name: only(batch) for name, batch in returned.items()}
    if isinstance(returned, tuple | list):
        return tuple(map(only, returned))
    return only(returned) if isinstance(returned, np.ndarray) else returned
