"""What a whole comparison found."""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

from triton_python_model._tools.compare.sides import Side, name_of
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import Json
from triton_python_model.testing.compare import LIKENESSES, Pair, Tolerances, pairs_of

_WORST_IMAGES, _WORST_OBJECTS = 10, 3


class Differing(NamedTuple):
    severity: float
    name: str
    reasons: list[str]
    a: Json | None
    b: Json | None


class Tally:
    def __init__(self, a: Side, b: Side, limits: Tolerances) -> None:
        self._limits = limits
        self.images = dict.fromkeys(("all", "differ", "only_a", "only_b"), 0)
        self.objects = dict(self.images)
        self.largest: dict[str, float] = {}
        self.worst = heapq.nlargest(_WORST_IMAGES, self._differing(a, b), key=lambda d: d.severity)
        if not self.images["all"]:
            raise InvalidInputError("neither side has an answer, so nothing was compared")

    def to_json(self, failures: int) -> Json:
        worst = [
            {key: line[key] for key in ("source", "frame") if key in line} | {"reasons": d.reasons}
            for d in self.worst
            for line in [d.a or d.b or {}]
        ]
        counts = {"images": self.images, "objects": self.objects}
        return {
            "agree": not (self.worst or failures),
            "failures": failures,
            **counts,
            "largest": self.largest,
            "worst": worst,
        }

    def to_text(self, failures: int) -> str:
        lines = [
            f"{kind}: {n['differ']} of {n['all']} differ"
            + "".join(
                f"; {n[f'only_{s.lower()}']} only in {s}" for s in "AB" if n[f"only_{s.lower()}"]
            )
            for kind, n in (("Images", self.images), ("Objects", self.objects))
        ]
        if self.largest:
            measures = (
                f"{m} {v:.5g} (tolerance {getattr(self._limits, m)})"
                for m, v in self.largest.items()
            )
            lines.append(f"At worst: {', '.join(measures)}")
        for differing in self.worst:
            lines += [differing.name, *(f"  {reason}" for reason in differing.reasons)]
        verdict = f"Requests that failed: {failures}." if failures else "They agree."
        return "\n".join([*lines, "They differ." if self.worst else verdict])

    def _differing(self, first: Side, second: Side) -> Iterator[Differing]:
        for a, b in _matched(first, second):
            if a and b:
                wrong = [pair for pair in self._pairs(a, b) if pair.severity > 1]
                wrong.sort(key=lambda pair: -pair.severity)
                severity = wrong[0].severity if wrong else 0
                reasons = [str(pair) for pair in wrong[:_WORST_OBJECTS]]
            else:
                severity, reasons = math.inf, [f"only in {'A' if a else 'B'}"]
            _count(self.images, a, b, severity)
            if severity:
                yield Differing(severity, name_of(a or b or {}), reasons, a, b)

    def _pairs(self, a: Json, b: Json) -> list[Pair]:
        if a["task"] != b["task"] and not self._limits.is_coco:
            raise InvalidInputError(f"for {name_of(a)}, A has {a['task']} and B has {b['task']}")
        try:
            pairs = pairs_of(a["task_outputs"][0], b["task_outputs"][0], self._limits)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InvalidInputError(
                f"an answer for {name_of(a)} is broken: it lacks a key, or has no number where one "
                f"belongs ({type(error).__name__}: {error})"
            ) from error
        for pair in pairs:
            _count(self.objects, pair.a, pair.b, pair.severity)
            for measure, value, *_ in pair.differences:
                if measure and math.isfinite(value):
                    worse = min if measure in LIKENESSES else max
                    self.largest[measure] = worse(self.largest.get(measure, value), value)
        return pairs


def _matched(first: Side, second: Side) -> Iterator[tuple[Json | None, Json | None]]:
    yield from ((line, second.pop(line)) for line in first)
    yield from ((None, line) for line in second)


def _count(counts: dict[str, int], a: Json | None, b: Json | None, severity: float) -> None:
    counts["all"] += 1
    counts["differ"] += severity > 1
    counts["only_a"] += b is None
    counts["only_b"] += a is None
