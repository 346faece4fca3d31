"""Tiling beside SAHI and supervision, on the same network."""

from __future__ import annotations

import contextlib
import io
import os
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import supervision
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction

from benchmarks.harness import row
from benchmarks.mosaics import mosaics
from triton_python_model import _cli as cli
from triton_python_model import coco
from triton_python_model.formats import Detections, parse_document
from triton_python_model.testing import LoadedModel, load_model

DATA = Path(os.environ.get("TRITON_MODEL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
TILE, OVERLAP, CONFIDENCE, MOSAICS = 416, 0.2, 0.25, 20
Detect = Callable[[Any], Detections]


def new(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if cli.main(["new", *map(str, arguments), "--assume"]):
            raise SystemExit(1)


def detecting(model: LoadedModel) -> Detect:
    parameters = {"confidence": CONFIDENCE, "include_class_id": True}

    def detect(image: Any) -> Detections:
        (found,) = parse_document(model.predict(np.asarray(image), parameters=parameters))
        return found if len(found) else replace(found, class_ids=[])

    return detect


def with_sahi(detect: Detect) -> Detect:
    class Yolox(DetectionModel):
        def load_model(self) -> None:
            pass

        def perform_inference(self, image: Any) -> None:
            self._original_predictions = detect(image)

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list: Any = None, full_shape_list: Any = None
        ) -> None:
            found = self._original_predictions
            where = {
                "shift_amount": np.ravel(shift_amount_list).tolist(),
                "full_shape": np.ravel(full_shape_list).tolist(),
            }
            rows = zip(
                found.xyxy.tolist(), found.class_ids, found.labels, found.scores, strict=True
            )
            self._object_prediction_list_per_image = [
                [
                    ObjectPrediction(box, int(index), name, score=float(score), **where)
                    for box, index, name, score in rows
                ]
            ]

    def sliced(image: Any) -> Detections:
        model = Yolox(confidence_threshold=CONFIDENCE, device="cpu")
        found = get_sliced_prediction(image, model, TILE, TILE, OVERLAP, OVERLAP, verbose=0)
        objects = found.object_prediction_list
        return Detections(
            xyxy=[item.bbox.to_xyxy() for item in objects],
            scores=[item.score.value for item in objects],
            labels=[item.category.name for item in objects],
        )

    return sliced


def with_supervision(detect: Detect, names: list[str]) -> Detect:
    def callback(tile: Any) -> supervision.Detections:
        found = detect(np.ascontiguousarray(tile))
        xyxy = np.minimum(found.xyxy, tile.shape[1::-1] * 2)  # JSON may round past the edge.
        return supervision.Detections(xyxy, confidence=found.scores, class_id=found.class_ids)

    def sliced(image: Any) -> Detections:
        slicer = supervision.InferenceSlicer(
            callback, slice_wh=TILE, overlap_wh=int(TILE * OVERLAP)
        )
        found = slicer(np.asarray(image))
        labels = [names[index] for index in found.class_id]
        return Detections(xyxy=found.xyxy, scores=found.confidence, labels=labels)

    return sliced


def tiling(repository: Path) -> None:
    labels = DATA / "labels" / "coco80_official.txt"
    new(repository, "--onnx", DATA / "models" / "yolox_nano.onnx", "--labels", labels)
    new(
        repository,
        "--tiled",
        "ensemble",
        "--set",
        f"tile_size={TILE}",
        "--set",
        f"overlap={OVERLAP}",
    )
    pictures, annotations = mosaics(DATA / "coco", MOSAICS)
    with load_model(repository / "ensemble") as whole, load_model(repository / "tiled") as tiled:
        ways = {
            "The whole image": detecting(whole),
            "SAHI": with_sahi(detecting(whole)),
            "supervision": with_supervision(detecting(whole), labels.read_text().splitlines()),
            "`Tiled`": detecting(tiled),
        }
        row("Tiling, box mAP", "Mean of the shuffles", "Lowest", "Highest", "All as one set")
        for name, detect in ways.items():
            results = dict(enumerate(map(detect, pictures)))
            each = [box_map(annotations, {index: found}) for index, found in results.items()]
            row(name, statistics.mean(each), min(each), max(each), box_map(annotations, results))


def box_map(annotations: dict[str, Any], results: dict[int, Detections]) -> Any:
    """On only the images, by their id, that have a result."""
    images = [image for image in annotations["images"] if image["id"] in results]
    objects = [item for item in annotations["annotations"] if item["image_id"] in results]
    chosen = {**annotations, "images": images, "annotations": objects}
    return coco.evaluate(chosen, results.values()).metrics["boxes"]["mAP"]


if __name__ == "__main__":
    if not DATA.is_dir():
        print(f"No pipelines were measured: {DATA} is absent. Set TRITON_MODEL_TEST_DATA.")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            tiling(Path(scratch, "tiling"))
