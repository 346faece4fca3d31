"""Reading a COCO annotations file, and refusing one that would give wrong figures."""

import json
import math
import os
import reprlib
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from triton_python_model._text import read_text
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import Json
from triton_python_model.ops.images import ImageFile

_NUMERIC_KEYS = {"height", "width", "bbox", "area", "iscrowd"}
_WHOLE_KEYS = {"height", "width", "id", "image_id", "category_id", "iscrowd"}


def read_annotations(path: str | os.PathLike[str], *, may_be_empty: bool = False) -> Json:
    """Read and validate a COCO annotations file, in UTF-8 or UTF-16.

    With `may_be_empty`, it need only list images and categories. Returns the parsed JSON.

    Raises:
        InvalidInputError: It is not valid COCO, or it would give wrong figures.
        ConfigError: The file cannot be read as text.
    """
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
        if section == "annotations" and may_be_empty and not items:
            items = dataset[section] = []
        elif not isinstance(items, list) or not items:
            raise InvalidInputError(f"{path} is not a COCO annotations file: it lists no {section}")
        for index, item in enumerate(items):
            item = items[index] = without_blanks(item) if isinstance(item, dict) else {}
            if missing := keys - item.keys():
                raise InvalidInputError(f"{path}: {section}[{index}] lacks {sorted(missing)}")
            for key in item.keys() & _NUMERIC_KEYS:
                if not _are_numbers(item[key] if key == "bbox" else [item[key]]):
                    raise InvalidInputError(
                        f"{path}: the {key} of {section}[{index}] is not numeric"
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
        checked_objects(dataset)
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
            height, width = ImageFile(file.read_bytes()).size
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


def without_blanks(item: Mapping[str, Any]) -> Json:
    """A copy without the keys whose values are None or empty, as some tools write them."""
    return {k: v for k, v in item.items() if isinstance(v, Real) or v not in (None, [], [[]], {})}


def checked_objects(annotations: Mapping[str, Any]) -> list[Json]:
    """Copies of the annotations, without blanks. Raises for one that cannot be right."""
    items = list(map(without_blanks, annotations["annotations"]))
    sizes = {image["id"]: [image["height"], image["width"]] for image in annotations["images"]}
    for index, item in enumerate(items):
        if fault := _fault_of(item, sizes.get(item["image_id"])):
            raise InvalidInputError(f"annotations[{index}], with the id {item['id']}, has {fault}")
    check_box_form(items, annotations["images"])
    return items


def check_box_form(items: Sequence[Json], images: Sequence[Json]) -> None:
    """Refuse annotations or results whose boxes are fractions, corners or centres."""
    sizes = {image["id"]: (image["width"], image["height"]) for image in images}
    if not (items := [item for item in items if "bbox" in item and item["image_id"] in sizes]):
        return
    if odd := [box for item in items if not _are_numbers(box := item["bbox"]) or len(box) != 4]:
        raise InvalidInputError(f"the bbox {reprlib.repr(odd[0])} is not four numbers")
    boxes = np.array([item["bbox"] for item in items], float)
    start, side = boxes[:, :2], boxes[:, 2:]
    limit = np.array([sizes[item["image_id"]] for item in items]) + 1
    # A valid box may pass the edge a little, and a few may pass it far.
    leaves = (start + 0.9 * side > limit).any(axis=1)
    as_corners = (start <= side) & (side <= 1.05 * limit)
    as_centres = (side / 2 <= start + 1) & (start + side / 2 <= limit)
    fits_otherwise = max(fits.all(axis=1).mean() for fits in (as_corners, as_centres)) > 0.95
    if _are_fractions(boxes.ravel()):
        fault = "no box is larger than a pixel, so they seem to be fractions of the image"
    elif leaves.mean() > 0.5 or (fits_otherwise and leaves.sum() > max(4, len(items) / 10)):
        fault = (
            f"{leaves.sum()} of {len(items)} boxes leave their image, as corners or centres would"
        )
    else:
        return
    item = items[leaves.argmax()]
    raise InvalidInputError(
        f"{fault}. The image {item['image_id']!r} has the bbox {item['bbox']}. Give each bbox as "
        "left, top, width and height, in pixels and clipped to the image."
    )


def _are_fractions(values: Any) -> bool:
    return bool(max(values) <= 1 and any(value % 1 for value in values))


def _fault_of(item: Mapping[str, Any], size: list[int] | None) -> str | None:
    box, mask, attributes = item.get("bbox"), item.get("segmentation", []), item.get("attributes")
    if box is not None and not (_are_numbers(box) and len(box) == 4 and min(box[2:]) >= 0):
        return f"the bbox {reprlib.repr(box)}. Give left, top, and a width and height from 0."
    is_rle = isinstance(mask, dict) and "counts" in mask and list(mask.get("size", ())) == size
    if not (is_rle or isinstance(mask, list)):
        return f"a segmentation that is neither polygons nor an RLE of the size {size}"
    for polygon in (outlines := [] if is_rle else mask):
        if not (_are_numbers(polygon) and len(polygon) >= 6 and len(polygon) % 2 == 0):
            return f"the polygon {reprlib.repr(polygon)}. Give x, y, x, y for three points or more."
    if not (_are_numbers(points := item.get("keypoints", [])) and len(points) % 3 == 0):
        return "keypoints that are not x, y and v for each point"
    for values in filter(None, (points[::3] + points[1::3], *outlines[:1])):
        if box and max(box) > 2 and _are_fractions(values):
            return "points that seem to be fractions of the image. Give pixels, as its bbox has."
    if isinstance(attributes, dict) and not _are_numbers([attributes.get("rotation") or 0]):
        return "a rotation that is not a number of degrees"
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


def require_same_names(
    annotated: Collection[str], others: Collection[str], known: Collection[str]
) -> None:
    """Refuse figures that may be low only because the two sides spell a class differently.

    `others` were predicted but are not in the annotations. `known` are the model's names.
    """
    own = set(map(plain_name, known))
    if others and (lacking := [name for name in annotated if plain_name(name) not in own]):
        raise InvalidInputError(
            f"the annotated classes {reprlib.repr(lacking)} are not among the model's names, and "
            f"it predicts {reprlib.repr(list(others))}, which are not annotated. Give both sides "
            "the same names, in the model's label file or in the annotations, or leave out the "
            "classes that the model does not know."
        )


def plain_name(name: object) -> str:
    return unicodedata.normalize("NFKC", str(name)).strip().casefold().replace("_", " ")


def file_of(image: Mapping[str, Any]) -> PurePosixPath:
    return PurePosixPath(str(image["file_name"]).replace("\\", "/"))  # As Windows tools write it.


def _require_one_type_of_id(annotations: Mapping[str, Any], section: str) -> None:
    """pycocotools would turn the numbers into text, and then find none of their objects."""
    if len({isinstance(item["id"], str) for item in annotations[section]}) > 1:
        raise InvalidInputError(f"the ids of the {section} mix numbers and text")
