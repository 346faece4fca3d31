"""Filling a row's folder in the cache."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from triton_python_model.ops import rle
from zoo import photos
from zoo.answers import Answer, Item, clipped
from zoo.compare import Agreement, Comparison
from zoo.libraries.base import Network
from zoo.reference import INPUT_FILE, InputSample, Reference
from zoo.row import Row
from zoo.substance import why_trivial

_SEEDS = 100
# The chance of a step up, in each trial. A resize may round more often one way than the other.
_SHAKES = (1.0, 0.0, 0.5, 1.0, 0.5)
_SHAKEN_SHARE = 0.1  # About as many values as differ between OpenCV's resize and an exact one.
_FEWEST_OBJECTS = 5


def fill(row: Row, cache: Path) -> Reference:
    """Random weights take the first seed that suits. Only the library's answers decide that."""
    module, name = row.maker.split(".")
    maker = getattr(import_module(f"zoo.libraries.{module}"), name)
    files = {photo: photos.file(photo, cache) for photo in row.photos}
    for seed in range(_SEEDS):
        torch.manual_seed(seed)
        network = maker(row.parameters, **row.options)
        answers, inputs = _ask(network, files)
        recorded = {photos.RECORDED: answers[photos.RECORDED]}
        flaw = network.is_random and (
            why_trivial(answers, row.confidence)
            or (row.recorded and why_trivial(recorded, row.confidence))
            or _why_thin(answers)
            or _why_unsteady(network, files, answers, row)
        )
        if not flaw:
            break
        print(f"  not seed {seed}: {flaw}", flush=True)
    else:
        raise RuntimeError(f"none of {_SEEDS} seeds suits {row.name}")

    folder = cache / row.export
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    onnx = network.export(folder).relative_to(folder).as_posix()
    np.save(folder / INPUT_FILE, inputs[photos.RECORDED])
    samples = {photo: InputSample.of(one, network.grey_level) for photo, one in inputs.items()}
    reference = Reference(row.recipe, onnx, seed if network.is_random else None, answers, samples)
    reference.save(folder)
    return reference


@torch.no_grad()
def _ask(network: Network, files: Mapping[str, Path]) -> tuple[dict[str, Answer], dict[str, Any]]:
    """For each photo: the answer, and the network's input."""
    inputs = []

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        inputs.append(tensor[0].numpy().copy())
        return tensor

    answers = {photo: network.answer(file, keep) for photo, file in files.items()}
    return answers, dict(zip(files, inputs, strict=True))


def _why_thin(answers: Mapping[str, Answer]) -> str | None:
    for photo, answer in answers.items():
        if answer.items[0].box and len(answer.items) < _FEWEST_OBJECTS:
            return f"{photo}: only {len(answer.items)} objects"
        if any(_is_sliver(item, photo) for item in answer.items):
            return f"{photo}: a mask is a sliver, whose IoU a single row of pixels decides"
    return None


def _is_sliver(item: Item, photo: str) -> bool:
    if item.mask is None:
        return False
    size = photos.size(photo)
    if item.box is None:
        return rle.area(item.mask) < 0.02 * np.prod(size)
    box = clipped(item.box, size)
    sides = box[2:] - box[:2]
    return bool(sides.min() < 8 or rle.area(item.mask) < 0.2 * sides.prod())


@torch.no_grad()
def _why_unsteady(
    network: Network, files: Mapping[str, Path], answers: Mapping[str, Answer], row: Row
) -> str | None:
    """The library must meet the bar against itself when a resize rounds the other way.

    A near tie in NMS fails this, as it would fail a correct implementation.
    """

    def shake(chance_up: float, tensor: torch.Tensor) -> torch.Tensor:
        steps = torch.where(torch.rand_like(tensor) < chance_up, 1, -1)
        is_shaken = torch.rand_like(tensor) < _SHAKEN_SHARE
        return tensor + steps * is_shaken * network.rounding * network.grey_level

    for chance_up in _SHAKES:
        for photo, file in files.items():
            size, agreement = photos.size(photo), Agreement()
            shaken = network.answer(file, partial(shake, chance_up))
            for item in shaken.items:  # The comparison expects our side to be clipped.
                item.box = item.box and clipped(item.box, size).tolist()
                item.points = item.points and clipped(item.points, size).tolist()
            Comparison(agreement, photo, size, row.confidence).run(shaken, answers[photo])
            if shortfalls := agreement.shortfalls():
                return f"unsteady: {shortfalls[0]}"
    return None
