"""The body of a hook that is still to be filled in: `new` writes it, and `check` knows it again."""

from triton_python_model.formats import Objects, Result
from triton_python_model.formats.fields import Box, Label, Points
from triton_python_model.task.base import PostModel

UNFILLED = "turn those into"
# For a kind of field, the value that gives an empty answer and shows what belongs there.
_EMPTY: dict[type, str] = {
    Box: "context.geometry.boxes_to_image([]),  # (n, 4), from input pixels",
    Points: "context.geometry.points_to_image([]),  # (n, K, 3), from input pixels",
    Label: "[],  # (n,) class indices or names",
}


def hook_stub(task: type[PostModel], result: type[Result]) -> str:
    """Stored repositories have this very text, so a change to it would hide theirs."""
    body = [f'raise NotImplementedError("{UNFILLED} {result.__name__}(...)")']
    if stub := task._triton_stub or _empty_objects(result):
        body = [f"# TODO: {UNFILLED} the values below.", f"return {stub[0]}("]
        body += [*(f"    {argument}" for argument in stub[1:]), ")"]
    return "".join(f"        {line}\n" for line in body)


def _empty_objects(result: type[Result]) -> list[str]:
    if not issubclass(result, Objects):
        return []
    values = {field.name: _EMPTY.get(type(field), "[],  # (n,)") for field in result._fields}
    given = [name for name, array in vars(result.empty()).items() if hasattr(array, "shape")]
    return [result.__name__, *(f"{name}={values[name]}" for name in values if name in given)]
