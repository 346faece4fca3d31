"""The stage that calls a task's hook, checks what it gives, and writes the response's arrays."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np

from triton_python_model.backend import triton
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.describing import of_task
from triton_python_model.backend.hooks import Hook, Method
from triton_python_model.backend.job import Job, Tensors, batch, collect, unbatch
from triton_python_model.backend.loop import Stage
from triton_python_model.errors import ResultError, describe
from triton_python_model.formats import Result
from triton_python_model.formats.arrays import length_of
from triton_python_model.formats.base import Json
from triton_python_model.labels import Labels
from triton_python_model.task.outputs import Outputs, Writer

BATCH_HOOK = "post_process_batch_request"


class Answer(Stage):
    """Each image's tensors become its result, by the hook or by an override of the batch hook.

    Such an override usually edits the tensors that `super()` gives it. Tensors hold less than
    results do, so the results are kept, and whatever the override left alone is sent from those.
    """

    step = "post"

    def __init__(
        self,
        hook: Hook,
        batch_hook: Method | None,
        to_result: Callable[[Any, Context], Result],
        labels: Callable[[], Labels],
        outputs: Outputs,
    ) -> None:
        self.parameters = hook.parameters
        self._hook, self._batch_hook, self._to_result = hook, batch_hook, to_result
        self._labels, self._outputs, self._write = labels, outputs, Writer(outputs.config, outputs)

    def run_one(self, job: Job) -> None:
        self._hook.serve(job, self._answer)

    def describe(self, trial: Job) -> Json:
        return of_task(self._outputs.result_type, self._labels())

    def tensor_form(self, arrays: Tensors) -> Any:
        """What `super().post_process_batch_request` gives for a request with these inputs."""
        hook, outputs = self._hook, self._outputs
        job = hook.job or Job(None, values={self.step: hook.values})
        arguments = hook.arguments(job, unbatch(arrays, outputs.config))
        results = collect(starmap(self._result, arguments))
        if not outputs.has_tensor_form:
            return results
        tensors = outputs.stack(results, self._labels())
        job.scratch = list(zip(results, outputs.unstack(copy.deepcopy(tensors)), strict=True))
        return tensors

    def _answer(self, job: Job) -> None:
        arguments = self._hook.arguments(job, job.images)
        if self._batch_hook:
            contexts = [context for _, context in arguments]
            job.images = self._by_batch_hook(self._batch_hook, job, contexts)
        else:
            job.images = collect(starmap(self._result, arguments))
        self._write(job, self._labels(), job.values[self.step])

    def _result(self, inputs: Inputs, context: Context) -> Result:
        returned = self._hook(inputs, context)
        if self._hook.keeps_batch_axis:
            returned = _only_image(returned)
        try:
            return self._to_result(returned, context)
        except ResultError as error:
            raise ResultError(f"{self._hook.name}: {error}{self._hook.advice}") from error

    def _by_batch_hook(self, override: Method, job: Job, contexts: list[Context]) -> list[Result]:
        request, config, job.scratch = job.request, self._outputs.config, []
        if self._hook.inputs is not config.inputs:  # The network ran in this model.
            request = _WithInputs(request, batch(job.images, self._hook.inputs, config))
        returned = override(request)
        if isinstance(returned, list | tuple) and any(isinstance(r, Result) for r in returned):
            images = list(returned)
        else:
            images = self._outputs.unstack(returned)
        if len(images) != len(contexts):
            raise ResultError(f"{BATCH_HOOK} gave {len(images)} results for {len(contexts)} images")
        return collect(map(partial(self._edited, job.scratch), images, contexts))

    def _edited(
        self, given: Sequence[tuple[Result, Any]], returned: Any, context: Context
    ) -> Result:
        """`given` has each result that `tensor_form` made, with a copy of its arrays."""
        if isinstance(returned, Result) or context.index >= len(given):
            return self._to_result(returned, context)
        original, arrays = given[context.index]
        if _same_arrays(returned, arrays):
            return original
        if lost := original._lost_in_tensors():
            raise ResultError(
                f"the tensor form has no place for {lost}, so {BATCH_HOOK} cannot edit it. "
                "Make the change in post_process_per_image, or return a list of results."
            )
        return original._carry_over_to(self._to_result(returned, context), self._labels())


class _WithInputs:
    """The batch hook reads the network's outputs from its request, in any layout."""

    def __init__(self, request: Any, arrays: Tensors) -> None:
        self._request, self.inputs = request, partial(triton.tensors, arrays)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


def _only_image(returned: Any) -> Any:
    """With `keep_batch_axis`, a hook gives batches of one. Take that image out of each."""

    def only(rows: Any) -> Any:
        if length_of(rows) not in (0, 1):
            raise ResultError(
                f"with keep_batch_axis, each array must be a batch of one; got {describe(rows)}"
            )
        # A hook that appends to its lists only when it finds something leaves them empty.
        return rows[0] if len(rows) else []

    if isinstance(returned, Mapping):
        return {name: only(rows) for name, rows in returned.items()}
    if isinstance(returned, tuple | list):
        return tuple(map(only, returned))
    return only(returned) if isinstance(returned, np.ndarray) else returned


def _same_arrays(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping) != isinstance(second, Mapping):
        return False
    if isinstance(first, Mapping):
        return list(first) == list(second) and _same_arrays([*first.values()], [*second.values()])
    return len(first) == len(second) and all(
        np.array_equal(one, other) and np.asarray(one).dtype == np.asarray(other).dtype
        for one, other in zip(first, second, strict=True)
    )
