"""Networks that read a line of text."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from triton_python_model._tensors import Array

_RIGHT_TO_LEFT = ("R", "AL")
_UNSEEN_MARKS = re.compile("[\u200f\u2066-\u2069]")  # python-bidi refuses all but the first.


def read_ctc(
    steps: Array, characters: Sequence[str], *, reading_order: bool = False
) -> tuple[str, float]:
    """The text and its mean confidence, from (steps, classes) probabilities.

    Among the `characters`, the blank is "". The text runs from the left, as the steps do. With
    `reading_order`, Arabic and Hebrew come as they are read, and numbers and Latin runs are kept.

    Examples:
        >>> read_ctc(np.eye(3)[[1, 1, 0, 1, 2]], ["", "o", "h"])
        ('ooh', 1.0)
    """
    classes = steps.argmax(axis=1)
    # A character lasts for several steps. A blank comes between two that are the same.
    changes = np.flatnonzero(np.diff(classes, prepend=-1)).tolist()
    starts = [step for step in changes if characters[classes[step]]]
    glyphs = [characters[index] for index in classes[starts]]
    text = _as_read(glyphs) if reading_order else "".join(glyphs)
    return text, float(steps[starts, classes[starts]].mean()) if starts else 0.0


def _as_read(glyphs: list[str]) -> str:
    kinds = [unicodedata.bidirectional(glyph[0]) for glyph in glyphs]
    letters = [kind != "L" for kind in kinds if kind in ("L", *_RIGHT_TO_LEFT)]
    if not any(letters):
        return "".join(glyphs)
    # The package's newer `get_display` does not mirror brackets.
    from bidi.algorithm import get_display  # type: ignore[import-untyped]

    # A ligature's letters are already in order. Without the mark, 12-34 beside Arabic is 34-12.
    seen = "".join(
        f"{glyph[::-1]}\u200f" if kind in _RIGHT_TO_LEFT else _UNSEEN_MARKS.sub("", glyph)
        for glyph, kind in zip(glyphs, kinds, strict=True)
    )
    from_right = (letters[0] and letters[-1]) or 2 * sum(letters) >= len(letters)
    # The reordering that lays a line out also undoes that.
    return _UNSEEN_MARKS.sub("", get_display(seen, base_dir="R" if from_right else "L"))
