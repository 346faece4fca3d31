"""Results as COCO's rows, their mAP, and the confidence with the best F1."""

import copy
import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from triton_python_model._tensors import Array, Size
from triton_python_model.coco.dataset import (
    check_images,
    checked_objects,
    ids_by_name,
    plain_name,
    require_same_names,
)
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import Detections, Instances, Keypoints, Result
from triton_python_model.formats.base import Json
from triton_python_model.formats.columns import label_names
from triton_python_model.formats.fields import Corners
from triton_python_model.ops import rle
from triton_python_model.ops.boxes import xyxy_to_ltwh
from triton_python_model.ops.quads import oriented_corners, quad_iou, upright_hulls

# For each kind: pycocotools' name, and the key that it scores.
_KINDS = {
    "boxes": ("bbox", "bbox"),
    "masks": ("segm", "segmentation"),
    "keypoints": ("keypoints", "keypoints"),
}


@dataclass(frozen=True)
class Evaluation:
    """The figures that `evaluate` returns.

    Attributes:
        metrics: mAP and COCO's other figures, under "boxes", "masks" or "keypoints". A figure
            is None if there are no objects to measure it on.
        unmatched: How often the model predicted each class that the annotations lack.
        never_predicted: The annotated categories that the model never predicted.
        per_class: For each key of `metrics`, the mAP of each annotated category.
        best_f1: For each class that was ever predicted correctly, the `confidence` threshold with
            the best `f1`, and the number of `annotated` objects on which that rests.
    """

    metrics: Mapping[str, Mapping[str, float | None]]
    unmatched: Mapping[str, int]
    never_predicted: Sequence[str]
    per_class: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    best_f1: Mapping[str, Mapping[str, float]] = field(default_factory=dict)


def to_coco(
    result: Result,
    image_id: int | str,
    category_ids: Mapping[str, int],
    image_size: Size | None = None,
) -> list[Json]:
    """Convert one image's detections, instances or keypoints to rows of a COCO results file.

    `category_ids` maps class names to ids; keypoints without labels take its only category.
    Masks need `image_size`, as (height, width). Returns a dict for each object.

    Raises:
        InvalidInputError: The result is of another task, or an id or the size is missing.
    """
    found = _scorable(result)
    if found.labels is None or (isinstance(found, Keypoints) and len(category_ids) == 1):
        if len(found) and len(category_ids) != 1:
            raise InvalidInputError(
                f"keypoints need exactly one category; got {list(category_ids)}"
            )
        names = list(category_ids) * len(found)
    else:
        names = label_names(found.labels)
    if unknown := sorted(set(names) - category_ids.keys()):
        raise InvalidInputError(f"category_ids lacks {unknown}")
    boxes = xyxy_to_ltwh(found.xyxy).tolist()
    rows: list[Json] = [
        {"image_id": image_id, "category_id": category_ids[name], "bbox": box, "score": score}
        for name, box, score in zip(names, boxes, found.scores.tolist(), strict=True)
    ]
    for index, row in enumerate(rows):
        if isinstance(found, Keypoints):
            row["keypoints"] = found.keypoints[index].ravel().tolist()
        elif isinstance(found, Instances):
            if image_size is None:
                raise InvalidInputError("masks need image_size=(height, width)")
            whole = rle.to_image(found.rles[index], found.xyxy[index], image_size)
            row["segmentation"] = rle.to_coco(whole, image_size)
    return rows


def evaluate(
    annotations: Mapping[str, Any],
    results: Iterable[Result],
    *,
    sigmas: Sequence[float] | None = None,
    class_names: Sequence[str] = (),
) -> Evaluation:
    """Score `results`, one for each of the annotations' images in order, as an `Evaluation`.

    Categories match by name, whatever the letter case, and with "_" as a space. `sigmas` are the
    keypoints' OKS sigmas; COCO's 17 keypoints have a default. `class_names` are the model's.

    Raises:
        InvalidInputError: The annotations or the results cannot be scored. Also if the results
            have a name that the annotations lack, while an annotated category is neither
            predicted nor in `class_names`: the two may be one class, spelt differently.
    """
    check_images(annotations)
    annotations = {**annotations, "annotations": checked_objects(annotations)}
    categories, ids = annotations["categories"], ids_by_name(annotations)
    posed = [category for category in categories if category.get("keypoints")] or categories
    rows: list[Json] = []
    unmatched: Counter[str] = Counter()
    spellings: dict[str, int] = {}  # The model's own names, which a request must use.
    kinds: Sequence[str] = ()
    for image, result in zip(annotations["images"], results, strict=True):
        found = _scorable(result)
        kinds = ("boxes", "masks") if isinstance(found, Instances) else ("boxes",)
        kinds = ("keypoints",) if isinstance(found, Keypoints) else kinds
        if found.labels is None:
            matched = {category["name"]: ids[plain_name(category["name"])] for category in posed}
        else:
            names = label_names(found.labels)
            matched = {name: ids[plain_name(name)] for name in names if plain_name(name) in ids}
            spellings |= matched
            unmatched.update(name for name in names if name not in matched)
            found = found[np.array([name in matched for name in names], bool)]
        own = to_coco(found, image["id"], matched, (image["height"], image["width"]))
        if (corners := found.values_of(Corners)) is not None:
            own = [row | {"corners": outline} for row, outline in zip(own, corners, strict=True)]
        rows += own
    unseen = {item["category_id"] for item in annotations["annotations"]}
    unseen -= {row["category_id"] for row in rows}
    never_predicted = [category["name"] for category in categories if category["id"] in unseen]
    require_same_names(never_predicted, unmatched, class_names)
    scores = {kind: _score(annotations, rows, kind, sigmas) for kind in kinds}
    best = scores[kinds[-1]][2] if kinds else {}
    return Evaluation(
        {kind: figures for kind, (figures, *_) in scores.items()},
        dict(unmatched),
        never_predicted,
        {kind: by_class for kind, (_, by_class, _) in scores.items()},
        {name: best[id_] for name, id_ in sorted(spellings.items()) if id_ in best},
    )


