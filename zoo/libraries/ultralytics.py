"""Networks built from ultralytics' .yaml files, run by its predictors and its exporter."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn
from ultralytics import RTDETR, YOLO
from ultralytics.nn.modules import head as heads
from ultralytics.nn.tasks import yaml_model_load
from ultralytics.utils import YAML

from zoo.answers import Answer, Item
from zoo.libraries import base
from zoo.libraries.calibration import Heads, calibrate, pictures
from zoo.libraries.queries import QUERY_BOXES, QUERY_SCORES, follow_encoder

# From a cell to each side of its box, in cells, at each stride. Neighbours then overlap, so that
# NMS has work to do.
REACH = (3.2, 2.0, 1.2)


class Yolo(base.Network):
    def __init__(
        self,
        parameters: Mapping[str, Any],
        yaml: str,
        size: tuple[int, int] = (192, 192),
        classes: int = 3,
        keypoints: tuple[int, int] | None = None,
        rect: bool = False,
        metadata: Sequence[str] | None = None,
        logits: bool = False,
        **export: Any,
    ) -> None:
        """`metadata` are the keys to keep. `export` goes to the exporter."""
        self._parameters, self._metadata, self._logits = parameters, metadata, logits
        self.size, self.names = size, base.made_up_names(classes)
        self._scratch = tempfile.TemporaryDirectory()
        self._kind = RTDETR if "rtdetr" in yaml else YOLO
        self._checkpoint = self._build(yaml, keypoints)
        self._export = {"format": "onnx", "imgsz": list(size), **export}

        self._model = self.load()
        self._predict = {
            "imgsz": list(size),
            "rect": rect,
            "conf": parameters.get("confidence"),
            "iou": parameters.get("iou", 0.7),
            "retina_masks": True,  # Masks in the photo's pixels, not the input's.
            "nms": False if export.get("nms") is False else None,
        }
        self._model.predict(pictures(size)[:1], **self._predict)  # Makes its predictor.
        self._preprocess = self._model.predictor.preprocess

    def load(self) -> Any:
        return self._kind(str(self._checkpoint))

    def _build(self, yaml: str, keypoints: tuple[int, int] | None) -> Path:
        config = {**yaml_model_load(f"{yaml}.yaml"), "nc": len(self.names)}
        if keypoints:
            config["kpt_shape"] = list(keypoints)
        if self._kind is RTDETR:  # A narrow decoder of two layers, with the usual 300 queries.
            config["head"][-1][-1] = ["nc", 64, 300, 4, 8, 2, 128]
        file = Path(self._scratch.name) / f"{yaml}.yaml"
        YAML.save(file, config)
        built = self._kind(str(file))
        model, head = built.model, built.model.model[-1]
        model.names = self.names
        blur = 1.5 if built.task == "semantic" else 0.6
        is_padded = self._kind is YOLO and built.task != "classify"
        batch = pictures(self.size, place=(0.5, 0.5) if is_padded else None)
        calibrate(model, _last_layers(head), lambda: model(batch), blur)
        if isinstance(head, heads.RTDETRDecoder):
            follow_encoder(head.decoder.layers, head.enc_score_head, head.dec_score_head[-1])
        built.save(file.with_suffix(".pt"))
        return file.with_suffix(".pt")

    def answer(self, photo: Path, tap: base.Tap) -> Answer:
        self._model.predictor.preprocess = lambda images: tap(self._preprocess(images))
        (result,) = self._model.predict(str(photo), **self._predict)
        task = self._model.task
        if task == "classify":
            return base.ranking(result.probs.data, self._parameters, result.names)
        if task == "semantic":
            return base.regions(result.semantic_mask.data, result.names)
        boxes = result.obb if task == "obb" else result.boxes
        found = base.detections(boxes.xyxy, boxes.conf, boxes.cls, result.names)
        if task == "segment":
            return base.with_masks(found, result.masks.data if found.items else [])
        if task == "pose":
            return _poses(found.items, result.keypoints.data)
        if task == "obb":
            for item, corners in zip(found.items, boxes.xyxyxyxy, strict=True):
                item.corners = corners.flip(0).tolist()  # Its corners go anticlockwise.
        return found

    def export(self, folder: Path) -> Path:
        model = self.load()
        if self._logits:
            model.add_callback("on_export_start", _keep_logits)
        written = Path(model.export(**self._export))
        graph = onnx.load(written)
        if self._metadata is not None:
            kept = {one.key: one.value for one in graph.metadata_props if one.key in self._metadata}
            onnx.helper.set_model_props(graph, kept)
        onnx.save(graph, folder / written.name)
        return folder / written.name


def _keep_logits(exporter: Any) -> None:
    """The head adds an argmax for ONNX. This gives the graph that other formats get."""
    exporter.model.model[-1].format = "torchscript"


def _poses(items: list[Item], keypoints: torch.Tensor) -> Answer:
    """The format has no class for a pose."""
    poses = [
        Item(
            score=item.score,
            box=item.box,
            points=points[:, :2].tolist(),
            point_scores=points[:, 2].tolist() if points.shape[1] == 3 else None,
        )
        for item, points in zip(items, keypoints, strict=True)
    ]
    return Answer("keypoint", poses)


def _last_layers(head: nn.Module) -> Heads:
    if isinstance(head, heads.Classify):
        return {head.linear: (0.0, 1.0)}
    if isinstance(head, heads.SemanticSegment):
        return {head.classifier[-1]: (0.0, 2.0)}
    if isinstance(head, heads.RTDETRDecoder):
        return {head.enc_score_head: QUERY_SCORES, head.enc_bbox_head.layers[-1]: QUERY_BOXES}
    found, joints = {}, 0.7 * torch.randn(getattr(head, "nk", 0))
    score_mean = -2.6 if head.nc == 1 else -2.9
    for branches in [head.one2many, *([head.one2one] if hasattr(head, "one2one_cv2") else [])]:
        for level, reach in enumerate(REACH):
            spread = 0.3 / 2**level  # In cells, so the same in pixels at every stride.
            targets = {
                "box_head": sides(reach, spread, head.reg_max),
                "cls_head": (score_mean, 0.7),
                "angle_head": (0.9 * level - 0.5, spread / 3),
                "kpts_head" if "kpts_head" in branches else "pose_head": (joints, spread / 2),
                # Opposite signs cut a shape out of the prototypes. The excess fills most of a box.
                "mask_head": (torch.tensor([1.06, -0.94] * 16), 0.02),
            }
            for name in sorted(targets.keys() & branches.keys()):
                branch = branches[name][level]
                found[branch[-1] if isinstance(branch, nn.Sequential) else branch] = targets[name]
    return found


def sides(reach: float, spread: float, bins: int) -> tuple[Any, float]:
    """A side is one distance, or logits over whole distances."""
    if bins == 1:
        return reach, spread
    return (-((torch.arange(bins) - reach) ** 2).clamp(max=30) / 2).repeat(4), spread
