"""The base class of fields, and how a result class declares one."""

from __future__ import annotations

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from triton_python_model._tensors import Array, Size
from triton_python_model.errors import ResultError
from triton_python_model.formats.columns import Column
from triton_python_model.formats.schema import Schema
from triton_python_model.labels import Labels
from triton_python_model.ops.frames import Frame

if TYPE_CHECKING:
    from typing_extensions import Self

# Given a kind, the values that the same result has in its field of that kind, or None.
Siblings = Callable[[type["Field"]], Any]

_METADATA_KEY = "triton_python_model.field"


class Field(ABC):
    """An attribute of a result, with a row for each object.

    `key` is its key in the JSON; without one, TypeError is raised. An `optional` field may be None,
    and is then not written. `siblings(kind)` returns the result's values for another field.
    """

    key = ""
    name = ""  # The attribute's name, once the field belongs to a result class.
    _triton_schema: ClassVar[Schema] = {}  # Of what `write` gives for one object.

    def __init__(self, key: str | None = None, *, optional: bool = False) -> None:
        self.key = key or self.key
        self.optional = optional
        if not self.key:
            raise TypeError(
                f'give the field its key in the JSON, as in {type(self).__name__}("size")'
            )

    def named(self, name: str) -> Self:
        """Return a copy of the field for the attribute `name`."""
        field = copy.copy(self)
        field.name = name
        return field

    @abstractmethod
    def check(self, values: Any) -> Any:
        """Return a validated copy of `values` as an array, or raise ResultError."""

    def complete(self, values: Any, count: int, siblings: Siblings) -> Any:
        """After every `check`, return the values for `count` objects, or raise ResultError.

        Override it to fill in or validate what depends on other fields.
        """
        return values

    def select(self, values: Any, rows: Array) -> Any:
        """Return the values of these rows."""
        return values[rows]

    def join(self, parts: Sequence[Any]) -> Any:
        """Concatenate this field of several results. Raises ResultError if they do not match."""
        arrays = [getattr(part, self.name) for part in parts]
        if all(array is None for array in arrays):
            return None
        if any(array is None for array in arrays):
            raise ResultError(f"cannot join results of which only some have {self.name}")
        row_shapes = {array.shape[1:] for array in arrays}
        if len(row_shapes) > 1:
            raise ResultError(f"cannot join {self.name} with rows of {sorted(row_shapes)}")
        return np.concatenate(arrays)

    def moved(self, values: Any, dx: float, dy: float) -> Any:
        """Return the values for objects that are shifted `dx` pixels right and `dy` down."""
        return values

    def mapped(self, values: Any, frame: Frame, siblings: Siblings) -> Any:
        """Return the values mapped from a view's pixels to the whole image's.

        The default raises ResultError for a rotated view if the field overrides `moved`.
        """
        if frame.shift is not None:
            return self.moved(values, *frame.shift)
        if type(self).moved is not Field.moved:
            raise ResultError(f"{self.name} cannot be mapped from a straightened view")
        return values

    def fitted_to(self, values: Any, image_size: Size, siblings: Siblings) -> Any:
        """Return the values to send for an image of this size, such as clipped boxes."""
        return values

    def write(self, values: Any, labels: Labels) -> list[Any]:
        """Return each object's value for the JSON. None leaves its key out."""
        return list(values)

    def read(self, written: list[Any]) -> Any:
        """Return the values for the JSON that `write` gave. They are validated afterwards."""
        return written

    def column(self) -> Column | None:
        """Return the description of its array in the result's tuple, or None if it has none."""
        return None


def field_of(kind: Field) -> Any:
    """Return a dataclass field of this kind, as in `scores: Array = field_of(Score())`."""
    default = None if kind.optional else dataclasses.MISSING
    return dataclasses.field(default=default, metadata={_METADATA_KEY: kind})


def declared_fields(owner: type) -> list[Field]:
    """The fields in a class's own body, which `@dataclass` has not yet processed."""
    return [
        value.metadata[_METADATA_KEY].named(name)
        for name, value in vars(owner).items()
        if isinstance(value, dataclasses.Field) and _METADATA_KEY in value.metadata
    ]
