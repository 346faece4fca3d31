"""Comparing two TASK_* documents."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from triton_python_model.errors import describe
from triton_python_model.formats.maps import largest_gap
from triton_python_model.ops import rle

_PIXEL_KEYS = {"top", "left", "width", "height", "x", "y"}
_MOST_LINES = 20


def assert_documents_close(
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    *,
    tolerance: float = 1e-5,
    pixels: float = 0.01,
    mask_iou: float = 1.0,
) -> None:
    """Fail, with a line for each difference, unless the documents agree. Order counts.

    Coordinates may differ by `pixels` and other numbers by `tolerance`. Masks need `mask_iou`.
    For a map, `tolerance` is a share of its range.
    """
    __tracebackhide__ = True
    found = list(_Comparison(tolerance, pixels, mask_iou).differences(actual, expected, ""))
    if found:
        more = [f"and {len(found) - _MOST_LINES} more"] if len(found) > _MOST_LINES else []
        raise AssertionError("\n  ".join(["the documents differ:", *found[:_MOST_LINES], *more]))


@dataclass(frozen=True)
class _Comparison:
    tolerance: float
    pixels: float
    mask_iou: float

    def differences(self, actual: Any, expected: Any, path: str) -> Iterator[str]:
        if isinstance(actual, Mapping) and isinstance(expected, Mapping):
            yield from self._in_dicts(actual, expected, path)
        elif isinstance(actual, list) and isinstance(expected, list):
            if len(actual) != len(expected):
                yield f"{path}: {_summary(actual)}, expected {_summary(expected)}"
            else:
                for index, pair in enumerate(zip(actual, expected, strict=True)):
                    yield from self.differences(pair[0], pair[1], f"{path}[{index}]")
        elif isinstance(actual, int | float) and isinstance(expected, int | float):
            limit = self.pixels if path.rpartition(".")[2] in _PIXEL_KEYS else self.tolerance
            if not abs(actual - expected) <= limit:
                yield f"{path}: {actual}, expected {expected} ± {limit}"
        elif actual != expected:
            yield f"{path}: {describe(actual)}, expected {describe(expected)}"

    def _in_dicts(
        self, actual: Mapping[str, Any], expected: Mapping[str, Any], path: str
    ) -> Iterator[str]:
        for key in {**expected, **actual}:
            where = f"{path}.{key}".lstrip(".")
            if key not in actual or key not in expected:
                yield f"{where}: {'missing' if key in expected else 'not expected'}"
            elif key == "png":
                if (gap := largest_gap(actual, expected)) > self.tolerance:
                    yield f"{where}: off by {gap:.3g} of its range, expected ± {self.tolerance}"
            elif key != "rle":
                yield from self.differences(actual[key], expected[key], where)
            elif (overlap := mask_iou(actual, expected)) < self.mask_iou:
                yield f"{where}: the masks' IoU is {overlap:.4f}, expected at least {self.mask_iou}"


def _summary(items: list[Any]) -> str:
    names = [item["category"] for item in items if isinstance(item, dict) and "category" in item]
    return f"{len(items)} items" + (f" {names[:10]}" if names else "")


def mask_iou(first: Mapping[str, Any], second: Mapping[str, Any]) -> float:
    masks = [first["rle"], second["rle"]]
    if "bounding_box" in first and "bounding_box" in second:  # Bring both into one box.
        boxes = np.array([xyxy_of(item["bounding_box"]) for item in (first, second)])
        both = [*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)]
        masks = [rle.reframe(mask, box, both) for mask, box in zip(masks, boxes, strict=True)]
    one, other = (rle.decode(mask, (1, rle.total(mask))) for mask in masks)
    if one.shape != other.shape:
        return 0.0
    union = np.count_nonzero(one | other)
    return float(np.count_nonzero(one & other) / union) if union else 1.0


def xyxy_of(box: Mapping[str, float]) -> list[float]:
    return [box["left"], box["top"], box["left"] + box["width"], box["top"] + box["height"]]
