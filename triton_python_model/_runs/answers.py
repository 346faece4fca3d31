"""One side of a comparison: answers from a result file, from COCO results or from a model."""

import argparse
import json
import math
import os
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from triton_python_model._runs import is_clip, plain_answers
from triton_python_model._runs.listing import find_images
from triton_python_model._runs.models import any_model
from triton_python_model._runs.outcomes import name_of, until_the_model_fails
from triton_python_model._runs.result_file import NOT_UTF8, LineError, parse_line
from triton_python_model._runs.run import outcomes_of
from triton_python_model._runs.terminal import report, reserved_stdout, with_progress
from triton_python_model._text import printable_error
from triton_python_model.coco.dataset import (
    check_box_form,
    file_of,
    read_annotations,
    without_blanks,
)
from triton_python_model.errors import InvalidInputError, ResultError, TritonModelError
from triton_python_model.formats import Detections, Instances, Keypoints, Result
from triton_python_model.formats.base import Json
from triton_python_model.ops.boxes import ltwh_to_xyxy


class Answers:
    """One side's lines. They are kept in SQLite, since masks can make them too large for memory."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._lines = sqlite3.connect("")  # With no name, it is a temporary file.
        self._lines.execute("CREATE TABLE lines (key TEXT PRIMARY KEY, line TEXT)")

    def add(self, line: Json) -> None:
        try:
            self._lines.execute("INSERT INTO lines VALUES (?, ?)", (_key(line), json.dumps(line)))
        except sqlite3.IntegrityError:
            raise InvalidInputError(f"{self.name} has two answers for {name_of(line)}") from None

    def pop(self, like: Json) -> Json | None:
        """Take out the line of the same source and frame."""
        found = self._lines.execute("SELECT line FROM lines WHERE key = ?", [_key(like)]).fetchone()
        self._lines.execute("DELETE FROM lines WHERE key = ?", [_key(like)])
        return dict(json.loads(found[0])) if found else None

    def __iter__(self) -> Iterator[Json]:
        return (json.loads(line) for (line,) in self._lines.execute("SELECT line FROM lines"))

    def close(self) -> None:
        self._lines.close()

    def read_lines(self) -> None:
        """Read a file that `run` or `predict` wrote, or a file of plain answers."""
        number = 1
        try:
            with _opened(self.name) as file:
                for number, text in enumerate(file, 1):  # noqa: B007 - the error names it
                    if text.strip("\ufeff \t\n"):
                        line = parse_line(text)
                        line = line if "task_outputs" in line else plain_answers.from_plain(line)
                        (entry,) = line["task_outputs"]
                        if not (isinstance(line["task"], str) and len(entry.values()) == 1):
                            raise TypeError
                        self.add(line)
        except InvalidInputError:
            raise
        except UnicodeError:
            raise InvalidInputError(f"{self.name}: {NOT_UTF8}") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, LineError) else "not as `run` and `predict` write it"
            raise TritonModelError(
                f"{self.name}, line {number}: {cause}. {plain_answers.EXAMPLES}"
            ) from None

    def read_coco(self, annotations: Json, folder: str, other: "Answers") -> None:
        """Read COCO results. An image takes the `other` side's path that ends in its file name."""
        sources = {file_of(image).parts: "" for image in annotations["images"]}
        for line in other:
            parts = PurePath(line["source"]).parts
            if name := next((parts[i:] for i in range(len(parts)) if parts[i:] in sources), None):
                sources[name] = line["source"]
        names = {category["id"]: str(category["name"]) for category in annotations["categories"]}
        poses_differ = sum(bool(c.get("keypoints")) for c in annotations["categories"]) > 1
        rows: dict[Any, list[Json]] = {image["id"]: [] for image in annotations["images"]}
        try:
            listed = list(map(without_blanks, json.loads(Path(self.name).read_bytes())))
            check_box_form(listed, annotations["images"])
            for number, row in enumerate(listed):
                for key, known in (("image_id", rows), ("category_id", names)):
                    if row[key] not in known:
                        raise ValueError(f"they lack row {number}'s {key}, {row[key]!r}")
                rows[row["image_id"]].append(row | {"label": names[row["category_id"]]})
            for image in annotations["images"]:
                corner = image["width"], image["height"]
                found = _from_coco(rows[image["id"]], corner, poses_differ)
                source = sources[file_of(image).parts] or os.path.join(folder, file_of(image))
                self.add({"source": source, "task": found.task, "task_outputs": [found.to_json()]})
        except (ValueError, KeyError, TypeError, AttributeError, ResultError) as error:
            cause = f"a row lacks {error}" if isinstance(error, KeyError) else error
            raise InvalidInputError(
                f"{self.name} is not a COCO results file for these annotations: {cause}"
            ) from error

    def clip_step(self) -> int:
        """The `--every` that its frames were taken at."""
        return math.gcd(*{line.get("frame", 0) for line in self if is_clip(line["source"])}) or 1


