"""A post-processing model's outputs: checked against its task at load, then filled."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from triton_python_model._tensors import Array, Shape, has_batch_axis, object_array, shapes_agree
from triton_python_model.backend.config import ModelConfig, TensorSpec
from triton_python_model.backend.job import Job, collect
from triton_python_model.errors import ConfigError, ResultError, describe
from triton_python_model.formats import Objects, RawOutputs, Result, TensorForm
from triton_python_model.formats.arrays import unstack, unstack_named
from triton_python_model.formats.document import JSON_OUTPUT, write_document
from triton_python_model.labels import Labels


class Writer:
    """From a request's results to the JSON and the tensors that it wants.

    It follows each request's hook at once: a result of a user's own class may share its arrays
    with the next request's.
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
        """The tensor form of a request: a list or, if only the hook names the arrays, a dict."""
        tuples = collect(result.to_arrays(labels) for result in results)
        tensors = self.result_type._stack(tuples, [self._image_dims(spec) for spec in self.specs])
        tensors = tensors if self._is_batch else [tensor[0, ...] for tensor in tensors]
        if not self._is_named and isinstance(results[0], RawOutputs):
            return dict(zip(results[0].arrays, tensors, strict=True))
        return tensors

    def unstack(self, tensors: Any) -> list[Any]:
        """A plain tuple, or a dict, for each image of a request's tensor form."""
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
        """The wanted tensor outputs, as the config's types."""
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
