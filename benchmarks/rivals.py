"""What users write today, on other libraries. Each gives the same document as we do."""

from __future__ import annotations

import io
from collections.abc import Mapping

import cv2
import numpy as np
import orjson
import rlemasklib
import torch
import torchvision
from PIL import Image
from torchvision.models.detection.roi_heads import paste_masks_in_image
from ultralytics.data.augment import LetterBox
from ultralytics.utils import nms, ops

from benchmarks.by_hand import box_masks, described, document
from benchmarks.scenes import INPUT
from triton_python_model._tensors import Array, Size

torch.set_num_threads(1)


def counts(mask: rlemasklib.RLEMask) -> str:
    return orjson.dumps(mask.counts, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode()


def opencv_masks(head: Array, prototypes: Array, geometry: Array) -> bytes:
    items, masks = box_masks(head, prototypes, geometry)
    for item, mask in zip(items, masks, strict=True):
        item["rle"] = counts(rlemasklib.RLEMask.from_array(mask))
    return document("instance_segmentation", "objects", items)


def opencv_pasted_masks(tensors: Mapping[str, Array]) -> bytes:
    """Each small mask is resized to its box alone, transposed into the order of its runs."""
    _, _, _, _, scale_x, scale_y, left, top = tensors["geometry"][0].tolist()
    boxes = np.round((tensors["boxes"][0] - [left, top] * 2) / ([scale_x, scale_y] * 2))
    items = described(np.column_stack([boxes, tensors["scores"][0], tensors["labels"][0]]).tolist())
    sizes = (boxes[:, 2:] - boxes[:, :2]).astype(int).tolist()
    for item, small, (width, height) in zip(items, tensors["masks"][0], sizes, strict=True):
        mask = cv2.resize(small.T, (height, width)) > 0.5
        item["rle"] = counts(rlemasklib.RLEMask.from_array(mask.T))
    return document("instance_segmentation", "objects", items)


def _ultralytics_rows(head: Array, size: Size, confidence: float, classes: int = 0) -> torch.Tensor:
    boxes = head[:4].copy()  # It rewrites them in place, and the next turn needs them.
    found = nms.non_max_suppression(
        torch.from_numpy(head[None]), confidence, 0.7, nc=classes, max_time_img=60
    )[0]
    head[:4] = boxes
    found[:, :4] = ops.scale_boxes(INPUT, found[:, :4], size)
    return found


def ultralytics_detection(head: Array, size: Size, confidence: float) -> bytes:
    rows = _ultralytics_rows(head, size, confidence).tolist()
    return document("detection", "objects", described(rows))


def ultralytics_masks(head: Array, prototypes: Array, size: Size) -> bytes:
    found = _ultralytics_rows(head, size, 0.25, classes=80)
    masks = ops.process_mask_native(torch.from_numpy(prototypes), found[:, 6:], found[:, :4], size)
    return _instances(masks.numpy(), found[:, :6].numpy())


def torchvision_masks(tensors: Mapping[str, Array], size: Size) -> bytes:
    _, _, _, _, scale_x, scale_y, left, top = tensors["geometry"][0].tolist()
    boxes = np.float32((tensors["boxes"][0] - [left, top] * 2) / ([scale_x, scale_y] * 2))
    small = torch.from_numpy(tensors["masks"][0])[:, None]
    masks = paste_masks_in_image(small, torch.from_numpy(boxes), size)[:, 0] > 0.5
    rows = np.column_stack([boxes, tensors["scores"][0], tensors["labels"][0]])
    return _instances(masks.numpy(), rows)


def _instances(masks: Array, rows: Array) -> bytes:
    rows[:, :4] = np.round(rows[:, :4])
    items = described(rows.tolist())
    for item, mask, (x1, y1, x2, y2) in zip(items, masks, rows[:, :4].astype(int), strict=True):
        item["rle"] = counts(rlemasklib.RLEMask.from_array(mask[y1:y2, x1:x2]))
    return document("instance_segmentation", "objects", items)


def rlemasklib_class_map(class_map: Array) -> bytes:
    masks = rlemasklib.RLEMask.from_label_map(class_map + np.uint8(1))  # It leaves out label 0.
    stuffs = ({"rle": counts(mask), "category": str(n - 1)} for n, mask in sorted(masks.items()))
    return document("semantic_segmentation", "stuffs", stuffs)


def torch_logits(logits: Array, size: Size) -> bytes:
    batch = torch.from_numpy(logits[None]).contiguous(memory_format=torch.channels_last)
    large = torch.nn.functional.interpolate(batch, size, mode="bilinear")
    return rlemasklib_class_map(large[0].permute(1, 2, 0).numpy().argmax(axis=2).astype(np.uint8))


def ultralytics_letterbox(file: bytes) -> Array:
    image = LetterBox(INPUT)(image=cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR))
    pixels = image.transpose(2, 0, 1)[::-1].astype(np.float32, order="C")
    pixels /= 255
    return pixels


_RESNET_TRANSFORM = torchvision.models.ResNet18_Weights.DEFAULT.transforms()


def torchvision_crop(file: bytes) -> Array:
    return _RESNET_TRANSFORM(Image.open(io.BytesIO(file))).numpy()[None]
