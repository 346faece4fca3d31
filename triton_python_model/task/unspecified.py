"""Post-processing for TASK_UNSPECIFIED."""

from collections.abc import Mapping
from typing import Any

from triton_python_model.backend.context import Context, Inputs
from triton_python_model.errors import ConfigError, ResultError
from triton_python_model.formats import RawOutputs, Result
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.task.base import PostModel
from triton_python_model.task.driver import PostDriver

__all__ = ["PostUnspecifiedModel", "RawOutputs"]


class _UnspecifiedDriver(PostDriver):
    """Here the arrays have names: the outputs' if the model lists any, else the hook's own."""

    def __init__(self, model: PostModel, args: Mapping[str, str]) -> None:
        super().__init__(model, args)
        self.names = [name for name in model.output_names if name != JSON_OUTPUT]
        if not self.has_users_hook and self.names and len(self.names) != len(model.input_names):
            raise ConfigError(
                f"with no hook, each of the inputs {model.input_names} needs one output; "
                f"got {self.names}"
            )

    def to_result(self, returned: Any, context: Context) -> Result:
        if isinstance(returned, RawOutputs):
            returned = returned.arrays
        if not self.names:
            return super().to_result(returned, context)
        arrays = self._by_name(returned)
        for spec in self.outputs.specs:  # So that the JSON has the same types as the tensors.
            arrays[spec.name] = spec.fit(arrays[spec.name], spec.shape)
        return RawOutputs(arrays=arrays)

    def stack(self, results: list[Result]) -> Any:
        tensors = super().stack(results)
        if self.names or not isinstance(results[0], RawOutputs):
            return tensors
        return dict(zip(results[0].arrays, tensors, strict=True))

    def _by_name(self, returned: Any) -> dict[str, Any]:
        if isinstance(returned, Mapping):
            if set(returned) != set(self.names):
                raise ResultError(f"got the names {list(returned)}. Return {self.names}.")
            return {name: returned[name] for name in self.names}
        arrays = RawOutputs.from_tuple(returned).arrays.values()
        if len(arrays) != len(self.names):
            raise ResultError(f"got {len(arrays)} arrays. Return one each for {self.names}.")
        return dict(zip(self.names, arrays, strict=True))


class PostUnspecifiedModel(PostModel, result=RawOutputs):
    """The hook returns `RawOutputs`, a dict, or an array for each output. It may be left out.

    Examples:
        >>> class TritonPythonModel(PostUnspecifiedModel):
        ...     def post_process_per_image(self, inputs):
        ...         return {"total": inputs[0].sum()}
    """

    _triton_stub = ("RawOutputs", 'arrays={"output": inputs[0]},')
    _driver_type = _UnspecifiedDriver
    _triton_driver: _UnspecifiedDriver

    def post_process_per_image(self, inputs: Inputs, context: Context | None = None) -> Any:
        """Report the inputs: under the outputs' names if there are any, else under their own."""
        names = self._triton_driver.names
        if names and set(names) != set(inputs.names):
            return tuple(inputs)
        named = zip(inputs.names, inputs, strict=True)
        return {name: array for name, array in named if array is not None}
