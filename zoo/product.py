"""Our side, through what a user has: the command, and `load_model`."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from triton_python_model import _cli as cli
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.examples.replay import ONE_LEVEL
from triton_python_model._repository.photos import PHOTOS
from triton_python_model.testing import load_model
from zoo import photos
from zoo.answers import from_entry
from zoo.compare import BAR, Agreement, Bar, Comparison
from zoo.reference import INPUT_FILE, Reference
from zoo.row import Row


class RefusedError(Exception):
    """`new` wrote no repository."""


def flags(row: Row, folder: Path) -> list[str]:
    labels = ["--labels", str(folder / "labels.txt")] if row.labels else []
    settings = [word for setting in row.settings for word in ("--set", setting)]
    return labels + settings + ["--assume"] * (not row.stated)


def new(repository: Path, onnx: Path, more: Sequence[str]) -> str:
    """Run `triton-model new`, and return what it printed."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            status = cli.main(["new", str(repository), "--onnx", str(onnx), *more])
        except SystemExit as stop:
            status = stop.code
    if status:
        raise RefusedError(printed.getvalue().strip())
    return printed.getvalue()


def serves_a_guess(repository: Path, onnx: Path, more: Sequence[str]) -> bool:
    """Whether `new` also goes through without the `--assume` that is among these flags."""
    try:
        new(repository, onnx, [flag for flag in more if flag != "--assume"])
    except RefusedError as error:
        return "nothing states these settings" not in str(error)
    return "--assume" in more


def preset(repository: Path) -> str:
    found = re.search(r"TritonPythonModel\((\w+)\)", (repository / "post/1/model.py").read_text())
    return found[1] if found else "?"


def compare(
    repository: Path, row: Row, reference: Reference, files: Mapping[str, Path]
) -> Agreement:
    """Ask for each photo alone, then for all together."""
    agreement = Agreement()
    parameters: dict[str, Any] = {**row.parameters, "include_class_id": True}
    names = list(files)
    # One photo still makes a batch, when it is sent twice.
    groups = [[name] for name in names] + [names if len(names) > 1 else names * 2]
    with load_model(repository / "ensemble") as model:
        for group in groups:
            document = model.predict([files[name] for name in group], parameters=parameters)
            for name, entry in zip(group, document["task_outputs"], strict=True):
                where = name if len(group) == 1 else f"{name} in a batch"
                size, theirs = photos.size(name), reference.answers[name]
                if document["task"] != f"TASK_{theirs.task.upper()}":
                    agreement.faults.append(f"{where}: the document is {document['task']}")
                    continue
                comparison = Comparison(agreement, where, size, row.confidence, bound(row))
                comparison.run(from_entry(entry, size), theirs)
    return agreement


def bound(row: Row) -> Bar:
    return row.reason.bound if row.reason else BAR


def faults_with_an_example(
    repository: Path, row: Row, reference: Reference, folder: Path, files: Mapping[str, Path]
) -> list[str]:
    """The library's tensor for one photo must give its pixels for all, and `check` no alarm."""
    example = ["--example", str(files[photos.RECORDED]), str(folder / INPUT_FILE)]
    new(repository, folder / reference.onnx, flags(row, folder) + example)
    faults = [str(f) for f in check_repository(repository, photos=PHOTOS) if not f.is_note]
    if not (levels := input_difference(repository, reference, files)) <= ONE_LEVEL:
        faults.append(f"from an example, the input is off by {levels:.1f} grey levels")
    return faults


def input_difference(repository: Path, reference: Reference, files: Mapping[str, Path]) -> float:
    """How many grey levels lie between our network's input and the library's, at worst."""
    with load_model(repository / "pre") as model:
        differences = []
        for name, file in files.items():
            image = [file.read_bytes()]
            # Round a fixed batch, the dims spell out the batch axis, and the pixels are padded.
            is_batch = model.config["max_batch_size"] or len(model.config["input"][0]["dims"]) > 1
            pixels = model.infer({"image": [image] if is_batch else image})["pixels"]
            pixels = pixels[:1] if is_batch else pixels
            differences.append(reference.inputs[name].grey_levels_from(pixels))
    return max(differences)
