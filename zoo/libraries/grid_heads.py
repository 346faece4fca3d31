"""Families with no weights that we may use: a seeded graph of the real layout, which the makers'
own code then reads.
"""

from __future__ import annotations

import runpy
import tempfile
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from insightface.model_zoo.scrfd import SCRFD
from torch import Tensor, nn
from yolox.models import YOLOPAFPN

from zoo.answers import Answer, Item
from zoo.libraries import base
from zoo.libraries.calibration import calibrate, pictures
from zoo.libraries.ultralytics import REACH, Yolo, sides

_SIZE = (256, 256)


class _Grids(nn.Module):
    """A table for each kind of output and each stride. The first kind is scores."""

    def __init__(self, kinds: Sequence[Sequence[Any]], anchors: int, pixels: Tensor) -> None:
        """For each kind and each stride, the mean of each column and their deviation."""
        super().__init__()
        self.backbone, self.anchors = YOLOPAFPN(depth=0.33, width=0.25), anchors
        targets = {
            nn.Conv2d(min(64 * 2**level, 256), len(mean) * anchors, 1): (mean.repeat(anchors), std)
            for kind in kinds
            for level, (mean, std) in enumerate(kind)
        }
        self.heads, self.levels = nn.ModuleList(targets), len(kinds[0])
        calibrate(self, targets, lambda: self(pixels), blur=0.3)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        maps = list(self.backbone(pixels))
        maps.append(nn.functional.avg_pool2d(maps[-1], 2))
        tables = [
            head(maps[index % self.levels]).permute(0, 2, 3, 1).flatten(1, 2)
            for index, head in enumerate(self.heads)
        ]
        tables = [table.reshape(1, -1, table.shape[2] // self.anchors) for table in tables]
        return (*map(torch.sigmoid, tables[: self.levels]), *tables[self.levels :])

    def export(self, file: Path) -> Path:
        names = [f"out{index}" for index in range(len(self.heads))]
        return base.trace(self, file, {"input.1": torch.zeros(1, 3, *_SIZE)}, names)


class Scrfd(base.Network):
    grey_level = 1 / 128

    def __init__(self, parameters: Mapping[str, Any], points: bool = False) -> None:
        kinds = [
            [(torch.tensor([-2.9]), 0.7)] * 3,
            [(torch.full([4], reach), 0.3 / 2**level) for level, reach in enumerate(REACH)],
            [(0.7 * torch.randn(10), 0.15 / 2**level) for level in range(3)],
        ]
        self._model = _Grids(
            kinds[: 2 + points], 2, pictures(_SIZE, 0.5, 0.5, (0, 0), padding=(0, 0, 0))
        )
        self._scratch = tempfile.TemporaryDirectory()
        self._theirs = SCRFD(str(self.export(Path(self._scratch.name))))
        self._theirs.prepare(-1, det_thresh=parameters["confidence"], nms_thresh=parameters["iou"])
        self._prepare = self._theirs._prepare_input_blob

    def answer(self, photo: Path, tap: base.Tap) -> Answer:
        def tapped(*arguments: Any) -> Any:
            return tap(torch.from_numpy(self._prepare(*arguments))).numpy()

        self._theirs._prepare_input_blob = tapped
        rows, points = self._theirs.detect(cv2.imread(str(photo)))
        if points is None:
            return base.detections(rows[:, :4], rows[:, 4], [0] * len(rows), {0: "face"})
        items = [
            Item(score=float(row[4]), box=row[:4].tolist(), points=own.tolist())
            for row, own in zip(rows, points, strict=True)
        ]
        return Answer("keypoint", items)

    def export(self, folder: Path) -> Path:
        return self._model.export(folder / "scrfd.onnx")


class PicoDet(base.Network):
    """Its makers' decoder is in PaddleOCR. The pixels are NanoDet's, since it has no reader."""

    grey_level = base.IMAGENET_GREY_LEVEL
    _mean, _std = base.IMAGENET_MEAN[::-1], base.IMAGENET_STD[::-1]

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        reaches = list(enumerate((*REACH, 0.8)))
        kinds = [
            # It reports each class that passes, and we the best. So only one may in each grid.
            [(torch.tensor([-2.7, -8, -8]).roll(level), 0.7) for level, _ in reaches],
            [sides(reach, 0.3 / 2**level, bins=8) for level, reach in reaches],
        ]
        self._model = _Grids(kinds, 1, pictures(_SIZE, self._mean[::-1], self._std[::-1]).flip(1))
        # Importing the package would need Paddle itself.
        folder = Path(find_spec("paddleocr").origin).parent
        code = runpy.run_path(str(folder / "ppocr/postprocess/picodet_postprocess.py"))
        theirs = code["PicoDetPostProcess"]
        theirs.load_layout_dict = lambda *_: range(3)
        # What it then does to a page's overlapping regions is no part of PicoDet.
        theirs.__call__.__globals__["calculate_containment"] = lambda boxes, _: np.zeros(len(boxes))
        self._theirs = theirs(None, [8, 16, 32, 64], parameters["confidence"], parameters["iou"])

    def answer(self, photo: Path, tap: base.Tap) -> Answer:
        image = cv2.imread(str(photo))
        pixels = np.float32((cv2.resize(image, _SIZE) / 255 - self._mean) / self._std)
        fed = tap(torch.from_numpy(pixels).permute(2, 0, 1)[None])
        tables = [table.numpy() for table in self._model(fed)]
        found = self._theirs(image, fed.numpy(), {"boxes": tables[:4], "boxes_num": tables[4:]})
        return base.detections(*([one[key] for one in found] for key in ("bbox", "score", "label")))

    def export(self, folder: Path) -> Path:
        return self._model.export(folder / "picodet.onnx")


class RawYolo(Yolo):
    """Cut off before the head decodes, as exports for NPUs are. The answer is ultralytics' own."""

    def __init__(self, parameters: Mapping[str, Any], yaml: str, apart: bool = False) -> None:
        super().__init__(parameters, yaml)
        self._apart = apart

    def export(self, folder: Path) -> Path:
        network = self.load().model.float().fuse().eval()
        head = network.model[-1]

        def raw(maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
            pairs = [(head.cv2[i](one), head.cv3[i](one)) for i, one in enumerate(maps)]
            if self._apart:
                return tuple(table for bins, scores in pairs for table in (bins, scores.sigmoid()))
            return tuple(torch.cat(pair, 1) for pair in pairs)

        head.forward = raw
        base.write_labels(folder, self.names)
        names = [f"output{index}" for index in range(6 if self._apart else 3)]
        inputs = {"images": torch.zeros(1, 3, *self.size)}
        return base.trace(network, folder / "model.onnx", inputs, names)
