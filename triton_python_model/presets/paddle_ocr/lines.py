"""Reading lines of text: their batches, their characters, and their order."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from triton_python_model.errors import ConfigError
from triton_python_model.pipeline import View
from triton_python_model.presets.kit import Array, Size
from triton_python_model.presets.paddle_ocr.regions import as_planes, opencv

DIRECTION_SIZE = (48, 192)
_NARROWEST, _WIDEST = 320, 8000  # Of the recogniser's input. It was trained on the first.
_MOST_PADDING = 1.15  # A batch's widest line against its narrowest.


def split_alphabet(text: str) -> list[str]:
    """One character a line. Unlike in a label file, a space is one too."""
    return text.strip("\n").split("\n")


def batches_by_width(
    views: Sequence[View], height: int, limit: int
) -> Iterator[tuple[list[int], int]]:
    """The rows and the width of each batch. Only lines of like width share one."""
    widths = [min(max(_width_at(view, height), _NARROWEST), _WIDEST) for view in views]
    rows: list[int] = []
    for row in sorted(range(len(views)), key=widths.__getitem__):
        if rows and (len(rows) == limit or widths[row] > _MOST_PADDING * widths[rows[0]]):
            yield rows, widths[rows[-1]]
            rows = []
        rows.append(row)
    if rows:
        yield rows, widths[rows[-1]]


def as_batch(views: Sequence[View], size: Size) -> Array:
    """Each line at its own proportions, padded on the right. A longer one is squeezed."""
    height, width = size
    batch = np.zeros((len(views), 3, height, width), np.float32)
    for planes, view in zip(batch, views, strict=True):
        own_width = min(_width_at(view, height), width)
        planes[:, :, :own_width] = as_planes(opencv().resize(view.pixels, (own_width, height)))
    return batch


def characters_for(alphabet: Sequence[str], class_count: int) -> list[str]:
    """The character of each class: the blank, the alphabet and, for most networks, a space."""
    if class_count - len(alphabet) not in (1, 2):
        raise ConfigError(
            f"the alphabet has {len(alphabet)} characters, but the recognition network has "
            f"{class_count - 2} besides a blank and a space. Give the one that it was trained on."
        )
    return ["", *alphabet, " "][:class_count]


def reading_order(corners: Array) -> Array:
    """Row by row, and along each row. On a page that is turned, so are its rows."""
    if not len(corners):
        return np.empty(0, np.intp)
    along = _page_direction(corners[:, 1] - corners[:, 0])
    down = np.array([-along[1], along[0]])
    centres = corners.mean(axis=1)
    depths, heights = centres @ down, np.linalg.norm(corners[:, 3] - corners[:, 0], axis=1)

    row_depths = np.empty(len(corners))  # For each line, the depth of its row's first.
    first = None
    for line in np.argsort(depths):
        if first is None or depths[line] - depths[first] > min(heights[[line, first]]) / 2:
            first = line
        row_depths[line] = depths[first]
    order: Array = np.lexsort((centres @ along, row_depths))
    return order


def _page_direction(runs: Array) -> Array:
    """From each line's vector, left to right as it is read, the page's as a unit vector."""
    lengths = np.linalg.norm(runs, axis=1)
    angles = np.arctan2(runs[:, 1], runs[:, 0])
    mean = np.arctan2(*runs.sum(axis=0)[::-1])
    deviations = np.abs((angles - mean + np.pi) % (2 * np.pi) - np.pi)

    def most_are_within(degrees: float) -> bool:
        return bool(lengths[deviations < np.radians(degrees)].sum() > 0.75 * lengths.sum())

    if not most_are_within(3):  # Signs at their own slants have no rows but the picture's.
        mean = np.round(mean / (np.pi / 2)) * np.pi / 2 if most_are_within(45) else 0
    return np.array([np.cos(mean), np.sin(mean)])


def _width_at(view: View, height: int) -> int:
    return math.ceil(height * view.size[1] / view.size[0])