def _scorable(result: Result) -> Detections | Instances | Keypoints:
    if not isinstance(result, Detections | Instances | Keypoints):
        raise InvalidInputError(f"COCO results hold boxes, masks or keypoints, not {result.task}")
    return result


def _score(
    annotations: Mapping[str, Any], rows: list[Json], kind: str, sigmas: Sequence[float] | None
) -> tuple[dict[str, float | None], dict[str, float], dict[Any, dict[str, float]]]:
    """The figures, and the mAP and the best F1 of each category."""
    iou_type, key = _KINDS[kind]
    is_oriented = kind == "boxes" and any("corners" in row for row in rows)
    truth = COCO()
    truth.dataset = {"info": {}, **copy.deepcopy(dict(annotations))}
    for number, item in enumerate(truth.dataset["annotations"], 1):
        if key not in item or not any(item.get("bbox", ())):
            raise InvalidInputError(
                f"cannot score {kind}: annotation {item['id']} lacks {key} or bbox"
            )
        item["id"] = number  # pycocotools reads a match with the id 0 as no match.
        item.setdefault("iscrowd", 0)
        if item.get("area", 0) <= 1:  # A placeholder, against which no keypoint would be near.
            item["area"] = item["bbox"][2] * item["bbox"][3]
        if kind == "boxes" and (corners := _rotated_box(item)) is not None:
            item |= {"corners": corners, "bbox": xyxy_to_ltwh(upright_hulls(corners))[0].tolist()}
        elif is_oriented:
            item["corners"] = _polygon_box(item)
        if kind == "keypoints":
            item["num_keypoints"] = np.count_nonzero(item[key][2::3])
    # pycocotools takes an object's area from its box if there is one, so each kind goes alone.
    kept = ("image_id", "category_id", "score", "corners", key)
    scored = [{k: row[k] for k in kept if k in row} for row in rows]
    with redirect_stdout(io.StringIO()):
        truth.createIndex()
        scorer = _OrientedEval if is_oriented else COCOeval
        run = scorer(truth, truth.loadRes(scored) if scored else COCO(), iou_type)
        if kind == "keypoints":
            run.params.kpt_oks_sigmas = np.array(sigmas or run.params.kpt_oks_sigmas)
            counts = {len(item[key]) // 3 for item in (*scored, *truth.dataset["annotations"])}
            if counts != {len(run.params.kpt_oks_sigmas)}:
                raise InvalidInputError(
                    f"the model and the annotations have {sorted(counts)} keypoints, and there are "
                    f"{len(run.params.kpt_oks_sigmas)} sigmas. All must agree; see --sigmas."
                )
        # COCO counts the 100 best objects, or 20 poses. With more, a perfect model would fail.
        if _most_of_a_category(truth.dataset["annotations"]) > run.params.maxDets[-1]:
            run.params.maxDets.append(max(_most_of_a_category(rows), run.params.maxDets[-1] + 1))
        run.evaluate()
        run.accumulate()
    precisions = run.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))  # At all sizes.
    by_id = zip(run.params.catIds, precisions.tolist(), strict=True)
    by_name = {str(truth.cats[i]["name"]): value for i, value in by_id if value >= 0}
    return _figures(run), by_name, dict(_best_f1(run))


def _most_of_a_category(items: Iterable[Json]) -> int:
    """The most objects of one category in one image, without crowds and empty poses."""
    counted = (item for item in items if not item.get("iscrowd") and item.get("num_keypoints", 1))
    return max(Counter((i["image_id"], i["category_id"]) for i in counted).values(), default=0)


