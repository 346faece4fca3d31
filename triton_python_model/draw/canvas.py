"""The picture being drawn, its masks, outlines and poses, and the room that is left for labels."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw

from triton_python_model._tensors import Array
from triton_python_model.ops import rle
from triton_python_model.ops.quads import signed_areas

Rectangle = tuple[int, int, int, int]  # Left, top, right, bottom; the last two are outside it.
Colour = tuple[int, int, int]
Skeleton = Sequence[tuple[int, int]]

BLACK, WHITE = (0, 0, 0), (255, 255, 255)
VISIBLE = 0.5  # Keypoints with less confidence are not shown.
_SMALLEST_SIDE = 320  # A smaller picture is enlarged, or its labels would hide it.
_SMALL_OBJECT = 0.02  # Of the picture's area.
_MASK_OPACITY = np.uint8(120)
# Chains of COCO's 17 keypoints: face, arms and shoulders, legs and hips, and the two flanks.
_COCO_CHAINS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))
_COCO_SKELETON = [pair for chain in _COCO_CHAINS for pair in pairwise(chain)]


class Room:
    """Which parts of a picture a label may still cover.

    It is a map of pixels, so that a test costs the same however many objects there are.
    """

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._taken = np.zeros((height, width), bool)

    def is_free(self, rectangle: Rectangle) -> bool:
        left, top, right, bottom = rectangle
        if left < 0 or top < 0 or right > self.width or bottom > self.height:
            return False
        # In a crowd, the middle pixel settles most tests.
        middle = self._taken[(top + bottom) // 2, (left + right) // 2]
        return not (middle or self._taken[top:bottom, left:right].any())

    def take(self, rectangle: Rectangle) -> None:
        left, top, right, bottom = (max(0, edge) for edge in rectangle)
        self._taken[top:bottom, left:right] = True

    def take_polygon(self, outline: Array) -> None:
        """Mark just the polygon, since a slanted line's bounding box covers free space too."""
        if (hull := self.hull(outline)) is not None:
            left, top, right, bottom = hull
            stencil = Image.new("1", (right - left, bottom - top))
            ImageDraw.Draw(stencil).polygon((outline - (left, top)).ravel().tolist(), 1)
            self._taken[top:bottom, left:right] |= np.asarray(stencil)

    def hull(self, outline: Array) -> Rectangle | None:
        """The pixels that the outline spans, or None if it lies outside the picture."""
        xs, ys = outline.T.tolist()
        left, right = max(0, math.floor(min(xs))), min(self.width, math.floor(max(xs)) + 1)
        top, bottom = max(0, math.floor(min(ys))), min(self.height, math.floor(max(ys)) + 1)
        return (left, top, right, bottom) if left < right and top < bottom else None


class Canvas:
    def __init__(self, source: Image.Image, font: str | None) -> None:
        self.source_size = (source.height, source.width)
        self.zoom = -(-_SMALLEST_SIDE // max(source.size))
        self.image = source.resize((source.width * self.zoom, source.height * self.zoom))
        self.pen = ImageDraw.Draw(self.image)
        self.room = Room(*self.image.size)
        self.font = font
        # By the longer side alone, one label would fill a panorama's height.
        side = math.sqrt(self.image.width * self.image.height)
        self.line_width = max(2, round(side / 320))
        self.text_size = max(13, round(side / 45))
        self.small_text_size = max(10, round(side / 80))

    def place(self, points: Array) -> Array:
        """Map points from the source image's pixels to the drawn picture's."""
        # Pillow's coordinates are 32-bit. Clipping nearer than that would bend an outline.
        placed: Array = np.clip(points, -1e6, 1e6).astype(np.float64) * self.zoom
        return placed

    def is_small(self, outline: Array) -> bool:
        """Whether a label could hide much of this polygon."""
        return self._excess(outline) < 1

    def middle_of(self, outline: Array) -> Array:
        """Return what no label may cover: all of a small polygon, or that much of a larger one."""
        centre = outline.mean(axis=0)
        shrunk: Array = centre + (outline - centre) / math.sqrt(max(1, self._excess(outline)))
        return shrunk

    def _excess(self, outline: Array) -> float:
        area = float(abs(signed_areas(outline[None])[0]))
        return area / (_SMALL_OBJECT * self.image.width * self.image.height)


def tint(
    canvas: Canvas, counts: str, box: Sequence[int], colour: Colour, *, bordered: bool = False
) -> None:
    """Colour a mask. `counts` is its RLE, which covers `box`."""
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
    """Draw a box or a polygon, from its four corners in the picture's pixels."""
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
    """Return the line width, which is thinner for an object only a few strokes across."""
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
