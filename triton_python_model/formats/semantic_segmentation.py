"""TASK_SEMANTIC_SEGMENTATION."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model._tensors import Array, Shape, Size, object_array
from triton_python_model.errors import ResultError
from triton_python_model.formats.fields import ClassId, Label, field_of
from triton_python_model.formats.fields.masks import ImageMask, as_result_errors, encode_all
from triton_python_model.formats.objects import Objects
from triton_python_model.ops import rle

if TYPE_CHECKING:
    from typing_extensions import Self

_REMEDY = "Geometry.mask_to_image maps a mask back to the image."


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
    labels: Array = field_of(Label())
    class_ids: Array | None = field_of(ClassId())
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
        """From an image-sized map of class indices. The `ignore` values belong to no class."""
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
        if len(sizes := {part.image_size for part in parts if part.image_size}) > 1:
            raise ResultError(f"masks of one image must have one size; got {sorted(sizes)}")
        return joined

    def mask(self, index: int, image_size: Size | None = None) -> Array:
        """One class's bool mask."""
        size = image_size or self.image_size
        if size is None:
            raise ValueError("pass image_size=(height, width): a document does not carry it")
        return rle.decode(self.rles[index], size)

    def _fitted_to(self, image_size: Size) -> Stuffs:
        if self.image_size not in (None, image_size):
            raise ResultError(
                f"the masks have shape {self.image_size}, but the image has {image_size}. {_REMEDY}"
            )
        return (
            super()
            ._fitted_to(image_size)
            ._replace_unchecked({"image_size": image_size})
            ._rechecked()
        )


def _size_shown_by(masks: Array) -> Shape | None:
    """The size of the first mask that is not RLE."""
    for mask in masks:
        if not isinstance(mask, str | bytes) and np.ndim(mask) == 2:
            return np.shape(mask)
    return None
