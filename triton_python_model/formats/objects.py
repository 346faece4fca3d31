"""Results that are a list of objects. A task describes its fields and columns; the rest follows."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from triton_python_model.dtypes import Array
from triton_python_model.errors import ResultError, describe
from triton_python_model.formats.base import NO_LABELS, Result, length_of
from triton_python_model.formats.columns import Column
from triton_python_model.formats.fields import Field
from triton_python_model.labels import Labels

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclasses.dataclass(frozen=True, eq=False)
class Objects(Result):
    """Parallel arrays with a row for each object. They have `len`, and index as arrays do."""

    _list_key: ClassVar[str] = "objects"
    _fields: ClassVar[tuple[Field, ...]]  # in the JSON's order
    _columns: ClassVar[tuple[Column, ...]]  # in the plain tuple's order

    _template: ClassVar[bytes]

    def __init_subclass__(cls) -> None:
        cls._template = b"{%b}" % ",".join(f'"{field.key}":%b' for field in cls._fields).encode()

    def __post_init__(self) -> None:
        state = vars(self)
        for field in self._fields:
            state[field.name] = field.check(state[field.name])
        _require_one_length({field.name: state[field.name] for field in self._fields})

    @classmethod
    def empty(cls) -> Self:
        """No objects."""
        return cls(**{field.name: [] for field in cls._fields})

    def __len__(self) -> int:
        return len(getattr(self, self._fields[0].name))

    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        chosen = {field.name: getattr(self, field.name)[rows] for field in self._fields}
        return dataclasses.replace(self, **chosen)

    @classmethod
    def from_tuple(cls, arrays: Any) -> Self:
        try:
            return cls._from_columns(arrays)
        except ResultError as error:
            columns = "; ".join(map(str, cls._columns))
            raise ResultError(
                f"{error}\nReturn {cls.__name__}(...), or a tuple of: {columns}."
            ) from error

    @classmethod
    def _from_columns(cls, arrays: Any) -> Self:
        if length_of(arrays) == 0:
            return cls.empty()
        if not isinstance(arrays, tuple | list) or not (
            cls._fewest_arrays() <= len(arrays) <= len(cls._columns)
        ):
            raise ResultError(f"got {describe(arrays)}")
        table = [
            (column, column.rows(values))
            for column, values in zip(cls._columns, arrays, strict=False)
            if values is not None or not column.optional
        ]
        _require_one_length({column.name: rows for column, rows in table})
        fields: dict[str, Any] = {}
        for column, rows in _without_padding(table):
            fields.update(column.to_fields(rows))
        return cls(**fields)

    def to_tuple(self, labels: Labels = NO_LABELS) -> tuple[Array, ...]:
        return tuple(column.from_result(self, labels) for column in self._columns)

    @classmethod
    def _from_body(cls, body: Mapping[str, Any]) -> Self:
        found = body[cls._list_key]
        return cls(**{f.name: f.read([item[f.key] for item in found]) for f in cls._fields})

    def _body(self, labels: Labels) -> bytes:
        # Filling a template is several times faster than building a dict for each object.
        columns = [field.write(vars(self)[field.name], labels) for field in self._fields]
        found = b",".join(map(self._template.__mod__, zip(*columns, strict=True)))
        return b'{"%b":[%b]}' % (self._list_key.encode(), found)

    @classmethod
    def _tensor_form(cls) -> list[tuple[str, str, tuple[int, ...]]]:
        return [
            (column.name, "TYPE_STRING" if column.is_text else "TYPE_FP32", (-1, *column.row_shape))
            for column in cls._columns
        ]

    @classmethod
    def _fewest_arrays(cls) -> int:
        return len(cls._columns) - cls._columns[-1].optional

    @classmethod
    def _stack(
        cls, tuples: Sequence[tuple[Array, ...]], shapes: Sequence[tuple[int, ...]] = ()
    ) -> list[Array]:
        return [
            _pad(column, arrays, shapes[index] if index < len(shapes) else ())
            for index, (column, *arrays) in enumerate(zip(cls._columns, *tuples, strict=True))
        ]


def _require_one_length(arrays: dict[str, Array]) -> None:
    if len(set(map(len, arrays.values()))) > 1:
        lengths = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise ResultError(f"each array needs one row for each object, but {lengths}")


def _without_padding(table: list[tuple[Column, Array]]) -> list[tuple[Column, Array]]:
    marks = []
    for column, rows in reversed(table):  # Text comes last, and is the quickest to look at.
        if column.marks_padding:
            marks.append(column.is_padding(rows))
            if not any(marks[-1]):
                return table
    return [(column, rows[~np.all(marks, axis=0)]) for column, rows in table]


def _pad(column: Column, arrays: Sequence[Array], configured: tuple[int, ...]) -> Array:
    """One column of a batch, padded to its longest image and to at least one row."""
    row_shapes = {array.shape[1:] for array in arrays if len(array)}
    if len(row_shapes) > 1:
        raise ResultError(f"{column.name}: rows of {sorted(row_shapes)} cannot share a tensor")
    if not row_shapes:
        hints = [array.shape[1:] for array in arrays]
        if configured:
            hints.append(configured[1:])
        row_shapes = {tuple(max(1, *sizes) for sizes in zip(*hints, strict=True))}
    shape = (len(arrays), max(1, *map(len, arrays)), *row_shapes.pop())
    tensor = np.full(shape, column.padding, object if column.is_text else np.float32)
    for rows, array in zip(tensor, arrays, strict=True):
        if len(array):
            rows[: len(array)] = array
    return tensor
