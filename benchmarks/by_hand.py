"""The fastest OpenCV and NumPy that we can write for YOLO. It checks nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import cv2
import numpy as np
import orjson

Array = Any
SIDE, YOLOX_SIDE, PAD = 640, 416, 114
YOLOX_CELLS = np.float32(
    [(x, y, step) for step in (8, 16, 32) for y, x in np.ndindex(*[YOLOX_SIDE // step] * 2)]
)

cv2.setNumThreads(1)


class Letterbox:
    """It keeps its canvas, and pads it again only when the image's size changes."""

    def __init__(self, dtype: type = np.float32, canvas: Array = None) -> None:
        self._is_float = dtype is np.float32
        shape = (3, SIDE, SIDE) if self._is_float else (SIDE, SIDE, 3)
        self._canvas = np.empty(shape, dtype) if canvas is None else canvas
        self._last_size = None

    def __call__(self, file: bytes) -> tuple[Array, Array]:
        image = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB)
        height, width = size = image.shape[:2]
        new_height, new_width = (round(side * SIDE / max(size)) for side in size)
        if (new_height, new_width) != size:
            image = cv2.resize(image, (new_width, new_height))
        if size != self._last_size:
            self._canvas[:], self._last_size = PAD / 255 if self._is_float else PAD, size
        top, left = (SIDE - new_height) // 2, (SIDE - new_width) // 2
        place = np.s_[top : top + new_height, left : left + new_width]
        if self._is_float:
            for plane, target in zip(cv2.split(image), self._canvas, strict=True):
                np.multiply(plane, np.float32(1 / 255), out=target[place])
        else:
            self._canvas[place] = image
        scales = (new_width / width, new_height / height)
        return self._canvas, np.float32([height, width, SIDE, SIDE, *scales, left, top])


def find(head: Array, geometry: Array, confidence: float, classes: int) -> tuple[Array, Array]:
    """Rows of x1, y1, x2, y2, score and class in the image, and their further columns."""
    best = head[4 : 4 + classes].max(axis=0)
    confident = np.flatnonzero(best > confidence)
    rows, scores = head.take(confident, axis=1).T, best[confident]
    kinds = rows[:, 4 : 4 + classes].argmax(axis=1)
    found, kept = suppressed(rows[:, :4].copy(), scores, kinds, geometry, confidence, 0.7)
    return found, rows[kept, 4 + classes :]


def suppressed(
    boxes: Array, scores: Array, kinds: Array, geometry: Array, confidence: float, iou: float
) -> tuple[Array, Array]:
    """From centres and sizes: the rows that `find` gives, and their places."""
    height, width, _, _, scale_x, scale_y, left, top = geometry.tolist()
    boxes[:, :2] -= boxes[:, 2:] / 2
    kept = np.array(cv2.dnn.NMSBoxesBatched(boxes, scores, kinds, confidence, iou))[:300]
    xyxy = boxes[kept]
    xyxy[:, 2:] += xyxy[:, :2]
    xyxy = np.clip((xyxy - [left, top] * 2) / ([scale_x, scale_y] * 2), 0, [width, height] * 2)
    return np.column_stack([xyxy, scores[kept], kinds[kept]]), kept


def detection(head: Array, geometry: Array, confidence: float = 0.25) -> bytes:
    rows, _ = find(head, geometry, confidence, len(head) - 4)
    return document("detection", "objects", described(rows.tolist()))


def best_class(head: Array, geometry: Array) -> bytes:
    """For a head that the graph has reduced to a box, the best score and its class."""
    rows = head.take(np.flatnonzero(head[4] > 0.25), axis=1).T
    found, _ = suppressed(
        rows[:, :4].copy(), rows[:, 4], rows[:, 5].astype(int), geometry, 0.25, 0.7
    )
    return document("detection", "objects", described(found.tolist()))


def yolox_pixels(file: bytes) -> tuple[Array, Array]:
    image = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)
    height, width = image.shape[:2]
    ratio = YOLOX_SIDE / max(height, width)
    image = cv2.resize(image, (int(width * ratio), int(height * ratio)))
    canvas = np.full((3, YOLOX_SIDE, YOLOX_SIDE), PAD, np.float32)
    for plane, target in zip(cv2.split(image), canvas, strict=True):
        target[: len(plane), : plane.shape[1]] = plane
    return canvas, np.float32([height, width, YOLOX_SIDE, YOLOX_SIDE, ratio, ratio, 0, 0])


def yolox(head: Array, geometry: Array) -> bytes:
    likely = np.flatnonzero(head[:, 4] > 0.3)  # No score is above its objectness.
    rows, cells = head[likely], YOLOX_CELLS[likely]
    boxes = np.hstack([rows[:, :2] + cells[:, :2], np.exp(rows[:, 2:4])]) * cells[:, 2:]
    scores, kinds = rows[:, 4] * rows[:, 5:].max(axis=1), rows[:, 5:].argmax(axis=1)
    found, _ = suppressed(boxes, scores, kinds, geometry, 0.3, 0.45)
    return document("detection", "objects", described(found.tolist()))


def box_masks(
    head: Array, prototypes: Array, geometry: Array
) -> tuple[list[dict[str, Any]], list[Array]]:
    """The objects, and the mask of each one's box. Only the box is multiplied and warped."""
    rows, weights = find(head, geometry, 0.25, len(head) - 4 - len(prototypes))
    rows[:, :4] = np.round(rows[:, :4])
    grid = prototypes.shape[1]
    scale, offset = geometry[4:6] * grid / SIDE, geometry[6:] * grid / SIDE
    # Where the centres of each box's first and last pixels lie on the prototypes.
    firsts, lasts = ((xy + 0.5) * scale + offset - 0.5 for xy in (rows[:, :2], rows[:, 2:4] - 1))
    starts, stops = np.maximum(firsts, 0).astype(int), lasts.astype(int) + 2
    sizes, by_row = (rows[:, 2:4] - rows[:, :2]).astype(int), prototypes.transpose(1, 0, 2)
    masks = []
    for weight, (x1, y1), (x2, y2), (x, y), (width, height) in zip(
        weights, starts.tolist(), stops.tolist(), firsts.tolist(), sizes.tolist(), strict=True
    ):
        logits = weight @ by_row[y1:y2, :, x1:x2]
        # Warped into its transpose, the mask lies in memory in the order of its runs.
        matrix = np.array([[0, scale[0], x - x1], [scale[1], 0, y - y1]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = cv2.warpAffine(logits, matrix, (height, width), None, flags, cv2.BORDER_REPLICATE)
        masks.append((warped > 0).T)
    return described(rows.tolist()), masks


def document(task: str, key: str, items: Iterable[Mapping[str, Any]]) -> bytes:
    entry = {task: {key: list(items)}}
    return orjson.dumps({"task": f"TASK_{task.upper()}", "task_outputs": [entry]})


def described(rows: list[list[float]]) -> list[dict[str, Any]]:
    """From x1, y1, x2, y2, score, class."""
    return [
        {
            "category": str(int(kind)),
            "score": score,
            "bounding_box": {"top": y1, "left": x1, "width": x2 - x1, "height": y2 - y1},
        }
        for x1, y1, x2, y2, score, kind in rows
    ]
