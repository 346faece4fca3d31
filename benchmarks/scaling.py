"""Memory, and growth at ten times the objects and ten times the pixels."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable
from typing import Any

from benchmarks import crowds, scenes
from benchmarks.harness import executor, interleaved, row
from triton_python_model import presets
from triton_python_model._tensors import Size
from triton_python_model.geometry import Geometry

SMALL, LARGE = (683, 1214), scenes.ULTRA_HD  # Ten times the pixels.


def yolo_masks(count: int, size: Size) -> Callable[[], Any]:
    return executor(presets.YoloSegmentation, scenes.yolo_segmentation(count, size))


def mask_rcnn(count: int, size: Size) -> Callable[[], Any]:
    return executor(presets.MaskRcnnSegmentation, scenes.mask_rcnn(count, size))


def yolo_boxes(count: int, size: Size) -> Callable[[], Any]:
    tensors = {"head": scenes.yolo_head(count, 10)[None], "geometry": scenes.geometry(size)}
    return executor(presets.YoloDetection, tensors)


def semantic(count: int, size: Size) -> Callable[[], Any]:
    logits = scenes.class_logits(count, min(count, 20), (128, 128))
    geometry = Geometry.stretch(size, (512, 512)).to_array()
    return executor(
        presets.SemanticSegmentation, {"logits": logits[None], "geometry": geometry[None]}
    )


def peak_megabytes(call: Callable[[], Any]) -> float:
    """Above the inputs. NumPy reports its arrays to tracemalloc."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    row("Work", "Time at 10 x objects", "Time at 10 x pixels", "Peak MB, 100 objects at 4K")
    for name, make in [
        ("YOLO boxes", yolo_boxes),
        ("YOLO masks", yolo_masks),
        ("Mask R-CNN masks", mask_rcnn),
        ("Semantic logits (objects are classes)", semantic),
    ]:
        base, more, larger = interleaved(make(20, SMALL), make(200, SMALL), make(20, LARGE))
        row(name, more / base, larger / base, peak_megabytes(make(100, LARGE)))
    crowds.main()


if __name__ == "__main__":
    main()
