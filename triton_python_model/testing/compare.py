"""How two answers differ. It reads their JSON by its keys, and so serves any task."""

import heapq
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from triton_python_model.coco.dataset import plain_name
from triton_python_model.errors import describe
from triton_python_model.formats.base import TRUNCATED, Json
from triton_python_model.formats.maps import largest_gap
from triton_python_model.ops import rle
from triton_python_model.ops.boxes import box_iou
from triton_python_model.ops.nearby import Grid

MEASURES = ("score", "pixels", "mask_iou", "cosine")
LIKENESSES = ("mask_iou", "cosine")  # They are 1 where all is the same. The other measures are 0.
_BOX = "bounding_box"
_PIXEL_KEYS = {"top", "left", "width", "height", "x", "y"}
_MOST_LINES = 20
_LEAST_OVERLAP = 0.3
_MOST_CANDIDATES = 4
_UNMEASURED = 1e6  # The severity of another class or text, which is worse than any distance.


@dataclass(frozen=True)
class Tolerances:
    score: float = 0.01
    pixels: float = 1.0
    mask_iou: float = 0.9
    cosine: float = 0.9995
    confidence: float | None = None  # An object that barely reaches it may be on one side only.
    is_partial: bool = False  # One side has fewer keys, and spells its classes in its own way.
    by_position: bool = False  # Lists must be in one order, and each number stands alone.


class Difference(NamedTuple):
    measure: str  # A field of `Tolerances`, or "" for what has no measure.
    value: float
    text: str
    path: str = ""  # Of the value in the JSON.

    def severity(self, limits: Tolerances) -> float:
        """The difference as a multiple of its tolerance, so that above 1 is too much."""
        if not self.measure:
            return _UNMEASURED
        value, limit = self.value, getattr(limits, self.measure)
        if self.measure in LIKENESSES:
            value, limit = 1 - value, 1 - limit
        # `compare` forgives the last digits. A NaN is the worst.
        slack = sys.float_info.min if limits.by_position else 1e-9
        return min(_UNMEASURED, float(value) / (limit + slack))


class Pair(NamedTuple):
    """An object on both sides, or on one. With a `severity` above 1 it is out of tolerance."""

    a: Json | None
    b: Json | None
    differences: list[Difference]
    severity: float

    def __str__(self) -> str:
        item = self.a or self.b or {}
        words = [describe(item[key]) for key in ("category", "text", "name") if key in item]
        if _BOX in item:
            words.append(f"at {[round(edge) for edge in _xyxy(item[_BOX])]}")
        return ": ".join(filter(None, [" ".join(words), self.differences[0].text]))


def assert_documents_close(
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    *,
    tolerance: float = 1e-5,
    pixels: float = 0.01,
    mask_iou: float = 1.0,
) -> None:
    """Assert that two result documents, as `predict` returns them, agree. Order counts.

    Coordinates may differ by `pixels` and other numbers by `tolerance`. Masks need an IoU of at
    least `mask_iou`. For a map, `tolerance` is a share of its range.

    Raises:
        AssertionError: They differ. The message has a line for each difference.
    """
    __tracebackhide__ = True
    limits = Tolerances(tolerance, pixels, mask_iou, by_position=True)
    lines = [
        f"{found.path.lstrip('.')}: {found.text}"
        + (f" (tolerance {getattr(limits, found.measure)})" if found.measure else "")
        for found in _differences(actual, expected, "", limits)
        if found.severity(limits) > 1
    ]
    if lines:
        more = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
        heading = "the documents differ; A is the actual one, and B the expected:"
        raise AssertionError("\n  ".join([heading, *lines[:_MOST_LINES], *more]))


def pairs_of(a: Json, b: Json, limits: Tolerances) -> list[Pair]:
    """Pair the objects of two `task_outputs` entries. An answer without a list is one object."""
    lists: list[Any] = []
    for (body,) in (a.values(), b.values()):
        first = next(iter(body.values()), None)
        is_a_list = len(body.keys() - {TRUNCATED}) == 1 and _lists_objects(first)
        lists.append(first if is_a_list else [body])
    if lists[0] == lists[1]:
        return [Pair(item, item, [], 0) for item in lists[0]]
    if lists[0] == list(a.values()):
        return [_pair(lists[0][0], lists[1][0], limits)]
    return _paired(lists[0], lists[1], limits, limits.confidence)


