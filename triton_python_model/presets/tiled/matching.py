"""Which of the objects that different tiles report are one object.

A tile that cuts an object sees only a piece, whose box overlaps the whole one's very little. So
two sightings are compared only within the region that both of their tiles show.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from triton_python_model.formats import Objects
from triton_python_model.formats.fields import Box, ClassId, Label, Score
from triton_python_model.presets.kit import Array, Size
from triton_python_model.presets.tiled.areas import areas_within, intersections, of_boxes

# The IoU, within the shared region, from which two sightings are one.
_SAME_OBJECT = 0.5
# The share of a cut piece that must lie within another sighting, to be a piece of it.
_CONTAINED = 0.9
# Of a tile's side: a box that ends this near to the tile's edge may be cut by it.
_NEAR_EDGE = 0.01


class Sightings:
    """The objects of all tiles as one result, `found`, and for each its tile."""

    def __init__(self, results: Sequence[Objects], tiles: Array, image_size: Size) -> None:
        self.found = type(results[0]).concatenate(results)
        self._boxes, self._scores = self.found.values_of(Box), self.found.values_of(Score)
        self._tiles = tiles
        counts = [len(result) for result in results]
        self._first_rows = np.cumsum([0, *counts])
        self._tile_of = np.repeat(np.arange(len(tiles)), counts)
        self._slack = max(2.0, _NEAR_EDGE * (tiles[0, 2:] - tiles[0, :2]).max())
        known = [self.found.values_of(ClassId), self.found.values_of(Label), np.zeros(sum(counts))]
        classes = next(values for values in known if values is not None)
        self._classes = np.unique(classes.astype(str), return_inverse=True)[1]

        # For each side of each box: whether it lies at an edge of its tile within the image.
        own_tiles = tiles[self._tile_of]
        is_seam = own_tiles != [0, 0, image_size[1], image_size[0]]
        self._at_seam = is_seam & (_margins(self._boxes, own_tiles) <= self._slack)

    def groups(self) -> list[list[int]]:
        """The rows of each object, best first. No group has two from one tile."""
        group_of = {row: [row] for row in range(len(self.found))}
        for _, first, second in sorted(self._matches(), reverse=True):
            one, other = group_of[first], group_of[second]
            if not set(self._tile_of[one]) & set(self._tile_of[other]):
                one.extend(other)
                group_of.update(dict.fromkeys(other, one))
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

    def _matches(self) -> Iterator[tuple[float, int, int]]:
        """The certainty and the two rows of each pair that may be one object."""
        occupied = np.flatnonzero(np.diff(self._first_rows))
        for position, tile in enumerate(occupied):
            later = occupied[position + 1 :]
            regions = intersections(self._tiles[tile], self._tiles[later])
            touches = (regions[:, 2:] >= regions[:, :2]).all(axis=1)
            for other, region in zip(later[touches], regions[touches], strict=True):
                ones, others = self._rows_in(tile, region), self._rows_in(other, region)
                pairs = np.nonzero(self._classes[ones, None] == self._classes[others])
                ones, others = ones[pairs[0]], others[pairs[1]]
                yield from self._matches_within(region, ones, others)

    def _rows_in(self, tile: int, region: Array) -> Array:
        rows = np.arange(self._first_rows[tile], self._first_rows[tile + 1])
        inside = intersections(region, self._boxes[rows])
        near: Array = rows[(inside[:, 2:] - inside[:, :2] >= -self._slack).all(axis=1)]
        return near

    def _matches_within(
        self, region: Array, ones: Array, others: Array
    ) -> Iterator[tuple[float, int, int]]:
        broad_axes = tuple(np.flatnonzero(region[2:] - region[:2] > 2 * self._slack))
        if not broad_axes:  # Tiles that meet at a point show nothing in common.
            return
        if len(broad_axes) == 2:
            one, other, shared = areas_within(region, self.found, ones, others)
        else:  # Tiles that do not overlap share only a line. Pieces are compared along it.
            boxes = self._boxes
            one, other, shared = of_boxes(region, boxes[ones], boxes[others], broad_axes)
        iou = shared / np.maximum(one + other - shared, 1e-9)

        # The boxes of a slanted object's pieces agree poorly, even where both tiles look.
        one_is_cut, other_is_cut = self._goes_on_in(ones, others), self._goes_on_in(others, ones)
        are_one = (
            (iou > _SAME_OBJECT)
            | (one_is_cut & (shared > _CONTAINED * one))
            | (other_is_cut & (shared > _CONTAINED * other))
            | (one_is_cut & other_is_cut & (shared > 0))
        )
        certainty = iou + len(broad_axes)  # A line says less than any area.
        yield from zip(certainty[are_one], ones[are_one], others[are_one], strict=True)

    def _goes_on_in(self, rows: Array, partners: Array) -> Array:
        """Whether each sighting ends at a seam beyond which its partner's tile looks."""
        own, theirs = self._tiles[self._tile_of[rows]], self._tiles[self._tile_of[partners]]
        is_cut: Array = (self._at_seam[rows] & (_margins(own, theirs) > 0)).any(axis=1)
        return is_cut


def _margins(inner: Array, outer: Array) -> Array:
    """For each of the four sides of xyxy boxes, how far `outer` reaches beyond `inner`."""
    before, after = inner[..., :2] - outer[..., :2], outer[..., 2:] - inner[..., 2:]
    return np.concatenate([before, after], axis=-1)
