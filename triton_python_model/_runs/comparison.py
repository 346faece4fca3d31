"""`triton-model compare`: whether two sets of answers are the same."""

import argparse
import heapq
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from triton_python_model._runs import is_clip, plain_answers
from triton_python_model._runs.answers import Answers, read_sides
from triton_python_model._runs.outcomes import name_of
from triton_python_model._runs.pages import read_pages
from triton_python_model._runs.pictures import opaque_picture, picture_paths, save_picture
from triton_python_model._runs.terminal import report
from triton_python_model._text import printable
from triton_python_model.errors import InvalidInputError, TritonModelError
from triton_python_model.formats.base import Json
from triton_python_model.testing.compare import LIKENESSES, MEASURES, Pair, Tolerances, pairs_of

_WORST_IMAGES, _WORST_OBJECTS = 10, 3


class Differing(NamedTuple):
    severity: float
    line: Json  # Whichever of `a` and `b` exists.
    reasons: list[str]
    a: Json | None
    b: Json | None


class Comparison:
    def __init__(self, a: Answers, b: Answers, limits: Tolerances) -> None:
        self._limits = limits
        self.images = dict.fromkeys(("all", "differ", "only_a", "only_b"), 0)
        self.objects = dict(self.images)
        self.largest: dict[str, float] = {}
        self.worst = heapq.nlargest(_WORST_IMAGES, self._differing(a, b), key=lambda d: d.severity)
        if not self.images["all"]:
            raise InvalidInputError("neither side has an answer, so nothing was compared")

    def to_json(self, failures: int) -> Json:
        worst = [
            {key: d.line[key] for key in ("source", "frame") if key in d.line}
            | {"reasons": d.reasons}
            for d in self.worst
        ]
        verdict = {"agree": not (self.worst or failures), "failures": failures}
        counts = {"images": self.images, "objects": self.objects}
        return {**verdict, **counts, "largest": self.largest, "worst": worst}

    def to_text(self, failures: int) -> str:
        lines = []
        for kind, n in (("Images", self.images), ("Objects", self.objects)):
            alone = {"A": n["only_a"], "B": n["only_b"]}
            more = "".join(f"; {count} only in {side}" for side, count in alone.items() if count)
            lines.append(f"{kind}: {n['differ']} of {n['all']} differ{more}")
        if self.largest:
            measures = (
                f"{m} {v:.5g} (tolerance {getattr(self._limits, m)})"
                for m, v in self.largest.items()
            )
            lines.append(f"At worst: {', '.join(measures)}")
        for differing in self.worst:
            lines += [name_of(differing.line), *(f"  {reason}" for reason in differing.reasons)]
        verdict = f"Requests that failed: {failures}." if failures else "They agree."
        return "\n".join([*lines, "They differ." if self.worst else verdict])

    def _differing(self, first: Answers, second: Answers) -> Iterator[Differing]:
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
                yield Differing(severity, a or b or {}, reasons, a, b)

    def _pairs(self, a: Json, b: Json) -> list[Pair]:
        limits, is_plain = self._limits, plain_answers.PLAIN in (a["task"], b["task"])
        if a["task"] != b["task"] and not (limits.is_partial or is_plain):
            raise InvalidInputError(f"for {name_of(a)}, A has {a['task']} and B has {b['task']}")
        entries = a["task_outputs"][0], b["task_outputs"][0]
        try:
            if is_plain:
                entries, limits = plain_answers.alike(a, b), replace(limits, is_partial=True)
            pairs = pairs_of(*entries, limits)
        except InvalidInputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InvalidInputError(
                f"an answer for {name_of(a)} is broken: it lacks a key, or has no number where "
                f"one belongs ({type(error).__name__}: {error})"
            ) from error
        for pair in pairs:
            _count(self.objects, pair.a, pair.b, pair.severity)
            for measure, value, *_ in pair.differences:
                if measure and math.isfinite(value):
                    worse = min if measure in LIKENESSES else max
                    self.largest[measure] = worse(self.largest.get(measure, value), value)
        return pairs


def _matched(first: Answers, second: Answers) -> Iterator[tuple[Json | None, Json | None]]:
    yield from ((line, second.pop(line)) for line in first)
    yield from ((None, line) for line in second)


def _count(counts: dict[str, int], a: Json | None, b: Json | None, severity: float) -> None:
    counts["all"] += 1
    counts["differ"] += severity > 1
    counts["only_a"] += b is None
    counts["only_b"] += a is None


def compare_sides(arguments: argparse.Namespace) -> int:
    with closing(Answers(arguments.a)) as a, closing(Answers(arguments.b)) as b:
        failures, has_coco = read_sides(a, b, arguments)
        limits = {name: getattr(arguments, name) for name in (*MEASURES, "confidence")}
        if limits["confidence"] is None and (sent := dict(arguments.parameter).get("confidence")):
            with suppress(ValueError):  # A model that takes it has refused it by now.
                limits["confidence"] = float(sent)
        found = Comparison(a, b, Tolerances(**limits, is_partial=has_coco))
    print(json.dumps(found.to_json(failures)) if arguments.json else found.to_text(failures))
    if arguments.draw:
        _draw(found.worst, arguments.draw)
    return int(bool(found.worst or failures))


def _draw(worst: Iterable[Differing], folder: Path) -> None:
    """Save each differing image with A's answer on the left and B's on the right."""
    for rank, differing in enumerate(worst, 1):
        source, frame = differing.line["source"], differing.line.get("frame")
        name = f"{rank:02}_{Path(source).stem}{'' if frame is None else f'_{frame}'}.jpg"
        try:
            image: Any = source
            if frame is not None and not is_clip(source):
                image = next(read_pages(source, skip=range(frame))).read()
            elif frame is not None:
                from triton_python_model.video import read_frames

                image = next(read_frames(source, skip=range(frame))).image
            sides = (side and plain_answers.drawable(side) for side in (differing.a, differing.b))
            left, right = (opaque_picture(image, side) for side in sides)
        except (TritonModelError, OSError, ValueError, StopIteration) as error:
            report(f"warning: cannot draw {name_of(differing.line)}: {printable(error)}")
            continue
        both = Image.new("RGB", (2 * left.width + 8, left.height), "white")
        both.paste(left)
        both.paste(right, (left.width + 8, 0))
        save_picture(both, picture_paths({source: name}, folder)[source])
