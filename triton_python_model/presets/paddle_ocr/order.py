"""The order in which a page is read: prose column by column, and all else row by row.

A box here is the left, top, right and bottom of a line, on the page as it is when set upright.
"""

import unicodedata
from collections.abc import Sequence

import numpy as np

from triton_python_model.ops.quads import nearby_pairs, upright_hulls
from triton_python_model.presets.kit import Array

_PROSE_LINE = 12  # The fewest characters of a full line of prose.
_FULL = 0.7  # The least width of one, against the next.
_LEVEL, _BLANK = 0.2, 1.8  # Between the middles of two lines, in heights.


def reading_order(corners: Array, texts: Sequence[str]) -> Array:
    if not len(corners):
        return np.empty(0, np.intp)
    along = _page_direction(corners[:, 1] - corners[:, 0])
    boxes = upright_hulls(corners @ np.array([along, [-along[1], along[0]]]).T)
    heights = np.linalg.norm(corners[:, 3] - corners[:, 0], axis=1)
    leads = np.array([_lead_from_right(text) for text in texts])
    wraps = _wraps(boxes, heights, texts)
    order, blocks = [], [np.arange(len(corners))]
    while blocks:
        lines = blocks.pop()
        way = leads[lines].sum() or leads.sum()
        places = _round_a_gutter(boxes[lines], heights[lines], wraps[lines])
        if places.any():
            sequence = (3, 1, 2, 0) if way > 0 else (3, 2, 1, 0)
            blocks += [lines[places == place] for place in sequence if place in places]
        else:
            order += list(lines[_by_rows(boxes[lines], heights[lines], leads[lines], way)])
    return np.array(order)


def _wraps(boxes: Array, heights: Array, texts: Sequence[str]) -> Array:
    """For each line, whether a sentence runs into it from above, and whether one runs out of it."""
    widths, depths = boxes[:, 2] - boxes[:, 0], boxes[:, 1::2].mean(axis=1)
    is_words = np.array([_is_words(text) for text in texts])
    is_within = np.array([not text[0].isupper() for text in texts])
    wraps = np.zeros((len(boxes), 2), bool)
    for ones, others in nearby_pairs(boxes + heights[:, None] * [0.5, -0.5, -0.5, 0.5]):
        upper, lower = np.where(depths[ones] < depths[others], (ones, others), (others, ones))
        runs_on = is_words[upper] & is_within[lower] & (widths[upper] > _FULL * widths[lower])
        wraps[lower[runs_on], 0] = wraps[upper[runs_on], 1] = True
    return wraps


def _is_words(text: str) -> bool:
    has_gaps = " " in text or not text.isascii()  # Some scripts have no spaces.
    return has_gaps and sum(map(str.isalpha, text)) >= max(_PROSE_LINE, 0.6 * len(text))


def _round_a_gutter(boxes: Array, heights: Array, wraps: Array) -> Array:
    """Return each line's position around the longest gutter between columns: 0 above, 1 left, 2
    right and 3 below. Without a gutter, all are 0.
    """
    unit, tables = np.median(heights), list[Array]()
    left, right = (boxes[:, 0] + heights / 4) / unit, (boxes[:, 2] - heights / 4) / unit
    depths, is_prose = boxes[:, 1::2].mean(axis=1) / unit, wraps.any(axis=1)
    edges = np.unique(np.round(2 * np.r_[left[is_prose] - 0.5, right[is_prose] + 0.5])) / 2
    gaps = [_beside(left >= x, right <= x, depths, is_prose) for x in edges]
    for band, sides in sorted(gaps, key=lambda gap: -is_prose[gap[0]].sum()):
        # A few rows of a table may pass for prose by chance.
        if not len(band) or any((table[band] == 1 + sides).all() for table in tables):
            continue
        places = np.where(depths < depths[band[0]], 0, 3)
        places[band] = 1 + sides
        if _are_columns(sides, (right - left)[band], depths[band], wraps[band]):
            return places
        tables.append(places)
    return np.zeros(len(boxes), int)


