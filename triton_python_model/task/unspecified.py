"""Post-processing for TASK_UNSPECIFIED."""

from collections.abc import Mapping
from typing import Any

from triton_python_model.backend.context import Context, Inputs
from triton_python_model.errors import ConfigError, ResultError
from triton_python_model.formats import RawOutputs, Result
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.task.base import PostModel

__all__ = ["PostUnspecifiedModel", "RawOutputs"]


class PostUnspecifiedModel(PostModel, result=RawOutputs):
    """Its hook returns `RawOutputs`, a dict, or an array for each output. The hook is optional.

    Examples:
        >>> class TritonPythonModel(PostUnspecifiedModel):
        ...     def post_process_per_image(self, inputs):
        ...         return {"total": inputs[0].sum()}
    """

    _triton_names: list[str]  # The arrays' names. With none, the hook chooses them.

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        self._triton_names = names = [name for name in self.output_names if name != JSON_OUTPUT]
        if not self._triton_hook.is_users and names and len(names) != len(self.input_names):
            raise ConfigError(
                f"with no hook, each of the inputs {self.input_names} needs one output; got {names}"
            )

    def post_process_per_image(self, inputs: Inputs, context: Context | None = None) -> Any:
        """Return the inputs unchanged, under the outputs' names if any, else under their own."""
        names = self._triton_names
        if names and set(names) != set(inputs.names):
            return tuple(inputs)
        named = zip(inputs.names, inputs, strict=True)
        return {name: array for name, array in named if array is not None}

    def _triton_result(self, returned: Any, context: Context) -> Result:
        if isinstance(returned, RawOutputs):
            returned = returned.arrays
        if not self._triton_names:
            return super()._triton_result(returned, context)
        arrays = _by_name(returned, self._triton_names)
        for spec in self._triton_outputs.specs:  # So that the JSON has the tensors' types.
            arrays[spec.name] = spec.fit(arrays[spec.name], spec.shape)
        return RawOutputs(arrays=arrays)


def _by_name(returned: Any, names: list[str]) -> dict[str, Any]:
    if isinstance(returned, Mapping):
        if set(returned) != set(names):
            raise ResultError(f"got the names {list(returned)}. Return {names}.")
        return {name: returned[name] for name in names}
    arrays = RawOutputs.from_tuple(returned).arrays.values()
    if len(arrays) != len(names):
        raise ResultError(f"got {len(arrays)} arrays. Return one each for {names}.")
    return dict(zip(names, arrays, strict=True))
