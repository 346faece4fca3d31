"""Whole TASK_* documents: {"task": ..., "task_outputs": [an entry for each image]}."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from triton_python_model.errors import InvalidInputError, ResultError
from triton_python_model.formats.base import Json, Result
from triton_python_model.formats.classification import Classification
from triton_python_model.formats.detection import Detections
from triton_python_model.formats.instance_segmentation import Instances
from triton_python_model.formats.keypoint import Keypoints
from triton_python_model.formats.ocr import Texts
from triton_python_model.formats.semantic_segmentation import Stuffs
from triton_python_model.formats.unspecified import RawOutputs

JSON_OUTPUT = "task_output"
_RESULTS = (Classification, Detections, Keypoints, Instances, Stuffs, Texts, RawOutputs)
TASKS: dict[str, type[Result]] = {result._key(): result for result in _RESULTS}


def result_type(task: str) -> type[Result]:
    """The result class of a task, named as "detection" or as "TASK_DETECTION"."""
    key = task.lower().replace("-", "_").removeprefix("task_")
    if key not in TASKS:
        raise InvalidInputError(f"unknown task {task!r}; the tasks are {', '.join(TASKS)}")
    return TASKS[key]


def make_document(task: str, entries: Iterable[Json]) -> Json:
    return {"task": task, "task_outputs": list(entries)}


def parse_document(document: Mapping[str, Any] | str | bytes) -> list[Any]:
    """A result of the task's class for each image of a document, or of its JSON text."""
    try:
        parsed = orjson.loads(document) if isinstance(document, str | bytes) else document
        task, entries = parsed["task"], parsed["task_outputs"]
    except (KeyError, TypeError, orjson.JSONDecodeError) as error:
        raise ResultError(f"not a TASK_* document: {type(error).__name__}: {error}") from error
    return [result_type(task).from_json(entry) for entry in entries]
