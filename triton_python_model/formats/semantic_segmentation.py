"""TASK_SEMANTIC_SEGMENTATION."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from triton_python_model.dtypes import Array, Size, objects
from triton_python_model.errors import ResultError
from triton_python_model.formats.columns import label_column
from triton_python_model.formats.fields import LABELS
from triton_python_model.formats.masks import (
    RLE_COLUMN,
    RLES,
    bad_masks_are_result_errors,
    encode_all,
)
from triton_python_model.formats.objects import Objects
from triton_python_model.ops import rle

_REMEDY = "Geometry.mask_to_image maps a mask back to the image."


@dataclass(frozen=True, eq=False, kw_only=True)
class Stuffs(Objects):
    """For each class that is present, its label and a mask of the whole image.

    `rles` takes RLE strings or masks. `image_size` is known only if it is given or masks show it:
    neither the JSON nor the tensors carry it.
    """

    rles: Array
    labels: Array
    image_size: Size | None = None

    task = "TASK_SEMANTIC_SEGMENTATION"
    _list_key = "stuffs"
    _fields = (RLES, LABELS)
    _columns = (RLE_COLUMN, label_column(padding=""))

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self):
            return
        with bad_masks_are_result_errors():
            shapes = (np.shape(mask) for mask in self.rles if not isinstance(mask, str | bytes))
            size = self.image_size or next((shape for shape in shapes if len(shape) == 2), None)
            vars(self)["image_size"] = size and (size[0], size[1])
            # With no size known, the masks must still agree on the number of pixels.
            expected = self.image_size or (1, rle.total(self.rles[0]))
        covers = "the whole image" if size else "as many pixels as mask 0"
        vars(self)["rles"] = encode_all(self.rles, [expected] * len(self), covers, _REMEDY)

    @classmethod
    def from_class_map(cls, class_map: ArrayLike, *, ignore: Collection[int] = (-1,)) -> Stuffs:
        """From an image-sized map of class indices. The `ignore` values belong to no class."""
        with bad_masks_are_result_errors():
            found = rle.encode_class_map(class_map)
        classes = [index for index in found if index not in ignore]
        height, width = np.shape(class_map)
        return cls(
            rles=objects([found[index] for index in classes]),
            labels=np.array(classes, np.int64),
            image_size=(height, width),
        )

    def mask(self, index: int, image_size: Size | None = None) -> Array:
        """One class's bool mask."""
        size = image_size or self.image_size
        if size is None:
            raise ValueError("pass image_size=(height, width): a document does not carry it")
        return rle.decode(self.rles[index], size)

    def _within(self, image_size: Size) -> Stuffs:
        if self.image_size is None:
            return replace(self, image_size=image_size)
        if self.image_size != image_size:
            raise ResultError(
                f"the masks have shape {self.image_size}, but the image has {image_size}. {_REMEDY}"
            )
        return self
