"""The kinds of array in a plain tuple and in the tensor form."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from triton_python_model.dtypes import Array, objects
from triton_python_model.formats.fields import items, label_names, numbers, shape_text
from triton_python_model.labels import Labels
from triton_python_model.ops.boxes import ltwh_to_xyxy, xyxy_to_ltwh

_SCALARS = (str, bytes, int, float, np.number)


@dataclass(frozen=True)
class Column:
    """One array, with a row for each object. Unless told otherwise, it is the field `name`."""

    name: str
    row_shape: tuple[int, ...] = ()  # -1 is any size
    padding: float | str = -1  # Text padding makes it a text column.
    marks_padding: bool = True  # A row is padding when all columns that mark it agree.
    optional: bool = False
    note: str = ""
    pack: Callable[[Any, Labels], Any] | None = None
    unpack: Callable[[Array], dict[str, Any]] | None = None

    @property
    def is_text(self) -> bool:
        return isinstance(self.padding, str)

    def __str__(self) -> str:
        return f"{self.name} {shape_text(self.row_shape)}" + (f" {self.note}" if self.note else "")

    def rows(self, values: Any) -> Array:
        """What a hook returned for this column, as an array of the right shape."""
        if self.is_text:
            return objects(items(self.name, values))
        return numbers(self.name, values, self.row_shape)

    def is_padding(self, rows: Array) -> list[bool]:
        if isinstance(self.padding, str):
            marks: tuple[object, ...] = (self.padding, self.padding.encode())
            marks += (0,) * (self.padding == "0")  # A hook may pad its labels with that index.
            return [isinstance(row, _SCALARS) and row in marks for row in rows.tolist()]
        return list((rows == self.padding).all(axis=tuple(range(1, rows.ndim))))

    def from_result(self, result: object, labels: Labels) -> Array:
        values = self.pack(result, labels) if self.pack else getattr(result, self.name)
        return objects(list(values)) if self.is_text else np.asarray(values, np.float32)

    def to_fields(self, rows: Array) -> dict[str, Any]:
        return self.unpack(rows) if self.unpack else {self.name: rows}


class MaskColumn(Column):
    """RLE strings, for which a hook may give masks."""

    def rows(self, values: Any) -> Array:
        return super().rows(mask_items(values))


def mask_items(values: Any) -> Any:
    """A stack of masks as a list of views; anything else as it is."""
    return list(values) if isinstance(values, np.ndarray) and values.ndim == 3 else values


def label_column(padding: str) -> Column:
    return Column(
        "labels", padding=padding, pack=lambda result, labels: label_names(result.labels, labels)
    )


def ltwh_column(*, marks_padding: bool = True) -> Column:
    return Column(
        "boxes",
        (4,),
        marks_padding=marks_padding,
        note="as left, top, width, height",
        pack=lambda result, _: xyxy_to_ltwh(result.xyxy),
        unpack=lambda rows: {"xyxy": ltwh_to_xyxy(rows)},
    )
