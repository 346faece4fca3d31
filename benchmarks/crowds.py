"""Growth where each object could be compared with every other, and a request for them all."""

from __future__ import annotations

import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

from benchmarks.harness import row
from triton_python_model import _cli as cli
from triton_python_model._tensors import Array
from triton_python_model.errors import InferenceError
from triton_python_model.formats import Detections, Instances, parse_document
from triton_python_model.formats.base import dumps
from triton_python_model.ops import quads, rle
from triton_python_model.pipeline import View
from triton_python_model.presets.tiled import joined
from triton_python_model.presets.tiled.matching import Sightings
from triton_python_model.presets.yolo.prob_iou import gaussian_nms
from triton_python_model.testing import load_model
from triton_python_model.testing.compare import Tolerances, pairs_of

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("TRITON_MODEL_TEST_DATA", ROOT.parent / "shared" / "data"))
TARGET = 12
EVERYTHING = {"confidence": 0, "max_detections": 10_000, "iou": 1}


def masks_across_tiles(count: int) -> Callable[[], Any]:
    """Squares of 8 px and one class that do not touch, as 6 tiles of 640 see them."""
    size = (1152, 1664)
    views = View(np.zeros((*size, 3), np.uint8)).tiles(640)
    tiles = quads.upright_hulls([view.corners for view in views])
    places = np.random.default_rng(0).choice(115 * 166, count, replace=False)
    corners = np.column_stack(np.divmod(places, 115)) * 10
    results = []
    for tile in tiles.astype(int):
        boxes = np.hstack([corners, corners + 8]).clip(np.tile(tile[:2], 2), np.tile(tile[2:], 2))
        boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]
        rles = [rle.encode(np.ones((y2 - y1, x2 - x1), bool)) for x1, y1, x2, y2 in boxes]
        ones = np.ones(len(boxes))
        results.append(Instances(rles=rles, xyxy=boxes, scores=ones, labels=["a"] * len(boxes)))
    assert len(joined(Sightings(results, tiles, size))) == count
    return lambda: joined(Sightings(results, tiles, size))


def compared(count: int) -> Callable[[], Any]:
    """Two answers for one image of 2,000 px, whose boxes of 10 to 40 px are half a pixel apart."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 2000, (count, 2))
    boxes, scores = (
        np.hstack([corners, corners + rng.uniform(10, 40, (count, 2))]),
        rng.random(count),
    )
    a, b = (
        json.loads(dumps(Detections(xyxy=xyxy, scores=scores, labels=["a"] * count).to_json()))
        for xyxy in (boxes, boxes + 0.5)
    )
    return partial(pairs_of, a, b, Tolerances())


def candidates(count: int, clusters: int | None, scale: float = 1) -> tuple[Array, Array]:
    """Oriented boxes with sides of 10 to 40 px times `scale` in 640 x 640, and their scores."""
    rng = np.random.default_rng(0)
    boxes = rng.uniform([0, 0, 10, 10, 0], [640, 640, 40, 40, np.pi], (clusters or count, 5))
    if clusters:
        boxes = boxes[np.arange(count) % clusters] + rng.normal(0, [1, 1, 1, 1, 0.05], (count, 5))
    boxes[:, 2:4] *= scale
    return boxes, rng.random(count)


def by_prob_iou(
    count: int, clusters: int | None = None, scale: float = 1, iou: float = 0.45
) -> Callable[[], Any]:
    return partial(gaussian_nms, *candidates(count, clusters, scale), iou, None, 10_000)


def by_true_overlap(count: int, clusters: int | None, iou: float = 0.45) -> Callable[[], Any]:
    boxes, scores = candidates(count, clusters)
    return partial(quads.quad_nms, quads.oriented_corners(boxes), scores, iou)


def cpu_milliseconds(*calls: Callable[[], Any]) -> list[float]:
    """Each call's median. They take turns, at least seven times after a warm-up."""
    times: list[list[float]] = [[] for _ in calls]
    while len(times[0]) < 8 or sum(map(sum, times)) < 2:
        for call, own in zip(calls, times, strict=True):
            start = time.process_time()
            call()
            own.append(time.process_time() - start)
    return [1000 * statistics.median(own[1:]) for own in times]


