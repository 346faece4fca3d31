"""Fields that hold masks. They take masks or RLE strings, and keep RLE strings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from triton_python_model._tensors import Array, Size, object_array
from triton_python_model.errors import ResultError, TritonModelError
from triton_python_model.formats.arrays import items, text
from triton_python_model.formats.columns import Column, TextColumn
from triton_python_model.formats.fields.base import Field, Siblings
from triton_python_model.formats.fields.positions import WholeBox
from triton_python_model.formats.schema import TEXT
from triton_python_model.ops import rle
from triton_python_model.ops.boxes import clipped, whole_pixel_boxes
from triton_python_model.ops.frames import Frame


class _MaskColumn(TextColumn):
    def rows(self, values: Any) -> Array:
        return _one_item_each(values)


class _MaskField(Field):
    key = "rle"
    _triton_schema = TEXT | {"description": "Lengths of runs down the columns, background first"}

    def check(self, values: Any) -> Array:
        """Return each object's item unchanged. It is encoded once its size is known."""
        return _one_item_each(values)

    def column(self) -> Column:
        return _MaskColumn(self.name, note="as RLE strings or masks")


class Mask(_MaskField):
    """For each object, a mask that covers its `WholeBox`."""

    def complete(self, values: Array, count: int, siblings: Siblings) -> Array:
        boxes = siblings(WholeBox)
        if boxes is None:
            raise ResultError(f"{self.name} is a Mask, so its class needs a WholeBox field too")
        sizes = [(bottom - top, right - left) for left, top, right, bottom in boxes.tolist()]
        remedy = "For masks of the whole image, use Instances.from_image_masks."
        return encode_all(values, sizes, covers="its box", remedy=remedy)

    def mapped(self, values: Array, frame: Frame, siblings: Siblings) -> Array:
        if frame.shift is not None:  # The box moves, and the mask with it.
            return values
        pairs = zip(values, siblings(WholeBox), strict=True)
        return object_array([_resampled(counts, box, frame)[0] for counts, box in pairs])

    def fitted_to(self, values: Array, image_size: Size, siblings: Siblings) -> Array:
        boxes = siblings(WholeBox)
        inside, masks = clipped(boxes, image_size), values.copy()
        for row in set((inside != boxes).nonzero()[0].tolist()):
            masks[row] = rle.reframe(masks[row], boxes[row], inside[row])
        return masks


class ImageMask(_MaskField):
    """Masks of the whole image. The result knows that size, so it encodes them itself."""

    def moved(self, values: Array, dx: float, dy: float) -> Array:
        raise ResultError("a mask that covers the whole image cannot be moved")

    def mapped(self, values: Array, frame: Frame, siblings: Siblings) -> Array:
        """Return masks of the whole image, which are empty outside the view."""
        whole_part = np.array([0, 0, frame.size[1], frame.size[0]])
        masks = []
        with as_result_errors():
            for counts in values:
                if frame.shift is None:
                    covering, box = _resampled(counts, whole_part, frame)
                else:
                    covering, box = counts, whole_part + np.tile(frame.shift, 2)
                masks.append(rle.to_image(covering, box, frame.image_size))
        return object_array(masks)


@contextmanager
def as_result_errors() -> Iterator[None]:
    """Turn the array functions' ValueErrors into ResultErrors, so they do not look like crashes."""
    try:
        yield
    except TritonModelError:
        raise
    except ValueError as error:
        raise ResultError(str(error)) from error


def encode_all(masks: Array, sizes: Sequence[Size], *, covers: str, remedy: str) -> Array:
    """Return validated RLE strings, from strings or masks that must have these sizes."""
    rles = []
    with as_result_errors():
        for index, (mask, size) in enumerate(zip(masks, sizes, strict=True)):
            is_known = isinstance(mask, rle.CountedRle) and mask.pixel_count == size[0] * size[1]
            if not is_known and (misfit := _misfit(mask, size)):
                raise ResultError(
                    f"mask {index} must cover {covers}, {size[0]} high and {size[1]} wide, "
                    f"but {misfit}. {remedy}"
                )
            rles.append(mask if is_known else _as_rle(mask, size))
    return object_array(rles)


def _resampled(counts: str, box: Array, frame: Frame) -> tuple[str, Array]:
    """Map a mask that covers a box of a view to the image. Return its RLE and its new box."""
    mask = rle.decode(counts, (box[3] - box[1], box[2] - box[0]))
    (in_image,) = whole_pixel_boxes(frame.boxes_to_image(box[None]), frame.image_size)
    return rle.encode(frame.mask_to_image(mask, box[:2], in_image)), in_image


def _misfit(mask: Any, size: Size) -> str | None:
    if isinstance(mask, str | bytes):
        total = rle.total(mask)
        return None if total == size[0] * size[1] else f"its counts sum to {total}"
    return None if np.shape(mask) == size else f"its shape is {np.shape(mask)}"


def _as_rle(mask: Any, size: Size) -> str:
    if isinstance(mask, str | bytes):
        return rle.counted(text("RLE", mask).replace(" ", ""), size[0] * size[1])
    return rle.encode(mask)


def _one_item_each(values: Any) -> Array:
    is_stack = isinstance(values, np.ndarray) and values.ndim == 3
    return object_array(list(values) if is_stack else items("masks", values))
