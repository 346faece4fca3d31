"""RetinaFace, NanoDet and a matte in plain OpenCV and NumPy. They check nothing."""

from __future__ import annotations

import base64
from collections.abc import Sequence

import cv2
import numpy as np
import orjson

from benchmarks.by_hand import Array, described, document, suppressed

PRIORS = np.float32(
    [
        ((x + 0.5) * step, (y + 0.5) * step, side)
        for step, sides in ((8, (16, 32)), (16, (64, 128)), (32, (256, 512)))
        for y, x in np.ndindex(640 // step, 640 // step)
        for side in sides
    ]
)
CELLS = np.float32(
    [(x + 0.5, y + 0.5, step) for step in (8, 16, 32) for y, x in np.ndindex(*[320 // step] * 2)]
)


def stretched(file: bytes, side: int, flag: int = cv2.IMREAD_COLOR) -> tuple[Array, Array]:
    image = cv2.imdecode(np.frombuffer(file, np.uint8), flag)
    height, width = image.shape[:2]
    geometry = np.float32([height, width, side, side, side / width, side / height, 0, 0])
    return cv2.resize(image, (side, side)), geometry


def planes(
    file: bytes, side: int, mean: Sequence[float], std: Sequence[float]
) -> tuple[Array, Array]:
    image, geometry = stretched(file, side)
    pixels = np.empty((3, side, side), np.float32)
    for plane, target, centre, spread in zip(cv2.split(image), pixels, mean, std, strict=True):
        np.subtract(plane, np.float32(centre), out=target)
        if spread != 1:
            target /= spread
    return pixels, geometry


def retinaface_pixels(file: bytes) -> tuple[Array, Array]:
    return planes(file, 640, (104, 117, 123), (1, 1, 1))


def retinaface(offsets: Array, scores: Array, points: Array, geometry: Array) -> bytes:
    rows = np.flatnonzero(scores[:, 1] > 0.5)
    centres, sides = PRIORS[rows, :2], PRIORS[rows, 2:]
    boxes = np.hstack(
        [centres + 0.1 * offsets[rows, :2] * sides, sides * np.exp(0.2 * offsets[rows, 2:])]
    )
    found, kept = suppressed(boxes, scores[rows, 1], np.zeros(len(rows), int), geometry, 0.5, 0.4)
    xy = (centres[:, None] + (0.1 * points[rows] * sides).reshape(-1, 5, 2))[kept] / geometry[4:6]
    faces = described(found.tolist())
    for face, own in zip(faces, xy.tolist(), strict=True):
        del face["category"]
        face["keypoints"] = [{"x": x, "y": y, "v": 1} for x, y in own]
    return document("keypoint", "objects", faces)


def nanodet_pixels(file: bytes) -> tuple[Array, Array]:
    return planes(file, 320, (103.53, 116.28, 123.675), (57.375, 57.12, 58.395))


def nanodet(*tensors: Array) -> bytes:
    scores, bins, geometry = np.vstack(tensors[:3]), np.vstack(tensors[3:6]), tensors[6]
    best = scores.max(axis=1)
    rows = np.flatnonzero(best > 0.35)
    powers = np.exp(bins[rows].reshape(-1, 4, 8))
    sides = powers @ np.arange(8) / powers.sum(axis=2)
    centres, sizes = (
        CELLS[rows, :2] + (sides[:, 2:] - sides[:, :2]) / 2,
        sides[:, 2:] + sides[:, :2],
    )
    boxes = np.hstack([centres, sizes]) * CELLS[rows, 2:]
    found, _ = suppressed(boxes, best[rows], scores[rows].argmax(axis=1), geometry, 0.35, 0.6)
    return document("detection", "objects", described(found.tolist()))


def matte_pixels(file: bytes) -> tuple[Array, Array]:
    image, geometry = stretched(file, 256, cv2.IMREAD_COLOR_RGB)
    return image / np.float32(255), geometry


def matte(alpha: Array, geometry: Array) -> bytes:
    _, png = cv2.imencode(".png", cv2.convertScaleAbs(alpha, alpha=255))
    entry = {"matte": {"png": base64.b64encode(png).decode()}}
    return orjson.dumps({"task": "TASK_MATTE", "task_outputs": [entry]})
