"""The RLE field that both segmentation tasks have."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from triton_python_model.dtypes import Array, Size, objects
from triton_python_model.errors import ResultError, TritonModelError
from triton_python_model.formats.columns import MaskColumn, mask_items
from triton_python_model.formats.fields import Field, items, text
from triton_python_model.ops import rle

# `encode_all` makes RLE of the items, once the result knows what size each should have.
RLES = Field("rles", "rle", lambda values: objects(items("masks", mask_items(values))))
RLE_COLUMN = MaskColumn("rles", padding="", note="as RLE strings or masks")


@contextmanager
def bad_masks_are_result_errors() -> Iterator[None]:
    try:
        yield
    except TritonModelError:
        raise
    except ValueError as error:
        raise ResultError(str(error)) from error


def encode_all(masks: Array, sizes: list[Size], covers: str, remedy: str) -> Array:
    """Checked RLE strings, from strings or masks of the given sizes."""
    with bad_masks_are_result_errors():
        return objects(
            [
                _encode(mask, size, f"mask {index} must cover {covers}", remedy)
                for index, (mask, size) in enumerate(zip(masks, sizes, strict=True))
            ]
        )


def _encode(mask: Any, size: Size, rule: str, remedy: str) -> str:
    if isinstance(mask, str | bytes):
        total = rle.total(mask)
        if total == size[0] * size[1]:
            return text("RLE", mask).replace(" ", "")
        found = f"its counts sum to {total}"
    elif np.shape(mask) == size:
        return rle.encode(mask)
    else:
        found = f"its shape is {np.shape(mask)}"
    raise ResultError(f"{rule}, {size[0]} high and {size[1]} wide, but {found}. {remedy}")
