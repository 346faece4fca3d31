"""The field `attributes`, which holds any further data about each object."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from triton_python_model._tensors import Array, Size, object_array
from triton_python_model.errors import ResultError, describe
from triton_python_model.formats.arrays import items, text
from triton_python_model.formats.base import Result, result_type
from triton_python_model.formats.fields.base import Field, Siblings
from triton_python_model.formats.schema import record
from triton_python_model.labels import Labels
from triton_python_model.ops.frames import Frame

Table = dict[str, Array]


class Attributes(Field):
    """For each name, an array with an item for each object: text, a number, a bool, a whole
    result, or None where the object lacks it.
    """

    key = "attributes"
    _triton_schema = record({}) | {"additionalProperties": {"not": {"type": ["array", "null"]}}}

    def check(self, values: Any) -> Table:
        if not isinstance(values, Mapping):
            raise ResultError(f"attributes must be a dict of lists; got {describe(values)}")
        return {
            text("an attribute's name", name): _check_column(f"the attribute {name!r}", column)
            for name, column in values.items()
        }

    def complete(self, values: Table | None, count: int, siblings: Siblings) -> Table:
        table = values or {}
        for name, column in table.items():
            if len(column) != count:
                raise ResultError(
                    f"the attribute {name!r} has {len(column)} values for {count} objects. "
                    "Give None for an object without it."
                )
        return table

    def select(self, values: Table, rows: Array) -> Table:
        return {name: column[rows] for name, column in values.items()}

    def join(self, parts: Sequence[Any]) -> Table:
        names = dict.fromkeys(name for part in parts for name in part.attributes)
        joined: dict[str, list[Any]] = {name: [] for name in names}
        for part in parts:
            for name, column in joined.items():
                column.extend(part.attributes.get(name, [None] * len(part)))
        return {name: object_array(column) for name, column in joined.items()}

    def moved(self, values: Table, dx: float, dy: float) -> Table:
        return _change_results(values, lambda result: result.moved(dx, dy))

    def mapped(self, values: Table, frame: Frame, siblings: Siblings) -> Table:
        return _change_results(values, lambda result: result._mapped(frame))

    def fitted_to(self, values: Table, image_size: Size, siblings: Siblings) -> Table:
        return _change_results(values, lambda result: result._rechecked()._fitted_to(image_size))

    def write(self, values: Table, labels: Labels) -> list[Any]:
        """Write the attributes. `labels` name only the outer result's classes, so are unused."""
        table = _change_results(values, lambda result: result.to_json())
        return [
            {name: item for name, item in zip(table, row, strict=True) if item is not None} or None
            for row in zip(*table.values(), strict=True)
        ]

    def read(self, written: list[Any]) -> dict[str, list[Any]]:
        rows = [row or {} for row in written]
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [_read_item(row.get(name)) for row in rows] for name in names}


ATTRIBUTES = Attributes(optional=True).named("attributes")


def _check_column(name: str, column: Any) -> Array:
    if isinstance(column, np.ndarray) and column.ndim and column.shape[1:] in ((), (1,)):
        column = list(column.ravel())  # `items` would widen float32 numbers.
    return object_array([_check_item(name, item) for item in items(name, column)])


def _check_item(name: str, item: Any) -> Any:
    if isinstance(item, np.floating):
        item = float(str(item))  # By way of its shortest text, a float32 0.98 stays 0.98.
    elif isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, str | bytes):
        return text(name, item)
    if isinstance(item, float) and not math.isfinite(item):
        raise ResultError(f"there is a NaN or an infinity in {name}")
    is_json_integer = isinstance(item, int) and -(2**63) <= item < 2**64
    if item is None or is_json_integer or isinstance(item, float | Result):
        return item
    raise ResultError(f"{name} must hold text, numbers, bools or results; got {describe(item)}")


def _change_results(table: Table, change: Callable[[Result], Any]) -> Table:
    return {
        name: object_array([change(item) if isinstance(item, Result) else item for item in column])
        for name, column in table.items()
    }


def _read_item(item: Any) -> Any:
    if isinstance(item, Mapping) and len(item) == 1:  # A result's entry, whose key is its task.
        return result_type(next(iter(item))).from_json(item)
    return item
