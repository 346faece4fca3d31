"""Our speed against other libraries'. Each pair must agree before it is timed.

An argument chooses the rows whose name holds it.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from benchmarks import by_hand, rivals, scenes
from benchmarks.harness import executor, interleaved, versus
from benchmarks.scenes import FULL_HD, ODD_SIZE, VGA
from triton_python_model import presets
from triton_python_model._tensors import Array, object_array
from triton_python_model.formats import parse_document
from triton_python_model.geometry import Geometry
from triton_python_model.ops import rle
from triton_python_model.task.semantic_segmentation import PostSemanticSegmentationModel, Stuffs
from triton_python_model.testing import assert_documents_close


class Case(NamedTuple):
    work: str
    peer: str
    target: float
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    assert_agree: Callable[[Any, Any], None]


def same_document(ours: Array, theirs: bytes, **tolerances: float) -> None:
    assert_documents_close(json.loads(ours.item()), json.loads(theirs), **tolerances)


def same_inside_the_boxes(ours: Array, theirs: bytes) -> None:
    """ultralytics cuts its masks at other pixel edges, so a box's outermost pixels are left out."""
    same_document(ours, theirs, pixels=1, mask_iou=0)
    (first,), (second,) = parse_document(ours.item()), parse_document(theirs)
    for index, (left, top, right, bottom) in enumerate(first.xyxy):
        inside = np.s_[top + 1 : bottom - 1, left + 1 : right - 1]
        one, other = (found.mask(index, (bottom, right))[inside] for found in (first, second))
        assert (one != other).mean() < 0.005


def same_pixels(ours: Array, theirs: Array) -> None:
    """Each has the pixels of one image as its first item."""
    assert np.abs(ours[0] - theirs[0]).max() < 1e-6


def same_rle(ours: str, theirs: dict[str, Any]) -> None:
    assert ours == rle.from_coco(theirs)


def detection_cases() -> Iterator[Case]:
    sparse = scenes.yolo_head(20, 10, faint=3800)
    for work, head, confidence, targets in [
        ("YOLO head, 200 candidates", sparse, 0.25, {"OpenCV": 1.5, "ultralytics": 1.8}),
        ("YOLO head, 4,000 candidates", sparse, 0.001, {"OpenCV": 1, "ultralytics": 20}),
        (
            "8,400 clustered boxes of one class",
            scenes.yolo_head(20, 420, classes=1),
            0.25,
            {"OpenCV": 3, "ultralytics": 3},
        ),
    ]:
        tensors = {"head": head[None], "geometry": scenes.geometry(FULL_HD)}
        ours = executor(presets.YoloDetection, tensors, confidence=confidence)
        calls = {
            "OpenCV": partial(by_hand.detection, head, tensors["geometry"][0], confidence),
            "ultralytics": partial(rivals.ultralytics_detection, head, FULL_HD, confidence),
        }
        for peer, target in targets.items():
            yield Case(work, peer, target, ours, calls[peer], same_document)


def instance_cases() -> Iterator[Case]:
    box_only, full_frames = "OpenCV on each box + rlemasklib", "ultralytics + rlemasklib"
    for size, name, count, targets in [
        (FULL_HD, "1080p", 20, {box_only: 3, full_frames: 30}),
        (FULL_HD, "1080p", 100, {box_only: 1, full_frames: 30}),
        (VGA, "640 x 480", 20, {box_only: 1, full_frames: 6}),
        (VGA, "640 x 480", 100, {box_only: 1, full_frames: 6}),
    ]:
        tensors = scenes.yolo_segmentation(count, size)
        head, prototypes, geometry = (batch[0] for batch in tensors.values())
        ours = executor(presets.YoloSegmentation, tensors)
        calls = {
            box_only: partial(rivals.opencv_masks, head, prototypes, geometry),
            full_frames: partial(rivals.ultralytics_masks, head, prototypes, size),
        }
        for peer, target in targets.items():
            work = f"{count} YOLO masks, {name}"
            yield Case(work, peer, target, ours, calls[peer], same_inside_the_boxes)

    tensors = scenes.mask_rcnn(100, FULL_HD)
    work, ours = "100 Mask R-CNN masks, 1080p", executor(presets.MaskRcnnSegmentation, tensors)
    # These peers round each box to whole pixels before they stretch the mask.
    similar = partial(same_document, pixels=1, mask_iou=0.9)
    yield Case(work, box_only, 1, ours, partial(rivals.opencv_pasted_masks, tensors), similar)
    theirs = partial(rivals.torchvision_masks, tensors, FULL_HD)
    yield Case(work, "torchvision + rlemasklib", 20, ours, theirs, similar)


class FromClassMap(PostSemanticSegmentationModel):
    def post_process_per_image(self, inputs: Any) -> Stuffs:
        return Stuffs.from_class_map(inputs[0])


def semantic_cases() -> Iterator[Case]:
    mask = scenes.class_map(2, FULL_HD) == 1
    yield Case(
        "One C-order 1080p mask",
        "pycocotools",
        4,
        partial(rle.encode, mask),
        lambda: coco_mask.encode(np.asfortranarray(mask).view(np.uint8)),
        same_rle,
    )
    class_map = scenes.class_map(20, FULL_HD)
    ours = executor(FromClassMap, {"class_map": class_map[None]})
    theirs = partial(rivals.rlemasklib_class_map, class_map)
    yield Case("A 1080p class map, 20 classes", "rlemasklib", 1.5, ours, theirs, same_document)
    logits, size = scenes.class_logits(150, 20, (128, 128)), (1024, 1024)
    tensors = {
        "logits": logits[None],
        "geometry": Geometry.stretch(size, (512, 512)).to_array()[None],
    }
    yield Case(
        "Logits 150 x 128 x 128 to 1024 x 1024",
        "torch + NumPy + rlemasklib",
        3,
        executor(presets.SemanticSegmentation, tensors),
        partial(rivals.torch_logits, logits, size),
        partial(same_document, mask_iou=0.999),
    )


def image_cases() -> Iterator[Case]:
    def preparing(preset: type, file: bytes, side: int) -> Callable[[], Array]:
        outputs = {"pixels": ("TYPE_FP32", [3, side, side])}
        return executor(preset, {"image": object_array([file], (1, 1))}, outputs)

    for size, target in [(ODD_SIZE, 1.1), (FULL_HD, 0.8), (VGA, 1)]:
        file = scenes.jpeg(size)
        work = f"{size[1]} x {size[0]} JPEG to a 640 letterbox"
        ours, theirs = preparing(presets.YoloPreprocess, file, 640), by_hand.Letterbox()
        yield Case(work, "OpenCV", target, ours, partial(theirs, file), same_pixels)
    file = scenes.jpeg(ODD_SIZE)
    ours = preparing(presets.TorchvisionPreprocess, file, 224)
    theirs = partial(rivals.torchvision_crop, file)
    yield Case("1900 x 1067 JPEG to a 224 crop", "torchvision", 1, ours, theirs, same_pixels)


def main() -> None:
    for cases in (detection_cases, instance_cases, semantic_cases, image_cases):
        for case in (case for case in cases() if " ".join(sys.argv[1:]) in case.work):
            case.assert_agree(case.ours(), case.theirs())
            versus(case.work, case.peer, *interleaved(case.ours, case.theirs), case.target)


if __name__ == "__main__":
    main()
