"""The kinds of field that a task's objects have: how each is checked, written and read."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from triton_python_model.dtypes import Array, objects
from triton_python_model.errors import ResultError, describe
from triton_python_model.formats.base import fill, number_texts
from triton_python_model.labels import Labels
from triton_python_model.ops.boxes import ltwh_to_xyxy, refuse_inverted

# Half of float32's range, so that the difference of two coordinates fits too.
_LARGEST = 1.7e38
# From x1, y1, x2, y2 to top, left, width, height.
_TO_JSON_ORDER = np.array([[0, 1, -1, 0], [1, 0, 0, -1], [0, 0, 1, 0], [0, 0, 0, 1]])
_BOX_KEYS = ("left", "top", "width", "height")


@dataclass(frozen=True)
class Field:
    """An attribute of a result class, with a row for each object."""

    name: str
    key: str  # in the JSON
    check: Callable[[Any], Array]
    # Each object's value as JSON text.
    write: Callable[[Array, Labels], list[bytes]] = lambda values, _: list(
        map(orjson.dumps, values)
    )
    read: Callable[[list[Any]], Any] = lambda values: values


def shape_text(row_shape: tuple[int, ...]) -> str:
    sizes = ["K" if size < 0 else str(size) for size in row_shape]
    return f"(n, {', '.join(sizes)})" if sizes else "(n,)"


def numbers(name: str, values: Any, row_shape: tuple[int, ...] = ()) -> Array:
    """A float64 copy with a row for each object, or an error that says what is wrong."""
    try:
        array = np.asarray(values)
    except ValueError:  # Rows of different lengths.
        array = np.empty(())
    if array.shape == (0,):
        return np.empty((0, *(max(size, 0) for size in row_shape)))
    if not row_shape and array.shape[1:] == (1,):
        array = array[:, 0]
    # Only the first size of a row is ever free.
    free = row_shape[:1] == (-1,)
    fits = array.ndim == len(row_shape) + 1 and array.shape[1 + free :] == row_shape[free:]
    if not fits or array.dtype.kind not in "biuf":
        raise ResultError(
            f"{name} must be numbers of shape {shape_text(row_shape)}; got {describe(values)}"
        )
    return array.astype(np.float64, order="C")


def finite_numbers(name: str, values: Any, row_shape: tuple[int, ...] = ()) -> Array:
    array = numbers(name, values, row_shape)
    # For a few numbers, plain Python is done before NumPy has begun.
    size = math.hypot(*array.ravel().tolist()) if array.size < 64 else np.abs(array).max()
    if not size <= _LARGEST:
        raise ResultError(f"there is a NaN or an infinity in {name}, as float32")
    return array


def items(name: str, values: Any) -> list[Any]:
    """A list with an item for each object."""
    if isinstance(values, list | tuple):
        return list(values)
    if isinstance(values, np.ndarray) or (hasattr(values, "__array__") and np.ndim(values)):
        array = np.asarray(values)
        if array.ndim == 1 or array.shape[1:] == (1,):
            return list(array.ravel().tolist())
    raise ResultError(f"{name} must be a list or an array of shape (n,); got {describe(values)}")


def text(name: str, item: Any) -> str:
    try:
        if isinstance(item, bytes):
            return item.decode()
        if isinstance(item, str):
            return item.encode().decode()
    except UnicodeError:
        raise ResultError(f"{name} must be valid UTF-8; got {describe(item)}") from None
    raise ResultError(f"{name} must be text; got {describe(item)}")


def texts(name: str, values: Any) -> Array:
    return objects([text(name, item) for item in items(name, values)])


def _check_labels(values: Any) -> Array:
    """int64 indices, or objects where some are text."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "i" and values.ndim == 1:
        return values.astype(np.int64)
    found = [_label(item) for item in items("labels", values)]
    return np.array(found, object if str in map(type, found) else np.int64)


def _label(item: Any) -> str | int:
    if isinstance(item, str | bytes):
        return text("labels", item)
    is_number = isinstance(item, int | float | np.integer | np.floating)
    if not is_number or not abs(item) < 2**53 or item != int(item):
        raise ResultError(f"labels must be text or class indices; got {describe(item)}")
    return int(item)


def label_names(values: Array, labels: Labels) -> list[str]:
    return [item if isinstance(item, str) else labels.name(item) for item in values.tolist()]


def _write_labels(values: Array, labels: Labels) -> list[bytes]:
    return list(map(orjson.dumps, label_names(values, labels)))


def _check_boxes(values: Any) -> Array:
    xyxy = finite_numbers("xyxy", values, (4,))
    refuse_inverted(xyxy)
    return xyxy


def _check_whole_boxes(values: Any) -> Array:
    xyxy = _check_boxes(values)
    if ((xyxy != np.floor(xyxy)) | (np.abs(xyxy) > 2**24)).any():
        raise ResultError(
            "the boxes of masks must be whole pixels. Fix each box first, then cut its mask to "
            "it; the Instances.from_* methods do both."
        )
    return xyxy.astype(np.int64)


def _write_boxes(xyxy: Array, _: Labels) -> list[bytes]:
    boxes = xyxy @ _TO_JSON_ORDER
    texts = number_texts(boxes.astype(np.float32) if xyxy.dtype.kind == "f" else boxes)
    return fill(b'{"top":%b,"left":%b,"width":%b,"height":%b}', texts)


def _read_boxes(boxes: list[Any]) -> Array:
    return ltwh_to_xyxy(numbers("boxes", [[box[key] for key in _BOX_KEYS] for box in boxes], (4,)))


LABELS = Field("labels", "category", _check_labels, _write_labels)
SCORES = Field(
    "scores",
    "score",
    lambda values: finite_numbers("scores", values).astype(np.float32),
    lambda values, _: number_texts(values),
)
BOXES = Field("xyxy", "bounding_box", _check_boxes, _write_boxes, _read_boxes)
WHOLE_BOXES = Field("xyxy", "bounding_box", _check_whole_boxes, _write_boxes, _read_boxes)
