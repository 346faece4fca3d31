"""The order of a page's lines, from made-up boxes. Each page is listed as it should be read."""

import numpy as np
import pytest

from triton_python_model.ops.quads import box_corners
from triton_python_model.presets.paddle_ocr.order import reading_order

ENGLISH, ARABIC = "and the words run on to", "وتستمر الكلمات إلى السطر"
CHINESE = "这些文字一直延续到下一行才结束"


def line(text, x, row, width=None):
    return text, [x, 26 * row, x + (width or 10 * len(text)), 26 * row + 22]


def column(x, row, count, text=ENGLISH, width=300):
    """A ragged paragraph, whose last line is short."""
    texts = [text.capitalize(), *[text] * (count - 1)]
    widths = [*(width - 17 * (index % 3) for index in range(count - 1)), width / 2]
    return [line(t, x, row + index, widths[index]) for index, t in enumerate(texts)]


def rows(places, *cells):
    return [line(t, x, y) for y, row in enumerate(cells) for t, x in zip(row, places, strict=True)]


def across(row, width=640, text="A heading across the page"):
    return [line(text, 0, row, width)]


def mirrored(page):
    return [(text, [-box[2], box[1], -box[0], box[3]]) for text, box in page]


PAGES = {
    "two columns": column(0, 0, 8) + column(340, 0, 8),
    "rows that are not level": column(0, 0, 8) + column(340, 0.4, 8),
    "a short last column": column(0, 0, 8) + column(340, 0, 2),
    "three columns": column(0, 0, 8) + column(340, 0, 8) + column(680, 0, 5),
    "a heading and a footer": across(0) + column(0, 1, 8) + column(340, 1, 8) + across(9),
    "a header and a footer in the corners": [
        *(line("Journal", 0, 0), line("May", 600, 0)),
        *(column(0, 3, 8) + column(340, 3, 8)),
        *(line("Printed here", 0, 13), line("12", 600, 13)),
    ],
    "a heading over two of three": (
        across(0) + column(0, 1, 8) + column(340, 1, 8) + column(680, 0, 9)
    ),
    "two articles": [
        *(column(0, 0, 5) + column(340, 0, 5) + across(6)),
        *(column(0, 8, 6) + column(340, 8, 6)),
    ],
    "paragraphs that end together once": (
        column(0, 0, 5) + column(0, 6, 5) + column(340, 0, 5) + column(340, 6, 5)
    ),
    "a table within a column": [
        *rows((0, 200), ("Apples", "12"), ("Pears", "7")),
        *(column(0, 2, 6) + column(340, 0, 8)),
    ],
    "a menu beside an article": [line("Home", 0, 1.4 * row) for row in range(7)]
    + column(200, 0, 12),
    "numbered lines": [
        cell for row, text in enumerate(column(60, 0, 8)) for cell in (line("12", 0, row), text)
    ],
    "terms in the middle of their meanings": [
        cell
        for row in (0, 3, 6, 9)
        for cell in (column(200, row, 2)[0], line("Term", 0, row + 0.7), column(200, row, 2)[1])
    ],
    "Arabic": mirrored(column(0, 0, 8, ARABIC) + column(340, 0, 8, ARABIC)),
    "Chinese": column(0, 0, 8, CHINESE) + column(340, 0, 8, CHINESE),
    "a receipt": rows((0, 400), *[("wholemeal bread and butter", "2.40")] * 6),
    "a form": rows((0, 340), *[("Name of the applicant:", "written here in full")] * 6),
    "a table of phrases": rows((0, 340), *[("Northern Depot Limited", "Mill Road in Leeds")] * 6),
    "a table in small letters": rows(
        (0, 500), *[(ENGLISH + " it" * count,) * 2 for count in (0, 1, 0, 8, 7, 1, 0, 0)]
    ),
    "a table of wrapped cells": [
        cell
        for row in (0, 3, 6, 9)
        for pair in zip(column(0, row, 2), column(340, row, 2), strict=True)
        for cell in pair
    ],
    "rows that run the way that their letters do": [
        *(line("السيارة", 200, 0), line("لوحة", 0, 0)),
        *(line("Gate", 0, 2), line("A", 200, 2)),
        *(line("34", 200, 4), line("12", 0, 4)),
    ],
}


@pytest.mark.parametrize("degrees", [0, 9, 90, 180])
@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_read_in_its_order(name, degrees):
    shuffled = np.random.default_rng(0).permutation(len(PAGES[name]))
    texts, boxes = zip(*(PAGES[name][index] for index in shuffled), strict=True)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    corners = box_corners(np.array(boxes)) @ [[cos, sin], [-sin, cos]]
    assert shuffled[reading_order(corners, texts)].tolist() == sorted(shuffled)