def _lists_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(v, dict) and "x" not in v for v in value)


def _paired(
    a: list[Json], b: list[Json], limits: Tolerances, threshold: float | None
) -> list[Pair]:
    """Match objects one to one, the most similar first."""
    # A pair is at least as far apart as its boxes, so most are never compared in full.
    queue: list[tuple[float, int, int, int, Pair | None]] = [
        (_box_difference(a[i].get(_BOX), b[j].get(_BOX)).severity(limits), rank, i, j, None)
        for rank, (i, j) in enumerate(_candidates(a, b))
    ]
    heapq.heapify(queue)
    left, right, pairs = dict(enumerate(a)), dict(enumerate(b)), []
    while queue:
        _, rank, i, j, pair = heapq.heappop(queue)
        if i not in left or j not in right:
            continue
        if pair:
            del left[i], right[j]
            pairs.append(pair)
        else:
            pair = _pair(a[i], b[j], limits)
            heapq.heappush(queue, (pair.severity, rank, i, j, pair))
    for side, items in (("A", left), ("B", right)):
        for item in items.values():
            if threshold is None or not 0 <= item.get("score", -1) <= threshold + limits.score:
                score = f", with a score of {item['score']:.3g}" if "score" in item else ""
                differences = [Difference("", 0, f"only in {side}{score}")]
                one, other = (item, None) if side == "A" else (None, item)
                pairs.append(Pair(one, other, differences, _UNMEASURED + item.get("score", 1)))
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
    ours, theirs = (np.add([_xyxy(o[_BOX]) for o in s], [-1, -1, 1, 1]) for s in (a, b))
    their_names, scores = np.array(names[1]), np.array([item.get("score", 0) for item in b])
    grid = Grid(np.vstack([ours, theirs]), None)
    for i, box in enumerate(ours):
        near = np.sort(grid.after(i)) - len(a)
        overlaps = box_iou(box, theirs[near := near[near >= 0]])
        near, overlaps = (values[overlaps > _LEAST_OVERLAP] for values in (near, overlaps))
        apart = np.abs(scores[near] - a[i].get("score", 0)) + (their_names[near] != names[0][i])
        yield from ((i, j) for j in near[np.argsort(apart - overlaps)[:_MOST_CANDIDATES]])


def _pair(a: Json, b: Json, limits: Tolerances) -> Pair:
    found = sorted(_differences(a, b, "", limits), key=lambda one: -one.severity(limits))
    return Pair(a, b, found, found[0].severity(limits) if found else 0)


def _differences(a: Any, b: Any, path: str, limits: Tolerances) -> Iterator[Difference]:
    key = path.rpartition(".")[2]
    if a == b or (limits.is_partial and key == "category" and plain_name(a) == plain_name(b)):
        return
    if _is_number(a) and _is_number(b) and key != "class_id":
        measure = "pixels" if limits.by_position and key in _PIXEL_KEYS else "score"
        yield _off(measure, abs(a - b), f"its {key}", path)
    elif not limits.by_position and (as_a_whole := _by_meaning(a, b, key, limits)) is not None:
        yield from as_a_whole
    elif isinstance(a, Mapping) and isinstance(b, Mapping):
        yield from _key_differences(a, b, path, limits)
    elif limits.by_position and isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        for index, (ours, theirs) in enumerate(zip(a, b, strict=True)):
            yield from _differences(ours, theirs, f"{path}[{index}]", limits)
    else:
        yield Difference("", 0, f"its {key} is {describe(a)} in A and {describe(b)} in B", path)


