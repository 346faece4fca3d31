"""The gateway's OpenAPI document. The schemas of the tasks come from their result classes."""

from collections.abc import Iterable

from triton_python_model import __version__
from triton_python_model.formats import result_classes
from triton_python_model.formats.base import Json
from triton_python_model.formats.document import entry_schema
from triton_python_model.formats.schema import TEXT, WHOLE, Schema, list_of, record

_FILE = TEXT | {"format": "binary"}
_SIZE = record({"width": WHOLE, "height": WHOLE}) | {"type": ["object", "null"]}
_BOUND = {"type": ["number", "null"]}
_PARAMETER = record({"type": TEXT, "default": {}, "minimum": _BOUND, "maximum": _BOUND})
_MODEL = record(
    {
        "name": TEXT,
        "task": {"type": ["string", "null"]},
        "labels": list_of(TEXT),
        "parameters": {"type": "object", "additionalProperties": _PARAMETER},
    }
)


def openapi_document(descriptions: Iterable[Json]) -> Json:
    """`descriptions` are the served models', whose tasks need not be installed here."""
    entries = {told["task"]: told["schema"] for told in descriptions if told["schema"]}
    entries |= {result.task: entry_schema(result) for result in result_classes()}
    schemas = {
        task: record(
            {"task": {"const": task}, "task_outputs": list_of(entry)}
            | {"image_sizes": list_of(_SIZE), "model_version": TEXT}
        )
        for task, entry in sorted(entries.items())
    }
    any_task = {"oneOf": [{"$ref": f"#/components/schemas/{task}"} for task in schemas]}
    call = {
        "parameters": [
            {"name": "name", "in": "path", "required": True, "schema": TEXT},
            {"name": "parameters", "in": "query", "schema": record({}), "explode": True},
        ],
        "requestBody": _content(
            "One image or more",
            {
                "multipart/form-data": record({"file": list_of(_FILE)}),
                "application/octet-stream": _FILE,
            },
        ),
        **_responses(
            "An entry for each file, or one file's picture", any_task, {"image/png": _FILE}
        ),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "triton-model gateway", "version": __version__},
        "paths": {
            "/models/{name}": {"post": call},
            "/models": {"get": _responses("The models that take an image", list_of(_MODEL), {})},
            "/live": {"get": _responses("The gateway runs", record({"live": {"const": True}}), {})},
            "/ready": {
                "get": _responses("They all answer", record({"ready": {"const": True}}), {})
            },
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"token": []}],
    }


def _responses(what: str, schema: Schema, other_types: dict[str, Schema]) -> Json:
    answer = _content(what, {"application/json": schema, **other_types})
    error = _content("What went wrong", {"application/json": record({"error": TEXT})})
    return {"responses": {"200": answer, "default": error}}


def _content(what: str, schemas: dict[str, Schema]) -> Json:
    return {"description": what, "content": {kind: {"schema": s} for kind, s in schemas.items()}}
