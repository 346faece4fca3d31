"""The base class of results, and the registry of tasks.

A result has three external forms. Its JSON *entry* is `{"detection": body}`. Its *plain tuple* is a
few arrays, which a hook may return in its place. The *tensor form* is the plain tuples of a whole
request, stacked.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import orjson

from triton_python_model._plugins import Plugins
from triton_python_model._tensors import Array, Shape, Size
from triton_python_model.errors import InvalidInputError, ResultError, describe
from triton_python_model.formats.arrays import stack, unstack
from triton_python_model.formats.schema import Schema
from triton_python_model.labels import Labels
from triton_python_model.ops.frames import Frame

if TYPE_CHECKING:
    from typing_extensions import Self

Json = dict[str, Any]
NO_LABELS = Labels()
TRUNCATED = "truncated"  # In a body, beside its objects.
TASKS: dict[str, type[Result]] = {}  # By their key in the JSON, such as "detection".
# Where several models share a process, the fake backend gives each its own view of those.
tasks_in_view = ContextVar("tasks_in_view", default=TASKS)


class TensorForm(NamedTuple):
    """One array of a task's plain tuple, as the config must declare its output."""

    name: str
    data_type: str
    dims: Shape
    optional: bool = False


class Result(ABC):
    """One image's result. A subclass is a frozen dataclass, and naming its `task` registers it.

    Creating one validates and copies its fields, and raises ResultError if one is invalid.
    """

    task: ClassVar[str]
    tensor_form: ClassVar[Sequence[TensorForm]] = ()  # Without one, only the JSON can be sent.
    _triton_schema: ClassVar[Schema] = {}  # Of what `to_body` gives.
    _takes_any_outputs: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "to_tuple" in vars(cls):
            raise TypeError(f"a model would not call {cls.__name__}.to_tuple. Override to_arrays.")
        if "task" in vars(cls):
            _register(cls)

    def __post_init__(self) -> None:
        vars(self).update(self.checked_values())  # A frozen dataclass refuses plain assignment.

    @abstractmethod
    def checked_values(self) -> dict[str, Any]:
        """Return a validated copy of each field by name, or raise ResultError.

        It runs when the result is created, and again when it is sent.
        """

    @abstractmethod
    def to_body(self, labels: Labels) -> Json:
        """Return the JSON under the task's key, naming classes by `labels`. It may hold arrays."""

    @classmethod
    @abstractmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self:
        """Return the result for the JSON that `to_body` wrote."""

    def to_arrays(self, labels: Labels) -> tuple[Array, ...]:
        """Return an array for each item of `tensor_form`, with classes named by `labels`."""
        return tuple(getattr(self, tensor.name) for tensor in self.tensor_form)

    @classmethod
    def from_tuple(cls, arrays: Any) -> Self:
        """Return the result for one image's tuple of arrays, or raise ResultError."""
        raise ResultError(f"got {describe(arrays)}. Return {cls.__name__}(...).")

    def to_tuple(self, labels: Labels = NO_LABELS) -> tuple[Array, ...]:
        """Return the validated `to_arrays`. Raises ResultError if they would lose a field."""
        self._refuse_loss()
        return self._rechecked().to_arrays(labels)

    @classmethod
    def from_tensors(cls, tensors: Sequence[Array]) -> list[Self]:
        """Return a result for each image of the batched arrays, or raise ResultError."""
        return [cls.from_tuple(arrays) for arrays in unstack(tensors)]

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        """Return the result for one entry of `task_outputs`. Raises ResultError if malformed."""
        try:
            return cls.from_body(entry[task_key(cls.task)])
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            raise ResultError(f"not a {cls.task} entry: {type(error).__name__}: {error}") from error

    def to_json(self, labels: Labels = NO_LABELS) -> Json:
        """Return an entry for `task_outputs`. Raises ResultError if `labels` lacks a class."""
        # The trip through text turns NumPy's values into plain ones.
        return {task_key(self.task): orjson.loads(dumps(self._rechecked().to_body(labels)))}

    def moved(self, dx: float, dy: float) -> Self:
        """Return the result shifted `dx` pixels right and `dy` down, if it has positions."""
        return self

    # The library uses the remaining methods when a model sends a result.

    def _rechecked(self) -> Self:
        """Return a validated copy. Arrays are writable, so they may have changed meanwhile."""
        return self._replace_unchecked(self.checked_values())

    def _replace_unchecked(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with these values, without validating them."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **values)
        return copy

    def _mapped(self, frame: Frame) -> Self:
        """Map the result from a view's pixels to the whole image's."""
        if frame.shift is not None:
            return self.moved(*frame.shift)
        if type(self).moved is not Result.moved:
            raise ResultError(f"a {type(self).__name__} cannot be mapped from a straightened view")
        return self

    def _fitted_to(self, image_size: Size) -> Self:
        """The result with its boxes and masks fitted to an image of this size."""
        return self

    def _with_class_ids(self, labels: Labels | None) -> Self:
        """Return the result with class ids looked up in `labels` or, given None, without ids."""
        return self

    def _lost_in_tensors(self) -> str | None:
        """The name of something that the result has and its plain tuple would lack."""
        return None

    def _refuse_loss(self) -> None:
        if lost := self._lost_in_tensors():
            raise ResultError(
                f"the tensor form has no place for {lost}, and cannot carry this result. "
                "Send the JSON, by the output task_output."
            )

    def _carry_over_to(self, edited: Self, labels: Labels) -> Self:
        """Restore to `edited`, which a hook made from this result's tuple, what tuples lack."""
        return edited

    @classmethod
    def _stack(cls, tuples: Sequence[tuple[Array, ...]], dims: Sequence[Shape]) -> list[Array]:
        """The tensor form of a request. `dims` are the config's, for sizes that no image shows."""
        return [stack(arrays) for arrays in zip(*tuples, strict=True)]


@lru_cache(maxsize=256)
def task_key(task: str) -> str:
    """Return the JSON key for "TASK_SEMANTIC_SEGMENTATION" or "semantic-segmentation"."""
    return task.lower().replace("-", "_").removeprefix("task_")


def result_type(task: str) -> type[Result]:
    """The result class of a task, named as "detection" or as "TASK_DETECTION"."""
    with suppress(KeyError):
        return tasks_in_view.get()[task_key(task)]
    offered = {task_key(entry.name): entry for entry in reversed(TASK_PLUGINS.entries())}
    if task_key(task) not in offered:
        raise InvalidInputError(
            f"unknown task {task!r}; the tasks are {', '.join(sorted(offered))}. For a task of "
            "your own, import its result class first, or install it as a plug-in."
        )
    found = tasks_in_view.get()[task_key(task)] = TASK_PLUGINS.load(offered[task_key(task)])[0]
    return found


def _task_plugin(name: str, offered: Any) -> tuple[type[Result], Any]:
    """Return an entry point's result class, and its object: that class, or a model class."""
    result = getattr(offered, "_result_type", offered)
    if not (isinstance(result, type) and issubclass(result, Result) and hasattr(result, "task")):
        raise TypeError(f"{offered!r} is not a result class with a task")
    if ":" not in name and task_key(name) != task_key(result.task):
        raise ValueError(f"the entry point of {result.task} must be {task_key(result.task)!r}")
    return result, offered


TASK_PLUGINS = Plugins("task", _task_plugin)


def dumps(value: Any) -> bytes:
    """Write JSON in which each float32 is the shortest text that reads back the same: 0.98."""
    # orjson passes the arrays that it cannot read in place, such as transposed ones, to `default`.
    return orjson.dumps(value, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY)


def _register(result: type[Result]) -> None:
    """Register a task. A class that is defined again, as when a model reloads, replaces the old
    one. Nothing replaces a built-in task, and a subclass does not replace its base.
    """
    key = task_key(result.task)
    known = TASKS.get(key)
    if known and (issubclass(result, known) or known.__module__.startswith(f"{__package__}.")):
        return
    TASKS[key] = tasks_in_view.get()[key] = result