def _key_differences(
    a: Mapping[str, Any], b: Mapping[str, Any], path: str, limits: Tolerances
) -> Iterator[Difference]:
    is_depth = {"png", "minimum", "maximum"} <= a.keys() & b.keys()
    for key in {**a, **b}:
        inner = f"{path}.{key}"
        if key not in a or key not in b:
            if limits.by_position or not (limits.is_partial or key == "class_id"):
                yield Difference("", 0, f"only {'A' if key in a else 'B'} has {key}", inner)
        elif key == "png":
            yield _off("score", largest_gap(a, b), "as a share of its range, the map", inner)
        elif key == "rle":
            iou = _mask_iou(a, b)
            yield Difference("mask_iou", iou, f"the masks' IoU is {iou:.3f}", inner)
        elif not (is_depth and key in ("minimum", "maximum")):  # "png" has covered those.
            yield from _differences(a[key], b[key], inner, limits)


def _by_meaning(a: Any, b: Any, key: str, limits: Tolerances) -> list[Difference] | None:
    """Compare a box, points, an unordered list of objects, or an array. Otherwise None."""
    if key == _BOX:
        return [_box_difference(a, b)]
    if key in ("corners", "keypoints") and len(a) == len(b):
        return list(_point_differences(a, b, key, limits))
    if _lists_objects(a) and _lists_objects(b):
        # A ranking ends at its last score, where two classes may swap.
        is_ranking = key == "top_k" and len(a) == len(b)
        threshold = max(a[-1]["score"], b[-1]["score"]) if is_ranking else limits.confidence
        return [
            found._replace(text=f"in {key}, {pair._replace(differences=[found])}")
            for pair in _paired(a, b, limits, threshold)
            for found in pair.differences
        ]
    if not isinstance(a, list) or np.shape(a) != np.shape(b):
        return None
    if any(np.asarray(side).dtype.kind not in "fiu" for side in (a, b)):
        return None
    if key != "vector":
        return [_apart("score", a, b, f"its {key}")]
    lengths = np.linalg.norm([a, b], axis=1)
    cosine = float(np.dot(a, b) / (lengths.prod() or math.inf))
    return [
        Difference("cosine", cosine, f"the cosine is {cosine:.5f}"),
        _apart("score", lengths.min() / lengths.max(), 1, "its relative length"),
    ]


def _box_difference(a: Json | None, b: Json | None) -> Difference:
    edges = zip(_xyxy(a), _xyxy(b), strict=True) if a and b else [(0, 0)]
    return _off("pixels", max(abs(ours - theirs) for ours, theirs in edges), "its box")


def _point_differences(
    a: Sequence[Json], b: Sequence[Json], key: str, limits: Tolerances
) -> Iterator[Difference]:
    ours, theirs = (np.array([[p["x"], p["y"], p.get("v", 0)] for p in side]) for side in (a, b))
    turns = range(4 if key == "corners" else 1)  # Any corner may come first.
    yield min(_apart("pixels", ours[:, :2], np.roll(theirs, n, 0)[:, :2], "a point") for n in turns)
    if key == "keypoints" and not limits.is_partial:  # COCO's results have 1 there.
        yield _apart("score", ours[:, 2], theirs[:, 2], "a point's confidence")


def _mask_iou(first: Mapping[str, Any], second: Mapping[str, Any]) -> float:
    masks = [first["rle"], second["rle"]]
    if _BOX in first and _BOX in second:  # Bring both into one box.
        boxes = np.array([_xyxy(item[_BOX]) for item in (first, second)])
        both = [*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)]
        masks = [rle.reframe(mask, box, both) for mask, box in zip(masks, boxes, strict=True)]
    one, other = (rle.decode(mask, (1, rle.total(mask))) for mask in masks)
    if one.shape != other.shape:
        return 0.0
    union = np.count_nonzero(one | other)
    return float(np.count_nonzero(one & other) / union) if union else 1.0


def _xyxy(box: Mapping[str, float]) -> list[float]:
    return [box["left"], box["top"], box["left"] + box["width"], box["top"] + box["height"]]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _apart(measure: str, a: Any, b: Any, what: str) -> Difference:
    return _off(measure, float(np.abs(np.subtract(a, b, dtype=np.float64)).max()), what)


def _off(measure: str, value: float, what: str, path: str = "") -> Difference:
    unit = " px" if measure == "pixels" else ""
    return Difference(measure, value, f"{what} is off by {value:.3g}{unit}", path)
