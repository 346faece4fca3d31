"""The Python files of a new repository. `check` knows a hook that is still as it was written."""

import json
import re
import sys
from collections.abc import Sequence

from triton_python_model import formats
from triton_python_model._tensors import Shape, Size
from triton_python_model.backend.config import TensorSpec
from triton_python_model.formats import Objects, Result
from triton_python_model.formats.fields import Box, Label, Points
from triton_python_model.task.base import PostModel

PYTEST_FILE = "pytest.ini"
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


def subclass(base: type) -> str:
    """A `model.py` that changes nothing."""
    return f"{_imports(base)}\n\nclass TritonPythonModel({base.__name__}):\n    pass\n"


def model_with_hook(
    task: type[PostModel],
    result: type[Result],
    tensors: Sequence[tuple[TensorSpec, Shape]],
    input_size: Size,
) -> str:
    """A `model.py` with a hook to fill in. Each tensor comes with its shape at `input_size`."""
    at_size = f" for a {input_size[1]} x {input_size[0]} input"
    comments = ""
    for spec, shape in tensors:
        # JSON's string syntax is also Python's, and keeps a name on its own line.
        name, kind = json.dumps(spec.name, ensure_ascii=False), spec.data_type.removeprefix("TYPE_")
        example = f", such as {list(shape)}{at_size}" if shape != spec.dims else ""
        comments += f"        # inputs[{name}] is {kind} {list(spec.dims)}{example}\n"
    base = f"PostModel, result={result.__name__}" if task is PostModel else task.__name__
    return (
        f"{_imports(result, task)}\n\nclass TritonPythonModel({base}):\n"
        f"    def post_process_per_image(self, inputs, context):\n{comments}{hook_stub(result)}"
    )


def _imports(*classes: type) -> str:
    """Import statements for these classes, each from the outermost package that exports it."""
    by_module: dict[str, list[str]] = {}
    for item in classes:
        parts = item.__module__.split(".")
        parents = (".".join(parts[:depth]) for depth in range(1, len(parts)))
        having = (m for m in parents if getattr(sys.modules[m], item.__name__, None) is item)
        module = next(having, item.__module__)
        by_module.setdefault(module, []).append(item.__name__)
    return "".join(
        f"from {m} import {', '.join(sorted(names))}\n" for m, names in sorted(by_module.items())
    )


def tests(model: str, task: str | None = None) -> dict[str, str]:
    """The files that test the model which callers use."""
    checks_task = f'    assert document["task"] == "{task}"\n' if task else ""
    code = f"""\
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from triton_python_model.errors import InferenceError


def test_check_finds_no_error():
    # It replays any example, and fails for a hook that is not filled in.
    repository = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-m", "triton_python_model", "check", repository], check=True)


def test_an_image_gets_an_answer(load_model):
    # Put a photo of your own here, and assert what is in it.
    document = load_model(".").predict(Image.new("RGB", (640, 427), "gray"))
{checks_task}\
    assert len(document["task_outputs"]) == 1


def test_a_broken_file_is_refused(load_model):
    with pytest.raises(InferenceError, match="image 0"):
        load_model(".").predict(b"not an image")
"""
    return {
        f"{model}/test_{re.sub('[.-]', '_', model)}.py": code,
        # Triton takes any folder beside the models for one more, so pytest's stay inside one.
        PYTEST_FILE: f"[pytest]\ncache_dir = {model}/.pytest_cache\n",
    }


def hook_stub(result: type[Result]) -> str:
    """The body of an unfilled hook. `check` looks for this exact text, so do not change it."""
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
