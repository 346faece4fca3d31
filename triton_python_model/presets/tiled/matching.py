"""Matching the *sightings* of an object: its detections in different tiles.

A tile that cuts an object sees only a piece, whose box overlaps the whole one's very little. So two
sightings are compared only within the region that both of their tiles show.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import Objects
from triton_python_model.formats.fields import Box, ClassId, Corners, Label, Mask, Score
from triton_python_model.ops import quads, rle
from triton_python_model.presets.kit import Array, Size

MAX_PAIRS = 1_000_000
_AT_ONCE = 50_000  # Pairs, which bounds the memory.
# The IoU, within the shared region, from which two sightings are one.
_SAME_OBJECT = 0.5
# The share of a cut piece that must lie within another sighting, to be a piece of it.
_CONTAINED = 0.9
# Of a tile's side: a box that ends this near to the tile's edge may be cut by it.
_NEAR_EDGE = 0.01

# A region that two tiles show, the axes along which it is broad, and pairs of rows to compare.
_Comparison = tuple[Array, tuple[int, ...], Array, Array]
# A match's certainty and its two rows. Then, for each row, the fraction of the other that it fills
# if it is a cut mask inside the other, or else 0.
_Match = tuple[float, int, int, float, float]
# For pairs of objects, how much of a region the one covers, the other, and both at once.
_Areas = tuple[Array, Array, Array]


class Sightings:
    """The objects of all tiles as one result, `found`, and for each its tile."""

    def __init__(
        self, results: Sequence[Objects], tiles: Array, image_size: Size, agnostic: bool = False
    ) -> None:
        self.found = type(results[0]).concatenate(results)
        self._boxes, self._scores = self.found.values_of(Box), self.found.values_of(Score)
        self._tiles = tiles
        counts = [len(result) for result in results]
        self._first_rows = np.cumsum([0, *counts])
        self._tile_of = np.repeat(np.arange(len(tiles)), counts)
        self._slack = max(2.0, _NEAR_EDGE * (tiles[0, 2:] - tiles[0, :2]).max())
        known = [] if agnostic else [self.found.values_of(ClassId), self.found.values_of(Label)]
        classes = next((values for values in known if values is not None), np.zeros(sum(counts)))
        self._classes = np.unique(classes.astype(str), return_inverse=True)[1]

        # For each side of each box: whether it lies at an edge of its tile within the image.
        own_tiles = tiles[self._tile_of]
        is_seam = own_tiles != [0, 0, image_size[1], image_size[0]]
        self._at_seam = is_seam & (_margins(self._boxes, own_tiles) <= self._slack)

    def groups(self, max_pairs: int) -> list[list[int]]:
        """The rows of each object, best first."""
        compared = self._comparisons(max_pairs)
        matches = sorted((m for each in compared for m in self._matches(*each)), reverse=True)
        group_of, tile_of = {row: [row] for row in range(len(self.found))}, self._tile_of.tolist()

        def unite(one: list[int], other: list[int]) -> None:
            one.extend(other)
            group_of.update(dict.fromkeys(other, one))

        for _, first, second, _, _ in matches:
            one, other = group_of[first], group_of[second]
            # Within a tile, the model has decided what is one object.
            if {tile_of[row] for row in one}.isdisjoint(tile_of[row] for row in other):
                unite(one, other)
        # But it cannot know that two pieces meet beyond its tile, as the arms of a U do.
        is_cut = self._at_seam.any(axis=1).tolist()
        for host, piece in _sibling_pieces(matches, tile_of):
            one, other = group_of[host], group_of[piece]
            if one is not other and all(is_cut[row] for row in other):
                unite(one, other)
        groups = [group for row, group in group_of.items() if row == group[0]]
        return [sorted(group, key=lambda row: -self._scores[row]) for group in groups]

    def extent(self, group: list[int]) -> Array:
        """The box round all of a group's boxes."""
        boxes = self._boxes[group]
        return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])

    def whole_among(self, group: list[int]) -> int | None:
        """The group's best sighting that no seam cuts, if it has one."""
        extent = self.extent(group)
        for row in group:
            # A network may end a cut object short of the edge. Another tile then shows more.
            beyond = _margins(self._tiles[self._tile_of[row]], extent)
            if not self._at_seam[row].any() and beyond.max() <= self._slack:
                return row
        return None

    def _comparisons(self, max_pairs: int) -> list[_Comparison]:
        """List all comparisons before making any, so that exceeding `max_pairs` fails early."""
        comparisons: list[_Comparison] = []
        count = 0
        for region, tile, other in self._shared_regions():
            axes = tuple(np.flatnonzero(region[2:] - region[:2] > 2 * self._slack).tolist())
            if not axes:  # Tiles that meet at a point show nothing in common.
                continue
            chunks = []
            for chunk in self._pairs_in(region, axes, tile, other):
                chunks.append(chunk)
                if (count := count + chunk.shape[1]) > max_pairs:
                    raise InvalidInputError(
                        f"joining the tiles would compare more than {max_pairs:,} pairs of objects "
                        "(max_pairs). Raise confidence, or lower max_detections or iou."
                    )
            if chunks:
                ones, others = np.hstack(chunks)
                parts = (slice(at, at + _AT_ONCE) for at in range(0, len(ones), _AT_ONCE))
                comparisons += [(region, axes, ones[part], others[part]) for part in parts]
        return comparisons

    def _shared_regions(self) -> Iterator[tuple[Array, int, int]]:
        occupied = np.flatnonzero(np.diff(self._first_rows))
        for later, earlier in quads.nearby_pairs(self._tiles[occupied]):
            ones, others = occupied[earlier], occupied[later]
            regions = _intersections(self._tiles[ones], self._tiles[others])
            yield from zip(regions, ones, others, strict=True)

    def _pairs_in(
        self, region: Array, axes: tuple[int, ...], tile: int, other: int
    ) -> Iterator[Array]:
        """Chunks (2, n) of the two tiles' rows that have one class, and meet along the `axes`."""
        ones, others = self._rows_in(tile, region), self._rows_in(other, region)
        if len(ones) and len(others):
            rows = np.concatenate([ones, others])
            boxes = self._boxes[rows] * [axis in axes for axis in (0, 1, 0, 1)]
            before = np.repeat([0, len(ones)], [len(ones), len(others)])
            for later, earlier in quads.nearby_pairs(boxes, self._classes[rows], before):
                yield rows[np.stack([earlier, later])]

    def _rows_in(self, tile: int, region: Array) -> Array:
        rows = np.arange(self._first_rows[tile], self._first_rows[tile + 1])
        inside = _intersections(region, self._boxes[rows])
        near: Array = rows[(inside[:, 2:] - inside[:, :2] >= -self._slack).all(axis=1)]
        return near

    def _matches(
        self, region: Array, axes: tuple[int, ...], ones: Array, others: Array
    ) -> Iterator[_Match]:
        """The pairs that may be one object."""
        if len(axes) == 2:
            one, other, shared = areas_within(region, self.found, ones, others)
        else:  # Tiles that do not overlap share only a line. Pieces are compared along it.
            one, other, shared = _of_boxes(region, self._boxes[ones], self._boxes[others], axes)
        iou = shared / np.maximum(one + other - shared, 1e-9)

        # The boxes of a slanted object's pieces agree poorly, even where both tiles look.
        one_is_cut, other_is_cut = self._goes_on_in(ones, others), self._goes_on_in(others, ones)
        are_one = (
            (iou > _SAME_OBJECT)
            | (one_is_cut & (shared > _CONTAINED * one))
            | (other_is_cut & (shared > _CONTAINED * other))
            | (one_is_cut & other_is_cut & (shared > 0))
        )
        certainty = iou + len(axes)  # A line says less than any area.

        has_masks = self.found.values_of(Mask) is not None
        if has_masks and len(axes) == 1:  # The box of a U also holds whatever lies in its mouth.
            one, other, shared = of_masks(region, self.found, ones, others, axes)
        one_is_piece = has_masks & one_is_cut & (shared > _CONTAINED * one)
        other_is_piece = has_masks & other_is_cut & (shared > _CONTAINED * other)
        fills = shared * [one_is_piece, other_is_piece] / np.maximum([other, one], 1)
        columns = (certainty, ones, others, *fills)
        return zip(*(column[are_one].tolist() for column in columns), strict=True)

    def _goes_on_in(self, rows: Array, partners: Array) -> Array:
        """Whether each sighting ends at a seam beyond which its partner's tile looks."""
        own, theirs = self._tiles[self._tile_of[rows]], self._tiles[self._tile_of[partners]]
        is_cut: Array = (self._at_seam[rows] & (_margins(own, theirs) > 0)).any(axis=1)
        return is_cut


