"""On the real server, each export must give the same JSON in all three layouts.

It takes the exports that `python -m zoo` has left in the cache.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from triton_python_model._local.server.process import Server
from triton_python_model.client import TritonRemoteModel
from zoo import photos, product
from zoo.reference import Reference
from zoo.rows import ROWS

DEVICES = ("cpu", "gpu")
CONFIDENCES = (0.001, 0.25)


def write(repository: Path, onnx: Path, flags: Sequence[str], name: str) -> None:
    """The models `name`, `name-cpu` and `name-gpu`."""
    product.new(repository, onnx, [*flags, "--name", name])
    for device in DEVICES:
        product.new(repository, onnx, [*flags, "--name", f"{name}-{device}", "--device", device])


def differences(
    model: Callable[[str], Any], name: str, files: Sequence[Path], parameters: Mapping[str, Any]
) -> Iterator[str]:
    """Not even a last digit may differ, for a photo alone or for all in a batch."""
    for confidence in CONFIDENCES:
        sent = {**parameters, "confidence": confidence}
        for images, words in ((files[:1], "alone"), (files, "in a batch")):
            expected = model(name).predict(images, parameters=sent)
            for device in DEVICES:
                if model(f"{name}-{device}").predict(images, parameters=sent) != expected:
                    yield f"--device {device} differs at {confidence}, {words}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m zoo.layouts", description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path(".zoo"), metavar="DIR")
    cache, verdicts = parser.parse_args().cache.resolve(), []
    for row in ROWS.values():
        if row.control_of or not (reference := Reference.load(cache / row.export)):
            continue
        folder, files = cache / row.export, [photos.file(name, cache) for name in row.photos]
        with tempfile.TemporaryDirectory() as repository:
            write(Path(repository), folder / reference.onnx, product.flags(row, folder), "net")
            with Server(repository) as server:
                found = list(differences(_clients(server), "net", files * 2, row.parameters))
                server.process.kill()  # Asked to stop, it would take three seconds.
        print(f"| {row.name} | {'; '.join(found) or 'the same in each layout'} |", flush=True)
        verdicts.append(not found)
    print(f"{sum(verdicts)} of {len(verdicts)} exports give the same JSON in each layout.")
    return int(not (verdicts and all(verdicts)))


def _clients(server: Server) -> Callable[[str], TritonRemoteModel]:
    return lambda name: TritonRemoteModel(server.address("grpc"), name, "grpc")


if __name__ == "__main__":
    sys.exit(main())
