"""Reading lines of text: their batches, their characters, and their order."""

import math
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from triton_python_model.errors import ConfigError
from triton_python_model.pipeline import View
from triton_python_model.presets.kit import Array, Size
from triton_python_model.presets.paddle_ocr.regions import as_planes, border_colour, opencv

DIRECTION_SIZE = (48, 192)
_WIDEST = 8000  # Of the recogniser's input.
_MOST_PADDING = 1.15  # A batch's widest line against its narrowest.


def split_alphabet(text: str) -> list[str]:
    """One character a line. Unlike in a label file, a space is one too."""
    return text.strip("\n").split("\n")


def batches_by_width(
    views: Sequence[View], height: int, narrowest: int, limit: int
) -> Iterator[tuple[list[int], int]]:
    """The rows and the width of each batch. Only lines of like width share one."""
    widths = [min(max(_width_at(view, height), narrowest), _WIDEST) for view in views]
    rows: list[int] = []
    for row in sorted(range(len(views)), key=widths.__getitem__):
        if rows and (len(rows) == limit or widths[row] > _MOST_PADDING * widths[rows[0]]):
            yield rows, widths[rows[-1]]
            rows = []
        rows.append(row)
    if rows:
        yield rows, widths[rows[-1]]


def as_batch(rgb: Array, views: Sequence[View], size: Size) -> Array:
    """Each line at its own proportions, padded on the right. A longer one is squeezed."""
    (height, width), ground = size, border_colour(rgb)
    batch = np.zeros((len(views), 3, height, width), np.float32)
    for planes, view in zip(batch, views, strict=True):
        own_width = min(_width_at(view, height), width)
        line = opencv().resize(_cut(rgb, view, ground), (own_width, height))
        planes[:, :, :own_width] = as_planes(line)
    return batch


def _cut(rgb: Array, view: View, ground: Sequence[float]) -> Array:
    """The view's pixels, with `ground` beyond the image. Black there would be read as ink."""
    cv2, (height, width), (start, right, _, below) = opencv(), view.size, view.corners
    steps = np.column_stack([(right - start) / width, (below - start) / height])
    matrix = np.column_stack([steps, start + steps.sum(axis=1) / 2 - 0.5])  # Between centres.
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    pixels: Array = cv2.warpAffine(rgb, matrix, (width, height), flags=flags, borderValue=ground)
    return pixels


def characters_for(alphabet: Sequence[str], class_count: int) -> list[str]:
    """The character of each class: the blank, the alphabet and, for most networks, a space."""
    if class_count - len(alphabet) not in (1, 2):
        raise ConfigError(
            f"the alphabet has {len(alphabet)} characters, but the recognition network has "
            f"{class_count - 2} besides a blank and a space. Give the one that it was trained on."
        )
    return ["", *alphabet, " "][:class_count]


def reading_order(corners: Array, texts: Sequence[str]) -> Array:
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
    # A row runs the way that most of its letters do. One of only numbers follows the page.
    rows = np.unique(row_depths, return_inverse=True)[1]
    leads = np.bincount(rows, [_lead_from_right(text) for text in texts])
    from_right = np.where(leads == 0, leads.sum(), leads)[rows] > 0
    order: Array = np.lexsort((np.where(from_right, -1, 1) * (centres @ along), rows))
    return order


def _lead_from_right(text: str) -> int:
    kinds = [unicodedata.bidirectional(character) for character in text]
    return kinds.count("R") + kinds.count("AL") - kinds.count("L")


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
