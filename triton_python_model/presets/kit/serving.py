"""Reading a network's tensors in a served model: their shapes, axes, grids and characters."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise

import numpy as np

from triton_python_model._tensors import Array, Shape, Size, per_image
from triton_python_model.backend import Context, Inputs
from triton_python_model.backend.config import GEOMETRY
from triton_python_model.backend.model import inputs_of
from triton_python_model.errors import ConfigError, InvalidInputError, needs_extra
from triton_python_model.geometry import Geometry
from triton_python_model.ops.scores import finite
from triton_python_model.task.base import PostModel

_RIGHT_TO_LEFT = ("R", "AL")
_UNSEEN_MARKS = re.compile("[\u200f\u2066-\u2069]")  # python-bidi refuses all but the first.


@dataclass(frozen=True)
class Expected:
    """The tensors that a preset takes: their `count` if fixed, and a `text` for error messages."""

    count: int | None
    text: str
    needs_geometry: bool = True

    def check(self, model: PostModel, fits: Callable[..., bool]) -> None:
        """Raise ConfigError if the model's inputs do not fit. Call it in `initialize`.

        `fits` takes the shape of each tensor, in which -1 is any size, and returns a bool.
        """
        inputs = inputs_of(model)
        if self.needs_geometry and GEOMETRY not in inputs:
            raise ConfigError(
                "this preset needs the input 'geometry' (TYPE_FP32, dims [8]), "
                "which PreImageModel gives"
            )
        shapes = [inputs[name].shape for name in tensor_names(model)]
        if self.count not in (None, len(shapes)) or not fits(*shapes):
            raise self.misfit(*shapes)

    def one_image(self, array: Array, rank: int) -> Array:
        """Return the array with `rank` axes, dropping a batch axis of 1, or raise ConfigError."""
        if (shape := per_image(array.shape, rank)) is None:
            raise self.misfit(array.shape)
        return array.reshape(shape)

    def misfit(self, *shapes: Shape) -> ConfigError:
        """Return the error to raise for tensors of these unexpected shapes."""
        found = " and ".join(str(list(shape)) for shape in shapes) or "nothing"
        return ConfigError(f"this preset expects {self.text}; got {found}")


def tensor_names(model: PostModel) -> list[str]:
    """Return the names of the network's tensors, in order: all the inputs but `geometry`."""
    return [name for name in model.input_names if name != GEOMETRY]


def tensors_of(model: PostModel, inputs: Inputs) -> list[Array]:
    """Return one image's arrays from the network, in order: all the inputs but `geometry`."""
    return [inputs[name] for name in model.input_names if name != GEOMETRY]


def geometry_of(context: Context) -> Geometry:
    """Return `context.geometry`. Raises InvalidInputError if the request has none."""
    if context.geometry is None:
        raise InvalidInputError("the request has no geometry")
    return context.geometry


def channels_first(maps: Array, input_size: Size, order: str | None, channels: int = 0) -> Array:
    """Return a (channels, h, w) view of 3-D maps in either axis order.

    `order` is "channels_first" or "channels_last". With None, it is inferred from `channels` or
    from the input's aspect ratio, and ConfigError is raised if that is ambiguous.
    """
    first, last = maps, maps.transpose(2, 0, 1)
    if order:
        return first if order == "channels_first" else last
    fitting = [view for view in (first, last) if len(view) == channels]
    if len(fitting) != 1:
        fitting = [view for view in (first, last) if spans_input(view.shape[1:], input_size)]
    if len(fitting) != 1:
        raise ConfigError(
            f"cannot tell which axis of {list(maps.shape)} has the channels. "
            "Set the parameter 'axis_order' to channels_first or channels_last."
        )
    return fitting[0]


def spans_input(sides: Shape, input_size: Size) -> bool:
    """Return whether a map of this (height, width) has the input's aspect ratio, within a cell."""
    height, width = input_size
    return abs(sides[0] * width - sides[1] * height) < max(height, width)


