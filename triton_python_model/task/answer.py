"""The post-processing stage: it calls a task's hook, checks the results, and fills the outputs."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np

from triton_python_model._tensors import Array, Shape, has_batch_axis, object_array, shapes_agree
from triton_python_model.backend import triton
from triton_python_model.backend.config import ModelConfig, TensorSpec
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.describing import of_task
from triton_python_model.backend.hooks import Hook, Method
from triton_python_model.backend.job import Job, Tensors, batch, collect, unbatch
from triton_python_model.backend.loop import Stage
from triton_python_model.errors import ConfigError, ResultError, describe
from triton_python_model.formats import Objects, RawOutputs, Result, TensorForm
from triton_python_model.formats.arrays import length_of, unstack, unstack_named
from triton_python_model.formats.base import Json
from triton_python_model.formats.document import JSON_OUTPUT, write_document
from triton_python_model.labels import Labels

BATCH_HOOK = "post_process_batch_request"


class Writer:
    """Writes a request's results as the JSON and tensors that it asked for.

    It runs right after each request's hook, since a custom result may share its arrays with the
    next request's.
    """

    def __init__(self, config: ModelConfig, outputs: "Outputs | None" = None) -> None:
        self._outputs = outputs if outputs and outputs.specs else None
        self._shape = config.text_shape(JSON_OUTPUT) if JSON_OUTPUT in config.outputs else ()

    def __call__(self, job: Job, labels: Labels, values: Mapping[str, Any]) -> None:
        results = job.images
        for result in results:
            job.objects += len(result) if isinstance(result, Objects) else 0
        arrays = self._outputs.tensors(results, labels, job.wanted) if self._outputs else {}
        if JSON_OUTPUT in job.wanted:
            write = partial(write_document, labels, values["include_class_id"])
            arrays[JSON_OUTPUT] = object_array(collect(map(write, results)), self._shape)
        job.outputs = arrays


class Outputs:
    """The config's outputs: `task_output`, the tensor form, or both."""

    def __init__(
        self, config: ModelConfig, result_type: type[Result], output_names: Sequence[str]
    ) -> None:
        self.config, self.result_type = config, result_type
        self.has_tensor_form = bool(result_type.tensor_form or result_type._takes_any_outputs)
        self._is_named = any(name != JSON_OUTPUT for name in output_names or config.outputs)
        self.tensor_names = _tensor_names(config, output_names)
        self.specs = [config.outputs[name] for name in self.tensor_names]
        form = result_type.tensor_form
        self._dims_have_batch_axis = False
        if form and self.specs and not config.batched:
            self._dims_have_batch_axis = has_batch_axis(self.specs[0].shape, len(form[0].dims))
        self._is_batch = config.batched or self._dims_have_batch_axis
        if self.specs and not result_type._takes_any_outputs:
            self._check_against(form)

    def stack(self, results: Sequence[Result], labels: Labels) -> Any:
        """Return a request's tensor form: a list or, if only the hook names the arrays, a dict."""
        tuples = collect(result.to_arrays(labels) for result in results)
        tensors = self.result_type._stack(tuples, [self._image_dims(spec) for spec in self.specs])
        tensors = tensors if self._is_batch else [tensor[0, ...] for tensor in tensors]
        if not self._is_named and isinstance(results[0], RawOutputs):
            return dict(zip(results[0].arrays, tensors, strict=True))
        return tensors

    def unstack(self, tensors: Any) -> list[Any]:
        """Split a request's tensor form into a tuple, or a dict, for each image."""
        if isinstance(tensors, np.ndarray):
            tensors = [tensors]
        if not isinstance(tensors, tuple | list | Mapping):
            raise ResultError(f"got {describe(tensors)}. Return a batched array for each output.")
        if not self._is_batch:
            return [tensors]
        return unstack_named(tensors) if isinstance(tensors, Mapping) else unstack(tensors)

    def tensors(
        self, results: Sequence[Result], labels: Labels, wanted: Collection[str]
    ) -> dict[str, Array]:
        """Return the requested tensor outputs, cast to the config's types."""
        if not any(name in wanted for name in self.tensor_names):
            return {}
        # Objects lose nothing if the JSON goes too. Scores without their labels would mislead.
        if JSON_OUTPUT not in wanted or not issubclass(self.result_type, Objects):
            collect(map(Result._refuse_loss, results))
        return {
            spec.name: spec.fit(tensor, self.config.full(spec.shape))
            # Not strict: a config may leave out an optional array.
            for spec, tensor in zip(self.specs, self.stack(results, labels), strict=False)
            if spec.name in wanted
        }

    def _image_dims(self, spec: TensorSpec) -> Shape:
        return spec.shape[1:] if self._dims_have_batch_axis else spec.shape

    def _check_against(self, form: Sequence[TensorForm]) -> None:
        options = f"{JSON_OUTPUT!r} (TYPE_STRING, dims [1])"
        if form:
            tensors = ", ".join(f"{t.name} ({t.data_type}, dims {list(t.dims)})" for t in form)
            options = f"{tensors}, in that order and under any names, or {options}, or both"
        advice = f"{self.result_type.task} sends {options}."

        required = sum(not tensor.optional for tensor in form)
        if not required <= len(self.specs) <= len(form):
            raise ConfigError(f"the config has the outputs {self.tensor_names}. {advice}")
        counts_objects = issubclass(self.result_type, Objects)
        for spec, tensor in zip(self.specs, form, strict=False):
            dims = self._image_dims(spec)
            fits = spec.data_type == tensor.data_type and shapes_agree(dims, tensor.dims)
            # The number of objects differs from image to image, so the config cannot fix it.
            if not fits or (counts_objects and dims[0] != -1):
                raise ConfigError(f"the output {spec} cannot hold the {tensor.name}. {advice}")


def _tensor_names(config: ModelConfig, output_names: Sequence[str]) -> list[str]:
    """The config's outputs besides the JSON, in the order of `output_names` if there are any."""
    configured = [name for name in config.outputs if name != JSON_OUTPUT]
    listed = [name for name in output_names if name != JSON_OUTPUT]
    if not configured or not listed:
        return configured
    if sorted(configured) != sorted(listed):
        raise ConfigError(f"output_names has {listed}, but the config has {configured}")
    return listed


class Answer(Stage):
    """Turns each image's tensors into a result, with the hook or an override of the batch hook.

    Such an override usually edits the tensors that `super()` returns. Tensors hold less than
    results do, so the results are kept, and sent wherever the override changed nothing.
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
        """Implement `super().post_process_batch_request` for a request with these inputs."""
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
        if self._hook.model.keep_batch_axis:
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
        """Rebuild one result. `given` pairs each of `tensor_form`'s with a copy of its arrays."""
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
    """A request whose inputs are the network's outputs, as the batch hook expects them."""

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
