"""The tasks that give masks: TASK_INSTANCE_SEGMENTATION and TASK_SEMANTIC_SEGMENTATION."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model._tensors import Array, Shape, Size, object_array
from triton_python_model.errors import ResultError
from triton_python_model.formats import fields
from triton_python_model.formats.fields import BOXES, field_of
from triton_python_model.formats.fields.masks import ImageMask, as_result_errors, encode_all
from triton_python_model.formats.objects import Objects
from triton_python_model.geometry import Geometry
from triton_python_model.ops import rle
from triton_python_model.ops.boxes import whole_pixel_boxes
from triton_python_model.ops.masks import logit_rles, pasted_rles

if TYPE_CHECKING:
    from typing_extensions import Self

_REMEDY = "Geometry.mask_to_image maps a mask back to the image."


@dataclass(frozen=True, eq=False, kw_only=True)
class Instances(Objects):
    """Whole-pixel boxes (n, 4), scores, labels, and for each box a mask that covers just it.

    `rles` takes RLE strings or box-sized masks. The `from_*` methods take other kinds of mask, and
    raise ResultError for invalid ones. Without `xyxy`, each box is its mask's bounding box.

    Examples:
        >>> Instances.from_image_masks([[[0, 1, 1]]], scores=[0.9], labels=["cat"]).xyxy.tolist()
        [[1, 0, 3, 1]]
    """

    task = "TASK_INSTANCE_SEGMENTATION"
    tuple_order = ("rles", "xyxy", "labels", "scores")

    rles: Array = field_of(fields.Mask())
    scores: Array = field_of(fields.Score())
    xyxy: Array = field_of(fields.WholeBox())
    labels: Array = field_of(fields.Label())
    class_ids: Array | None = field_of(fields.ClassId())
    # The size of the masks that these were cropped from. A model checks it against the image's.
    image_size: Size | None = None

    @classmethod
    def from_image_masks(
        cls, masks: Iterable[ArrayLike], *, scores: Any, labels: Any, xyxy: Any = None
    ) -> Instances:
        """Return instances from masks of the whole image. A generator keeps only one in memory."""
        whole = ((rle.encode(mask), np.shape(mask)) for mask in masks)
        return cls._from_image_rles(whole, scores, labels, xyxy)

    @classmethod
    def from_coco_rles(
        cls, rles: Iterable[Mapping[str, Any]], *, scores: Any, labels: Any, xyxy: Any = None
    ) -> Instances:
        """Return instances from COCO's {"size": ..., "counts": ...} dicts, compressed or not."""
        whole = ((rle.from_coco(item), tuple(item["size"])) for item in rles)
        return cls._from_image_rles(whole, scores, labels, xyxy)

    @classmethod
    def from_polygons(
        cls,
        polygons: Iterable[Any],
        *,
        image_size: Size,
        scores: Any,
        labels: Any,
        xyxy: Any = None,
    ) -> Instances:
        """Return instances from each object's polygon, (k, 2) or flat, or its list of polygons."""
        whole = ((rle.from_polygons(_parts(item), image_size), image_size) for item in polygons)
        return cls._from_image_rles(whole, scores, labels, xyxy)

    @classmethod
    def from_small_masks(
        cls,
        masks: ArrayLike,
        *,
        xyxy: Any,
        image_size: Size,
        scores: Any,
        labels: Any,
        threshold: float = 0.5,
    ) -> Instances:
        """Return instances from (n, h, w) probabilities that cover their boxes, as Mask R-CNN's do.

        Pass the boxes unclipped: clipping first would squeeze the masks.
        """
        with as_result_errors():
            exact = BOXES.check(xyxy)
            _require_a_box_each(len(np.asarray(masks)), exact)
            boxes = whole_pixel_boxes(exact, image_size)
            rles = pasted_rles(masks, exact, boxes, threshold)
        return cls(rles=object_array(rles), xyxy=boxes, scores=scores, labels=labels)

    @classmethod
    def from_input_masks(
        cls,
        masks: ArrayLike,
        *,
        geometry: Geometry,
        scores: Any,
        labels: Any,
        xyxy: Any = None,
        threshold: float = 0,
    ) -> Instances:
        """Return instances from (n, h, w) logits that span the network's input, as SAM's do."""
        size, seen = geometry.image_size, geometry.visible_box
        with as_result_errors():
            count = len(np.asarray(masks))
            exact = np.tile(seen, (count, 1)) if xyxy is None else BOXES.check(xyxy)
            _require_a_box_each(count, exact)
            boxes = whole_pixel_boxes(exact, size)
            rles = logit_rles(masks, boxes, geometry, threshold)
        if xyxy is None:
            whole = ((rle.to_image(item, seen, size), size) for item in rles)
            return cls._from_image_rles(whole, scores, labels, None)
        return cls(rles=object_array(rles), xyxy=boxes, scores=scores, labels=labels)

    def mask(self, index: int, image_size: Size | None = None) -> Array:
        """Return one object's bool mask: of its box or, given `image_size`, of the whole image."""
        left, top, right, bottom = box = self.xyxy[index].tolist()
        if image_size is None:
            return rle.decode(self.rles[index], (bottom - top, right - left))
        return rle.decode(rle.to_image(self.rles[index], box, image_size), image_size)

    @classmethod
    def concatenate(cls, results: Iterable[Self]) -> Self:
        parts = list(results)
        joined = super().concatenate(parts)
        is_one_image = all(part.image_size == joined.image_size for part in parts if len(part))
        return joined if is_one_image else joined._replace_unchecked({"image_size": None})

    def moved(self, dx: float, dy: float) -> Self:
        # The objects now lie in another image than the one that their masks were cut from.
        return super().moved(dx, dy)._replace_unchecked({"image_size": None})

    @classmethod
    def _from_image_rles(
        cls, masks: Iterable[tuple[str, Any]], scores: Any, labels: Any, xyxy: Any
    ) -> Instances:
        """Return instances from pairs of an RLE that covers the image, and that image's size."""
        with as_result_errors():
            whole = list(masks)
            if xyxy is None:
                xyxy = [rle.bounding_box(mask, size) for mask, size in whole]
            exact = BOXES.check(xyxy)
            _require_a_box_each(len(whole), exact)
            if not whole:
                return cls(rles=object_array([]), xyxy=exact, scores=scores, labels=labels)
            sizes = {(size[0], size[1]) for _, size in whole}
            _require_one_size(sizes)
            size = sizes.pop()
            boxes = whole_pixel_boxes(exact, size)
            rles = [rle.to_box(mask, boxes[row], size) for row, (mask, _) in enumerate(whole)]
        return cls(
            rles=object_array(rles), xyxy=boxes, scores=scores, labels=labels, image_size=size
        )

    def _fitted_to(self, image_size: Size) -> Instances:
        if self.image_size not in (None, image_size):
            raise ResultError(
                f"the masks have shape {self.image_size}, but the image has {image_size}. "
                "For masks that span the network's input, use Instances.from_input_masks."
            )
        return super()._fitted_to(image_size)


