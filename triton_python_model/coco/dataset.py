"""Reading a COCO annotations file, and refusing one that would give wrong figures."""

import json
import math
import os
import reprlib
import unicodedata
from collections.abc import Mapping
from numbers import Real
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from triton_python_model._text import read_text
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import Json
from triton_python_model.geometry import MAX_IMAGE_PIXELS
from triton_python_model.ops.images import MAX_FILE_BYTES, ImageFile

_NUMERIC_KEYS = {"height", "width", "bbox", "area", "iscrowd"}
_WHOLE_KEYS = {"height", "width", "id", "image_id", "category_id", "iscrowd"}


def read_annotations(path: str | os.PathLike[str]) -> Json:
    """A COCO annotations file, in any encoding that Windows tools save."""
    required = {
        "images": {"id", "file_name", "height", "width"},
        "annotations": {"id", "image_id", "category_id"},
        "categories": {"id", "name"},
    }
    try:
        dataset = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InvalidInputError(f"{path} is not JSON: {error}") from error
    for section, keys in required.items():
        items = dataset.get(section) if isinstance(dataset, dict) else None
        if not isinstance(items, list) or not items:
            raise InvalidInputError(f"{path} is not a COCO annotations file: it lists no {section}")
        for index, item in enumerate(items):
            if missing := keys - set(item if isinstance(item, dict) else ()):
                raise InvalidInputError(f"{path}: {section}[{index}] lacks {sorted(missing)}")
            for key in item.keys() & _NUMERIC_KEYS:
                if not _are_numbers(np.array(item[key], dtype=object).ravel().tolist()):
                    raise InvalidInputError(
                        f"{path}: the {key} of {section}[{index}] is not numbers"
                    )
            for key in item.keys() & _WHOLE_KEYS:
                if isinstance(item[key], float) and item[key].is_integer():  # As pandas writes.
                    item[key] = int(item[key])
    for section, key in (("images", "image_id"), ("categories", "category_id")):
        ids = {str(item["id"]): item["id"] for item in dataset[section]}
        for index, item in enumerate(dataset["annotations"]):
            # pycocotools would skip such an annotation without a word.
            if str(item[key]) not in ids:
                raise InvalidInputError(f"{path}: annotations[{index}] has an unknown {key}")
            item[key] = ids[str(item[key])]
    try:
        check_images(dataset)
        check_objects(dataset)
        ids_by_name(dataset)
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from error
    return dict(dataset)


def image_files(annotations: Mapping[str, Any], folder: Path) -> list[str]:
    """The annotated images' paths. Each must exist, and have the size that it was annotated at."""
    files = []
    for image in annotations["images"]:
        file = folder / file_of(image)
        try:
            height, width = ImageFile(file.read_bytes(), MAX_FILE_BYTES, MAX_IMAGE_PIXELS).size
        except InvalidInputError as error:
            raise InvalidInputError(f"{file}: {error}") from error
        if (height, width) != (image["height"], image["width"]):
            raise InvalidInputError(
                f"{file} is {width} x {height} when upright, but was annotated at "
                f"{image['width']} x {image['height']}"
            )
        files.append(str(file))
    return files


def check_images(annotations: Mapping[str, Any]) -> None:
    """Refuse an image that is listed twice: its objects would be found twice."""
    _require_one_type_of_id(annotations, "images")
    first_with: dict[str, int] = {}
    for index, image in enumerate(annotations["images"]):
        marks = [f"the id {image['id']}"]
        if "file_name" in image:
            marks.append(f"the file {file_of(image)}")
        for mark in marks:
            if (first := first_with.setdefault(mark, index)) != index:
                raise InvalidInputError(
                    f"images[{first}] and images[{index}] both have {mark}. List each image once."
                )


def check_objects(annotations: Mapping[str, Any]) -> None:
    """Refuse an annotation that cannot be right."""
    items = annotations["annotations"]
    for index, item in enumerate(items):
        if fault := _fault_of(item):
            raise InvalidInputError(f"annotations[{index}], with the id {item['id']}, has {fault}")
    boxed = [index for index, item in enumerate(items) if item.get("bbox")]
    values = [value for index in boxed for value in items[index]["bbox"]]
    if values and max(values) <= 1 and any(value % 1 for value in values):
        raise InvalidInputError(
            f"annotations[{boxed[0]}] has the bbox {items[boxed[0]]['bbox']}, and no box is larger "
            "than a pixel. They seem to be fractions of the image; COCO's are pixels."
        )


def _fault_of(item: Mapping[str, Any]) -> str | None:
    box, outlines, attributes = item.get("bbox"), item.get("segmentation"), item.get("attributes")
    if box not in (None, []) and not (_are_numbers(box) and len(box) == 4 and min(box[2:]) >= 0):
        return f"the bbox {reprlib.repr(box)}. Give left, top, and a width and height from 0."
    for polygon in outlines if isinstance(outlines, list) else ():
        if not (_are_numbers(polygon) and len(polygon) >= 6 and len(polygon) % 2 == 0):
            return f"the polygon {reprlib.repr(polygon)}. Give x, y, x, y for three points or more."
    if (points := item.get("keypoints")) and not (_are_numbers(points) and len(points) % 3 == 0):
        return "keypoints that are not x, y and v for each point"
    if isinstance(attributes, dict) and not _are_numbers([attributes.get("rotation") or 0]):
        return "a rotation that is no number of degrees"
    return None


def _are_numbers(values: Any) -> bool:
    is_list = isinstance(values, list | tuple)
    return is_list and all(isinstance(v, Real) and math.isfinite(v) for v in values)


def ids_by_name(annotations: Mapping[str, Any]) -> dict[str, Any]:
    """The id for each `plain_name`. If two categories share a name, the annotated one wins."""
    _require_one_type_of_id(annotations, "categories")
    annotated = {item["category_id"] for item in annotations["annotations"]}
    by_name: dict[str, Json] = {}
    by_id: dict[Any, Json] = {}
    for category in annotations["categories"]:
        name = plain_name(category["name"])
        same_id = by_id.setdefault(category["id"], category)
        if plain_name(same_id["name"]) != name:
            raise InvalidInputError(
                f"the categories {same_id['name']!r} and {category['name']!r} both have the id "
                f"{category['id']}"
            )
        namesake = by_name.get(name)
        if namesake is None or namesake["id"] not in annotated:
            by_name[name] = category
        elif category["id"] in annotated and category["id"] != namesake["id"]:
            raise InvalidInputError(
                f"the categories {namesake['name']!r} (id {namesake['id']}) and "
                f"{category['name']!r} (id {category['id']}) match the same label. "
                "Merge them, or rename one."
            )
    return {name: category["id"] for name, category in by_name.items()}


def plain_name(name: object) -> str:
    return unicodedata.normalize("NFKC", str(name)).strip().casefold().replace("_", " ")


def file_of(image: Mapping[str, Any]) -> PurePosixPath:
    return PurePosixPath(str(image["file_name"]).replace("\\", "/"))  # As Windows tools write it.


def _require_one_type_of_id(annotations: Mapping[str, Any], section: str) -> None:
    """pycocotools would turn the numbers into text, and then find none of their objects."""
    if len({isinstance(item["id"], str) for item in annotations[section]}) > 1:
        raise InvalidInputError(f"the ids of the {section} mix numbers and text")
