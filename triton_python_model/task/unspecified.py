"""Post-processing for TASK_UNSPECIFIED."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.model import fit_output
from triton_python_model.dtypes import Array
from triton_python_model.errors import ConfigError, ResultError
from triton_python_model.formats import RawOutputs, Result
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.task.base import PostModel

__all__ = ["PostUnspecifiedModel", "RawOutputs"]


class PostUnspecifiedModel(PostModel):
    """The hook returns `RawOutputs`, a dict, or an array for each output. It may be left out."""

    _result_type = RawOutputs

    def post_process_per_image(self, inputs: Inputs, context: Context | None = None) -> Any:
        """Report the inputs: under the outputs' names if there are any, else under their own."""
        if self.__names and set(self.__names) != set(inputs.names):
            return tuple(inputs)
        named = zip(inputs.names, inputs, strict=True)
        return {name: array for name, array in named if array is not None}

    def _set_up(self, model_folder: str) -> None:
        super()._set_up(model_folder)
        self.__names = [name for name in self.output_names if name != JSON_OUTPUT]
        has_no_hook = (
            type(self).post_process_per_image is PostUnspecifiedModel.post_process_per_image
            and type(self).post_process_batch_request is PostModel.post_process_batch_request
        )
        if has_no_hook and self.__names and len(self.__names) != len(self.input_names):
            raise ConfigError(
                f"with no hook, each of the inputs {self.input_names} needs one output; "
                f"got {self.__names}"
            )

    def _to_result(self, returned: Any, context: Context) -> Result:
        if isinstance(returned, RawOutputs):
            returned = returned.arrays
        if not self.__names:
            return super()._to_result(returned, context)
        if not isinstance(returned, Mapping):
            arrays = RawOutputs.from_tuple(returned).to_tuple()
            if len(arrays) != len(self.__names):
                raise ResultError(f"got {len(arrays)} arrays. Return one each for {self.__names}.")
            returned = dict(zip(self.__names, arrays, strict=True))
        if set(returned) != set(self.__names):
            raise ResultError(f"got the names {list(returned)}. Return {self.__names}.")
        # The JSON then says what the tensors do.
        specs = {spec.name: spec for spec in self._triton_outputs.specs}
        return RawOutputs(
            arrays={
                name: fit_output(returned[name], specs[name], specs[name].shape)
                if specs
                else returned[name]
                for name in self.__names
            }
        )

    def _as_batch(self, results: list[Result], tensors: list[Array]) -> Any:
        """A dict where nothing else would carry the names."""
        if self.__names or not isinstance(results[0], RawOutputs):
            return tensors
        return dict(zip(results[0].arrays, tensors, strict=True))
