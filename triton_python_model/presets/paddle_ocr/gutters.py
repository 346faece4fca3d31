"""Parting the lines of two columns, which the detector joins across a narrow gutter."""

import numpy as np

from triton_python_model.pipeline import View
from triton_python_model.presets.kit import Array
from triton_python_model.presets.paddle_ocr.lines import cut

# In heights of the line: the narrowest gutter and column, and how far a gutter is followed.
_GUTTER, COLUMN, _REACH = 0.7, 6, 4


def parted(rgb: Array, view: View, ground: list[float]) -> Array:
    """The corners of a line's pieces. A gutter is a gap that is wider than the line's spaces, and
    goes on through the text above or below.
    """
    (height, width), (a, b, c, d) = view.size, view.corners
    contrast = np.ptp(cut(rgb, view, ground, 0), axis=0).max(axis=1)
    ink = contrast.max() / 3
    gaps = np.flatnonzero(np.diff(contrast > ink, prepend=True, append=True)).reshape(-1, 2)
    sizes, stops = gaps[:, 1] - gaps[:, 0], [0]
    spaces = np.append(sizes[sizes > height / 6], height / 3)
    for start, end in gaps[sizes > max(_GUTTER * height, 1.6 * np.median(spaces))]:
        if min(start - stops[-1], width - end) > COLUMN * height:
            tall, reach, rim = cut(rgb, view, ground, _REACH), _REACH * height, height // 4
            is_ink = np.ptp([tall[:reach], tall[-reach:]], axis=1).max(axis=2) > ink
            is_open = (~is_ink[:, start:end]).sum(axis=1) > height / 2
            if (is_open & (is_ink.mean(axis=1) > 0.5)).any():
                stops += [start + rim, end - rim]
    shares = np.reshape([*stops, width], (-1, 2, 1)) / width
    return np.concatenate([a + shares * (b - a), d + shares[:, ::-1] * (c - d)], axis=1)
