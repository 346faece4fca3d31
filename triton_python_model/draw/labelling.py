"""Painting labels, each in a place that hides no text, object, keypoint or other label."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import ImageFont

from triton_python_model._tensors import Array
from triton_python_model.draw.canvas import BLACK, WHITE, Canvas, Colour, Rectangle, stroke_width
from triton_python_model.draw.captions import Caption

Corner = tuple[int, int]  # A label's left and top.
Direction = tuple[int, int]
Span = tuple[int, int]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_STEPS_AWAY = (1, 2, 3)  # In lines of text. From farther, a label's object is hard to find.
# Pillow's own font has only Latin letters, so wider ones are tried first.
_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")
_CJK_FONTS = ("NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc", "Arial Unicode.ttf", "msyh.ttc")
_LONGEST_LINE = 300  # Letters. No picture has room for more, and measuring them takes time.


class Subject(NamedTuple):
    """An object to label. `outline` is its four corners, in the picture's pixels."""

    outline: Array
    caption: Caption
    colour: Colour
    score: float
    is_text: bool


class Tag:
    """Lines of text on a coloured rectangle. Those wider than the picture are cut short."""

    def __init__(self, canvas: Canvas, lines: Sequence[str], size: int) -> None:
        self._canvas = canvas
        self._margin, self._line_height = round(size / 4), round(size * 1.3)
        self._font = _font_for("".join(lines), canvas.font, size)
        widest = canvas.image.width - 2 * self._margin
        self._lines = [_shortened(" ".join(line.split()), self._font, widest) for line in lines]
        self.width = max(_length(line, self._font) for line in self._lines) + 2 * self._margin
        self.height = self._line_height * len(lines)

    def at(self, left: int, top: int) -> Rectangle:
        return left, top, left + self.width, top + self.height

    def paint(self, left: int, top: int, colour: Colour) -> None:
        self._canvas.image.paste(colour, self.at(left, top))
        for row, line in enumerate(self._lines):
            start = (left + self._margin, top + (row + 0.5) * self._line_height)
            self._canvas.pen.text(start, line, BLACK, self._font, anchor="lm")


def write_labels(canvas: Canvas, subjects: Sequence[Subject]) -> None:
    """Paint each subject's label. Earlier ones choose first, and one without room is left out."""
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
    """Paint a legend down the left edge. Its last line counts the entries that did not fit."""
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
    """Return the fullest label that fits, its position, and whether it needs a leader line."""
    hull = canvas.room.hull(subject.outline)
    if hull is None or not subject.caption.lines:
        return None
    gap = stroke_width(canvas, subject.outline) - 1
    contacts, is_small = _contacts(subject.outline, hull), canvas.is_small(subject.outline)
    # On a page, a leader would strike through the lines in between.
    steps_away = () if subject.is_text else _STEPS_AWAY
    for tag in _tags(canvas, subject.caption, is_small):
        beside = _beside(canvas, tag, hull, contacts)
        for step in (0, *steps_away):
            distance = gap + step * canvas.small_text_size
            corners = [(x + dx * distance, y + dy * distance) for (x, y), (dx, dy) in beside]
            if step == 0 and not is_small:  # It may fill the picture, and a label hides little.
                corners += _inside(tag, hull, contacts)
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


class _Contacts(NamedTuple):
    """The span in which an outline touches each side of its bounding box."""

    top: Span
    bottom: Span
    left: Span
    right: Span


def _contacts(outline: Array, hull: Rectangle) -> _Contacts:
    left, top, right, bottom = hull
    xs, ys = np.clip(outline, (left, top), (right - 1, bottom - 1)).astype(int).T.tolist()

    def span(along: list[int], across: list[int], side: int) -> Span:
        touching = [place for place, other in zip(along, across, strict=True) if other == side]
        return min(touching), max(touching) + 1

    return _Contacts(
        span(xs, ys, top), span(xs, ys, bottom - 1), span(ys, xs, left), span(ys, xs, right - 1)
    )


def _beside(
    canvas: Canvas, tag: Tag, hull: Rectangle, contacts: _Contacts
) -> list[tuple[Corner, Direction]]:
    """Places that touch the outline above, below, right and left, each with its direction."""
    left, top, right, bottom = hull
    width, height = canvas.image.size

    def starts(contact: Span, side: Span, length: int, limit: int) -> list[int]:
        # A polygon may touch only the end of the side. Its label then lies back along it.
        along = max(side[0], min(contact[0], side[1] - length))
        wanted = (along, contact[1] - length, contact[0])
        return list(dict.fromkeys(max(0, min(start, limit - length)) for start in wanted))

    across, down = ((left, right), tag.width, width), ((top, bottom), tag.height, height)
    return [
        *(((x, top - tag.height), (0, -1)) for x in starts(contacts.top, *across)),
        *(((x, bottom), (0, 1)) for x in starts(contacts.bottom, *across)),
        *(((right, y), (1, 0)) for y in starts(contacts.right, *down)),
        *(((left - tag.width, y), (-1, 0)) for y in starts(contacts.left, *down)),
    ]


def _inside(tag: Tag, hull: Rectangle, contacts: _Contacts) -> list[Corner]:
    _, top, _, bottom = hull
    return [
        (x, y)
        for contact, y in ((contacts.top, top), (contacts.bottom, bottom - tag.height))
        for x in (contact[0], contact[1] - tag.width, (contact[0] + contact[1] - tag.width) // 2)
    ]


def _draw_leader(canvas: Canvas, subject: Subject, label: Rectangle) -> None:
    """The shortest line from the label to a corner of its object, or to the middle of a side."""
    outline = subject.outline
    ends = np.vstack([(outline + np.roll(outline, 1, axis=0)) / 2, outline])
    starts = np.clip(ends, label[:2], np.subtract(label[2:], 1))
    nearest = np.hypot(*(ends - starts).T).argmin()
    line = [*starts[nearest].tolist(), *ends[nearest].tolist()]
    canvas.pen.line(line, subject.colour, canvas.line_width // 2)


def _shortened(line: str, font: Font, widest: int) -> str:
    if len(line) <= _LONGEST_LINE and _length(line, font) <= widest:
        return line
    kept = line[:_LONGEST_LINE]
    while kept and (length := _length(f"{kept}...", font)) > widest:
        kept = kept[: max(0, len(kept) * widest // length)]
    return f"{kept}..."


@lru_cache(maxsize=4096)  # Frame after frame has the same captions.
def _length(line: str, font: Font) -> int:
    return math.ceil(font.getlength(line))


def _font_for(text: str, file: str | None, size: int) -> Font:
    if file:
        return _load_font((file,), size, may_fall_back=False)
    is_cjk = any(ord(letter) >= 0x2E80 for letter in text)
    return _load_font((_CJK_FONTS if is_cjk else ()) + _FONTS, size, may_fall_back=True)


@lru_cache(maxsize=16)
def _load_font(names: tuple[str, ...], size: int, *, may_fall_back: bool) -> Font:
    for name in names:
        try:
            return ImageFont.truetype(name, size)
        except OSError as error:
            if not may_fall_back:
                raise OSError(f"cannot load the font {name}: {error}") from error
    return ImageFont.load_default(size)