def _sibling_pieces(matches: list[_Match], tile_of: list[int]) -> list[tuple[int, int]]:
    """A host and a piece, wherever several pieces from one tile lie within one sighting.

    Only a piece's best match in a tile counts, so that an object in front of another stays apart.
    """
    best: dict[tuple[int, int], tuple[int, float]] = {}
    for _, one, other, one_fills, other_fills in matches:
        best.setdefault((one, tile_of[other]), (other, one_fills))
        best.setdefault((other, tile_of[one]), (one, other_fills))
    siblings: dict[tuple[int, int], dict[int, float]] = defaultdict(dict)
    for (piece, _), (host, fills) in best.items():
        if fills:
            siblings[host, tile_of[piece]][piece] = fills
    return [
        (host, piece)
        for (host, _), pieces in siblings.items()
        # Those that more than fill it overlap each other: the model saw that, and kept them apart.
        if len(pieces) > 1 and sum(pieces.values()) < 1 + 1e-9
        for piece in pieces
    ]


def _margins(inner: Array, outer: Array) -> Array:
    """For each of the four sides of xyxy boxes, how far `outer` reaches beyond `inner`."""
    before, after = inner[..., :2] - outer[..., :2], outer[..., 2:] - inner[..., 2:]
    return np.concatenate([before, after], axis=-1)


