"""TASK_CLASSIFICATION."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from triton_python_model.dtypes import Array
from triton_python_model.errors import ResultError
from triton_python_model.formats.base import NO_LABELS, Result, dumps
from triton_python_model.formats.fields import LABELS, SCORES, label_names
from triton_python_model.labels import Labels


@dataclass(frozen=True, eq=False, kw_only=True)
class Classification(Result):
    """A score for each class, in index order, or for each of `labels`.

    The JSON names the best. With `top_k` above 1 it lists that many too.
    """

    scores: Array
    labels: Array | None = None
    top_k: int | None = None

    task = "TASK_CLASSIFICATION"

    def __post_init__(self) -> None:
        state = vars(self)
        state["scores"] = SCORES.check(self.scores)
        if not len(self.scores):
            raise ResultError("a classification needs at least one score")
        if self.labels is not None:
            state["labels"] = LABELS.check(self.labels)
            if len(self.labels) != len(self.scores):
                raise ResultError(f"there are {len(self.scores)} scores, {len(self.labels)} labels")

    @classmethod
    def from_tuple(cls, arrays: Any) -> Classification:
        is_tuple = isinstance(arrays, tuple | list) and len(arrays) == 1 and np.iterable(arrays[0])
        try:
            return cls(scores=arrays[0] if is_tuple else arrays)
        except ResultError as error:
            raise ResultError(
                f"{error}\nReturn Classification(...), or an array with a score for each class."
            ) from error

    def to_tuple(self, labels: Labels = NO_LABELS) -> tuple[Array, ...]:
        if self.labels is not None:
            raise ResultError(
                "the tensor form cannot carry a classification's own labels. "
                "Return a score for every class, or send only task_output."
            )
        return (self.scores,)

    @classmethod
    def _from_body(cls, body: Mapping[str, Any]) -> Classification:
        ranked = body.get("top_k", [body])
        return cls(
            scores=SCORES.read([item["score"] for item in ranked]),
            labels=LABELS.read([item["category"] for item in ranked]),
            top_k=max(2, len(ranked)) if "top_k" in body else 1,
        )

    def _body(self, labels: Labels) -> bytes:
        count = self.top_k or 1
        best = np.argsort(-self.scores, kind="stable")[:count]
        if self.labels is None:
            labels.expect(len(self.scores))
        names = label_names(best if self.labels is None else self.labels[best], labels)
        ranked = [
            {"category": name, "score": score}
            for name, score in zip(names, self.scores[best], strict=True)
        ]
        return dumps({**ranked[0], "top_k": ranked} if count > 1 else ranked[0])

    @classmethod
    def _tensor_form(cls) -> list[tuple[str, str, tuple[int, ...]]]:
        return [("scores", "TYPE_FP32", (-1,))]
