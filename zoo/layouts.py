"""On the real server, each export must give the same JSON in all three layouts.

It takes the exports that `python -m zoo` has left in the cache.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model._local.server.process import Server
from triton_python_model.client import TritonRemoteModel
from triton_python_model.testing import assert_documents_close
from zoo import photos, product
from zoo.reference import Reference
from zoo.rows import ROWS

DEVICES = ("cpu", "gpu")
CONFIDENCES = (0.001, 0.25)
# ONNX Runtime may round otherwise on another number of threads.
LAST_DIGITS = {"pixels": 0.001, "tolerance": 1e-6}


def write(repository: Path, onnx: Path, flags: Sequence[str], name: str) -> None:
    """The models `name`, `name-cpu` and `name-gpu`."""
    product.new(repository, onnx, [*flags, "--name", name])
    for device in DEVICES:
        product.new(repository, onnx, [*flags, "--name", f"{name}-{device}", "--device", device])


def differences(
    model: Callable[[str], Any],
    name: str,
    files: Sequence[Path],
    parameters: Mapping[str, Any],
    **allowed: float,
) -> Iterator[str]:
    """Unless `allowed`, not even a last digit may differ, alone or in a batch."""
    for confidence in CONFIDENCES if "confidence" in parameters else [None]:
        sent = {**parameters, "confidence": confidence} if confidence else parameters
        for images, words in ((files[:1], "alone"), (files, "in a batch")):
            expected = model(name).predict(images, parameters=sent)
            for device in DEVICES:
                found = model(f"{name}-{device}").predict(images, parameters=sent)
                try:
                    assert_documents_close(
                        found, expected, **{"tolerance": 0, "pixels": 0} | allowed
                    )
                except AssertionError as error:
                    yield f"--device {device} at {confidence}, {words}: {str(error)[:200]}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m zoo.layouts", description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path(".zoo"), metavar="DIR")
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    arguments = parser.parse_args()
    cache, verdicts = arguments.cache.resolve(), []
    for row in map(ROWS.__getitem__, arguments.rows or ROWS):
        if row.control_of or not (reference := Reference.load(cache / row.export)):
            continue
        folder, files = cache / row.export, [photos.file(name, cache) for name in row.photos]
        with tempfile.TemporaryDirectory() as repository:
            write(Path(repository), folder / reference.onnx, product.flags(row, folder), "net")
            plain, freed, limit = (
                _batch_of(Path(repository, name))
                for name in ("net_infer", "net-gpu_infer", "net-gpu")
            )
            with Server(repository) as server:
                compare = partial(differences, _clients(server), "net", files * 2, row.parameters)
                is_exact = not any(compare())
                found = [] if is_exact else list(compare(**LAST_DIGITS))
                server.process.kill()  # Asked to stop, it would take three seconds.
        alike = "the same" if is_exact else f"the same within {LAST_DIGITS}"
        batch = f"{'freed, ' if freed and not plain else ''}up to {limit or 1}"
        print(f"| {row.name} | {batch} | {'; '.join(found) or alike} |", flush=True)
        verdicts.append(not found)
    print(f"{sum(verdicts)} of {len(verdicts)} exports agree in the three layouts.")
    return int(not (verdicts and all(verdicts)))


def _batch_of(model: Path) -> int:
    return ModelFolder.read(model).config["max_batch_size"]


def _clients(server: Server) -> Callable[[str], TritonRemoteModel]:
    return lambda name: TritonRemoteModel(server.address("grpc"), name, "grpc")


if __name__ == "__main__":
    sys.exit(main())
