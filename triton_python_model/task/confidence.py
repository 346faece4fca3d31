"""Confidence thresholds: `confidence`, and the per-class ones in `class_confidence`."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.backend.context import Context
from triton_python_model.errors import InvalidInputError, describe
from triton_python_model.labels import Labels
from triton_python_model.task.base import PostModel, labels_of

_NAME = "class_confidence"


def lowest_confidence(model: PostModel, context: Context) -> float:
    """Return the request's lowest threshold for any class, to filter candidates before `pick_*`.

    Raises InvalidInputError if `class_confidence` is malformed or names an unknown class.
    """
    return float(
        min(context.parameters["confidence"], *own_confidences(model, context).values(), 1)
    )


def own_confidences(model: PostModel, context: Context) -> Mapping[int, float]:
    """The request's `class_confidence`, by class index."""
    items = context.parameters.get(_NAME)
    return _parsed(items, labels_of(model)) if items else {}


def are_confident(model: PostModel, context: Context, scores: Array, classes: Array) -> Array:
    """Return whether each score is above its class's threshold, compared in float32."""
    thresholds = np.full(len(scores), context.parameters["confidence"], np.float32)
    for index, confidence in own_confidences(model, context).items():
        thresholds[classes == index] = confidence
    return np.asarray(scores, np.float32) > thresholds


@lru_cache(maxsize=16)
def _parsed(items: tuple[str, ...], labels: Labels) -> dict[int, float]:
    found: dict[int, float] = {}
    for item in filter(None, items):
        name, _, number = item.rpartition("=")
        try:
            if not (name and 0 <= float(number) <= 1):
                raise ValueError
        except ValueError:
            raise InvalidInputError(
                f"{_NAME}: write NAME=NUMBER, from 0 to 1; got {describe(item)}. For a name with a "
                "comma, use its index, or a JSON array of such items."
            ) from None
        for index in labels._indices_of(name.strip(), _NAME):
            if found.setdefault(index, float(number)) != float(number):
                raise InvalidInputError(f"{_NAME}: {describe(name.strip())} has two values")
    return found
