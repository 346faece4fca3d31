"""Reading a subclass of `Objects` as it is defined: its fields, its tuple's columns, its schema."""

import dataclasses
from collections import Counter
from typing import Any

from triton_python_model.formats.columns import Column
from triton_python_model.formats.fields import Box, Field, Number
from triton_python_model.formats.fields.attributes import ATTRIBUTES
from triton_python_model.formats.fields.base import declared_fields
from triton_python_model.formats.schema import Schema, list_of, record, schema_of


def fields_of(result: Any) -> list[Field]:
    """The inherited fields, then the class's own, then the attributes."""
    by_name = {field.name: field for field in (*result._fields, *declared_fields(result))}
    by_name.pop(ATTRIBUTES.name, None)
    fields = [*by_name.values(), ATTRIBUTES]
    for key, count in Counter(field.key for field in fields).items():
        if count > 1:
            raise TypeError(
                f"{count} fields of {result.__name__} have the JSON key {key!r}. "
                'Give each its own, as in Number("depth").'
            )
    return fields


def columns_of(result: Any) -> list[Column]:
    """A class that only adds to a task keeps that task's columns. A new task gets its own."""
    is_new_task = "task" in vars(result) and declared_fields(result)
    if "_columns" in vars(result) or (result._columns and not is_new_task):
        return list(result._columns)
    by_name = {field.name: field.column() for field in result._fields}
    if unknown := set(result.tuple_order) - by_name.keys():
        raise TypeError(f"tuple_order has {sorted(unknown)}, but the fields are {list(by_name)}")
    columns = [column for name in result.tuple_order or by_name if (column := by_name[name])]
    has_box = any(isinstance(field, Box) for field in result._fields)
    if has_box and any(column.marks_padding for column in columns):
        return columns
    # No box is all -1 by chance, but an empty text may be real. So here every column must agree.
    return [dataclasses.replace(column, marks_padding=True) for column in columns]


def body_schema(result: Any) -> Schema:
    always: Schema = {}
    sometimes: Schema = {}
    for field in result._fields:
        schema = schema_of(type(field), "write")
        is_filled_in = isinstance(field, Box | Number) or not field.optional
        (always if schema and is_filled_in else sometimes)[field.key] = schema
    objects = list_of(record(always, **sometimes))
    return record({result.objects_key: objects}, truncated={"const": True})