@lru_cache(maxsize=64)
def grid_cells(
    input_size: Size,
    count: int,
    anchors: int = 1,
    strides: tuple[tuple[int, ...], ...] = ((8, 16, 32), (8, 16, 32, 64)),
) -> Array | None:
    """Return the (count, 3) column, row and stride of each candidate, with `anchors` in each cell.

    The finest grid comes first, row by row. Returns None if no set of `strides` gives `count`.

    Examples:
        >>> grid_cells((32, 64), count=42)[[1, 8, 41]].tolist()
        [[1, 0, 8], [0, 1, 8], [1, 0, 32]]
    """
    for of_each_grid in strides:
        grids = []
        for stride in of_each_grid:
            rows, columns = np.indices([-(-side // stride) for side in input_size]).reshape(2, -1)
            grids.append(np.column_stack([columns, rows, np.full(len(rows), stride)]))
        cells: Array = np.concatenate(grids).repeat(anchors, axis=0)
        if len(cells) == count:
            cells.flags.writeable = False
            return cells
    return None


def join_grids(arrays: Sequence[Array]) -> list[Array]:
    """Join each grid's (cells, columns) arrays, in any order, into float32 tables of all cells.

    The narrowest table comes first, and rows are in the order of `grid_cells`. Returns an empty
    list if the grids differ in their columns. Raises ResultError for a NaN or an infinity.

    Examples:
        >>> shapes = [(4, 1), (16, 4), (16, 1), (4, 4)]
        >>> [table.shape for table in join_grids([np.zeros(shape) for shape in shapes])]
        [(20, 1), (20, 4)]
    """
    tables = [finite(array).reshape(-1, array.shape[-1]) for array in arrays]
    tables.sort(key=lambda table: (-len(table), table.shape[1]))
    grids = [list(of_one_grid) for _, of_one_grid in groupby(tables, key=len)]
    if len({tuple(table.shape[1] for table in grid) for grid in grids}) != 1:
        return []
    return grids[0] if len(grids) == 1 else list(map(np.concatenate, zip(*grids, strict=True)))


def boxes_round(cells: Array, distances: Array) -> Array:
    """Return xyxy boxes in input pixels, from rows of `grid_cells` and (n, 4) distances in cells.

    The distances are to the left, top, right and bottom.

    Examples:
        >>> boxes_round(np.array([[2, 3, 8]]), np.array([[1, 1, 2, 2]])).tolist()
        [[8, 16, 32, 40]]
    """
    boxes: Array = (cells[:, [0, 1, 0, 1]] + distances * (-1, -1, 1, 1)) * cells[:, 2:]
    return boxes


def read_ctc(
    steps: Array, characters: Sequence[str], *, reading_order: bool = False
) -> tuple[str, float]:
    """Decode (steps, classes) CTC probabilities, and return the text and its mean confidence.

    Among the `characters`, the blank is "". The text runs from the left, as the steps do. With
    `reading_order`, Arabic and Hebrew come in logical order, which needs the extra `ocr`.

    Examples:
        >>> read_ctc(np.eye(3)[[1, 1, 0, 1, 2]], ["", "o", "h"])
        ('ooh', 1.0)
    """
    classes = steps.argmax(axis=1)
    # A character lasts for several steps. A blank comes between two that are the same.
    changes = np.flatnonzero(np.diff(classes, prepend=-1)).tolist()
    starts = [step for step in changes if characters[classes[step]]]
    glyphs = [characters[index] for index in classes[starts]]
    if characters[-1] == " " and "\u7684" in characters:  # The commonest character of Chinese.
        glyphs = _with_spaces(glyphs, starts, steps[:, -1])
    text = _in_reading_order(glyphs) if reading_order else "".join(glyphs)
    return text, float(steps[starts, classes[starts]].mean()) if starts else 0.0


def check_alphabet(characters: Sequence[str]) -> None:
    """Raise MissingExtraError if `read_ctc` would need the missing extra `ocr`. Call it at load.

    Examples:
        >>> check_alphabet(["", "o", "h"])
    """
    letters = [c for c in "".join(characters) if unicodedata.bidirectional(c) in _RIGHT_TO_LEFT]
    _in_reading_order(letters[:1])


def _with_spaces(glyphs: list[str], starts: list[int], chances: Array) -> list[str]:
    """Restore spaces between Latin words, where a Chinese recogniser prefers the blank. Its
    probability of a space still peaks there, and stays far lower within a word.
    """
    around = np.lib.stride_tricks.sliding_window_view(np.pad(chances, 2), 5).max(axis=1)
    peaks = np.cumsum((chances > 0.015) & (chances == around))[starts]
    spaced = glyphs[:1]
    for pair, count in zip(pairwise(glyphs), np.diff(peaks), strict=True):
        is_gap = count and " " not in pair and "".join(pair).isascii()
        spaced += [" ", pair[1]] if is_gap else [pair[1]]
    return spaced


def _in_reading_order(glyphs: list[str]) -> str:
    kinds = [unicodedata.bidirectional(glyph[0]) for glyph in glyphs]
    letters = [kind != "L" for kind in kinds if kind in ("L", *_RIGHT_TO_LEFT)]
    if not any(letters):
        return "".join(glyphs)
    with needs_extra("ocr"):  # The package's newer `get_display` does not mirror brackets.
        from bidi.algorithm import get_display  # type: ignore[import-untyped]

    # A ligature's letters are already in order. Without the mark, 12-34 beside Arabic is 34-12.
    seen = "".join(
        f"{glyph[::-1]}\u200f" if kind in _RIGHT_TO_LEFT else _UNSEEN_MARKS.sub("", glyph)
        for glyph, kind in zip(glyphs, kinds, strict=True)
    )
    from_right = (letters[0] and letters[-1]) or 2 * sum(letters) >= len(letters)
    # The reordering that lays a line out also undoes that.
    return _UNSEEN_MARKS.sub("", get_display(seen, base_dir="R" if from_right else "L"))
