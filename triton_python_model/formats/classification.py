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
from triton_python_model.formats.schema import NUMBER, TEXT, WHOLE, list_of, record
from triton_python_model.labels import Labels

_CLASS = {"category": TEXT, "score": NUMBER}
_RANKED = list_of(record(_CLASS, class_id=WHOLE))


@dataclass(frozen=True, eq=False, kw_only=True)
class Classification(Result):
    """A score for each class, in index order, or for each of `labels`.

    The JSON names the best class. With `top_k` above 1, it also lists that many. With a
    `match_count`, it lists as `matches` the classes that a multi-label network found. Those are the
    best ones, unless a model's `class_confidence` picked others.

    Examples:
        >>> Classification(scores=[0.25, 0.75], labels=["cat", "dog"]).to_json()
        {'classification': {'category': 'dog', 'score': 0.75}}
    """

    task = "TASK_CLASSIFICATION"
    tensor_form = (TensorForm("scores", "TYPE_FP32", (-1,)),)
    _triton_schema = record(_CLASS, class_id=WHOLE, top_k=_RANKED, matches=_RANKED)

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
            given = getattr(self, field.name)
            if given is not None:
                values[field.name] = checked = field.check(given)
                if len(checked) != len(scores):
                    raise ResultError(
                        f"there are {len(scores)} scores, but {len(checked)} {field.name}"
                    )
        return values

    def to_body(self, labels: Labels) -> Json:
        if self.labels is None:
            labels.expect(len(self.scores))
        top_k, match_count = self.top_k or 1, self.match_count
        order, ids = np.argsort(-self.scores, kind="stable"), self.class_ids

        def listed(rows: Array) -> list[Json]:
            names = LABELS.write(self._classes()[rows], labels)
            return [
                {"category": name}
                | ({} if ids is None else {"class_id": ids[row]})
                | {"score": self.scores[row]}
                for row, name in zip(rows, names, strict=True)
            ]

        ranked = listed(order[:top_k])
        body: Json = dict(ranked[0])
        if top_k > 1:
            body["top_k"] = ranked
        if match_count is not None:
            is_match = vars(self).get("_is_match")
            body["matches"] = listed(
                order[:match_count] if is_match is None else order[is_match[order]]
            )
        return body

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Classification:
        best = {key: body[key] for key in ("category", "class_id", "score") if key in body}
        ranked, matches = list(body.get("top_k", [best])), body.get("matches", [])
        # The matches are in the same order, but may skip a class that has a higher confidence.
        is_match, further = [], list(matches)
        for item in ranked:
            is_match.append(further[:1] == [item])
            further = further[is_match[-1] :]

        def each(key: str) -> Any:
            return [item[key] for item in ranked + further]

        result = cls(
            scores=each("score"),
            labels=each("category"),
            class_ids=each("class_id") if "class_id" in body else None,
            # A list of one, from a network with one class, must still be written as a list.
            top_k=max(2, len(body["top_k"])) if "top_k" in body else 1,
            match_count=len(matches) if "matches" in body else None,
        )
        if all(is_match[: len(matches)]):
            return result
        return result._matching(np.array(is_match + [True] * len(further)))

    @classmethod
    def from_tuple(cls, arrays: Any) -> Classification:
        try:
            return cls(scores=lone_array(arrays))
        except ResultError as error:
            raise ResultError(
                f"{error}\nReturn Classification(...), or an array with a score for each class."
            ) from error

    def _matching(self, is_match: Array) -> Classification:
        """Return a copy with these classes as its matches, which need not be the best."""
        count = int(np.count_nonzero(is_match))
        return self._replace_unchecked({"match_count": count, "_is_match": is_match})

    def _classes(self) -> Array:
        return np.arange(len(self.scores)) if self.labels is None else self.labels

    def _with_class_ids(self, labels: Labels | None) -> Classification:
        known = self.class_ids
        ids = None if labels is None else class_ids(self._classes(), known, labels)
        return self if ids is known else self._replace_unchecked({"class_ids": ids})

    def _lost_in_tensors(self) -> str | None:
        return None if self.labels is None else "a classification's own labels"

    def _carry_over_to(self, edited: Classification, labels: Labels) -> Classification:
        return replace(edited, top_k=self.top_k)
