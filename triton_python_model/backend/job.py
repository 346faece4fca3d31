"""The state of one request, and splitting and joining its batch of images."""

import traceback
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.backend.config import GEOMETRY, ModelConfig
from triton_python_model.errors import InvalidInputError, TritonModelError
from triton_python_model.parameters import ParameterValues

T = TypeVar("T")
Tensors = dict[str, Array]

FAILURES = (Exception, SystemExit)  # Either would fail every request of the call.


class Job:
    """All the state of one request. Nothing else may keep any of it between two stages."""

    # These are set when the request is read.
    id = ""
    wanted: Collection[str]  # The names of the outputs that it asks for.
    sent: Mapping[str, Any] = MappingProxyType({})  # Parameters and headers, as they came.
    values: Mapping[str, ParameterValues]  # For each step.
    images: list[Any]  # What the latest stage made of each: its tensors, and later its result.

    scratch: Any = None  # The hook's working state: a pipeline's `Calls`, or a batch's results.
    objects = map_pixels = 0  # Totals of its results so far. Only full-size maps count.
    is_warm_up = False

    # Once `outputs` or `error` is set, the later stages skip the request.
    outputs: Tensors | None = None
    error: BaseException | None = None
    code = "OK"

    def __init__(self, request: Any, **known: Any) -> None:
        self.request = request  # Triton's.
        vars(self).update(known)


def collect(results: Iterable[T]) -> list[T]:
    """Gather each image's lazy result into a list. An error gets the prefix "image N:"."""
    done: list[T] = []
    try:
        for result in results:
            done.append(result)
    except TritonModelError as error:
        error.args = (f"image {len(done)}: {error}",)
        raise
    return done


def drop_locals(error: BaseException | None) -> None:
    """Free what a traceback holds, such as a decoded image, while other requests are served."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def unbatch(arrays: Tensors, config: ModelConfig) -> list[Tensors]:
    """Split a request's tensors by image. Raises InvalidInputError for an invalid batch."""
    if not config.batched:
        return [arrays]
    if config.fixed_batch and GEOMETRY in arrays:  # The network's further rows are padding.
        arrays = {name: array[: len(arrays[GEOMETRY])] for name, array in arrays.items()}
    count, *others = set(map(len, arrays.values())) or {0}
    if others:
        lengths = {name: len(array) for name, array in arrays.items()}
        raise InvalidInputError(f"the inputs must share a batch length; got {lengths}")
    if not 0 < count <= config.max_batch_size:  # With a fixed batch, Triton cannot know.
        raise InvalidInputError(f"send 1 to {config.max_batch_size} images; got {count}")
    images: list[Tensors] = [{} for _ in range(count)]
    for name, array in arrays.items():
        for row, image in enumerate(images):
            image[name] = array[row, ...]  # The ellipsis keeps a single value an array.
    return images


def batch(images: Sequence[Tensors], names: Iterable[str], config: ModelConfig) -> Tensors:
    """Stack the images' tensors. A fixed batch is padded with the last, except `geometry`."""
    if not config.batched:
        (only,) = images
        return {name: only[name] for name in names}
    filled = [*images, *[images[-1]] * (config.fixed_batch - len(images))]
    return {
        name: _joined([image[name] for image in (images if name == GEOMETRY else filled)])
        for name in names
    }


def _joined(rows: Sequence[Array]) -> Array:
    """Stack rows. There is no copy if they already fill one array, as after `in_one_tensor`."""
    if len(rows) == 1:
        return rows[0][None]
    whole = rows[0].base
    if isinstance(whole, np.ndarray) and whole.shape == (len(rows), *rows[0].shape):
        places = [row.__array_interface__ for row in whole]
        if places == [row.__array_interface__ for row in rows]:
            return whole
    if len(shapes := {row.shape for row in rows}) > 1:
        raise InvalidInputError(
            f"the images give the shapes {sorted(shapes)}, which cannot share a tensor. "
            "Send images of different proportions in separate requests."
        )
    return np.stack(rows)