def areas_within(region: Array, found: Objects, ones: Array, others: Array) -> _Areas:
    """Return the areas by masks, else corners, else boxes. `ones` and `others` index `found`."""
    xyxy, corners, rles = map(found.values_of, (Box, Corners, Mask))
    if rles is not None:
        return of_masks(region, found, ones, others)
    if corners is not None:
        return _of_corners(region, corners[ones], corners[others])
    return _of_boxes(region, xyxy[ones], xyxy[others])


def _of_boxes(region: Array, ones: Array, others: Array, axes: tuple[int, ...] = (0, 1)) -> _Areas:
    """Return the areas of boxes or, with only one of the `axes`, their lengths along it."""
    ones, others = _intersections(region, ones), _intersections(region, others)
    boxes = (ones, others, _intersections(ones, others))
    sides = [np.maximum(xyxy[:, 2:] - xyxy[:, :2], 0) for xyxy in boxes]
    one, other, shared = (lengths[:, axes].prod(axis=1) for lengths in sides)
    return one, other, shared


def of_masks(
    region: Array, found: Objects, ones: Array, others: Array, axes: tuple[int, ...] = (0, 1)
) -> _Areas:
    """Return the masks' areas or, with one axis, their lengths on the line nearest the region."""
    xyxy, rles = found.values_of(Box), found.values_of(Mask)

    @cache
    def runs(row: int) -> tuple[Array, Array]:
        """Return where each run ends in the region, and the count of set pixels up to there."""
        window = region.copy()
        for across in {0, 1}.difference(axes):
            low, high = xyxy[row, across::2]
            line = min(max(region[across::2].sum() // 2, low), high - 1)
            window[across::2] = line, line + 1
        counts = np.array(rle.reframe(rles[row], xyxy[row], window).split(","), np.float64)
        ends = counts.cumsum()
        counts[::2] = 0
        return ends, counts.cumsum()

    areas = np.zeros((3, len(ones)))
    for pair, rows in enumerate(zip(ones.tolist(), others.tolist(), strict=True)):
        (one_ends, one_set), (other_ends, other_set) = map(runs, rows)
        passed = np.interp(other_ends, one_ends, one_set)
        areas[:, pair] = one_set[-1], other_set[-1], (passed[1::2] - passed[:-1:2]).sum()
    return areas[0], areas[1], areas[2]


def _intersections(first: Array, second: Array) -> Array:
    """Intersect xyxy boxes. Where two do not meet, the result is inverted."""
    top_left = np.maximum(first[..., :2], second[..., :2])
    return np.concatenate([top_left, np.minimum(first[..., 2:], second[..., 2:])], axis=-1)


def _of_corners(region: Array, ones: Array, others: Array) -> _Areas:
    window = quads.box_corners(region[None])
    one, other = quads.shared_areas(ones, window), quads.shared_areas(others, window)
    return one, other, np.minimum(quads.shared_areas(ones, others), np.minimum(one, other))
