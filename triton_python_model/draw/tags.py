"""Text on a coloured ground: its font, its size, and painting it."""

import math
from collections.abc import Sequence
from functools import lru_cache

from PIL import ImageFont

from triton_python_model.draw.canvas import Canvas, Rectangle
from triton_python_model.draw.colours import BLACK, Colour

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow's own font has only Latin letters, so wider ones are tried first.
_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")
_CJK_FONTS = ("NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc", "Arial Unicode.ttf", "msyh.ttc")
_LONGEST_LINE = 300  # Letters. No picture has room for more, and measuring them takes time.


class Tag:
    """Lines that are cut short where they are wider than the picture."""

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
