"""Whole TASK_* documents: {"task": ..., "task_outputs": [an entry for each image]}."""

from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from triton_python_model.errors import ResultError
from triton_python_model.formats.base import Json, Result, dumps, result_type, task_key
from triton_python_model.formats.schema import Schema, record, schema_of
from triton_python_model.labels import Labels

JSON_OUTPUT = "task_output"


def make_document(task: str, entries: Iterable[Json]) -> Json:
    return {"task": task, "task_outputs": list(entries)}


def entry_schema(result: type[Result]) -> Schema:
    """The JSON Schema of one item of `task_outputs`."""
    return record({task_key(result.task): schema_of(result, "to_body")})


def write_document(labels: Labels, with_class_ids: bool, result: Result) -> bytes:
    """Return one image's document, as the output `task_output` holds it."""
    body = result._with_class_ids(labels if with_class_ids else None).to_body(labels)
    return dumps(make_document(result.task, [{task_key(result.task): body}]))


def parse_document(document: Mapping[str, Any] | str | bytes) -> list[Any]:
    """Take a document or its JSON text, and return a list with each image's result.

    Raises ResultError if it is malformed, and InvalidInputError if its task is unknown.

    Examples:
        >>> text = '{"task": "TASK_EMBEDDING", "task_outputs": [{"embedding": {"vector": [1]}}]}'
        >>> parse_document(text)[0].vector.tolist()
        [1.0]
    """
    try:
        parsed = orjson.loads(document) if isinstance(document, str | bytes) else document
        task, entries = parsed["task"], parsed["task_outputs"]
    except (KeyError, TypeError, orjson.JSONDecodeError) as error:
        raise ResultError(f"not a TASK_* document: {type(error).__name__}: {error}") from error
    return [result_type(task).from_json(entry) for entry in entries]
