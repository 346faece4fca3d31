"""Pipelines at ten times the crops and the tiles, and their calls in turn or side by side."""

from __future__ import annotations

import contextlib
import io
import math
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks.harness import interleaved, row
from tests.support.data import EXAMPLES, PHOTOS
from tests.support.models import encoded
from tests.support.networks import constant_network, yolo_head
from tests.support.pipelines import write_pipeline_model
from triton_python_model import _cli as cli
from triton_python_model._local.server.process import Server
from triton_python_model.client import TritonRemoteModel
from triton_python_model.ops.images import decode_image
from triton_python_model.testing import load_model

TILE, COUNTS = 320, (40, 400)
OBJECTS = (
    'count = int(context.parameters["count"])',
    "found = f.Detections(xyxy=[[9, 9, 329, 329]] * count, scores=[1] * count, labels=[0] * count)",
    "crops = image.crops(found)",
)


def write(repository: Path) -> None:
    """The network is a stand-in that costs nothing, so that the pipeline's own growth shows."""
    file = constant_network(
        repository.parent / "n.onnx", {"y": yolo_head()}, shape=("n", 3, 64, 64)
    )
    tiled = ["--tiled", "ensemble", "--set", f"tile_size={TILE}"]
    network = ["--onnx", str(file), "--assume"]
    if any(cli.main(["new", str(repository), *flags]) for flags in (network, tiled)):
        raise SystemExit(1)
    call = 'return found.with_attributes(inner=self.call("ensemble", crops))'
    write_pipeline_model(repository, "crops", *OBJECTS, call)


def photo(tiles: int) -> bytes:
    """Large enough for this many tiles, eight to a row."""
    step = int(TILE * 0.8)
    size = (TILE + 7 * step, TILE + (math.ceil(tiles / 8) - 1) * step)
    with Image.open(PHOTOS / "coffee.jpg") as coffee:
        return encoded(coffee.resize(size), "JPEG")


def measure(folder: Path, file: bytes, count: int) -> tuple[float, float]:
    """Milliseconds, and the process's peak megabytes."""
    with load_model(folder) as model:
        (time,) = interleaved(lambda: model.predict(file, parameters={"count": count}), seconds=0)
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return time, int(status["VmHWM"].split()[0]) / 1000


def growth(repository: Path) -> None:
    row("Work", *(f"{n}: ms, peak MB" for n in COUNTS), "Time at 10 x", "The image grows by, MB")
    for name in ("crops", "tiled"):
        files = [photo(count if name == "tiled" else 8) for count in COUNTS]
        found = []
        for file, count in zip(files, COUNTS, strict=True):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                found.append(fresh.submit(measure, repository / name, file, count).result())
        small, large = (math.prod(decode_image(file).size) * 4 / 1e6 for file in files)
        cells = [f"{time:.0f}, {peak:.0f}" for time, peak in found]
        row(name, *cells, found[1][0] / found[0][0], large - small)


def side_by_side(repository: Path) -> None:
    """On the real server, 32 crops through ResNet-18, which takes eight at a time."""
    repository.mkdir()
    for model in (EXAMPLES / "classification").iterdir():
        (repository / model.name).symlink_to(model)
    in_turn = 'return found.with_attributes(kind=self.call("ensemble", crops))'
    together = (
        "with ThreadPoolExecutor(2) as pool:",
        '    halves = pool.map(self.call, ["ensemble"] * 2, [crops[:16], crops[16:]])',
        "return found.with_attributes(kind=[answer for half in halves for answer in half])",
    )
    write_pipeline_model(repository, "in_turn", *OBJECTS, in_turn)
    write_pipeline_model(repository, "together", *OBJECTS, *together)
    file = photo(8)
    with Server(repository) as server:
        url = f"grpc://{server.address('grpc')}"
        with (
            TritonRemoteModel(f"{url}/in_turn") as one,
            TritonRemoteModel(f"{url}/together") as two,
        ):
            calls = [partial(model.predict, file, parameters={"count": 32}) for model in (one, two)]
            row("32 crops, ms", "In turn", "Two batches side by side")
            row("ResNet-18", *interleaved(*calls, seconds=20))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        with contextlib.redirect_stdout(io.StringIO()):
            write(Path(scratch, "models"))
        growth(Path(scratch, "models"))
        side_by_side(Path(scratch, "served"))
