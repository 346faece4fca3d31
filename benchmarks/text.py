"""OCR beside RapidOCR, with the same weights: rendered cases, and the test data's pages."""

from __future__ import annotations

import contextlib
import io
import json
import os
import random
import re
import string
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from typing import Any

import rapidocr_onnxruntime
from PIL import Image, ImageDraw, ImageFont, ImageOps

from benchmarks.harness import row
from triton_python_model import _cli as cli
from triton_python_model._local.runtime.runner import Runner
from triton_python_model.client.predictor import Predictor
from triton_python_model.formats import parse_document
from triton_python_model.presets.paddle_ocr import ROLES
from triton_python_model.testing import load_model

DATA = Path(os.environ.get("TRITON_MODEL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
SEED = 2027  # Kept aside. Tune on others.
FONTS = (
    "",  # Pillow's own
    "DejaVuSans.ttf",
    "DejaVuSansMono-Bold.ttf",
    "DejaVuSerif.ttf",
    "LiberationMono-Regular.ttf",
    "LiberationSans-Regular.ttf",
    "LiberationSansNarrow-Bold.ttf",
    "LiberationSerif-Regular.ttf",
)
COLOURS = (("black", "white"), ("black", "gold"), ("white", "navy"), ("lime", "black"))
WORDS = ("Gate", "Pallet", "Exit", "Weight", "Total", "Order", "Batch", "North", "Depot", "Serial")
PROSE = (
    "the a of to in it is and was for on as by we at that with from they have not but all one had "
    "river morning letter window people market garden little between through another question "
    "should before every village answered carried quickly yellow journey office winter figure "
    "government different important, however, again, today, first (later) don't well-known 12 1987"
)
Case = tuple[bytes, list[str]]  # An image file, and its lines.


def font_of(rng: random.Random, size: int) -> Any:
    name = rng.choice(FONTS)
    return ImageFont.truetype(name, size) if name else ImageFont.load_default(size)


def written(text: str, font: Any, margin: int = 0) -> Image.Image:
    """The ink as a mask."""
    mask = Image.new("L", (int(font.getlength(text) + 2 * font.size), 2 * font.size))
    ImageDraw.Draw(mask).text((font.size, 0), text, 255, font)
    return ImageOps.expand(mask.crop(mask.getbbox()), margin)


def printed(rng: random.Random, mask: Image.Image, lines: list[str]) -> Case:
    ink, ground = rng.choice(COLOURS)
    ImageOps.colorize(mask, ground, ink).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue(), lines


def filled(rng: random.Random, *patterns: str) -> str:
    """One of the patterns, with a digit for each #, a capital for each @ and a word for each *."""
    choices = {"#": string.digits, "@": "ABCDEFGHKLMNPRSTUVWXYZ", "*": WORDS}
    return "".join(rng.choice(choices.get(mark, mark)) for mark in rng.choice(patterns))


def tight_crop(rng: random.Random) -> Case:
    text = filled(rng, "@@ ### @@", "@@@-####", "#####.#", "* ##", "* * ####", "*", "##", "#")
    size = rng.choice((12, 16, 24, 40, 56, 100, 200, 320))
    margin = round(size * rng.choice((0, 0.05, 0.2, 0.4)))
    return printed(rng, written(text, font_of(rng, size), margin), [text])


def table(rng: random.Random) -> Case:
    """Half have a row of headings, and half have rules."""
    font, has_headings, has_rules = (
        font_of(rng, rng.choice((16, 22, 30))),
        *rng.choices((0, 1), k=2),
    )
    width, height = 6 * font.size, round(2.5 * font.size)
    mask, lines = Image.new("L", (6 * width, 7 * height)), []
    for top in range(height, 6 * height, height):
        for left in range(width, 5 * width, width):
            patterns = ["*"] if has_headings and top == height else ["#", "@", "##", "###", "#.##"]
            lines.append(filled(rng, *patterns))
            mask.paste(written(lines[-1], font), (left + font.size, top + font.size))
            if has_rules:
                ImageDraw.Draw(mask).rectangle((left, top, left + width, top + height), outline=128)
    return printed(rng, mask, lines)


def mixed_page(rng: random.Random) -> Case:
    """Four blocks of one to three lines, each block turned its own way."""
    mask, lines = Image.new("L", (800, 800)), []
    for place in ((0, 0), (400, 0), (0, 400), (400, 400)):
        block, font = Image.new("L", (400, 400)), font_of(rng, rng.choice((16, 22, 28)))
        for index in range(rng.randint(1, 3)):
            patterns = ("* ##", "##", "#.##", "####") if index else ("* * ##", "* ###", "*")
            lines.append(filled(rng, *patterns))
            block.paste(written(lines[-1], font), (50, 120 + 2 * index * font.size))
        degrees = rng.choice((0, 90, 180, 270)) + rng.choice((0, 0, rng.uniform(-15, 15)))
        mask.paste(block.rotate(degrees, Image.Resampling.BICUBIC), place)
    return printed(rng, mask, lines)


def wrapped(rng: random.Random, font: Any, width: int, count: int) -> list[str]:
    """So many lines of made-up sentences. An empty one parts two paragraphs."""
    lines = [""]
    while len(lines) <= count:
        sentence = " ".join(rng.choices(PROSE.split(), k=rng.randint(6, 20)))
        for word in f"{sentence.capitalize().rstrip(',')}.".split():
            if font.getlength(f"{lines[-1]} {word}") > width:
                lines.append("")
            lines[-1] = f"{lines[-1]} {word}".lstrip()
        lines += ["", ""] * (rng.random() < 0.2)
    return lines[:count]


def prose(rng: random.Random, columns: int = 1) -> Case:
    """Several columns have a heading across them and a footer, and half of those are slanted."""
    font = font_of(rng, size := rng.choice((14, 18, 24, 32)))
    width, gutter = rng.randint(30, 45) * size // columns, rng.choice((2, 3)) * size
    pitch, across = round(size * rng.uniform(1.25, 1.7)), columns * (width + gutter) - gutter
    mask, lines = Image.new("L", (across + 4 * size, 16 * pitch)), []
    blocks = [(index * (width + gutter), 3, width, 10) for index in range(columns)]
    if columns > 1:
        blocks = [(0, 1, across, 1), *blocks, (0, 14, across, 1)]
    for left, top, measure, count in blocks:
        for index, text in enumerate(wrapped(rng, font, measure, count), top):
            ImageDraw.Draw(mask).text((2 * size + left, index * pitch), text, 255, font)
            lines += [text] * bool(text)
    degrees = rng.choice((0, rng.uniform(-8, 8))) * (columns > 1)
    return printed(rng, mask.rotate(degrees, Image.Resampling.BICUBIC, expand=True), lines)


def long_page(rng: random.Random) -> Case:
    """A screenshot, a banner or a large scan, with a line here and there."""
    width, height = rng.choice(((600, 10_000), (1200, 6000), (10_000, 600), (4800, 6400)))
    mask, lines = Image.new("L", (width, height)), []
    for top in range(0, height, height // 10):
        font = font_of(rng, rng.choice((14, 18, 22)))
        lines += wrapped(rng, font, 500, 1)
        place = rng.randrange(10, width - 510), top + rng.randrange(5, height // 10 - 35)
        mask.paste(written(lines[-1], font), place)
    return printed(rng, mask, lines)


def rendered(seed: int) -> dict[str, list[Case]]:
    rng = random.Random(seed)
    return {
        "Tight crops": [tight_crop(rng) for _ in range(60)],
        "Tables": [table(rng) for _ in range(20)],
        "Mixed directions": [mixed_page(rng) for _ in range(12)],
        "Prose": [prose(rng) for _ in range(9)],
        "Columns": [prose(rng, columns) for columns in (2, 2, 3) * 2],
        "Long pages": [long_page(rng) for _ in range(6)],
    }


def pages() -> list[Case]:
    answers = json.loads((DATA / "pages" / "answers.json").read_text(encoding="utf-8"))
    return [
        ((DATA / "pages" / name).read_bytes(), [line["text"] for line in page["truth"]])
        for name, page in answers.items()
    ]


def count_right(truth: list[str], texts: list[str], *, in_order: bool) -> int:
    """Whole lines, with their spaces. A text counts for one line only."""
    if in_order:
        matches = SequenceMatcher(None, truth, texts, autojunk=False).get_matching_blocks()
        return sum(match.size for match in matches)
    return (Counter(truth) & Counter(texts)).total()


def count_spaces(truth: list[str], texts: list[str]) -> int:
    """The spaces that are kept, each known by the character on either side."""
    drawn, read = (
        Counter(gap for text in side for gap in re.findall(r"(?=(\S \S))", text))
        for side in (truth, texts)
    )
    return (drawn & read).total()


def compare(group: str, cases: list[Case], ways: Mapping[str, Callable[[bytes], Any]]) -> None:
    right, spaces, seconds = Counter[str](), Counter[str](), dict.fromkeys(ways, 0.0)
    for read in ways.values():
        read(cases[0][0])
    for file, truth in cases:
        for name, read in ways.items():
            start = time.process_time()
            texts = list(read(file))
            seconds[name] += time.process_time() - start
            right[name] += count_right(truth, texts, in_order=group == "Columns")
            spaces[name] += count_spaces(truth, texts)
    drawn = [line for _, truth in cases for line in truth]
    totals = len(drawn), *right.values(), count_spaces(drawn, drawn), *spaces.values()
    row(group, *totals, *seconds.values())


def fixed_shapes(repository: Path, cases: list[Case]) -> None:
    """What `--device gpu` changes: the shapes that the networks get, and the lines."""
    shapes, texts = defaultdict(set), {}

    def note(model: Any, request: Any, _: Any) -> None:
        shapes[model.config.name].add(tuple(request.inputs()[0].shape()))

    row("OCR", *(f"Shapes, {role}" for role in ROLES), "Lines right", "Lines as by default")
    for name in ("ocr", "gpu"):
        with Runner(repository, note) as runner:
            model = Predictor(runner.model(name))
            texts[name] = [list(parse_document(model.predict(f))[0].texts) for f, _ in cases]
        right, alike = (
            sum(map(partial(count_right, in_order=False), expected, texts[name]))
            for expected in ([truth for _, truth in cases], texts["ocr"])
        )
        row(name, *(len(shapes[f"{name}_{role}"]) for role in ROLES), right, alike)


def main(repository: Path) -> None:
    networks = Path(rapidocr_onnxruntime.__file__).with_name("models").glob("*.onnx")
    new = ["new", str(repository), *(f"--onnx={file}" for file in networks)]
    with contextlib.redirect_stdout(io.StringIO()):
        if cli.main(new) or cli.main([*new, "--name=gpu", "--device=gpu"]):
            raise SystemExit(1)
    groups = rendered(SEED) | ({"Pages": pages()} if DATA.is_dir() else {})
    fixed_shapes(repository, [case for cases in groups.values() for case in cases])
    rapid = rapidocr_onnxruntime.RapidOCR()  # Like ours, it leaves the threads to ONNX Runtime.
    with load_model(repository / "ocr") as model:
        ways = {
            "RapidOCR": lambda file: [line[1] for line in rapid(file)[0] or ()],
            "`PaddleOcr`": lambda file: parse_document(model.predict(file))[0].texts,
        }
        row("OCR", "Lines", *ways, "Spaces", *ways, *(f"CPU s, {name}" for name in ways))
        for group, cases in groups.items():
            compare(group, cases, ways)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "ocr"))
