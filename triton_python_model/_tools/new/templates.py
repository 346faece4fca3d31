"""The Python files of a new repository."""

from __future__ import annotations

import re

PYTEST_FILE = "pytest.ini"


def subclass(base: type) -> str:
    """A `model.py` that changes nothing."""
    module = ".".join(base.__module__.split(".")[:2])  # The subpackage exports it.
    name = base.__name__
    return f"from {module} import {name}\n\n\nclass TritonPythonModel({name}):\n    pass\n"


def tests(model: str, task: str | None = None) -> dict[str, str]:
    """The files that test the model which callers use."""
    checks_task = f'    assert document["task"] == "{task}"\n' if task else ""
    code = f"""\
import pytest
from PIL import Image

from triton_python_model.errors import InferenceError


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