@dataclass(frozen=True, eq=False, kw_only=True)
class Stuffs(Objects):
    """For each class that is present, its label and a mask of the whole image.

    `rles` takes RLE strings or masks. `image_size` is known only if it is given or masks show it:
    neither the JSON nor the tensors carry it.

    Examples:
        >>> Stuffs.from_class_map([[0, 2, 2]]).mask(1).tolist()
        [[False, True, True]]
    """

    task = "TASK_SEMANTIC_SEGMENTATION"
    objects_key = "stuffs"

    rles: Array = field_of(ImageMask())
    labels: Array = field_of(fields.Label())
    class_ids: Array | None = field_of(fields.ClassId())
    image_size: Size | None = None

    def checked_values(self) -> dict[str, Any]:
        values = super().checked_values()
        masks = values["rles"]
        if not len(masks):
            return values
        with as_result_errors():
            size = self.image_size or _size_shown_by(masks)
            if size:
                values["image_size"] = expected = (size[0], size[1])
                covers = "the whole image"
            else:
                expected, covers = (1, rle.total(masks[0])), "as many pixels as mask 0"
        values["rles"] = encode_all(masks, [expected] * len(masks), covers=covers, remedy=_REMEDY)
        return values

    @classmethod
    def from_class_map(cls, class_map: ArrayLike, *, ignore: Collection[int] = (-1,)) -> Stuffs:
        """Return a mask for each class in an image-sized map of class indices, except `ignore`.

        Raises ResultError unless it is 2-D whole numbers, and InvalidInputError for too many runs.
        """
        with as_result_errors():
            found = rle.encode_class_map(class_map)
        classes = [index for index in found if index not in ignore]
        height, width = np.shape(class_map)
        return cls(
            rles=object_array([found[index] for index in classes]),
            labels=np.array(classes, np.int64),
            image_size=(height, width),
        )

    @classmethod
    def concatenate(cls, results: Iterable[Self]) -> Self:
        parts = list(results)
        joined = super().concatenate(parts)
        _require_one_size({part.image_size for part in parts if part.image_size})
        return joined

    def mask(self, index: int, image_size: Size | None = None) -> Array:
        """Return one row's bool mask. Raises ValueError if the image size is unknown or wrong."""
        size = image_size or self.image_size
        if size is None:
            raise ValueError("pass image_size=(height, width): a document does not carry it")
        return rle.decode(self.rles[index], size)

    def _fitted_to(self, image_size: Size) -> Stuffs:
        if self.image_size not in (None, image_size):
            raise ResultError(
                f"the masks have shape {self.image_size}, but the image has {image_size}. {_REMEDY}"
            )
        fitted = super()._fitted_to(image_size)
        return fitted._replace_unchecked({"image_size": image_size})._rechecked()


def _size_shown_by(masks: Array) -> Shape | None:
    """The size of the first mask that is not RLE."""
    for mask in masks:
        if not isinstance(mask, str | bytes) and np.ndim(mask) == 2:
            return np.shape(mask)
    return None


def _require_one_size(sizes: set[Size]) -> None:
    if len(sizes) > 1:
        raise ResultError(f"masks of one image must have one size; got {sorted(sizes)}")


def _require_a_box_each(mask_count: int, boxes: Array) -> None:
    if mask_count != len(boxes):
        raise ResultError(f"each mask needs a box; got {mask_count} masks and {len(boxes)} boxes")


def _parts(polygon: Sequence[Any]) -> Sequence[Any]:
    """An object's polygons. A lone one starts with a number or with an x, y pair."""
    return [polygon] if len(polygon) and np.size(polygon[0]) <= 2 else polygon
