"""What every task's result can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import orjson

from triton_python_model.dtypes import Array, Size
from triton_python_model.errors import ResultError
from triton_python_model.labels import Labels

if TYPE_CHECKING:
    from typing_extensions import Self

Json = dict[str, Any]
NO_LABELS = Labels()


class Result(ABC):
    """One image's result. It is checked when it is made, so it can always be sent."""

    task: ClassVar[str]

    @classmethod
    @abstractmethod
    def from_tuple(cls, arrays: Any) -> Self:
        """From a hook's plain tuple, or one image's part of the tensor form."""

    @abstractmethod
    def to_tuple(self, labels: Labels = NO_LABELS) -> tuple[Array, ...]:
        """The plain tuple, with class indices named by `labels`."""

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        """From one entry of a document's `task_outputs`."""
        try:
            return cls._from_body(entry[cls._key()])
        except (KeyError, TypeError, IndexError) as error:
            raise ResultError(f"not a {cls.task} entry: {type(error).__name__}: {error}") from error

    def to_json(self, labels: Labels = NO_LABELS) -> Json:
        """An entry for a document's `task_outputs`, with class indices named by `labels`."""
        return {self._key(): orjson.loads(self._body(labels))}

    def _document(self, labels: Labels) -> bytes:
        """A whole document with this one entry, as `task_output` holds it."""
        parts = self.task.encode(), self._key().encode(), self._body(labels)
        return b'{"task":"%b","task_outputs":[{"%b":%b}]}' % parts

    @classmethod
    def from_tensors(cls, tensors: Sequence[Array]) -> list[Self]:
        """From the tensor form, batch axis included: a result for each image."""
        return [cls.from_tuple(arrays) for arrays in unstack(tensors)]

    @classmethod
    def _key(cls) -> str:
        return cls.task.removeprefix("TASK_").lower()

    @classmethod
    @abstractmethod
    def _from_body(cls, body: Mapping[str, Any]) -> Self: ...

    @abstractmethod
    def _body(self, labels: Labels) -> bytes:
        """The JSON text under the task's key."""

    @classmethod
    def _tensor_form(cls) -> list[tuple[str, str, tuple[int, ...]]] | None:
        """The name, type and dims of each output that a config needs. None: any will do."""
        return None

    @classmethod
    def _fewest_arrays(cls) -> int:
        return len(cls._tensor_form() or ())

    @classmethod
    def _stack(
        cls, tuples: Sequence[tuple[Array, ...]], shapes: Sequence[tuple[int, ...]] = ()
    ) -> list[Array]:
        """The tensor form of a batch. `shapes` are the config's, for sizes that no image shows."""
        return [stack(arrays) for arrays in zip(*tuples, strict=True)]

    def _within(self, image_size: Size) -> Self:
        """This result, held to what the format demands of an image of that size."""
        return self


def stack(arrays: Sequence[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0][None]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ResultError(
            f"one request's images gave the shapes {sorted(shapes)}, which cannot share a tensor"
        )
    return np.stack(arrays)


def length_of(values: Any) -> int | None:
    """The length of a list, a tuple or an array's first axis. Anything else has none."""
    rank = 1 if isinstance(values, tuple | list) else getattr(values, "ndim", 0)
    return len(values) if rank else None


def unstack(tensors: Sequence[Any]) -> list[tuple[Any, ...]]:
    lengths = list(map(length_of, tensors))
    if len(set(lengths)) != 1 or None in lengths:
        raise ResultError(f"the arrays must share a batch axis; their lengths are {lengths}")
    return list(zip(*tensors, strict=True))


def dumps(value: Any) -> bytes:
    """JSON in which an array's float32 is the shortest that reads back the same: 0.98."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def number_texts(array: Array) -> list[bytes]:
    """Each number's JSON, in C order. One call prints them all."""
    return dumps(array.ravel())[1:-1].split(b",") if array.size else []


def fill(template: bytes, texts: list[bytes]) -> list[bytes]:
    """The template, again and again, with the next texts in its %b places."""
    return list(map(template.__mod__, zip(*[iter(texts)] * template.count(b"%b"), strict=True)))
