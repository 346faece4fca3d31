"""What the library itself costs: on threads, with reduced decoding, and to import."""

from __future__ import annotations

import subprocess
import sys
from functools import partial

from benchmarks import scenes
from benchmarks.harness import executor, interleaved, row
from triton_python_model import presets
from triton_python_model._tensors import object_array


def on_threads() -> None:
    files = {"image": object_array([scenes.jpeg(scenes.FULL_HD)] * 8, (8, 1))}
    make = partial(
        executor, presets.YoloPreprocess, files, {"pixels": ("TYPE_FP32", [3, 640, 640])}
    )
    two, one = make(threads=2), make(threads=1)
    assert (two() == one()).all()
    two_ms, one_ms = interleaved(two, one, seconds=10)
    row("8 1080p JPEGs on two threads", "one thread", two_ms, one_ms, one_ms / two_ms, 1.5)


def reduced_decoding() -> None:
    for preset, side in ((presets.TorchvisionPreprocess, 224), (presets.YoloPreprocess, 640)):
        for name, size in (("1080p", scenes.FULL_HD), ("4K", scenes.ULTRA_HD)):
            tensors = {"image": object_array([scenes.jpeg(size)], (1, 1))}
            make = partial(executor, preset, tensors, {"pixels": ("TYPE_FP32", [3, side, side])})
            reduced, full = interleaved(make(reduced_decoding=True), make())
            row(
                f"reduced_decoding, {name} to {side}",
                "full decoding",
                reduced,
                full,
                full / reduced,
            )


def to_import() -> None:
    modules = ["numpy", "triton_python_model.task.detection", "triton_python_model.presets.yolo"]
    calls = (
        partial(subprocess.run, [sys.executable, "-c", f"import {m}"], check=True) for m in modules
    )
    for module, milliseconds in zip(modules, interleaved(*calls), strict=True):
        row(f"Start Python and import {module}", "", milliseconds)


if __name__ == "__main__":
    on_threads()
    reduced_decoding()
    to_import()
