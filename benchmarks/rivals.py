"""What users write today, on other libraries. Each gives the same document as we do."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

import cv2
import numpy as np
import rlemasklib
import torch
from torchvision.models.detection.roi_heads import paste_masks_in_image
from ultralytics.data.augment import LetterBox
from ultralytics.utils import nms, ops

from benchmarks.scenes import INPUT
from triton_python_model.dtypes import Array, Size

cv2.setNumThreads(1)
torch.set_num_threads(1)


def document(task: str, key: str, items: Iterable[Mapping[str, Any]]) -> str:
    return json.dumps(
        {"task": f"TASK_{task.upper()}", "task_outputs": [{task: {key: list(items)}}]}
    )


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


def counts(mask: rlemasklib.RLEMask) -> str:
    return ",".join(map(str, mask.counts.tolist()))


def opencv_detection(head: Array, geometry: Array, confidence: float) -> str:
    height, width, _, _, scale_x, scale_y, left, top = geometry.tolist()
    best = head[4:].max(axis=0)
    rows = head[:, best > confidence].T
    scores, kinds, boxes = best[best > confidence], rows[:, 4:].argmax(axis=1), rows[:, :4].copy()
    boxes[:, :2] -= boxes[:, 2:] / 2
    kept = np.array(cv2.dnn.NMSBoxesBatched(boxes, scores, kinds, confidence, 0.7))[:300]
    xyxy = np.hstack([boxes[kept, :2], boxes[kept, :2] + boxes[kept, 2:]])
    xyxy = np.clip((xyxy - [left, top] * 2) / ([scale_x, scale_y] * 2), 0, [width, height] * 2)
    found = np.column_stack([xyxy, scores[kept], kinds[kept]])
    return document("detection", "objects", described(found.tolist()))


def _ultralytics_rows(head: Array, size: Size, confidence: float, classes: int = 0) -> torch.Tensor:
    boxes = head[:4].copy()  # It rewrites them in place, and the next turn needs them.
    found = nms.non_max_suppression(
        torch.from_numpy(head[None]), confidence, 0.7, nc=classes, max_time_img=60
    )[0]
    head[:4] = boxes
    found[:, :4] = ops.scale_boxes(INPUT, found[:, :4], size)
    return found


def ultralytics_detection(head: Array, size: Size, confidence: float) -> str:
    rows = _ultralytics_rows(head, size, confidence).tolist()
    return document("detection", "objects", described(rows))


def ultralytics_masks(head: Array, prototypes: Array, size: Size) -> str:
    found = _ultralytics_rows(head, size, 0.25, classes=80)
    masks = ops.process_mask_native(torch.from_numpy(prototypes), found[:, 6:], found[:, :4], size)
    return _instances(masks.numpy(), found[:, :6].numpy())


def torchvision_masks(tensors: Mapping[str, Array], size: Size) -> str:
    _, _, _, _, scale_x, scale_y, left, top = tensors["geometry"][0].tolist()
    boxes = np.float32((tensors["boxes"][0] - [left, top] * 2) / ([scale_x, scale_y] * 2))
    small = torch.from_numpy(tensors["masks"][0])[:, None]
    masks = paste_masks_in_image(small, torch.from_numpy(boxes), size)[:, 0] > 0.5
    rows = np.column_stack([boxes, tensors["scores"][0], tensors["labels"][0]])
    return _instances(masks.numpy(), rows)


def _instances(masks: Array, rows: Array) -> str:
    rows[:, :4] = np.round(rows[:, :4])
    items = described(rows.tolist())
    for item, mask, (x1, y1, x2, y2) in zip(items, masks, rows[:, :4].astype(int), strict=True):
        item["rle"] = counts(rlemasklib.RLEMask.from_array(mask[y1:y2, x1:x2]))
    return document("instance_segmentation", "objects", items)


def rlemasklib_class_map(class_map: Array) -> str:
    masks = rlemasklib.RLEMask.from_label_map(class_map + np.uint8(1))  # It leaves out label 0.
    stuffs = ({"rle": counts(mask), "category": str(n - 1)} for n, mask in sorted(masks.items()))
    return document("semantic_segmentation", "stuffs", stuffs)


def torch_logits(logits: Array, size: Size) -> str:
    batch = torch.from_numpy(logits[None]).contiguous(memory_format=torch.channels_last)
    large = torch.nn.functional.interpolate(batch, size, mode="bilinear")
    return rlemasklib_class_map(large[0].permute(1, 2, 0).numpy().argmax(axis=2).astype(np.uint8))


def opencv_letterbox(file: bytes) -> Array:
    image = LetterBox(INPUT)(image=cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR))
    pixels = image.transpose(2, 0, 1)[::-1].astype(np.float32, order="C")
    pixels /= 255
    return pixels
