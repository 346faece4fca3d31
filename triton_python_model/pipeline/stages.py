"""The stage that runs a pipeline's hook on each image, and makes its calls."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import starmap
from typing import Any

from PIL import Image

from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.describing import DESCRIBE, UNKNOWN, joined, of_task
from triton_python_model.backend.hooks import Hook
from triton_python_model.backend.job import Job, collect
from triton_python_model.backend.loop import Stage
from triton_python_model.backend.triton import CALLERS
from triton_python_model.errors import CalleeError, ConfigError, ResultError, describe
from triton_python_model.formats import Result
from triton_python_model.formats.base import Json
from triton_python_model.labels import Labels
from triton_python_model.parameters import fold
from triton_python_model.pipeline.callee import Callee, Calls
from triton_python_model.pipeline.view import View
from triton_python_model.task.answer import Writer

_CLASS_IDS = "include_class_id"


class Process(Stage):
    """Calls `process_image` for each image, and writes the results."""

    step = "pipeline"

    def __init__(
        self,
        hook: Hook,
        view_of: Callable[[Inputs], View],
        declared_callees: Callable[[], Mapping[str, Collection[str]]],
        labels: Labels,
        write: Writer,
        args: Mapping[str, str],
        loaded_by: float,
    ) -> None:
        """Until the time `loaded_by`, a call waits for a model that is not loaded."""
        self.parameters, self._write = hook.parameters, write
        self._hook, self._view_of, self._declared_callees = hook, view_of, declared_callees
        self._labels, self._loaded_by, self._name = labels, loaded_by, args["model_name"]
        self._repository = os.path.dirname(args["model_repository"].rstrip("/"))
        self._callees: dict[str, Callee] = {}

    def run_one(self, job: Job) -> None:
        job.scratch = self._calls_for(job)
        self._hook.serve(job, self._answer)

    def describe(self, trial: Job) -> Json:
        """Describe the pipeline. Only a run shows its task, and which callees get parameters."""
        result, passed = trial.images[0], trial.scratch.passed
        has_answered = isinstance(result, Result)  # Or the image is still its input.
        whole = joined([of_task(type(result), self._labels) if has_answered else UNKNOWN])
        declared = [name for name, tasks in self._declared_callees().items() if tasks]
        with self._calls_for(trial) as calls:
            for name in dict.fromkeys([*passed, *declared]):
                inner = self._description_of(name, calls)
                whole["error"] = whole["error"] or inner["error"]
                if whole["task"] and inner["task"] == whole["task"]:
                    whole["labels"] = whole["labels"] or inner["labels"]
                if DESCRIBE in passed.get(name, ()):
                    fixed = {*map(fold, passed[name]), *self._hook.parameters.tunable}
                    offered = {k: v for k, v in inner["parameters"].items() if fold(k) not in fixed}
                    whole["parameters"] = offered | whole["parameters"]
                    whole["reads"] += inner["reads"]
                if name in trial.scratch.addressed:
                    own = inner["parameters"].items()
                    whole["parameters"] |= {f"{name}.{k}": v for k, v in own if k != _CLASS_IDS}
                    whole["reads"] += [f"{name}.{key}" for key in inner["reads"]]
        return whole

    @property
    def calls(self) -> Calls:
        """The current request's `Calls`. Outside a hook, a new one without a request."""
        job = self._hook.job
        return job.scratch if job else Calls(self._hook.values)

    def callee(self, name: str) -> Callee:
        if name not in self._callees:
            self._callees[name] = Callee(name, self._repository)
        self._callees[name].refresh()
        return self._callees[name]

    def call(self, name: str, views: Sequence[View], parameters: Mapping[str, Any]) -> list[Result]:
        for view in views:
            if not isinstance(view, View):
                raise ResultError(f"call takes a View, or a list of them; got {describe(view)}")
        calls = self.calls
        calls.passed[name] = {**calls.passed.get(name, {}), **parameters}
        ids = {_CLASS_IDS: True} if self._hook.values[_CLASS_IDS] else {}
        sent = {**ids, **parameters, **self._callers_for(name, calls), DESCRIBE: None}
        return self.callee(name).results(calls, views, sent)

    def _answer(self, job: Job) -> None:
        arguments = self._hook.arguments(job, job.images)
        if job.is_warm_up:  # While the server starts, it refuses every call.
            self._view_of(arguments[0][0])
            return
        with job.scratch:
            job.images = collect(starmap(self._result, arguments))
        self._write(job, self._labels, job.values[self.step])

    def _result(self, inputs: Inputs, context: Context) -> Result:
        view = self._view_of(inputs)
        returned = self._hook(view, context)
        if not isinstance(returned, Result):
            raise ResultError(
                f"{self._hook.name} gave {describe(returned)}. "
                "Return one result, such as self.call gives for one view."
            )
        return returned._rechecked()._fitted_to(view.size)

    def _calls_for(self, job: Job) -> Calls:
        return Calls(job.values[self.step], job, self._loaded_by)

    def _callers_for(self, name: str, calls: Calls) -> dict[str, str]:
        callers = [*str(calls.sent.get(CALLERS, "")).split("/"), self._name]
        callers = [caller for caller in callers if caller]
        if name in callers:  # Its instance is busy with this very request, and would never answer.
            raise ConfigError(f"the calls form a cycle: {' -> '.join([*callers, name])}")
        return {CALLERS: "/".join(callers)}

    def _description_of(self, name: str, calls: Calls) -> Json:
        """Describe a callee. An ensemble's first step is asked too, for its own parameters."""
        callee, callers = self.callee(name), self._callers_for(name, calls)
        view, parts = View(Image.linear_gradient("L")), []
        if callee.first_step:
            try:
                parts.append(self.callee(callee.first_step).describe(calls, view, callers))
            except CalleeError:  # It may not take `image` under that name.
                parts.append(UNKNOWN)
        return joined([*parts, callee.describe(calls, view, callers)])
