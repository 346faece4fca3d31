"""How far one image's two answers lie apart. It reads their JSON, and so serves any task."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from triton_python_model.coco.dataset import plain_name
from triton_python_model.errors import describe
from triton_python_model.formats.base import Json
from triton_python_model.formats.maps import largest_gap
from triton_python_model.ops.boxes import box_iou
from triton_python_model.testing.compare import mask_iou, xyxy_of

LIKENESSES = ("mask_iou", "cosine")  # They are 1 where all is the same. The other measures are 0.
_BOX = "bounding_box"
_LEAST_OVERLAP = 0.3
_MOST_CANDIDATES = 4
_UNMEASURED = 1e6  # The severity of another class or text, which is worse than any distance.


@dataclass(frozen=True)
class Bar:
    score: float = 0.01
    pixels: float = 1.0
    mask_iou: float = 0.9
    cosine: float = 0.9995
    confidence: float | None = None  # An object that barely reaches it may be on one side only.
    is_coco: bool = False  # One side has fewer keys, and spells its classes in its own way.


class Gap(NamedTuple):
    measure: str  # A field of `Bar`, or "" for what has no measure.
    value: float
    text: str


class Pair(NamedTuple):
    """An object on both sides, or on one. With a `severity` above 1 it misses the bar."""

    a: Json | None
    b: Json | None
    gaps: list[Gap]
    severity: float

    def __str__(self) -> str:
        item = self.a or self.b or {}
        words = [describe(item[key]) for key in ("category", "text", "name") if key in item]
        if _BOX in item:
            words.append(f"at {[round(edge) for edge in xyxy_of(item[_BOX])]}")
        return ": ".join(filter(None, [" ".join(words), self.gaps[0].text]))


def pairs_of(a: Json, b: Json, bar: Bar) -> list[Pair]:
    """For two entries of `task_outputs`. An answer that lists no objects counts as one."""
    lists: list[Any] = []
    for (body,) in (a.values(), b.values()):
        first = next(iter(body.values()), None)
        lists.append(first if len(body) == 1 and _lists_objects(first) else [body])
    if lists[0] == lists[1]:
        return [Pair(item, item, [], 0) for item in lists[0]]
    if lists[0] == list(a.values()):
        return [_pair(lists[0][0], lists[1][0], bar)]
    return _paired(lists[0], lists[1], bar, bar.confidence)


def _lists_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(v, dict) and "x" not in v for v in value)


def _paired(a: list[Json], b: list[Json], bar: Bar, threshold: float | None) -> list[Pair]:
    """One to one, the most alike first."""
    tried = {(i, j): _pair(a[i], b[j], bar) for i, j in _candidates(a, b)}
    left, right, pairs = dict(enumerate(a)), dict(enumerate(b)), []
    for (i, j), pair in sorted(tried.items(), key=lambda item: item[1].severity):
        if i in left and j in right:
            del left[i], right[j]
            pairs.append(pair)
    for side, items in (("A", left), ("B", right)):
        for item in items.values():
            if threshold is None or not 0 <= item.get("score", -1) <= threshold + bar.score:
                score = f", with a score of {item['score']:.3g}" if "score" in item else ""
                gaps = [Gap("", 0, f"only in {side}{score}")]
                one, other = (item, None) if side == "A" else (None, item)
                pairs.append(Pair(one, other, gaps, _UNMEASURED + item.get("score", 1)))
    return pairs


def _candidates(a: list[Json], b: list[Json]) -> Iterator[tuple[int, int]]:
    """The objects that may be the same one: by overlap or, without boxes, by name."""
    names = [[plain_name(o.get("category", o.get("name"))) for o in side] for side in (a, b)]
    if not (a and b and all(_BOX in item for item in (*a, *b))):
        places: dict[str, list[int]] = {}
        for j, name in enumerate(names[1]):
            places.setdefault(name, []).append(j)
        yield from ((i, j) for i, name in enumerate(names[0]) for j in places.get(name, ()))
        return
    # With a pixel more on each side, even a box of no width overlaps its partner.
    ours, theirs = (np.add([xyxy_of(o[_BOX]) for o in s], [-1, -1, 1, 1]) for s in (a, b))
    their_names, scores = np.array(names[1]), np.array([item.get("score", 0) for item in b])
    for i, box in enumerate(ours):
        overlaps = box_iou(box, theirs)
        near = np.flatnonzero(overlaps > _LEAST_OVERLAP)
        apart = np.abs(scores[near] - a[i].get("score", 0)) + (their_names[near] != names[0][i])
        yield from ((i, j) for j in near[np.argsort(apart - overlaps[near])[:_MOST_CANDIDATES]])


def _pair(a: Json, b: Json, bar: Bar) -> Pair:
    def severity(gap: Gap) -> float:
        if not gap.measure:
            return _UNMEASURED
        value, limit = gap.value, getattr(bar, gap.measure)
        if gap.measure in LIKENESSES:
            value, limit = 1 - value, 1 - limit
        return float(min(_UNMEASURED, value / (limit + 1e-9)))  # A NaN is the worst.

    gaps = sorted(_gaps(a, b, "", bar), key=severity, reverse=True)
    return Pair(a, b, gaps, severity(gaps[0]) if gaps else 0)


def _gaps(a: Any, b: Any, key: str, bar: Bar) -> Iterator[Gap]:
    if a == b or (bar.is_coco and key == "category" and plain_name(a) == plain_name(b)):
        return
    if key == _BOX:
        edges = zip(xyxy_of(a), xyxy_of(b), strict=True)
        yield _off("pixels", max(abs(ours - theirs) for ours, theirs in edges), "its box")
    elif isinstance(a, float) and isinstance(b, float):  # The commonest, so it does without NumPy.
        yield _off("score", abs(a - b), f"its {key}")
    elif key in ("corners", "keypoints") and len(a) == len(b):
        yield from _point_gaps(a, b, key, bar)
    elif isinstance(a, dict) and isinstance(b, dict):
        for name in a | b:
            if (
                name in ("minimum", "maximum")
                and {"png", "minimum", "maximum"} <= a.keys() & b.keys()
            ):
                continue  # The map's own gap takes them in.
            if name not in a or name not in b:
                if not bar.is_coco and name != "class_id":
                    yield Gap("", 0, f"only {'A' if name in a else 'B'} has {name}")
            elif name == "png":
                yield _off("score", largest_gap(a, b), "as a share of its range, the map")
            elif name == "rle":
                yield Gap("mask_iou", (iou := mask_iou(a, b)), f"the masks' IoU is {iou:.3f}")
            else:
                yield from _gaps(a[name], b[name], name, bar)
    elif _lists_objects(a) and _lists_objects(b):
        # A ranking ends at its last score, where two classes may swap.
        is_ranking = key == "top_k" and len(a) == len(b)
        threshold = max(a[-1]["score"], b[-1]["score"]) if is_ranking else bar.confidence
        for pair in _paired(a, b, bar, threshold):
            yield from (
                gap._replace(text=f"in {key}, {pair._replace(gaps=[gap])}") for gap in pair.gaps
            )
    elif key == "class_id" or np.shape(a) != np.shape(b) or not _are_numbers(a, b):
        yield Gap("", 0, f"its {key} is {describe(a)} in A and {describe(b)} in B")
    elif key == "vector":
        lengths = np.linalg.norm([a, b], axis=1)
        cosine = float(np.dot(a, b) / (lengths.prod() or math.inf))
        yield Gap("cosine", cosine, f"the cosine is {cosine:.5f}")
        yield _apart("score", lengths.min() / lengths.max(), 1, "its relative length")
    else:
        yield _apart("score", a, b, f"its {key}")


def _point_gaps(a: Sequence[Json], b: Sequence[Json], key: str, bar: Bar) -> Iterator[Gap]:
    ours, theirs = (np.array([[p["x"], p["y"], p.get("v", 0)] for p in side]) for side in (a, b))
    turns = range(4 if key == "corners" else 1)  # Any corner may come first.
    yield min(_apart("pixels", ours[:, :2], np.roll(theirs, n, 0)[:, :2], "a point") for n in turns)
    if key == "keypoints" and not bar.is_coco:  # COCO's results have 1 there.
        yield _apart("score", ours[:, 2], theirs[:, 2], "a point's confidence")


def _are_numbers(*values: Any) -> bool:
    return all(np.asarray(value).dtype.kind in "fiu" for value in values)


def _apart(measure: str, a: Any, b: Any, what: str) -> Gap:
    return _off(measure, float(np.abs(np.subtract(a, b, dtype=np.float64)).max()), what)


def _off(measure: str, value: float, what: str) -> Gap:
    return Gap(measure, value, f"{what} is off by {value:.3g}{' px' * (measure == 'pixels')}")
