"""From a network's numbers to scores, and from scores to candidates."""

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model import core
from triton_python_model._tensors import Array
from triton_python_model.errors import ResultError

__all__ = [
    "above",
    "are_probabilities",
    "confident_rows",
    "finite",
    "probabilities",
    "sigmoid",
    "softmax",
]

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_ROUNDING = 0.01  # A quantised network's sigmoid can overshoot a little.


def as_float32(values: ArrayLike) -> Array:
    """Cast to float32. A value that is too large becomes infinite."""
    array = np.asarray(values)
    if array.dtype == np.float32:
        return array
    with np.errstate(over="ignore"):
        return array.astype(np.float32)


def finite(values: ArrayLike, name: str = "the network's output") -> Array:
    """Return the values as float32. Raises ResultError about `name` for a NaN or an infinity."""
    array = as_float32(values)
    if not core.all_within(array, _LARGEST_FLOAT32):
        raise ResultError(f"there is a NaN or an infinity in {name}")
    return array


def softmax(logits: ArrayLike, axis: int = -1) -> Array:
    """Return the float32 softmax along `axis`."""
    values = np.asarray(logits, dtype=np.float32)
    with np.errstate(over="ignore"):
        powers: Array = np.exp(values - values.max(axis=axis, keepdims=True))
    powers /= powers.sum(axis=axis, keepdims=True)
    return powers


def sigmoid(logits: ArrayLike) -> Array:
    """Return the float32 sigmoid of each value."""
    with np.errstate(over="ignore"):
        result: Array = 1 / (1 + np.exp(-np.asarray(logits, dtype=np.float32)))
    return result


def above(scores: ArrayLike, threshold: float) -> Array:
    """Return the flat indices of scores above the threshold, always compared in float32."""
    return (np.asarray(scores, dtype=np.float32).ravel() > np.float32(threshold)).nonzero()[0]


def confident_rows(
    class_scores: ArrayLike, confidence: float, objectness: ArrayLike | None = None
) -> tuple[Array, Array]:
    """Return the rows of (n, classes) scores whose best is above `confidence`, and those scores.

    `objectness` (n,) multiplies the scores. Raises ResultError unless all are from 0 to 1, and
    ValueError for another shape.
    """
    return best_classes(class_scores, confidence, objectness)[:2]


def best_classes(
    class_scores: ArrayLike, confidence: float, objectness: ArrayLike | None = None
) -> tuple[Array, Array, Array]:
    """Return what `confident_rows` does, and the class of each row's best score."""
    table = np.asarray(class_scores, dtype=np.float32)
    if table.ndim != 2 or not table.shape[1]:
        raise ValueError(f"class scores must have shape (n, classes); got {table.shape}")
    if objectness is not None:
        objectness = np.broadcast_to(probabilities(objectness, "the objectness"), len(table))
    if (found := core.best_classes(table, objectness, confidence)) is None:
        table = finite(table, "the class scores")
        column = int(np.abs(table - 0.5).max(axis=0).argmax())
        raise _out_of_range(table[:, column], f"for class {column}, the class scores")
    return found


def are_probabilities(values: ArrayLike) -> bool:
    """Return whether all values are from 0 to 1, give or take 0.01."""
    array = np.asarray(values)
    return not array.size or bool(-_ROUNDING <= array.min() <= array.max() <= 1 + _ROUNDING)


def probabilities(values: ArrayLike, name: str) -> Array:
    """Return the values as float32. Raises ResultError about `name` unless they are from 0 to 1."""
    array = finite(values, name)
    if not are_probabilities(array):
        raise _out_of_range(array, name)
    return array


def _out_of_range(array: Array, name: str) -> ResultError:
    return ResultError(
        f"{name} should be from 0 to 1, not from {array.min():g} to {array.max():g}. "
        "The tensor has another layout, or holds logits."
    )
