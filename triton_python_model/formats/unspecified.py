"""TASK_UNSPECIFIED."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from triton_python_model import _tensors
from triton_python_model._tensors import Array
from triton_python_model.errors import ResultError, describe
from triton_python_model.formats.arrays import unstack_named
from triton_python_model.formats.base import Json, Result
from triton_python_model.formats.schema import TEXT, WHOLE, list_of, record
from triton_python_model.labels import Labels

_ARRAY = record(
    {"data": {}, "data_type": TEXT, "name": TEXT, "shape": list_of(WHOLE)},
    encoding={"const": "base64"},
)


@dataclass(frozen=True, eq=False, kw_only=True)
class RawOutputs(Result):
    """Named arrays of any Triton type and rank. Text is held as `bytes`.

    Examples:
        >>> RawOutputs(arrays={"count": [3]})["count"].tolist()
        [3]
    """

    task = "TASK_UNSPECIFIED"
    _triton_schema = record({"raw_outputs": list_of(_ARRAY)})
    _takes_any_outputs = True

    arrays: Mapping[str, Array]

    def checked_values(self) -> dict[str, Any]:
        return {"arrays": {name: _check(name, item) for name, item in self.arrays.items()}}

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    @classmethod
    def from_tuple(cls, arrays: Any) -> RawOutputs:
        """Return the result for a dict, an array or a tuple of arrays, or raise ResultError.

        Arrays without names are called `output`, or `output0`, `output1` and so on.
        """
        if isinstance(arrays, Mapping):
            return cls(arrays=arrays)
        if isinstance(arrays, np.ndarray | np.generic):
            arrays = (arrays,)
        if not isinstance(arrays, tuple | list):
            raise ResultError(
                f"got {describe(arrays)}\nReturn a dict of arrays, or a tuple with one per output."
            )
        names = ["output"] if len(arrays) == 1 else [f"output{i}" for i in range(len(arrays))]
        return cls(arrays=dict(zip(names, arrays, strict=True)))

    @classmethod
    def from_tensors(cls, tensors: Any) -> list[RawOutputs]:
        """Return a result for each image of batched arrays. A dict keeps their names."""
        if not isinstance(tensors, Mapping):
            tensors = cls.from_tuple(tensors).arrays
        return [cls(arrays=arrays) for arrays in unstack_named(tensors)]

    def to_arrays(self, labels: Labels) -> tuple[Array, ...]:
        return tuple(self.arrays.values())

    def to_body(self, labels: Labels) -> Json:
        return {"raw_outputs": [_write(name, array) for name, array in self.arrays.items()]}

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> RawOutputs:
        return cls(arrays={item["name"]: _read(item) for item in body["raw_outputs"]})


def _check(name: str, values: Any) -> Array:
    try:
        if not isinstance(name, str):
            raise ValueError("its name must be text")
        array = _tensors.as_array(values)
        data_type = _tensors.triton_type(array.dtype.newbyteorder("="))
        if data_type is None:
            raise ValueError(f"Triton has no type for {array.dtype}")
        return _tensors.cast(array, data_type).copy()  # The hook may reuse its buffer.
    except ValueError as error:
        raise ResultError(f"output {name!r}: {error}") from error


def _write(name: str, array: Array) -> Json:
    data_type = str(_tensors.triton_type(array.dtype)).removeprefix("TYPE_")
    extra = {}
    if array.dtype == object:
        try:
            texts = [item.decode() for item in array.flat]
        except UnicodeDecodeError:
            texts = [base64.b64encode(item).decode() for item in array.flat]
            extra = {"encoding": "base64"}
        data = _tensors.object_array(texts, array.shape).tolist()
    else:
        if _tensors.is_floating(array.dtype) and array.dtype != np.float64:
            array = array.astype(np.float32)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ResultError(f"there is a NaN or an infinity in {name!r}: JSON has neither")
        # orjson refuses empty and 0-d arrays. Indexing with () turns the latter into a scalar.
        data = array[()] if array.size else array.tolist()
    return {"data": data, "data_type": data_type, "name": name, "shape": list(array.shape), **extra}


def _read(item: Mapping[str, Any]) -> Array:
    if item["data_type"] in ("STRING", "BYTES"):
        array = _tensors.as_bytes(item["data"])
        if item.get("encoding") == "base64":
            array = _tensors.object_array([base64.b64decode(text) for text in array.flat])
    else:
        array = np.array(item["data"], _tensors.numpy_type(f"TYPE_{item['data_type']}"))
    return array.reshape(item["shape"])
