"""The plain tuple and the tensor form of a task that lists objects.

A column is one of those arrays, with a row for each object. In the tensor form, padding rows make
the images of a request equally long.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from triton_python_model._tensors import Array, Shape, object_array
from triton_python_model.errors import ResultError, describe
from triton_python_model.formats.arrays import common_length, items, numbers, shape_text
from triton_python_model.formats.base import NO_LABELS, TensorForm
from triton_python_model.labels import Labels
from triton_python_model.ops.boxes import ltwh_to_xyxy, xyxy_to_ltwh


@dataclass(frozen=True)
class Column:
    """A column of numbers, padded with -1, that holds the result's attribute `name` unchanged."""

    name: str
    row_shape: Shape = ()
    marks_padding: bool = True  # A row is padding when all the columns that mark it say so.
    optional: bool = False
    note: str = ""  # For the message that says what a hook should return.

    def __str__(self) -> str:
        return f"{self.name} {shape_text(self.row_shape)} {self.note}".strip()

    @property
    def form(self) -> TensorForm:
        return TensorForm(self.name, "TYPE_FP32", (-1, *self.row_shape), self.optional)

    @property
    def field_names(self) -> tuple[str, ...]:
        return (self.name,)

    def rows(self, values: Any) -> Array:
        """Convert what a hook returned for this column to an array of the right shape."""
        return numbers(self.name, values, self.row_shape)

    def padding(self, shape: Shape) -> Array:
        return np.full(shape, -1, np.float32)

    def is_padding(self, rows: Array) -> Any:
        """Return a bool for each row."""
        return (rows == -1).all(axis=tuple(range(1, rows.ndim)))

    def pack(self, result: Any, labels: Labels) -> Array:
        return np.asarray(getattr(result, self.name), np.float32)

    def unpack(self, rows: Array) -> dict[str, Any]:
        """Return the values of `field_names`."""
        return {self.name: rows}


@dataclass(frozen=True)
class TextColumn(Column):
    blank: str = ""  # What a padding row holds.

    @property
    def form(self) -> TensorForm:
        return TensorForm(self.name, "TYPE_STRING", (-1,), self.optional)

    def rows(self, values: Any) -> Array:
        return object_array(items(self.name, values))

    def padding(self, shape: Shape) -> Array:
        return np.full(shape, self.blank, object)

    def is_padding(self, rows: Array) -> Any:
        blanks = self._blanks()
        return [np.isscalar(row) and row in blanks for row in rows.tolist()]

    def pack(self, result: Any, labels: Labels) -> Array:
        return object_array(list(getattr(result, self.name)))

    def _blanks(self) -> list[object]:
        return [self.blank, self.blank.encode()]


@dataclass(frozen=True)
class LabelColumn(TextColumn):
    """Text, for which a hook may give class indices."""

    def pack(self, result: Any, labels: Labels) -> Array:
        return object_array(label_names(getattr(result, self.name), labels))

    def _blanks(self) -> list[object]:
        as_index = [int(self.blank)] if self.blank.isdigit() else []
        return [*super()._blanks(), *as_index]


@dataclass(frozen=True)
class BoxColumn(Column):
    """Boxes as left, top, width, height."""

    field_name: str = "xyxy"

    @property
    def field_names(self) -> tuple[str, ...]:
        return (self.field_name,)

    def pack(self, result: Any, labels: Labels) -> Array:
        return xyxy_to_ltwh(getattr(result, self.field_name)).astype(np.float32)

    def unpack(self, rows: Array) -> dict[str, Any]:
        return {self.field_name: ltwh_to_xyxy(rows)}


def ltwh_column(field_name: str = "xyxy", *, marks_padding: bool = True) -> Column:
    note = "as left, top, width, height"
    return BoxColumn("boxes", (4,), marks_padding, note=note, field_name=field_name)


def label_names(values: Array, labels: Labels = NO_LABELS) -> list[str]:
    """Replace class indices by their names in `labels`. Text is left unchanged."""
    classes = values.tolist()
    names = {item: item if isinstance(item, str) else labels.name(item) for item in set(classes)}
    return [names[item] for item in classes]


def read_tuple(columns: Sequence[Column], arrays: Any) -> dict[str, Any]:
    """Return the values of a result's fields from its plain tuple, without padding rows."""
    required = len([column for column in columns if not column.optional])
    if not isinstance(arrays, tuple | list) or not required <= len(arrays) <= len(columns):
        raise ResultError(f"got {describe(arrays)}")
    table = [
        (column, column.rows(values))
        for column, values in zip(columns, arrays, strict=False)
        if values is not None or not column.optional
    ]
    padding: Sequence[int] = range(common_length({column.name: rows for column, rows in table}))
    for column, rows in reversed(table):  # Labels tend to come last, and are the quickest to tell.
        if column.marks_padding and padding:
            is_padding = column.is_padding(rows)
            padding = [row for row in padding if is_padding[row]]
    fields: dict[str, Any] = {}
    for column, rows in table:
        fields |= column.unpack(np.delete(rows, padding, axis=0) if padding else rows)
    return fields


def padded(column: Column, images: Sequence[Array], dims: Shape) -> Array:
    """One column of a request, padded to its longest image and to at least one row."""
    row_count = max(1, *(len(rows) for rows in images))
    tensor = column.padding((len(images), row_count, *_row_shape(column, images, dims)))
    for index, rows in enumerate(images):
        if len(rows):
            tensor[index, : len(rows)] = rows
    return tensor


def _row_shape(column: Column, images: Sequence[Array], dims: Shape) -> Shape:
    shapes = {rows.shape[1:] for rows in images if len(rows)}
    if len(shapes) > 1:
        raise ResultError(f"{column.name}: rows of {sorted(shapes)} cannot share a tensor")
    if shapes:
        return shapes.pop()
    # With no objects, only the empty arrays and the config hint at a size such as the keypoints'.
    hints = [rows.shape[1:] for rows in images] + ([dims[1:]] if dims else [])
    return tuple(max(1, *sizes) for sizes in zip(*hints, strict=True))
