"""Detecting text in tiles, when a page is too large for the detector at once.

The tiles' maps are joined before any line is traced, so a line across a seam is found once.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from triton_python_model.ops.quads import upright_hulls
from triton_python_model.presets.kit import Array
from triton_python_model.presets.paddle_ocr import regions, turns

Part = tuple[slice, slice]

_SIDE, _RIM = 960, 32  # A part's own pixels, and those of its neighbours that it also sees.
_EDGE = 140  # A gradient that a camera's noise does not reach.
_SPECK, _LEGIBLE = 6, 12  # In pixels: a mark too small to read, and one that the detector sees.
_LETTER = 0.3  # A line's largest letter is at least this fraction of its thickness.


def closer_scales(first: float) -> list[float]:
    """Return scales from `first` to full size, in steps that miss no size of text."""
    return list(np.geomspace(first, 1, 1 + math.ceil(-math.log(first, 4)))) if first < 0.8 else []


def meeting(page: Array, lines: Array) -> list[Part]:
    xyxy = upright_hulls(lines)
    return [
        (y, x)
        for y, x in _parts_of(page)
        if ((xyxy[:, :2] < (x.stop, y.stop)) & (xyxy[:, 2:] > (x.start, y.start))).all(1).any()
    ]


def with_stray_marks(page: Array, lines: Array, shrunk: float) -> list[Part]:
    """Return the tiles that may hold letters too small for a pass at the scale `shrunk`.

    The detector shows no trace of those, or takes a paragraph of them for one line. So a mark
    counts unless it lies in one of the `lines`, among letters that suit that line's thickness.
    """
    cv2, parts, marks = regions.opencv(), _parts_of(page), []
    owners = np.zeros([math.ceil(side * shrunk) + 1 for side in page.shape[:2]], np.uint16)
    for number, quad in enumerate(lines * shrunk, 1):
        cv2.fillConvexPoly(owners, quad.astype(np.int32), number)
    largest = np.zeros(len(lines) + 1)
    for y, x in parts:
        edges = cv2.Canny(cv2.cvtColor(page[y, x], cv2.COLOR_RGB2GRAY), _EDGE / 2, _EDGE)
        boxes = cv2.connectedComponentsWithStats(edges)[2][1:] if edges.any() else np.empty((0, 4))
        centres = boxes[:, :2] + boxes[:, 2:4] / 2 + (x.start, y.start)
        column, row = (centres * shrunk).astype(int).T
        owner, (short, long) = owners[row, column], np.sort(boxes[:, 2:4]).T
        np.maximum.at(largest, owner, short)
        marks.append(owner[(long > _SPECK) & (long < 4 * short) & (short * shrunk < _LEGIBLE)])
    is_read = np.append(False, largest[1:] > _LETTER * turns.thickness_of(lines))
    return [part for part, owner in zip(parts, marks, strict=True) if not is_read[owner].all()]


def _parts_of(page: Array) -> list[Part]:
    rows, columns = (
        [slice(max(start - _RIM, 0), start + _SIDE + _RIM) for start in range(0, length, _SIDE)]
        for length in page.shape[:2]
    )
    return list(product(rows, columns))


def joined_map(page: Array, parts: Sequence[Part], map_of: Callable[[Array], Array]) -> Array:
    """The detector's map of the page, from 0 to 255. It is 0 outside the `parts`."""
    text_map = np.zeros(page.shape[:2], np.uint8)
    for y, x in sorted(parts):  # Each overwrites half of what it shares with those before it.
        own = np.s_[_RIM * (y.start > 0) :, _RIM * (x.start > 0) :]
        text_map[y, x][own] = 255 * map_of(page[y, x])[own]
    return text_map