def _beside(is_right: Array, is_left: Array, depths: Array, is_prose: Array) -> tuple[Array, Array]:
    """The lines along the stretch of a gap with the most prose, from the top, and their sides."""
    stretches = np.searchsorted(np.sort(depths[~(is_left | is_right)]), depths)
    left, right, prose = (np.bincount(stretches, mask) for mask in (is_left, is_right, is_prose))
    best = (prose * (np.minimum(left, right) > 1)).argmax()
    band = np.flatnonzero((stretches == best) & (is_left | is_right))
    band = band[np.argsort(depths[band])]
    # A blank above or below the prose parts it from a header or a footer.
    runs = np.cumsum(np.diff(depths[band], prepend=0) > _BLANK)
    own = runs[is_prose[band]]
    band = band[(runs >= own.min(initial=len(depths) + 1)) & (runs <= own.max(initial=0))]
    return band, is_right[band]


def _are_columns(sides: Array, widths: Array, depths: Array, wraps: Array) -> bool:
    """Whether two sides are columns of prose. A table's cells, in contrast, start level."""

    def is_prose(side: Array) -> bool:
        full, share = widths[side & wraps[:, 1]], widths[side & wraps.any(axis=1)].sum()
        is_filled = np.median(full) > 0.8 * np.quantile(full, 0.9)
        return bool(is_filled and share > 0.4 * widths[side].sum())

    def level(lines: Array) -> int:
        return int(((np.diff(depths[lines]) < _LEVEL) & np.diff(sides[lines])).sum())

    prose = [side for side in (sides, ~sides) if wraps[side, 1].any() and is_prose(side)]
    begins = ~wraps[:, 0] & (depths > depths[0] + 0.5)
    if len(prose) == 1:  # A menu or a figure beside prose has rows of its own, and more of them.
        rows = np.count_nonzero(np.diff(depths[~prose[0]]) > 0.5)
        return rows > 2 * max(1, begins[prose[0]].sum()) and level(np.ones_like(sides)) < 0.7 * rows
    return bool(prose) and level(begins) <= max(1, 0.7 * begins.sum() / 2)


def _by_rows(boxes: Array, heights: Array, leads: Array, way: int) -> Array:
    depths = boxes[:, 1::2].mean(axis=1)
    row_depths = np.empty(len(boxes))  # For each line, the depth of its row's first.
    first = None
    for line in np.argsort(depths):
        if first is None or depths[line] - depths[first] > min(heights[[line, first]]) / 2:
            first = line
        row_depths[line] = depths[first]
    # A row runs the way that most of its letters do. One of only numbers follows its block.
    rows = np.unique(row_depths, return_inverse=True)[1]
    row_leads = np.bincount(rows, leads)
    from_right = np.where(row_leads == 0, way, row_leads)[rows] > 0
    order: Array = np.lexsort((np.where(from_right, -1, 1) * boxes[:, ::2].mean(axis=1), rows))
    return order


def _lead_from_right(text: str) -> int:
    kinds = [unicodedata.bidirectional(character) for character in text]
    return kinds.count("R") + kinds.count("AL") - kinds.count("L")


def _page_direction(runs: Array) -> Array:
    """Return the page's reading direction as a unit vector, from the vector of each line."""
    lengths = np.linalg.norm(runs, axis=1)
    angles = np.arctan2(runs[:, 1], runs[:, 0])
    mean = np.arctan2(*runs.sum(axis=0)[::-1])
    deviations = np.abs((angles - mean + np.pi) % (2 * np.pi) - np.pi)

    def most_are_within(degrees: float) -> bool:
        return bool(lengths[deviations < np.radians(degrees)].sum() > 0.75 * lengths.sum())

    if not most_are_within(3):  # Signs at various slants are ordered by the picture's axes.
        mean = np.round(mean / (np.pi / 2)) * np.pi / 2 if most_are_within(45) else 0
    return np.array([np.cos(mean), np.sin(mean)])
