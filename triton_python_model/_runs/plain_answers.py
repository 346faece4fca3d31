"""Answers that anyone can print from their own code, for `compare`.

Both sides are brought to one small form, so a task's further keys do not count.
"""

from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from triton_python_model._runs import is_clip
from triton_python_model._runs.result_file import LineError
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import Json
from triton_python_model.ops.images import ImageFile

PLAIN = "plain"  # In place of a task's name.
EXAMPLES = """It takes JSON lines like any one of these, with boxes as corners in pixels:
  {"source": "a.jpg", "boxes": [[10, 20, 110, 220]], "scores": [0.9], "labels": ["cat"]}
  {"source": "a.jpg", "scores": [0.9, 0.1], "labels": ["cat", "dog"]}
  {"source": "a.jpg", "text": "EXIT 12"}"""


def from_plain(line: Json) -> Json:
    """Convert a plain answer to a line of a result file. Raises LineError."""
    if "boxes" not in line and (odd := [key for key in line if "box" in key.lower()]):
        raise LineError(f'it has "{odd[0]}" in place of "boxes"')
    if "boxes" not in line and "text" in line:
        texts = [line["text"]] if isinstance(line["text"], str) else line["text"]
        if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
            raise LineError('its "text" is neither text nor a list of lines')
        body: Json = {"text": "\n".join(texts)}
    elif "boxes" in line:
        if "text" in line:  # It stands in for the labels.
            line = line | {"labels": line["text"]}
        body = {"objects": [c | {"bounding_box": box} for c, box in _boxed(line)]}
        for item in body["objects"] if "text" in line else ():
            item["text"] = item.get("category")
    elif ranked := sorted(_classes(line), key=lambda item: -item["score"]):
        body = ranked[0] | {"top_k": ranked}
    else:
        raise LineError("it has no class")
    own = {key: line[key] for key in ("source", "frame") if key in line}
    return own | {"task": PLAIN, "task_outputs": [{PLAIN: body}]}


def _classes(line: Json) -> list[Json]:
    """A label is a class's name, or its index."""
    if missing := [key for key in ("scores", "labels") if key not in line]:
        raise LineError(f'it has no "{missing[0]}"')
    scores, labels = _numbers(line, "scores").ravel().tolist(), line["labels"]
    labels = labels if isinstance(labels, list) else [labels]
    if len(scores) != len(labels):
        raise LineError(f"it has {len(scores)} scores and {len(labels)} labels")
    if not all(isinstance(v, str) or (isinstance(v, int | float) and v % 1 == 0) for v in labels):
        raise LineError('its "labels" are neither names nor indices')
    return [
        ({"category": label} if isinstance(label, str) else {"class_id": int(label)})
        | {"score": score}
        for label, score in zip(labels, scores, strict=True)
    ]


def _boxed(line: Json) -> list[tuple[Json, Json]]:
    """The boxes are clipped to the image, as a model's are."""
    classes, xyxy = _classes(line), _numbers(line, "boxes")
    if xyxy.shape != (len(classes), 4) and (xyxy.size or classes):
        raise LineError(f'for {len(classes)} scores, its "boxes" are {list(xyxy.shape)}')
    xyxy, corner = xyxy.reshape(-1, 4), (np.inf, np.inf)
    if (xyxy[:, 2:] < xyxy[:, :2]).any():
        raise LineError("a box is not left, top, right and bottom")
    with suppress(OSError, ValueError):  # Two files may be compared far from their images.
        if not is_clip(source := line["source"]):
            corner = ImageFile(Path(source).read_bytes()).size[::-1]
    boxes = [
        {"top": top, "left": left, "width": right - left, "height": bottom - top}
        for left, top, right, bottom in xyxy.clip(0, corner * 2).tolist()
    ]
    return list(zip(classes, boxes, strict=True))


def _numbers(line: Json, key: str) -> Any:
    with suppress(TypeError, ValueError):
        if np.isfinite(numbers := np.array(line[key], float)).all():
            return numbers
    raise LineError(f'its "{key}" are not all numbers')


def has_indices(line: Json) -> bool:
    """Whether it is plain, and so can be compared only with answers that have a `class_id`."""
    body = line["task_outputs"][0].get(PLAIN, {})
    return any("class_id" in item for item in body.get("objects", [body]))


def alike(a: Json, b: Json) -> tuple[Json, Json]:
    """The entries of two lines, of which at least one is plain, in that one's form."""
    plain = (a if a["task"] == PLAIN else b)["task_outputs"][0][PLAIN]
    bodies = [deepcopy(*line["task_outputs"][0].values()) for line in (a, b)]
    kinds, is_ocr = set(map(_kind, bodies)), "TASK_OCR" in (a["task"], b["task"])
    if len(kinds) > 1 and not (is_ocr and "text" in plain):
        raise InvalidInputError(
            f"for {a['source']}, one side has {' and the other '.join(sorted(kinds))}"
        )
    if "text" in plain:
        bodies = [{"text": _whole_text(body)} for body in bodies]
    elif "objects" in plain:
        bodies = [{"objects": body["objects"]} for body in bodies]
        if is_ocr:
            for item in (*bodies[0]["objects"], *bodies[1]["objects"]):
                item["text"] = item.pop("category", item.get("text"))
        _name_alike(*(body["objects"] for body in bodies))
    else:
        ranked = [body.get("top_k") or [body] for body in bodies]
        count = min(map(len, ranked))
        _name_alike(*ranked)
        bodies = [side[0] | ({"top_k": side[:count]} if count > 1 else {}) for side in ranked]
    return {PLAIN: bodies[0]}, {PLAIN: bodies[1]}


def _whole_text(body: Json) -> Any:
    return body["text"] if "text" in body else "\n".join(o["text"] for o in body["objects"])


def _kind(body: Json) -> str:
    kinds = {"objects": "objects", "text": "text", "score": "classes"}
    return next((kind for key, kind in kinds.items() if key in body), "another task")


def drawable(line: Json) -> Json | None:
    """Convert a plain line to a document that can be drawn. Text alone gives None."""
    if line["task"] != PLAIN:
        return line
    body = line["task_outputs"][0][PLAIN]
    named = [{"category": str(item.get("class_id"))} | item for item in body.get("objects", [body])]
    if "objects" in body:
        return {"task": "TASK_DETECTION", "task_outputs": [{"detection": {"objects": named}}]}
    best = {key: named[0].get(key) for key in ("category", "score")}
    classes = {"task": "TASK_CLASSIFICATION", "task_outputs": [{"classification": best}]}
    return None if "text" in body else classes


def _name_alike(a: list[Json], b: list[Json]) -> None:
    """Where one side has only indices, those name the classes on both."""
    if any("class_id" in item and "category" not in item for item in (*a, *b)):
        for item in (*a, *b):
            name = str(item.pop("class_id", item.get("category", "")))
            if name and not name.lstrip("-").isdecimal():
                raise InvalidInputError(
                    f"one side has indices for labels, and the other only names, such as {name!r}. "
                    "Print names, or write that side with -p include_class_id=true."
                )
            item |= {"category": name} if name else {}
