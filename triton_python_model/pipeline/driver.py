"""Running a pipeline's hook on each image, and making its calls."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from triton_python_model._tensors import Array
from triton_python_model.backend import triton
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.describing import DESCRIBE, of_task
from triton_python_model.backend.driver import Driver
from triton_python_model.errors import (
    CalleeError,
    ConfigError,
    InvalidInputError,
    ResultError,
    TritonModelError,
    describe,
)
from triton_python_model.formats import Objects, Result
from triton_python_model.formats.base import Json
from triton_python_model.formats.document import JSON_OUTPUT, write_document
from triton_python_model.parameters import fold
from triton_python_model.pipeline.callee import Callee
from triton_python_model.pipeline.calls import Calls
from triton_python_model.pipeline.view import Original, View
from triton_python_model.preprocess.image_input import ImageInput
from triton_python_model.task.labels import find_labels

if TYPE_CHECKING:
    from triton_python_model.pipeline.model import Pipeline

_CLASS_IDS = "include_class_id"


class PipelineDriver(Driver["Pipeline"]):
    hook_name = "process_image"
    stages = ("pipeline",)

    def __init__(self, model: Pipeline, args: Mapping[str, str]) -> None:
        super().__init__(model, args)
        if list(self.config.outputs) != [JSON_OUTPUT]:
            raise ConfigError(f"a pipeline's one output is {JSON_OUTPUT!r} (TYPE_STRING, dims [1])")
        self._image = ImageInput(model, self.config, model.background, model.bit_depth)
        self._folder = args["model_repository"]
        self._labels = find_labels(self.config, self._folder)
        self._callees: dict[str, Callee] = {}
        self._asked: dict[str, Mapping[str, Any]] = {}  # Each callee's latest parameters.
        self._calls: Calls | None = None
        # Triton may load a new version before the networks that came with it. It cannot be asked
        # here: while 24.10 starts, `is_model_ready` can abort the server.
        is_update = triton.is_real() and args["model_version"] != "1"
        self._loaded_by = time.monotonic() + is_update * self.settings["max_call_seconds"]

    @property
    def calls(self) -> Calls:
        return self._calls or Calls(self.settings)

    def outputs_for(self, request: Any, wanted: Collection[str]) -> dict[str, Array]:
        self._calls = calls = Calls(self.settings, request, self._loaded_by)
        try:
            return super().outputs_for(request, wanted)
        finally:
            calls.end()
            self._calls = None

    def rehearse(self, request: Any) -> None:
        """While the server starts, it refuses every call."""
        (inputs,), _ = self.split(request)
        self._view(inputs[self._image.spec.name])

    def answer(self, inputs: Inputs, context: Context) -> bytes:
        view = self._view(inputs[self._image.spec.name])
        returned = self.hook(view, context)
        if not isinstance(returned, Result):
            raise ResultError(
                f"{self.hook_name} gave {describe(returned)}. "
                "Return one result, such as self.call gives for one view."
            )
        result = returned._rechecked()._fitted_to(view.size)
        self.tally.objects += len(result) if isinstance(result, Objects) else 0
        return write_document(self._labels, self.settings[_CLASS_IDS], result)

    def assemble(self, answers: list[bytes], wanted: Collection[str]) -> dict[str, Array]:
        return self.json_output(answers)

    def describe(self, inputs: Inputs, context: Context) -> Json:
        """Only running the hook shows its task, and which callees get the request's parameters."""
        view, self._asked = self._view(inputs[self._image.spec.name]), {}
        told = super().describe(inputs, context)
        try:
            if isinstance(result := self.hook(view, context), Result):
                told |= of_task(type(result), self._labels)
        except TritonModelError as error:  # The hook may need more than this image holds.
            if isinstance(error, CalleeError) and error.code != "INVALID_ARG":
                raise
            told["hook_fails"] = not isinstance(error, InvalidInputError | CalleeError)
        for name in {**self._asked, **{n: () for n, t in self.model.callees().items() if t}}:
            inner = self.callee(name).describe(self.calls, view, self._callers_for(name))
            told["hook_fails"] = told.get("hook_fails") or inner["hook_fails"]
            if inner["task"] == told.get("task", ""):
                told["labels"] = told["labels"] or inner["labels"]
            if DESCRIBE in (passed := self._asked.get(name, {})):
                fixed = {*map(fold, passed), *map(fold, told["parameters"])}
                told["parameters"] |= {
                    key: value
                    for key, value in inner["parameters"].items()
                    if fold(key) not in fixed
                }
        return told

    def callee(self, name: str) -> Callee:
        if name not in self._callees:
            self._callees[name] = Callee(name, os.path.dirname(self._folder.rstrip("/")))
        self._callees[name].refresh()
        return self._callees[name]

    def call(self, name: str, views: Sequence[View], parameters: Mapping[str, Any]) -> list[Result]:
        for view in views:
            if not isinstance(view, View):
                raise ResultError(f"call takes a View, or a list of them; got {describe(view)}")
        self._asked[name] = parameters
        ids = {_CLASS_IDS: True} if self.settings[_CLASS_IDS] else {}
        sent = {**ids, **parameters, **self._callers_for(name), DESCRIBE: None}
        return self.callee(name).results(self.calls, views, sent)

    def _callers_for(self, name: str) -> dict[str, str]:
        callers = [*str(self.sent.get(triton.CALLERS, "")).split("/"), self.config.name]
        callers = [caller for caller in callers if caller]
        if name in callers:  # Its instance is busy with this very request, and would never answer.
            raise ConfigError(f"the calls go in a circle: {' -> '.join([*callers, name])}")
        return {triton.CALLERS: "/".join(callers)}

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
