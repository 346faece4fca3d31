"""Running a pipeline's hook on each image, and making its calls."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from triton_python_model._tensors import Array, object_array
from triton_python_model.backend import triton
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.driver import Driver
from triton_python_model.errors import ConfigError, ResultError, describe
from triton_python_model.formats import Result
from triton_python_model.formats.document import JSON_OUTPUT, write_document
from triton_python_model.pipeline.callee import Callee
from triton_python_model.pipeline.view import Original, View
from triton_python_model.preprocess.image_input import ImageInput
from triton_python_model.task.labels import find_labels
from triton_python_model.task.outputs import json_shape

if TYPE_CHECKING:
    from triton_python_model.pipeline.model import Pipeline

_CLASS_IDS = "include_class_id"


class PipelineDriver(Driver["Pipeline"]):
    hook_name = "process_image"

    def __init__(self, model: Pipeline, args: Mapping[str, str]) -> None:
        super().__init__(model, args)
        if list(self.config.outputs) != [JSON_OUTPUT]:
            raise ConfigError(f"a pipeline's one output is {JSON_OUTPUT!r} (TYPE_STRING, dims [1])")
        self._json_shape = json_shape(self.config)
        self._image = ImageInput(model, self.config, model.background, model.bit_depth)
        self._folder = args["model_repository"]
        self._labels = find_labels(self.config, self._folder)
        self._callees: dict[str, Callee] = {}

    def answer(self, inputs: Inputs, context: Context) -> bytes:
        view = self._view(inputs[self._image.spec.name])
        returned = self.hook(view, context)
        if not isinstance(returned, Result):
            raise ResultError(
                f"{self.hook_name} gave {describe(returned)}. "
                "Return one result, such as self.call gives for one view."
            )
        result = returned._rechecked()._fitted_to(view.size)
        return write_document(self._labels, self.settings[_CLASS_IDS], result)

    def assemble(self, answers: list[bytes], wanted: Collection[str]) -> dict[str, Array]:
        return {JSON_OUTPUT: object_array(answers, self._json_shape)}

    def callee(self, name: str) -> Callee:
        if name not in self._callees:
            self._callees[name] = Callee(name, os.path.dirname(self._folder.rstrip("/")))
        return self._callees[name]

    def call(self, name: str, views: Sequence[View], parameters: Mapping[str, Any]) -> list[Result]:
        callers = [*str(self.sent.get(triton.CALLERS, "")).split("/"), self.config.name]
        callers = [caller for caller in callers if caller]
        if name in callers:  # Its instance is busy with this very request, and would never answer.
            raise ConfigError(f"the calls go in a circle: {' -> '.join([*callers, name])}")
        for view in views:
            if not isinstance(view, View):
                raise ResultError(f"call takes a View, or a list of them; got {describe(view)}")
        ids = {_CLASS_IDS: True} if self.settings[_CLASS_IDS] else {}
        return self.callee(name).results(
            views, {**ids, **parameters, triton.CALLERS: "/".join(callers)}
        )

    def _view(self, tensor: Array) -> View:
        file = None
        if tensor.dtype == object:
            opened = self._image.open(tensor)
            image = opened.decode()
            # A callee would decode it without this model's settings.
            has_settings = self.model.background or self.model.bit_depth
            file = tensor.item() if opened.format == "JPEG" or not has_settings else None
        else:
            image = self._image.from_array(tensor)
        return View(Original(image, file, self.model.max_crops, self.model.max_tiles))
