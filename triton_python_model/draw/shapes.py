"""Masks, outlines and poses. Those that a label must not cover are marked in `canvas.room`."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array
from triton_python_model.draw.canvas import WHITE, Canvas, Colour
from triton_python_model.ops import rle

Skeleton = Sequence[tuple[int, int]]

VISIBLE = 0.5  # Keypoints with less confidence are not shown.
_MASK_OPACITY = np.uint8(120)
# Chains of COCO's 17 keypoints: face, arms and shoulders, legs and hips, and the two flanks.
_COCO_CHAINS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))
_COCO_SKELETON = [pair for chain in _COCO_CHAINS for pair in pairwise(chain)]


def tint(
    canvas: Canvas, counts: str, box: Sequence[int], colour: Colour, *, bordered: bool = False
) -> None:
    """`counts` is the RLE of a mask that covers `box`."""
    left, top, right, bottom = box
    columns = rle.decode(counts, (bottom - top, right - left)).T
    if not columns.size:
        return
    opacities = columns * _MASK_OPACITY
    if bordered:
        opacities[_border(columns, canvas.line_width // 2)] = 255
    # The mask lies column by column, and Pillow turns it faster than NumPy does.
    opacity = Image.fromarray(opacities).transpose(Image.Transpose.TRANSPOSE)
    opacity = opacity.resize((opacity.width * canvas.zoom, opacity.height * canvas.zoom))
    canvas.image.paste(colour, (left * canvas.zoom, top * canvas.zoom), opacity)


def _border(mask: Array, width: int) -> Array:
    padded, reach = np.pad(mask, width), 2 * width
    rows, columns = padded[width:-width], padded[:, width:-width]
    interior = rows[:, reach:] & rows[:, :-reach] & columns[reach:] & columns[:-reach]
    border: Array = mask & ~interior
    return border


def draw_outline(canvas: Canvas, outline: Array, colour: Colour, is_text: bool) -> None:
    """A box or a polygon, from its four corners in the picture's pixels."""
    if canvas.room.hull(outline) is None:
        return
    width = stroke_width(canvas, outline)
    canvas.room.take_polygon(outline if is_text else canvas.middle_of(outline))
    xs, ys = outline.T.tolist()
    if len(set(xs)) > 2 or len(set(ys)) > 2:
        # The second corner comes again, so that the first one is rounded too.
        closed = outline[[0, 1, 2, 3, 0, 1]].ravel().tolist()
        canvas.pen.line(closed, colour, width, joint="curve")
        return
    left, right = _stroke_span(xs, width, canvas.image.width)
    top, bottom = _stroke_span(ys, width, canvas.image.height)
    canvas.pen.rectangle((left, top, right, bottom), outline=colour, width=width)


def _stroke_span(edges: list[float], width: int, limit: int) -> tuple[int, int]:
    """A stroke grows outwards, off the object, but inwards if that ends at the picture's edge."""
    start, end = math.floor(min(edges)), math.floor(max(edges))
    # A side that is well beyond the edge stays out of sight, but near: Pillow walks its length.
    return (
        -width if start < -width else max(0, start - width + 1),
        limit + width if end > limit + width else min(limit - 1, end + width - 1),
    )


def stroke_width(canvas: Canvas, outline: Array) -> int:
    """Thinner round an object that is only a few strokes across."""
    across = float(np.hypot(*(outline[1:3] - outline[:2]).T).min())
    return min(canvas.line_width, max(canvas.line_width // 2, round(across / 10)))


def draw_pose(canvas: Canvas, points: Array, skeleton: Skeleton | None, colour: Colour) -> None:
    if skeleton is None:
        skeleton = _COCO_SKELETON if len(points) == 17 else ()
    places, is_shown = canvas.place(points[:, :2]), points[:, 2] >= VISIBLE
    if not is_shown.any():
        return
    shown = {int(index): tuple(places[index]) for index in np.flatnonzero(is_shown)}
    # Full-sized dots would hide a distant face.
    extent = float(np.ptp(places[is_shown], axis=0).max())
    width = min(canvas.line_width, max(canvas.line_width // 2, round(extent / 20)))
    for first, second in skeleton:
        if first in shown and second in shown:
            canvas.pen.line([shown[first], shown[second]], colour, width)
    radius = round(width * 1.25)
    for x, y in shown.values():
        canvas.pen.circle((x, y), radius, WHITE, colour, max(1, width // 3))
        canvas.room.take((int(x) - radius, int(y) - radius, int(x) + radius, int(y) + radius))
