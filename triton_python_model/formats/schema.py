"""JSON Schemas. Each result class and kind of field has its own, beside what writes the JSON."""

from collections.abc import Mapping
from typing import Any

Schema = dict[str, Any]

TEXT, NUMBER, WHOLE = {"type": "string"}, {"type": "number"}, {"type": "integer", "minimum": 0}


def record(required: Mapping[str, Schema], /, **optional: Schema) -> Schema:
    return {"type": "object", "properties": {**required, **optional}, "required": list(required)}


def list_of(item: Schema, **limits: int) -> Schema:
    return {"type": "array", "items": item, **limits}


def schema_of(kind: type[Any], writer: str) -> Schema:
    """Return a class's schema. One that overrides `writer` gets a schema that allows anything."""
    nearest = next(base for base in kind.__mro__ if {"_triton_schema", writer} & vars(base).keys())
    return dict(vars(nearest).get("_triton_schema", {}))
