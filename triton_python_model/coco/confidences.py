"""For each class, the confidence with the best F1."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def best_f1(run: Any) -> Iterator[tuple[Any, dict[str, float]]]:
    """By category id, from a `COCOeval` that has run. An object is right from an overlap of 0.5."""
    by_category: dict[Any, list[Any]] = {}
    for image in filter(None, run.evalImgs):
        if image["aRng"] == run.params.areaRng[0]:  # Objects of all sizes.
            by_category.setdefault(image["category_id"], []).append(image)
    for category, images in by_category.items():
        counts = ~np.concatenate([image["dtIgnore"][0] for image in images]).astype(bool)
        scores = np.concatenate([image["dtScores"] for image in images])[counts].astype(np.float32)
        is_right = np.concatenate([image["dtMatches"][0] for image in images])[counts] > 0
        annotated = sum(np.count_nonzero(image["gtIgnore"] == 0) for image in images)
        order = np.argsort(-scores, kind="stable")
        scores, right = np.append(scores[order], np.float32(0)), np.cumsum(is_right[order])
        f1 = 2 * right / (np.arange(1, len(right) + 1) + annotated)
        f1[scores[:-1] <= scores[1:]] = 0  # No confidence parts two equal scores.
        if f1.any():
            last = int(f1.argmax())
            confidence = _just_below(scores[last], scores[last + 1])
            yield (
                category,
                {"confidence": confidence, "f1": float(f1[last]), "annotated": int(annotated)},
            )


def _just_below(score: np.float32, least: np.float32) -> float:
    """With few digits. Far below, it could let in objects that this run did not report."""
    rounded = ((np.ceil(round(float(score) * 10**n, 4)) - 1) / 10**n for n in range(2, 8))
    return float(next((value for value in rounded if least <= np.float32(value) < score), least))
