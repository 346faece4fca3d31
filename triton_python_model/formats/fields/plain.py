"""Fields that have no place in the image: numbers, text and classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.errors import ResultError, describe
from triton_python_model.formats.arrays import finite_numbers, items, json_numbers, text, texts
from triton_python_model.formats.columns import Column, LabelColumn, TextColumn, label_names
from triton_python_model.formats.fields.base import Field, Siblings
from triton_python_model.formats.schema import NUMBER, TEXT, WHOLE
from triton_python_model.labels import Labels


class Number(Field):
    """A float32 for each object. With a `default`, it may be left out."""

    _triton_schema = NUMBER

    def __init__(self, key: str | None = None, *, default: float | None = None) -> None:
        super().__init__(key, optional=default is not None)
        self.default = default

    def check(self, values: Any) -> Array:
        return finite_numbers(self.name, values).astype(np.float32)

    def complete(self, values: Array | None, count: int, siblings: Siblings) -> Array:
        return np.full(count, self.default, np.float32) if values is None else values

    def write(self, values: Array, labels: Labels) -> list[Any]:
        return json_numbers(values)

    def column(self) -> Column:
        note = "if you have them" if self.optional else ""
        return Column(self.name, marks_padding=False, optional=self.optional, note=note)


class Score(Number):
    """The number that `nms` ranks by."""

    key = "score"


class Text(Field):
    """A string for each object. It takes `str`, or UTF-8 `bytes`."""

    key = "text"
    _triton_schema = TEXT

    def check(self, values: Any) -> Array:
        return texts(self.name, values)

    def column(self) -> Column | None:
        return None if self.optional else TextColumn(self.name)


class Label(Field):
    """A class: text, or an index that the label file names when the result is sent."""

    key = "category"
    _triton_schema = TEXT

    def check(self, values: Any) -> Array:
        """Return int64 class indices or, if any label is text, objects. Raises ResultError."""
        if isinstance(values, np.ndarray) and values.dtype.kind == "i" and values.ndim == 1:
            return values.astype(np.int64)
        found = [self._text_or_index(item) for item in items(self.name, values)]
        has_text = any(isinstance(item, str) for item in found)
        return np.array(found, object if has_text else np.int64)

    def write(self, values: Array, labels: Labels) -> list[Any]:
        return label_names(values, labels)

    def column(self) -> Column | None:
        return None if self.optional else LabelColumn(self.name)

    def _text_or_index(self, item: Any) -> str | int:
        if isinstance(item, str | bytes):
            return text(self.name, item)
        is_number = isinstance(item, int | float | np.integer | np.floating)
        if not is_number or not abs(item) < 2**53 or item != int(item):
            raise ResultError(f"{self.name} must be text or class indices; got {describe(item)}")
        return int(item)


class ClassId(Field):
    """The index of each object's class. A model fills it in when `include_class_id` is true."""

    key = "class_id"
    _triton_schema = WHOLE

    def __init__(self) -> None:
        super().__init__(optional=True)

    def check(self, values: Any) -> Array:
        indices = finite_numbers(self.name, values)
        if ((indices != np.floor(indices)) | (indices < 0) | (indices >= 2**53)).any():
            raise ResultError(f"{self.name} must be whole numbers from 0")
        return indices.astype(np.int64)

    def join(self, parts: Sequence[Any]) -> Array | None:
        """Concatenate the ids. A result without ids uses its labels, if those are indices."""
        known = [getattr(part, self.name) for part in parts]
        if all(ids is None for ids in known):
            return None
        labels = [part.values_of(Label) for part in parts]
        return np.concatenate(list(map(_known_or_indices, known, labels)))


def _known_or_indices(ids: Array | None, labels: Array) -> Array:
    if ids is None and labels.dtype == object:
        raise ResultError("cannot join results of which only some have class_ids")
    return labels if ids is None else ids


def class_ids(values: Array, known: Array | None, labels: Labels) -> Array:
    """Return the `known` ids or else each label's index. Text is looked up in `labels`."""
    if known is not None:
        return known
    indices = {
        item: labels.index_of(item) if isinstance(item, str) else item
        for item in set(values.tolist())
    }
    return np.array([indices[item] for item in values.tolist()], np.int64)