def _figures(run: Any) -> dict[str, float | None]:
    """The figures of `COCOeval.summarize`, which works only at COCO's own limit of objects."""
    # The axes are overlap, recall, category, size and limit. The first size is all of them.
    precision, recall = run.eval["precision"][..., -1], run.eval["recall"][:, :, 0]
    tables = {"mAP": precision[..., 0], "AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
    tables |= {f"AP_{size}": precision[..., i] for i, size in enumerate(run.params.areaRngLbl) if i}
    recalls = {"AR": -1} if run.params.iouType == "keypoints" else {"AR1": 0, "AR10": 1, "AR100": 2}
    tables |= {name: recall[..., limit] for name, limit in recalls.items()}
    return {name: float(t[t >= 0].mean()) if t.max() >= 0 else None for name, t in tables.items()}


def _best_f1(run: Any) -> Iterator[tuple[Any, dict[str, float]]]:
    """By category id, from a `COCOeval` that has run. An object is right from an overlap of 0.5."""
    by_category: dict[Any, list[Any]] = {}
    for image in filter(None, run.evalImgs):
        if image["aRng"] == run.params.areaRng[0]:  # Objects of all sizes.
            by_category.setdefault(image["category_id"], []).append(image)
    for category, images in by_category.items():
        counts = ~np.concatenate([image["dtIgnore"][0] for image in images]).astype(bool)
        scores = np.concatenate([image["dtScores"] for image in images])[counts].astype(np.float32)
        is_right = np.concatenate([image["dtMatches"][0] for image in images])[counts] > 0
        annotated = sum(np.count_nonzero(image["gtIgnore"] == 0) for image in images)
        order = np.argsort(-scores, kind="stable")
        scores, right = np.append(scores[order], np.float32(0)), np.cumsum(is_right[order])
        f1 = 2 * right / (np.arange(1, len(right) + 1) + annotated)
        f1[scores[:-1] <= scores[1:]] = 0  # No threshold separates two equal scores.
        if f1.any():
            last = int(f1.argmax())
            confidence = _just_below(scores[last], scores[last + 1])
            best = {"confidence": confidence, "f1": float(f1[last]), "annotated": int(annotated)}
            yield category, best


def _just_below(score: np.float32, least: np.float32) -> float:
    """A short decimal from `least` to just below `score`.

    One far below could let in objects that this run did not report.
    """
    rounded = ((np.ceil(round(float(score) * 10**n, 4)) - 1) / 10**n for n in range(2, 8))
    return float(next((value for value in rounded if least <= np.float32(value) < score), least))


class _OrientedEval(COCOeval):  # type: ignore[misc, unused-ignore]
    """pycocotools knows only upright boxes. This uses `corners` where both objects have them."""

    def computeIoU(self, image_id: Any, category_id: Any) -> Any:
        overlaps = super().computeIoU(image_id, category_id)
        rows = sorted(self._dts[image_id, category_id], key=lambda row: -row["score"])
        for column, item in enumerate(self._gts[image_id, category_id]):
            if item.get("corners") is not None and not item["iscrowd"]:
                for index, row in enumerate(rows[: len(overlaps)]):
                    if "corners" in row and overlaps[index, column]:
                        overlaps[index, column] = quad_iou(row["corners"], item["corners"])[0]
        return overlaps


def _rotated_box(item: Mapping[str, Any]) -> Array | None:
    """The corners of an annotation's `bbox`, if CVAT has turned it about its centre."""
    attributes = item.get("attributes")
    if not (isinstance(attributes, dict) and attributes.get("rotation") and item.get("bbox")):
        return None
    left, top, width, height = item["bbox"]
    angle = math.radians(attributes["rotation"])
    return _corners(left + width / 2, top + height / 2, width, height, angle)


def _corners(*centre_size_and_angle: float) -> Array:
    return np.asarray(oriented_corners(np.array([centre_size_and_angle]))[0])


def _polygon_box(item: Mapping[str, Any]) -> Array | None:
    """An annotation's polygon if it has four corners, and else the smallest rectangle around it."""
    if not (isinstance(polygons := item.get("segmentation"), list) and polygons):
        return None
    points = np.concatenate([np.reshape(polygon, (-1, 2)) for polygon in polygons]).astype(float)
    if len(polygons) == 1 and len(np.unique(points, axis=0)) == 4 and len(points) <= 5:
        return np.array(points[:4])
    angles = np.radians(np.arange(0, 90, 0.1))
    axes = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]])
    along = np.einsum("pc,aci->iap", points, axes)
    best = np.ptp(along, axis=2).prod(axis=1).argmin()
    low, high = along[best].min(axis=1), along[best].max(axis=1)
    centre = (low + high) / 2 @ axes[:, :, best]
    return _corners(*centre, *(high - low), angles[best])
