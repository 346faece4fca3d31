"""Judging what a network gives for a real photo."""

from pathlib import Path

import numpy as np

from triton_python_model._local.fake.monitoring import diverted_log
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._tensors import Array, Size, object_array
from triton_python_model._tools.photos import PHOTOS
from triton_python_model.formats import Objects, parse_document
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.formats.fields import Box

PHOTO = PHOTOS[0]
_PHOTO_SIDE = 320


def are_alike(first: Array, second: Array) -> bool:
    """Whether two outputs are one answer. Rounding may reorder objects whose scores nearly tie."""
    if first.shape != second.shape or first.dtype.kind not in "biuf":
        return bool(np.array_equal(first, second))
    one, other = (np.sort(array.astype(np.float64), axis=None) for array in (first, second))
    precision = 1e-2 if first.dtype == np.float16 else 1e-3
    is_close = np.isclose(one, other, rtol=precision, atol=precision, equal_nan=True)
    return np.count_nonzero(~is_close) <= np.count_nonzero(other) / 100


def implausible_boxes(ensemble: Path, input_size: Size) -> str | None:
    """What is wrong with the boxes that an ensemble finds in the photo, at any confidence."""
    with Runner(ensemble.parent) as runner, diverted_log(lambda record: None):
        model = runner.model(ensemble.name)
        image = object_array([PHOTO.read_bytes()], (1, 1) if model.config.batched else (1,))
        answer = model.infer({"image": image}, parameters={"confidence": 0})[JSON_OUTPUT]
    (found,) = parse_document(answer.item())
    xyxy = found.values_of(Box) if isinstance(found, Objects) else None
    if xyxy is None or not len(xyxy):
        return None
    xyxy = xyxy[(xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)] * min(input_size) / _PHOTO_SIDE
    if len(xyxy) < len(found) / 10:
        return (
            f"of {len(found)} boxes, {len(found) - len(xyxy)} lie outside the picture or are empty"
        )
    if (largest := (xyxy[:, 2:] - xyxy[:, :2]).max()) < 4:
        return f"the largest box is {largest:.1f} pixels"
    return "every box lies in the top left corner" if xyxy.max() < 8 else None