def _is_coco(file: str) -> bool:
    with _opened(file, errors="replace") as text:
        start: str = text.read(1000)
    return bool(re.match(r"\s*\[\s*[]{]", start)) and '"task_outputs"' not in start


def _opened(file: str, errors: str = "strict") -> Any:
    """Open a file in the encoding that it has: PowerShell's `>` writes UTF-16."""
    with open(file, "rb") as start:
        return Path(file).open(encoding=json.detect_encoding(start.read(4)), errors=errors)


def _key(line: Json) -> str:
    return json.dumps([os.path.abspath(line["source"]), line.get("frame", 0)])


def _from_coco(rows: list[Json], corner: tuple[int, int], poses_differ: bool) -> Result:
    """One image's rows as a result, clipped to the image. A missing box is the points' hull."""

    def each(key: str) -> Any:
        return [row[key] for row in rows] if all(key in row for row in rows) else None

    scores, labels = np.array([row["score"] for row in rows]), each("label")
    xyxy = None if each("bbox") is None else ltwh_to_xyxy(each("bbox")).clip(0, corner * 2)
    if each("keypoints"):
        points = np.reshape(each("keypoints"), (len(rows), -1, 3)).astype(float)
        xy = points[..., :2] = points[..., :2].clip(0, corner)
        hulls = np.hstack([xy.min(axis=1), xy.max(axis=1)])
        xyxy, labels = hulls if xyxy is None else xyxy, labels if poses_differ else None
        return Keypoints(keypoints=points, xyxy=xyxy, scores=scores, labels=labels)
    if masks := each("segmentation"):
        return Instances.from_coco_rles(masks, xyxy=xyxy, scores=scores, labels=labels)
    if xyxy is None:
        raise KeyError("bbox")
    return Detections(xyxy=xyxy, scores=scores, labels=labels)


def read_sides(a: Answers, b: Answers, arguments: argparse.Namespace) -> tuple[int, bool]:
    """Fill both sides. Returns the number of failed requests, and whether a side is COCO's."""
    files = [side for side in (a, b) if os.path.isfile(side.name)]
    cocos = [side for side in files if _is_coco(side.name)]
    if cocos and not arguments.annotations:
        raise TritonModelError(
            f"{cocos[0].name} is one JSON list. As COCO results, it needs --annotations, which "
            f"may list only images and categories. {plain_answers.EXAMPLES}"
        )
    annotations = read_annotations(arguments.annotations, may_be_empty=True) if cocos else {}
    result_files = [side for side in files if side not in cocos]
    for side in result_files:
        side.read_lines()
    stored = result_files[0] if result_files else None
    failures = sum(_ask(side, stored, arguments) for side in (a, b) if side not in files)
    for side in cocos:
        side.read_coco(annotations, next(iter(arguments.images), ""), b if side is a else a)
    return failures, bool(cocos)


def _ask(side: Answers, stored: Answers | None, arguments: argparse.Namespace) -> int:
    """Fill a side with its model's answers, and count the images that fail."""
    if not (os.path.isdir(side.name) or ":" in side.name):
        raise InvalidInputError(f"{side.name} is not a file, a folder or a URL")
    if arguments.images:
        sources = list(find_images(arguments.images, [arguments.draw])[0])
    elif stored:
        sources = list(dict.fromkeys(line["source"] for line in stored))
    else:
        raise InvalidInputError(f"give the images to send to {side.name}")
    if stored and any(map(plain_answers.has_indices, stored)):
        arguments.parameter = [*arguments.parameter, ("include_class_id", "true")]
    opening, in_flight = any_model(side.name, arguments)
    every, failures = stored.clip_step() if stored else 1, 0
    with reserved_stdout(), opening as model:
        outcomes = outcomes_of(model.predict, sources, every=every, in_flight=in_flight)
        for outcome in with_progress(until_the_model_fails(outcomes, 5), len(sources)):
            if outcome.document is None:
                failures += 1
                report(
                    f"error: {side.name}: {name_of(outcome.line)}: {printable_error(outcome.error)}"
                )
            else:
                side.add(outcome.line)
    return failures
