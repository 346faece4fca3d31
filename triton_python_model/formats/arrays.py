"""Validating what a hook returned. Each error names the array and says what it got."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np
import orjson

from triton_python_model import core
from triton_python_model._tensors import Array, Shape, object_array
from triton_python_model.errors import ResultError, describe

__all__ = ["finite_numbers", "texts"]

# Half of float32's range, so that the difference of two coordinates fits too.
_LARGEST = 1.7e38


def shape_text(row_shape: Shape) -> str:
    sizes = ["K" if size < 0 else str(size) for size in row_shape]
    return f"(n, {', '.join(sizes)})" if sizes else "(n,)"


def numbers(name: str, values: Any, row_shape: Shape = ()) -> Array:
    """Return a float64 copy of shape (n, *row_shape). `row_shape` may begin with -1, for any."""
    try:
        array = np.asarray(values)
    except ValueError:  # Rows of different lengths. The check below reports it.
        array = np.empty(())
    if array.shape == (0,):
        return np.empty((0, *(max(size, 0) for size in row_shape)))
    if not row_shape and array.shape[1:] == (1,):
        array = array[:, 0]
    found = array.shape[1:]
    if found and row_shape[:1] == (-1,):
        found = (-1, *found[1:])
    if array.ndim == 0 or found != row_shape or array.dtype.kind not in "biuf":
        raise ResultError(
            f"{name} must be numbers of shape {shape_text(row_shape)}; got {describe(values)}"
        )
    return array.astype(np.float64, order="C")


def finite_numbers(name: str, values: Any, row_shape: Shape = ()) -> Array:
    """Return a float64 copy of `values`, of shape (n, *row_shape).

    Raises ResultError, which mentions `name`, for another shape or a value not finite as float32.
    """
    array = numbers(name, values, row_shape)
    if not core.all_within(array, _LARGEST):
        raise ResultError(f"there is a NaN or an infinity in {name}, as float32")
    return array


def json_numbers(values: Array) -> list[Any]:
    """Return nested lists in which a float32 0.98 is 0.98. orjson writes them faster."""
    text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
    return list(orjson.loads(text))


def items(name: str, values: Any) -> list[Any]:
    """Return a list with an item for each object, or raise ResultError."""
    if isinstance(values, list | tuple):
        return list(values)
    if hasattr(values, "__array__"):
        array = np.asarray(values)
        if array.ndim == 1 or array.shape[1:] == (1,):
            return list(array.ravel().tolist())
    raise ResultError(f"{name} must be a list or an array of shape (n,); got {describe(values)}")


def text(name: str, item: Any) -> str:
    try:
        if isinstance(item, bytes):
            return item.decode()
        if isinstance(item, str):
            return item.encode().decode()  # Encoding finds lone surrogates.
    except UnicodeError:
        raise ResultError(f"{name} must be valid UTF-8; got {describe(item)}") from None
    raise ResultError(f"{name} must be text; got {describe(item)}")


def texts(name: str, values: Any) -> Array:
    """Return an (n,) array of `str` from text or UTF-8 bytes. Raises ResultError about `name`."""
    return object_array([text(name, item) for item in items(name, values)])


def common_length(arrays: Mapping[str, Sized]) -> int:
    """Return the number of objects. Raises ResultError if the arrays' lengths differ."""
    lengths = {len(array) for array in arrays.values()}
    if len(lengths) > 1:
        found = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise ResultError(f"each array needs one row for each object, but {found}")
    return lengths.pop()


def length_of(values: Any) -> int | None:
    """The length of a list, a tuple or an array's first axis. Anything else has none."""
    has_length = isinstance(values, tuple | list) or getattr(values, "ndim", 0) > 0
    return len(values) if has_length else None


def lone_array(arrays: Any) -> Any:
    """Unwrap the array of a task that has only one. A hook may return it bare or in a tuple."""
    is_wrapped = isinstance(arrays, tuple | list) and len(arrays) == 1 and np.iterable(arrays[0])
    return arrays[0] if is_wrapped else arrays


def stack(arrays: Sequence[Array]) -> Array:
    """Stack each image's array into a batch."""
    if len(arrays) == 1:
        return arrays[0][None]  # A view, which saves copying a large array.
    shapes = {array.shape for array in arrays}
    if len(shapes) > 1:
        raise ResultError(
            f"one request's images gave the shapes {sorted(shapes)}, which cannot share a tensor"
        )
    return np.stack(arrays)


def unstack(tensors: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Split batched arrays into a tuple of arrays for each image."""
    lengths = [length_of(tensor) for tensor in tensors]
    if len(set(lengths)) != 1 or None in lengths:
        raise ResultError(f"the arrays must share a batch axis; their lengths are {lengths}")
    return list(zip(*tensors, strict=True))


def unstack_named(tensors: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Split a dict of batched arrays into a dict of arrays for each image."""
    return [dict(zip(tensors, row, strict=True)) for row in unstack(list(tensors.values()))]
