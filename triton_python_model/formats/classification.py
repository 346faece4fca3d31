"""TASK_CLASSIFICATION."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.errors import ResultError
from triton_python_model.formats.arrays import lone_array
from triton_python_model.formats.base import Json, Result, TensorForm
from triton_python_model.formats.fields import CLASS_IDS, LABELS, SCORES
from triton_python_model.formats.fields.plain import class_ids
from triton_python_model.labels import Labels


@dataclass(frozen=True, eq=False, kw_only=True)
class Classification(Result):
    """A score for each class, in index order, or for each of `labels`.

    The JSON names the best. With `top_k` above 1 it lists that many too. With a `match_count`,
    it lists that many of the best as `matches`: the classes that a multi-label network found.

    Examples:
        >>> Classification(scores=[0.25, 0.75], labels=["cat", "dog"]).to_json()
        {'classification': {'category': 'dog', 'score': 0.75}}
    """

    task = "TASK_CLASSIFICATION"
    tensor_form = (TensorForm("scores", "TYPE_FP32", (-1,)),)

    scores: Array
    labels: Array | None = None
    class_ids: Array | None = None
    top_k: int | None = None
    match_count: int | None = None

    def checked_values(self) -> dict[str, Any]:
        scores = SCORES.check(self.scores)
        if not len(scores):
            raise ResultError("a classification needs at least one score")
        values = {"scores": scores}
        for field in (LABELS, CLASS_IDS):
            given = self._added(field.name)
            if given is not None:
                values[field.name] = checked = field.check(given)
                if len(checked) != len(scores):
                    raise ResultError(
                        f"there are {len(scores)} scores, {len(checked)} {field.name}"
                    )
        return values

    def to_body(self, labels: Labels) -> Json:
        if self.labels is None:
            labels.expect(len(self.scores))
        top_k, match_count = self.top_k or 1, self._added("match_count")
        best = np.argsort(-self.scores, kind="stable")[: max(top_k, match_count or 0)]
        ids, ranked = self._added("class_ids"), []
        for index, name in zip(best, LABELS.write(self._classes()[best], labels), strict=True):
            class_id = {} if ids is None else {"class_id": ids[index]}
            ranked.append({"category": name, **class_id, "score": self.scores[index]})
        body: Json = dict(ranked[0])
        if top_k > 1:
            body["top_k"] = ranked[:top_k]
        if match_count is not None:
            body["matches"] = ranked[:match_count]
        return body

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Classification:
        # Both lists begin at the best class, so the longer holds the other.
        ranked = max(body.get("top_k", [body]), body.get("matches", []), key=len)

        def each(key: str) -> Any:
            return [item[key] for item in ranked]

        return cls(
            scores=each("score"),
            labels=each("category"),
            class_ids=each("class_id") if "class_id" in body else None,
            # A list of one, from a network with one class, must still be written as a list.
            top_k=max(2, len(body["top_k"])) if "top_k" in body else 1,
            match_count=len(body["matches"]) if "matches" in body else None,
        )

    @classmethod
    def from_tuple(cls, arrays: Any) -> Classification:
        try:
            return cls(scores=lone_array(arrays))
        except ResultError as error:
            raise ResultError(
                f"{error}\nReturn Classification(...), or an array with a score for each class."
            ) from error

    def _classes(self) -> Array:
        return np.arange(len(self.scores)) if self.labels is None else self.labels

    def _added(self, name: str) -> Any:
        """A field's value, unless a subclass has its own use for that name."""
        return None if name in self._own_names else getattr(self, name)

    def _with_class_ids(self, labels: Labels | None) -> Classification:
        known = self._added("class_ids")
        ids = None if labels is None else class_ids(self._classes(), known, labels)
        return self if ids is known else self._replace_unchecked({"class_ids": ids})

    def _lost_in_tensors(self) -> str | None:
        return None if self.labels is None else "a classification's own labels"

    def _carry_over_to(self, edited: Classification, labels: Labels) -> Classification:
        return replace(edited, top_k=self.top_k)
