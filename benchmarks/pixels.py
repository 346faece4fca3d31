"""Our pre-processing presets against the pipelines that they stand for, in grey levels."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import timm.data
import torchvision
import transformers
from PIL import Image

from benchmarks import rivals, scenes
from benchmarks.harness import executor, row
from triton_python_model import presets
from triton_python_model._tensors import object_array
from triton_python_model.presets.preprocessing import IMAGENET_STD

SIZES = [(427, 640), (640, 427), (1571, 3775), (333, 1001), (97, 131), (800, 801)]


def main() -> None:
    files = [path.read_bytes() for path in sorted(scenes.PHOTO.parent.glob("*.jpg"))]
    files += [scenes.jpeg(size) for size in SIZES]
    detr = transformers.DetrImageProcessor()
    by_torchvision = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    by_timm = timm.data.create_transform(224, interpolation="bicubic", crop_pct=0.95)

    def opened(file: bytes) -> Image.Image:
        return Image.open(io.BytesIO(file))

    cases: list[tuple[str, type, int, dict[str, Any], Any]] = [
        ("ultralytics", presets.YoloPreprocess, 640, {}, rivals.ultralytics_letterbox),
        (
            "torchvision",
            presets.TorchvisionPreprocess,
            224,
            {},
            lambda f: by_torchvision(opened(f)),
        ),
        (
            "timm",
            presets.TimmPreprocess,
            224,
            {"crop_fraction": 0.95},
            lambda f: by_timm(opened(f)),
        ),
        (
            "transformers",
            presets.DetrPreprocess,
            -1,
            {},
            lambda f: detr(opened(f))["pixel_values"][0],
        ),
    ]
    row("Preset", "Pipeline", f"Largest difference on {len(files)} images, grey levels")
    for name, preset, side, settings, theirs in cases:
        level = 255 * np.reshape(
            1 if preset is presets.YoloPreprocess else IMAGENET_STD, (-1, 1, 1)
        )
        worst = 0.0
        for file in files:
            outputs = {"pixels": ("TYPE_FP32", [3, side, side])}
            ours = executor(preset, {"image": object_array([file], (1, 1))}, outputs, **settings)()[
                0
            ]
            worst = max(worst, float((np.abs(ours - np.asarray(theirs(file))) * level).max()))
        row(preset.__name__, name, round(worst, 2))
        assert worst < 1.01


if __name__ == "__main__":
    main()
