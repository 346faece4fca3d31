"""Photos that the project ships, and real data that it may not."""

import json
import os
import re
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "example_models"
PHOTOS = EXAMPLES / "photos"
DATA = Path(os.environ.get("TRITON_MODEL_TEST_DATA", ROOT.parent / "shared" / "data"))


def recordings(model):
    """For each photo: its name, the network's arrays with a batch axis, and the reference."""
    files = sorted((DATA / "recorded" / model).glob("*.npz"))
    assert files, f"no recordings of {model}"
    for file in files:
        with np.load(file) as arrays:
            tensors = {name: arrays[name][None] for name in arrays}
        yield file.stem, tensors, json.loads(file.with_suffix(".json").read_text())


def clipped(points, size):
    """Boxes or points, clipped to an image of (height, width)."""
    array = np.array(points, float)
    return np.clip(array.reshape(-1, 2), 0, size[::-1]).reshape(array.shape)


def mask_iou(first, second):
    return (first & second).sum() / max(1, (first | second).sum())


def blocks(text):
    """The language and the text of each block of code on a page of the manual."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def section(page, heading):
    """The text under one heading of a page in `docs`, with its subsections."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    (found,) = re.findall(rf"^## {heading}\n.*?(?=^## |\Z)", text, re.DOTALL | re.MULTILINE)
    return found
