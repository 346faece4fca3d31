"""Lines of text: cutting them out, splitting them at gutters, and reading them in batches."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.ops.quads import upright_hulls
from triton_python_model.pipeline import View
from triton_python_model.presets.kit import Array, Size
from triton_python_model.presets.paddle_ocr.regions import as_planes, border_colour, opencv

DIRECTION_SIZE = (48, 192)
_WIDEST, _SHARED = 2560, 320  # Of the recogniser's input, and of two windows on a longer line.
_LONGEST = 30_000  # In the image's pixels. OpenCV warps no side over 32,767.
# In a line over so many heights long, the recogniser sees far more spaces if it has a margin.
LONG, _MARGIN = 12, 0.1
_MOST_PADDING = 1.15  # A batch's widest line against its narrowest.
# In heights of the line: the narrowest gutter and column, and how far a gutter is followed.
_GUTTER, COLUMN, _REACH = 0.7, 6, 4


def split_alphabet(text: str) -> list[str]:
    """Split a file with one character on each line. Unlike in a label file, a space counts."""
    return text.strip("\n").split("\n")


def batches_by_width(
    views: Sequence[View], height: float, narrowest: int, limit: int
) -> Iterator[tuple[list[int], int]]:
    """Yield the rows and the width of each batch. Only lines of similar width share one."""
    widths = [max(_width_at(view, height), narrowest) for view in views]
    rows: list[int] = []
    for row in sorted(range(len(views)), key=widths.__getitem__):
        is_full = len(rows) == limit or widths[row] > _WIDEST
        if rows and (is_full or widths[row] > _MOST_PADDING * widths[rows[0]]):
            yield rows, widths[rows[-1]]
            rows = []
        rows.append(row)
    if rows:
        yield rows, widths[rows[-1]]


def in_windows(batch: Array, read: Callable[[Array], Array]) -> Array:
    """Return the steps that `read` gives. A wide line is read in windows, joined at a blank."""
    pieces = [read(batch[..., :_WIDEST])]
    shared = pieces[0].shape[1] * _SHARED // _WIDEST
    for start in range(_WIDEST - _SHARED, batch.shape[3] - _SHARED, _WIDEST - _SHARED):
        steps = read(batch[..., start : start + _WIDEST])
        blanks = pieces[-1][0, -shared:, 0] * steps[0, :shared, 0]
        seam = int((blanks * np.hanning(shared)).argmax())
        pieces[-1:] = pieces[-1][:, : seam - shared], steps[:, seam:]
    return np.concatenate(pieces, axis=1) if len(pieces) > 1 else pieces[0]


def as_batch(rgb: Array, views: Sequence[View], size: Size, stretch: float = 1) -> Array:
    """Resize each line at its aspect ratio, and pad it on the right. A longer one is squeezed."""
    (height, width), background = size, border_colour(rgb)
    batch = np.zeros((len(views), 3, height, width), np.float32)
    for planes, view in zip(batch, views, strict=True):
        own_width = min(_width_at(view, height * stretch), width)
        margin = _MARGIN if view.size[1] > LONG * view.size[0] else 0
        line = opencv().resize(cut(rgb, view, background, margin), (own_width, height))
        planes[:, :, :own_width] = as_planes(line)
    return batch


def cut(rgb: Array, view: View, background: Sequence[float], margin: float) -> Array:
    """The view's pixels, with a `margin` of so many heights above and below.

    Beyond the image is `background`, since black there would be read as ink.
    """
    cv2, (height, width), (start, right, _, below) = opencv(), view.size, view.corners
    if width > _LONGEST:
        raise InvalidInputError(
            f"a line is {width:,} pixels long; the limit is {_LONGEST:,}. Send the image in pieces."
        )
    steps = np.column_stack([(right - start) / width, (below - start) / height])
    extra = round(margin * height)
    reach = upright_hulls(view.corners).reshape(2, 2) + np.array([[-1], [1]]) * (extra + 3)
    (left, top), (far, low) = reach.clip(0, np.array(rgb.shape[1::-1]) - 1).astype(int)
    window, start = rgb[top : low + 1, left : far + 1], start - (left, top) - extra * steps[:, 1]
    matrix = np.column_stack([steps, start + steps.sum(axis=1) / 2 - 0.5])  # Between centres.
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    size = width, height + 2 * extra
    pixels: Array = cv2.warpAffine(window, matrix, size, flags=flags, borderValue=background)
    return pixels


def characters_for(alphabet: Sequence[str], class_count: int) -> list[str]:
    """The character of each class: the blank, the alphabet and, for most networks, a space."""
    if class_count - len(alphabet) not in (1, 2):
        raise ConfigError(
            f"the alphabet has {len(alphabet)} characters, but the recognition network has "
            f"{class_count - 2} besides a blank and a space. Give the one that it was trained on."
        )
    return ["", *alphabet, " "][:class_count]


def _width_at(view: View, height: float) -> int:
    return math.ceil(height * view.size[1] / view.size[0])


def split_at_gutters(rgb: Array, view: View, background: list[float]) -> Array:
    """Return the corners of a line's pieces. The detector joins two columns across a narrow gutter:
    a gap that is wider than the line's spaces, and continues through the text above or below.
    """
    (height, width), (a, b, c, d) = view.size, view.corners
    contrast = np.ptp(cut(rgb, view, background, 0), axis=0).max(axis=1)
    ink = contrast.max() / 3
    gaps = np.flatnonzero(np.diff(contrast > ink, prepend=True, append=True)).reshape(-1, 2)
    sizes, stops = gaps[:, 1] - gaps[:, 0], [0]
    spaces = np.append(sizes[sizes > height / 6], height / 3)
    for start, end in gaps[sizes > max(_GUTTER * height, 1.6 * np.median(spaces))]:
        if min(start - stops[-1], width - end) > COLUMN * height:
            tall, reach, rim = cut(rgb, view, background, _REACH), _REACH * height, height // 4
            is_ink = np.ptp([tall[:reach], tall[-reach:]], axis=1).max(axis=2) > ink
            is_open = (~is_ink[:, start:end]).sum(axis=1) > height / 2
            if (is_open & (is_ink.mean(axis=1) > 0.5)).any():
                stops += [start + rim, end - rim]
    shares = np.reshape([*stops, width], (-1, 2, 1)) / width
    return np.concatenate([a + shares * (b - a), d + shares[:, ::-1] * (c - d)], axis=1)
