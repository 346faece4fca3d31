"""`pb_utils.Tensor`."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from triton_python_model._tensors import NUMPY_TYPES, Array, object_array, triton_type


class TritonModelException(Exception):
    pass


def unsupported(what: str) -> NoReturn:
    raise NotImplementedError(
        f"the in-process backend does not support {what}. Test that with `triton-model serve`."
    )


class Tensor:
    __slots__ = ("_array", "_name", "_strings")

    def __init__(self, name: str, array: Array, /) -> None:
        if not isinstance(name, str | bytes) or not isinstance(array, np.ndarray):
            raise TypeError(f"Tensor() takes a str and a NumPy array; got {type(array).__name__}")
        if not name:
            raise TritonModelException("Tensor name cannot be an empty string.")
        if array.dtype.kind == "U" or triton_type(array.dtype) not in NUMPY_TYPES:
            raise TritonModelException(
                f"NumPy dtype is not supported: {array.dtype}. For text, use dtype=object."
            )
        self._name = name if isinstance(name, str) else name.decode()
        # As on the server, contiguous numbers are shared with the caller and text is captured.
        self._array = np.asarray(array, order="C")
        self._strings = None
        if array.dtype.kind in "OS":
            items = array.ravel().tolist()
            encoded = [item if type(item) is bytes else str(item).encode() for item in items]
            self._strings = object_array(encoded, array.shape)

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def is_cpu(self) -> bool:
        return True

    def triton_dtype(self) -> NoReturn:
        raise TypeError("Unable to convert function return value to a Python type!")

    def to_dlpack(self) -> Any:
        if self._strings is not None:
            raise TritonModelException("DLPack does not have support for string tensors.")
        return self._array.__dlpack__()

    def __dlpack__(self, stream: object = None) -> Any:
        return self.to_dlpack()

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    @staticmethod
    def from_dlpack(name: str, source: Any, /) -> Tensor:
        if isinstance(source, np.ndarray):
            unsupported("a NumPy array in Tensor.from_dlpack, which kills Triton 24.10's stub")
        exporter = source if hasattr(source, "__dlpack__") else _Capsule(source)
        return Tensor(name, np.from_dlpack(exporter).copy())

    def _received(self) -> Array:
        """What the other side gets: its own copy, with text as bytes."""
        return (self._array if self._strings is None else self._strings).copy()


class _Capsule:
    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # The CPU.
