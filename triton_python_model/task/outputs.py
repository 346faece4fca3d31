"""A post-processing model's outputs: checked against its task at load, then filled."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from triton_python_model.backend.config import ModelConfig, TensorSpec, shapes_agree
from triton_python_model.backend.model import blame, fit_output
from triton_python_model.dtypes import Array
from triton_python_model.errors import ConfigError, ResultError, describe
from triton_python_model.formats.base import Result, unstack
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.formats.objects import Objects
from triton_python_model.labels import Labels


class Outputs:
    """The config's outputs: `task_output`, the tensor form, or both."""

    def __init__(
        self, config: ModelConfig, result_type: type[Result], names: Sequence[str]
    ) -> None:
        self._config, self._result_type = config, result_type
        configured = [name for name in config.outputs if name != JSON_OUTPUT]
        listed = [name for name in names if name != JSON_OUTPUT]
        if configured and listed and sorted(configured) != sorted(listed):
            raise ConfigError(f"output_names has {listed}, but the config has {configured}")
        self.tensor_names = (listed or configured) if configured else []
        self.specs = [config.outputs[name] for name in self.tensor_names]
        self._has_batch_axis = config.batched or self._spells_out_batch_axis()
        self._check_tensors()
        self.json_shape = self._json_shape()

    def stack(self, results: Sequence[Result], labels: Labels) -> list[Array]:
        """The tensor form of a request."""
        tuples = []
        for index, result in enumerate(results):
            with blame(index):
                tuples.append(result.to_tuple(labels))
        tensors = self._result_type._stack(tuples, [self._per_image(spec) for spec in self.specs])
        return tensors if self._has_batch_axis else [tensor[0, ...] for tensor in tensors]

    def unstack(self, tensors: Any) -> list[Any]:
        """A plain tuple, or a dict, for each image of a request's tensor form."""
        if isinstance(tensors, np.ndarray):
            tensors = [tensors]
        if not isinstance(tensors, tuple | list | Mapping):
            raise ResultError(f"got {describe(tensors)}. Return a batched array for each output.")
        if not self._has_batch_axis:
            return [tensors]
        if isinstance(tensors, Mapping):
            return [dict(zip(tensors, row, strict=True)) for row in unstack([*tensors.values()])]
        return unstack(tensors)

    def tensors(
        self, results: Sequence[Result], labels: Labels, wanted: Collection[str]
    ) -> dict[str, Array]:
        """The wanted tensor outputs, as the config's types."""
        if not any(name in wanted for name in self.tensor_names):
            return {}
        return {
            spec.name: fit_output(tensor, spec, self._config.full(spec.shape))
            # Not strict: a config may leave out an optional array.
            for spec, tensor in zip(self.specs, self.stack(results, labels), strict=False)
            if spec.name in wanted
        }

    def _per_image(self, spec: TensorSpec) -> tuple[int, ...]:
        return spec.shape[1:] if self._has_batch_axis and not self._config.batched else spec.shape

    def _spells_out_batch_axis(self) -> bool:
        """With `max_batch_size: 0`, the dims may start with an axis for the one image."""
        form = self._result_type._tensor_form()
        if not form or not self.specs:
            return False
        return len(self.specs[0].shape) == len(form[0][2]) + 1

    def _check_tensors(self) -> None:
        form = self._result_type._tensor_form()
        if form is None or not self.specs:
            return
        expected = ", ".join(f"{name} ({kind}, dims {list(dims)})" for name, kind, dims in form)
        advice = (
            f"{self._result_type.task} sends {expected}, in that order and under any names, "
            f"or {JSON_OUTPUT!r} (TYPE_STRING, dims [1]), or both."
        )
        if not self._result_type._fewest_arrays() <= len(self.specs) <= len(form):
            raise ConfigError(f"the config has the outputs {self.tensor_names}. {advice}")
        has_free_length = issubclass(self._result_type, Objects)
        for spec, (name, kind, dims) in zip(self.specs, form, strict=False):
            shape = self._per_image(spec)
            if (
                spec.data_type != kind
                or not shapes_agree(shape, dims)
                or (has_free_length and shape[0] != -1)
            ):
                raise ConfigError(f"the output {spec} cannot hold the {name}. {advice}")

    def _json_shape(self) -> tuple[int, ...]:
        spec = self._config.outputs.get(JSON_OUTPUT)
        if spec is None:
            return ()
        if spec.data_type != "TYPE_STRING" or not set(spec.shape) <= {1, -1}:
            raise ConfigError(f"the output {spec} must be TYPE_STRING with dims [1]")
        return self._config.full((1,) * len(spec.shape))
