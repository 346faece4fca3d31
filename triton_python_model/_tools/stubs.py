"""The body of a hook that is still to be filled in: `new` writes it, and `check` knows it again."""

from collections.abc import Sequence

from triton_python_model import formats
from triton_python_model.formats import Objects, Result
from triton_python_model.formats.fields import Box, Label, Points

UNFILLED = "turn those into"
# For a kind of field, the value that gives an empty answer and shows what belongs there.
_EMPTY: dict[type, str] = {
    Box: "context.geometry.boxes_to_image([]),  # (n, 4), from input pixels",
    Points: "context.geometry.points_to_image([]),  # (n, K, 3), from input pixels",
    Label: "[],  # (n,) class indices or names",
}
# For the other tasks: a call that gives an empty answer, and its arguments.
_CALLS: dict[type, Sequence[str]] = {
    formats.Classification: ("Classification", "scores=inputs[0].ravel(),"),
    formats.Depth: ("Depth", "values=context.geometry.map_to_image([[0]]),  # (h, w)"),
    formats.Embedding: ("Embedding", "vector=inputs[0].ravel(),"),
    formats.Instances: (
        "Instances.from_input_masks",
        "[],  # (n, h, w) logits that span the network's input",
        "geometry=context.geometry,",
        "scores=[],  # (n,)",
        "labels=[],  # (n,) class indices or names",
    ),
    formats.Matte: (
        "Matte",
        "alpha=context.geometry.map_to_image([[0]], fill=0),  # (h, w), 0 to 1",
    ),
    formats.Stuffs: (
        "Stuffs.from_class_map",
        "context.geometry.mask_to_image([[-1]]),  # (h, w) class indices; -1 is no class",
    ),
    formats.RawOutputs: ("RawOutputs", 'arrays={"output": inputs[0]},'),
}


def hook_stub(result: type[Result]) -> str:
    """Stored repositories have this very text, so a change to it would hide theirs."""
    body = [f'raise NotImplementedError("{UNFILLED} {result.__name__}(...)")']
    if stub := _CALLS.get(result) or _empty_objects(result):
        body = [f"# TODO: {UNFILLED} the values below.", f"return {stub[0]}("]
        body += [*(f"    {argument}" for argument in stub[1:]), ")"]
    return "".join(f"        {line}\n" for line in body)


def _empty_objects(result: type[Result]) -> list[str]:
    if not issubclass(result, Objects):
        return []
    values = {field.name: _EMPTY.get(type(field), "[],  # (n,)") for field in result._fields}
    given = [name for name, array in vars(result.empty()).items() if hasattr(array, "shape")]
    return [result.__name__, *(f"{name}={values[name]}" for name in values if name in given)]
