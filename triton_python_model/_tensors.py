"""Triton's data types and shapes in NumPy, and casts that never change a value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triton_python_model.errors import describe

Array = NDArray[Any]
Size = tuple[int, int]
"""An image size, as (height, width)."""
Shape = tuple[int, ...]
"""A tensor's shape. In a config, -1 stands for any size."""

# In the order of Triton's DataType enum, which starts at 1.
NUMPY_TYPES: dict[str, type] = {
    "TYPE_BOOL": np.bool_,
    "TYPE_UINT8": np.uint8,
    "TYPE_UINT16": np.uint16,
    "TYPE_UINT32": np.uint32,
    "TYPE_UINT64": np.uint64,
    "TYPE_INT8": np.int8,
    "TYPE_INT16": np.int16,
    "TYPE_INT32": np.int32,
    "TYPE_INT64": np.int64,
    "TYPE_FP16": np.float16,
    "TYPE_FP32": np.float32,
    "TYPE_FP64": np.float64,
    "TYPE_STRING": np.object_,
}
_TRITON_TYPES: dict[np.dtype[Any], str] = {
    np.dtype(kind): name for name, kind in NUMPY_TYPES.items()
}


def numpy_type(data_type: str) -> Any:
    if data_type == "TYPE_BF16":
        import ml_dtypes  # Comes with tritonclient; only a client meets this type.

        return ml_dtypes.bfloat16
    return NUMPY_TYPES[data_type]


def triton_type(dtype: np.dtype[Any]) -> str | None:
    """Return Triton's name for a dtype, such as "TYPE_FP32", or None if it has none."""
    if dtype.kind in "SU":
        return "TYPE_STRING"
    return _TRITON_TYPES.get(dtype) or ("TYPE_BF16" if dtype.name == "bfloat16" else None)


def is_floating(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def object_array(items: list[Any], shape: tuple[int, ...] | None = None) -> Array:
    """Make an object array of exactly these items, without NumPy unpacking them."""
    array = np.fromiter(items, dtype=object, count=len(items))
    return array if shape is None else array.reshape(shape)


def as_array(values: Any) -> Array:
    """Like `np.asarray`, but text becomes objects: fixed-width strings lose trailing NULs."""
    array = np.asarray(values)
    return np.array(values, dtype=object) if array.dtype.kind in "SU" else array


def as_bytes(values: Any) -> Array:
    """Convert text (as UTF-8) or bytes to an object array of `bytes`."""
    array = np.asarray(values, dtype=object)
    return object_array([_encode(item) for item in array.flat], array.shape)


def _encode(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes | bytearray):
        return bytes(item)
    raise ValueError(f"{describe(item)} is not text or bytes")


def cast(values: Any, data_type: str) -> Array:
    """Convert to a Triton type. Floats may round; any other change is a ValueError."""
    if data_type == "TYPE_STRING":
        return as_bytes(values)
    target = np.dtype(numpy_type(data_type))
    array = np.asarray(values)
    if array.dtype.kind == "f" and target.kind in "iu" and isinstance(values, list | tuple):
        # NumPy reads [1, 2**63 + 1] as floats, which would round the second.
        exact = np.array(values, dtype=object)
        limits = np.iinfo(target)
        if all(type(item) is int and limits.min <= item <= limits.max for item in exact.flat):
            return exact.astype(target)
    if array.dtype == target:
        return array
    if array.dtype.kind not in "biu" and not is_floating(array.dtype):
        raise ValueError(f"{describe(array)} cannot become {data_type}")
    with np.errstate(invalid="ignore", over="ignore"):
        result = array.astype(target)
        if is_floating(target):
            changed = np.isinf(result) & ~np.isinf(array)
        else:
            changed = (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
    if changed.any():
        raise ValueError(f"{array[changed].flat[0]} does not fit {data_type}")
    return result


def shapes_agree(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two shapes can be the same one, where -1 is any size."""
    return len(first) == len(second) and all(
        a == b or a == -1 or b == -1 for a, b in zip(first, second, strict=True)
    )


def per_image(shape: Sequence[int], rank: int) -> Shape | None:
    """Return one image's shape of `rank` axes, or None if `shape` cannot be one image's.

    With `max_batch_size: 0`, a config's dims may include a batch axis, as `[1, 3, 640, 640]` does,
    and so may an ONNX file's. Leading axes of 1 or -1 (dynamic) are dropped.
    """
    leading = len(shape) - rank
    if leading < 0 or not set(shape[:leading]) <= {1, -1}:
        return None
    return tuple(shape[leading:])


def has_batch_axis(shape: Sequence[int], rank: int) -> bool:
    """Whether `shape` is a batch of one image that has `rank` axes."""
    return len(shape) == rank + 1 and per_image(shape, rank) is not None


def with_batch_axis(array: Array, dims: Sequence[int]) -> Array:
    """Add a batch axis to one image's array if `dims` include one."""
    return array[None] if has_batch_axis(dims, array.ndim) else array
