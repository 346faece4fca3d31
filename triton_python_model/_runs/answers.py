"""One side of a comparison: an answer for each image or frame, kept on disk."""

import json
import math
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from triton_python_model.coco.dataset import file_of
from triton_python_model.errors import InvalidInputError, ResultError
from triton_python_model.formats import Detections, Instances, Keypoints, Result
from triton_python_model.formats.base import Json
from triton_python_model.ops.boxes import ltwh_to_xyxy


class Answers:
    def __init__(self, name: str) -> None:
        self.name = name
        self._lines = sqlite3.connect("")  # With no name, it is a temporary file.
        self._lines.execute("CREATE TABLE lines (key TEXT PRIMARY KEY, line TEXT)")

    def add(self, line: Json, text: str | None = None) -> None:
        try:
            self._lines.execute(
                "INSERT INTO lines VALUES (?, ?)", (_key(line), text or json.dumps(line))
            )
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
        """From a file that `run` or `predict` wrote."""
        number = 1
        try:
            with _opened(self.name) as file:
                for number, text in enumerate(file, 1):  # noqa: B007 - the error names it
                    if text.strip():
                        (entry,) = (line := json.loads(text))["task_outputs"]
                        if not (isinstance(line["task"], str) and len(entry.values()) == 1):
                            raise ValueError
                        self.add(line, text)
        except InvalidInputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InvalidInputError(
                f"{self.name}, line {number}: not a whole line as `run` and `predict` write them"
            ) from None

    def read_coco(self, annotations: Json, folder: str, other: "Answers") -> None:
        """Each annotated image takes the `other` side's path that ends in its file's name."""
        sources = {file_of(image).parts: "" for image in annotations["images"]}
        for line in other:
            parts = PurePath(line["source"]).parts
            if name := next((parts[i:] for i in range(len(parts)) if parts[i:] in sources), None):
                sources[name] = line["source"]
        names = {category["id"]: str(category["name"]) for category in annotations["categories"]}
        poses_differ = sum(bool(c.get("keypoints")) for c in annotations["categories"]) > 1
        rows: dict[Any, list[Json]] = {image["id"]: [] for image in annotations["images"]}
        try:
            for row in json.loads(Path(self.name).read_bytes()):
                rows[row["image_id"]].append(row | {"label": names[row["category_id"]]})
            for image in annotations["images"]:
                result = _from_coco(
                    rows[image["id"]], (image["width"], image["height"]), poses_differ
                )
                source = sources[file_of(image).parts] or os.path.join(folder, file_of(image))
                self.add(
                    {"source": source, "task": result.task, "task_outputs": [result.to_json()]}
                )
        except (ValueError, KeyError, TypeError, ResultError) as error:
            raise InvalidInputError(
                f"{self.name} is not a COCO results file for these annotations: {error!r}"
            ) from error

    def clip_step(self) -> int:
        """The `--every` that its frames were taken at."""
        return math.gcd(*{line.get("frame", 0) for line in self}) or 1


def is_coco(file: str) -> bool:
    with _opened(file, errors="replace") as text:
        return bool(text.read(1000).lstrip().startswith("["))


def name_of(line: Json) -> str:
    return str(line["source"]) + (f", frame {line['frame']}" if "frame" in line else "")


def _opened(file: str, errors: str = "strict") -> Any:
    """PowerShell's `>` writes UTF-16."""
    with open(file, "rb") as start:
        return Path(file).open(encoding=json.detect_encoding(start.read(4)), errors=errors)


def _key(line: Json) -> str:
    return json.dumps([os.path.abspath(line["source"]), line.get("frame")])


def _from_coco(rows: list[Json], corner: tuple[int, int], poses_differ: bool) -> Result:
    """Clipped to the image, as a model's answers are. What has no box gets the smallest."""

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