def replaying(recording: Path, file: Path, copies: int) -> Path:
    """A network that always gives a real one's recorded head, each candidate `copies` times."""
    recorded = np.load(recording)
    head = recorded["output0"]
    head[4:84] = head[4:84].clip(1e-6)  # The recording has 0 for low scores, as no sigmoid does.
    arrays = {"output0": np.tile(head, copies), "output1": recorded["output1"]}
    graph = helper.make_graph(
        [
            helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array[None]))
            for name, array in arrays.items()
        ],
        "replay",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, 256, 256])],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, *array.shape])
            for name, array in arrays.items()
        ],
    )
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), file)
    return file


def ask_for_everything(name: str, network: str) -> None:
    """Run in a process of its own, whose peak holds the pipeline, its callee and the network."""
    with tempfile.TemporaryDirectory() as scratch:
        shop = str(Path(scratch, "shop"))
        with contextlib.redirect_stdout(io.StringIO()):
            head = ["--set", "head=v8", "--set", "axis_order=channels_first", "--assume"]
            cli.main(["new", shop, "--onnx", network, "--preset", "yolo-segmentation", *head])
            cli.main(["new", shop, "--tiled", "ensemble", "--set", "tile_size=640"])
        image = np.random.default_rng(0).integers(0, 256, (1152, 1664, 3), np.uint8)
        with load_model(Path(shop, "tiled")) as model:
            start = time.process_time()
            try:
                (found,) = parse_document(model.predict(image, parameters=EVERYTHING))
                outcome = f"{len(found):,} objects"
            except InferenceError as error:
                outcome = f"Refused: {error}"
            seconds = time.process_time() - start
    # Unlike `ru_maxrss`, this does not start at the parent's size.
    kilobytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    row(name, outcome, seconds, int(kilobytes) * 1024 / 1e6)


def growth() -> None:
    row("Work", "From", "CPU, ms", "At 10 x", "Growth")
    for name, count, make in [
        ("Joining masks across 6 tiles", 300, masks_across_tiles),
        ("`compare`", 800, compared),
        ("ProbIoU NMS, spread out", 840, by_prob_iou),
        ("The same, sides x 3, `iou` 0.7", 840, partial(by_prob_iou, scale=3, iou=0.7)),
        ("ProbIoU NMS, 20 clusters", 840, partial(by_prob_iou, clusters=20)),
        ("`quad_nms`, spread out", 840, partial(by_true_overlap, clusters=None)),
        ("`quad_nms`, 20 clusters", 840, partial(by_true_overlap, clusters=20)),
        ("The same, `iou` 0.95", 840, partial(by_true_overlap, clusters=20, iou=0.95)),
    ]:
        few, many = cpu_milliseconds(make(count), make(10 * count))
        ratio = f"{many / few:.1f}"
        row(name, count, few, many, ratio if many / few <= TARGET else f"**{ratio}**")


def memory() -> None:
    row("Every candidate of 6 tiles", "Outcome", "CPU, s", "Peak MB")
    recording = DATA / "recorded" / "yolo_segment" / "coco_397133.npz"
    with tempfile.TemporaryDirectory() as scratch:
        networks = {"The zoo's export": ROOT / ".zoo" / "yolo-segment" / "yolo11n-seg.onnx"}
        for name, copies in [("A recorded head", 1), ("Twice over", 2), ("Six times over", 6)]:
            file = Path(scratch, f"{copies}.onnx")
            networks[name] = replaying(recording, file, copies) if recording.exists() else file
        for name, file in networks.items():
            if file.exists():
                command = [sys.executable, "-m", "benchmarks.crowds", name, str(file)]
                subprocess.run(command, check=True, cwd=ROOT)
            else:
                print(f"{name} was not measured. It needs make zoo, or TRITON_MODEL_TEST_DATA.")


def main() -> None:
    growth()
    memory()


if __name__ == "__main__":
    if sys.argv[1:]:
        ask_for_everything(*sys.argv[1:])
    else:
        main()
