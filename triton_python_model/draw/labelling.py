"""Finding each label a place that hides no text, small object, keypoint or other label."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.draw.canvas import Canvas, Rectangle
from triton_python_model.draw.captions import Caption
from triton_python_model.draw.colours import WHITE, Colour
from triton_python_model.draw.shapes import stroke_width
from triton_python_model.draw.tags import Tag

Corner = tuple[int, int]  # A label's left and top.
Direction = tuple[int, int]
Span = tuple[int, int]

_STEPS_AWAY = (1, 2, 3)  # In lines of text. From farther, a label's object is hard to find.


class Subject(NamedTuple):
    """An object to label. `outline` is its four corners, in the picture's pixels."""

    outline: Array
    caption: Caption
    colour: Colour
    score: float
    is_text: bool


def write_labels(canvas: Canvas, subjects: Sequence[Subject]) -> None:
    """The first subjects get the first choice of places. One that finds none has no label."""
    placed = []
    for subject in subjects:
        if (found := _find_place(canvas, subject)) is not None:
            tag, corner, is_away = found
            left, top, right, bottom = rectangle = tag.at(*corner)
            canvas.room.take((left - 1, top - 1, right + 1, bottom + 1))
            if is_away:
                _draw_leader(canvas, subject, rectangle)
            placed.append((tag, corner, subject.colour))
    for tag, corner, colour in placed:  # After the leaders, so that none strikes through a label.
        tag.paint(*corner, colour)


def write_legend(canvas: Canvas, entries: Sequence[tuple[str, Colour]]) -> None:
    """Down the left edge. The last line counts the entries that have no room."""
    if not entries:
        return
    line_height = Tag(canvas, [""], canvas.text_size).height
    rows = max(2, canvas.image.height // line_height)
    if len(entries) > rows:
        entries = [*entries[: rows - 1], (f"and {len(entries) - rows + 1} more", WHITE)]
    for row, (line, colour) in enumerate(entries):
        tag = Tag(canvas, [line], canvas.text_size)
        tag.paint(0, row * line_height, colour)
        canvas.room.take(tag.at(0, row * line_height))


def _find_place(canvas: Canvas, subject: Subject) -> tuple[Tag, Corner, bool] | None:
    """The fullest label that has room, where it goes, and whether that is away from its object."""
    hull = canvas.room.hull(subject.outline)
    if hull is None or not subject.caption.lines:
        return None
    gap = stroke_width(canvas, subject.outline) - 1
    tips, is_small = _tips(subject.outline, hull), canvas.is_small(subject.outline)
    # On a page, a leader would strike through the lines in between.
    steps_away = () if subject.is_text else _STEPS_AWAY
    for tag in _tags(canvas, subject.caption, is_small):
        beside = _beside(canvas, tag, hull, tips)
        for step in (0, *steps_away):
            distance = gap + step * canvas.small_text_size
            corners = [(x + dx * distance, y + dy * distance) for (x, y), (dx, dy) in beside]
            if step == 0 and not is_small:  # It may fill the picture, and a label hides little.
                corners += _inside(tag, hull, tips)
            for corner in corners:
                if canvas.room.is_free(tag.at(*corner)):
                    return tag, corner, step > 0
    return None


def _tags(canvas: Canvas, caption: Caption, is_small: bool) -> Iterator[Tag]:
    if not is_small:
        yield Tag(canvas, caption.lines, canvas.text_size)
    yield Tag(canvas, caption.lines, canvas.small_text_size)
    if caption.brief and caption.lines != (caption.brief,):
        yield Tag(canvas, [caption.brief], canvas.small_text_size)


class _Tips(NamedTuple):
    """Where an outline touches each side of its hull, from and to. A box does all the way."""

    top: Span
    bottom: Span
    left: Span
    right: Span


def _tips(outline: Array, hull: Rectangle) -> _Tips:
    left, top, right, bottom = hull
    xs, ys = np.clip(outline, (left, top), (right - 1, bottom - 1)).astype(int).T.tolist()

    def span(along: list[int], across: list[int], side: int) -> Span:
        touching = [place for place, other in zip(along, across, strict=True) if other == side]
        return min(touching), max(touching) + 1

    return _Tips(
        span(xs, ys, top), span(xs, ys, bottom - 1), span(ys, xs, left), span(ys, xs, right - 1)
    )


def _beside(
    canvas: Canvas, tag: Tag, hull: Rectangle, tips: _Tips
) -> list[tuple[Corner, Direction]]:
    """Places that touch the outline above, below, right and left, each with its way outwards."""
    left, top, right, bottom = hull
    width, height = canvas.image.size

    def starts(tip: Span, side: Span, length: int, limit: int) -> list[int]:
        # A polygon's tip may be at the end of the side. Its label then lies back along that side.
        along = max(side[0], min(tip[0], side[1] - length))
        wanted = (along, tip[1] - length, tip[0])
        return list(dict.fromkeys(max(0, min(start, limit - length)) for start in wanted))

    across, down = ((left, right), tag.width, width), ((top, bottom), tag.height, height)
    return [
        *(((x, top - tag.height), (0, -1)) for x in starts(tips.top, *across)),
        *(((x, bottom), (0, 1)) for x in starts(tips.bottom, *across)),
        *(((right, y), (1, 0)) for y in starts(tips.right, *down)),
        *(((left - tag.width, y), (-1, 0)) for y in starts(tips.left, *down)),
    ]


def _inside(tag: Tag, hull: Rectangle, tips: _Tips) -> list[Corner]:
    _, top, _, bottom = hull
    return [
        (x, y)
        for tip, y in ((tips.top, top), (tips.bottom, bottom - tag.height))
        for x in (tip[0], tip[1] - tag.width, (tip[0] + tip[1] - tag.width) // 2)
    ]


def _draw_leader(canvas: Canvas, subject: Subject, label: Rectangle) -> None:
    """The shortest line from the label to a corner of its object, or to the middle of a side."""
    outline = subject.outline
    ends = np.vstack([(outline + np.roll(outline, 1, axis=0)) / 2, outline])
    starts = np.clip(ends, label[:2], np.subtract(label[2:], 1))
    nearest = np.hypot(*(ends - starts).T).argmin()
    line = [*starts[nearest].tolist(), *ends[nearest].tolist()]
    canvas.pen.line(line, subject.colour, canvas.line_width // 2)
