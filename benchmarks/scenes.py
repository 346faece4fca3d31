"""Seeded inputs that look like networks' outputs: clustered candidates and smooth masks."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array, Size
from triton_python_model.ops.placement import letterbox

FULL_HD, VGA, ULTRA_HD, INPUT = (1080, 1920), (480, 640), (2160, 3840), (640, 640)
ODD_SIZE = (1067, 1900)  # 1080p is exactly three times 640, which hides the cost of blending.
PHOTO = Path(__file__).parents[1] / "example_models" / "photos" / "coffee.jpg"


def geometry(image_size: Size) -> Array:
    return letterbox(image_size, INPUT).to_array()[None]


def smooth(rng: np.random.Generator, count: int, size: Size, bumps: Size) -> Array:
    """Random fields with about `bumps` hills and hollows down and across."""
    coarse = rng.normal(size=(count, *bumps)).astype(np.float32)
    return np.array(
        [Image.fromarray(c).resize(size[::-1], Image.Resampling.BICUBIC) for c in coarse]
    )


def object_array(rng: np.random.Generator, count: int) -> Array:
    """cx, cy, w, h, inside a 16:9 letterbox of 640."""
    sides = rng.uniform(30, 160, (count, 2))
    room = [640, 360] - sides
    return np.hstack([[0, 140] + sides / 2 + rng.random((count, 2)) * room, sides])


def yolo_head(
    count: int, each: int, *, faint: int = 0, classes: int = 80, extras: int = 0
) -> Array:
    """(4 + classes + extras, 8400): `each` confident candidates round each of `count` objects, and
    `faint` looser ones that pass only a confidence of 0.001.
    """
    rng = np.random.default_rng(0)
    truth, kinds = object_array(rng, count), rng.integers(0, classes, count)
    head = np.vstack(
        [
            object_array(rng, 8400).T,
            rng.uniform(0, 0.0009, (classes, 8400)),
            rng.normal(size=(extras, 8400)),
        ]
    )
    slots = rng.permutation(8400)
    groups = [
        (slots[: count * each], 0.04, rng.uniform(0.3, 0.95, count * each)),
        (slots[count * each :][:faint], 0.25, 10 ** rng.uniform(-2.9, -0.7, faint)),
    ]
    for columns, spread, scores in groups:
        owner = np.arange(len(columns)) % count
        noise = rng.normal(0, spread, (len(columns), 4))
        centres = truth[owner, :2] + noise[:, :2] * truth[owner, 2:]
        head[:4, columns] = np.hstack([centres, truth[owner, 2:] * np.exp(noise[:, 2:])]).T
        head[4 + kinds[owner], columns] = scores
    return head.astype(np.float32)


def yolo_segmentation(count: int, image_size: Size) -> dict[str, Array]:
    """With one candidate for each object, so that the masks are what is timed."""
    prototypes = smooth(np.random.default_rng(1), 32, (160, 160), (16, 16))
    head = yolo_head(count, 1, extras=32)
    return {"head": head[None], "prototypes": prototypes[None], "geometry": geometry(image_size)}


def mask_rcnn(count: int, image_size: Size) -> dict[str, Array]:
    rng = np.random.default_rng(2)
    boxes, (y, x) = object_array(rng, count), np.mgrid[-1:1:28j, -1:1:28j]
    logits = 8 * (0.75 - x**2 - y**2) + 1.5 * smooth(rng, count, (28, 28), (4, 4))
    xyxy = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    return {
        "boxes": np.float32([xyxy]),
        "labels": rng.integers(0, 80, (1, count)),
        "scores": np.float32([np.linspace(0.99, 0.6, count)]),
        "masks": np.float32([1 / (1 + np.exp(-logits))]),
        "geometry": geometry(image_size),
    }


def class_logits(classes: int, present: int, size: Size) -> Array:
    """Smooth logits with a little noise, in which `present` classes win somewhere."""
    rng = np.random.default_rng(3)
    logits = 3 * smooth(rng, classes, size, (5, 5))
    logits[rng.permutation(classes)[present:]] -= 8
    return logits + rng.normal(0, 0.1, logits.shape).astype(np.float32)


def class_map(classes: int, size: Size) -> Array:
    return smooth(np.random.default_rng(4), classes, size, (4, 6)).argmax(axis=0).astype(np.uint8)


def jpeg(size: Size) -> bytes:
    """A photo with a camera's grain, so that it is as slow to decode as a real one."""
    with Image.open(PHOTO) as photo:
        pixels = np.asarray(photo.resize(size[::-1], Image.Resampling.LANCZOS))
    grain = np.random.default_rng(5).normal(0, 3, (*size, 1))
    file = io.BytesIO()
    Image.fromarray(np.clip(pixels + grain, 0, 255).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()
