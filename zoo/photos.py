"""The project's photos, cut or scaled to proportions that expose rounding."""

from __future__ import annotations

import os
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("TRITON_MODEL_TEST_DATA", ROOT.parent / "shared" / "data"))

# The source, the part of it (left, top, right, bottom), and the width and height to scale that to.
_CUTS = {
    "cat": ("chelsea", (0, 0, 451, 300), (451, 300)),
    "rocket": ("rocket", (0, 0, 640, 427), (640, 427)),
    "odd": ("coffee", (0, 0, 600, 400), (640, 427)),
    "tall": ("astronaut", (90, 0, 379, 512), (289, 512)),
    "wide": ("coffee", (0, 40, 600, 297), (600, 257)),
    "square": ("astronaut", (0, 0, 512, 512), (512, 512)),
    "small": ("astronaut", (0, 131, 512, 512), (203, 151)),
}
NAMES = tuple(_CUTS)
# Random weights answer to contrast. Set to find objects in the others, they would flood these.
CONTRASTY = ("odd", "tall", "wide", "square", "small")
RECORDED = "odd"


def size(name: str) -> tuple[int, int]:
    """Height and width."""
    width, height = _CUTS[name][2]
    return height, width


def image(name: str) -> Image.Image:
    source, part, scaled = _CUTS[name]
    with Image.open(ROOT / "example_models" / "photos" / f"{source}.jpg") as photo:
        return photo.convert("RGB").crop(part).resize(scaled, Image.Resampling.BICUBIC)


def file(name: str, folder: Path) -> Path:
    """A PNG, so that every library decodes the same pixels."""
    path = folder / "photos" / f"{name}.png"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        image(name).save(path, compress_level=0)
    return path
