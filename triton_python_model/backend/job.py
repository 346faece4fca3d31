"""One request on its way through a model, and how its images leave and join a batch."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from triton_python_model._tensors import Array, object_array
from triton_python_model.backend.config import GEOMETRY, ModelConfig
from triton_python_model.errors import InvalidInputError, TritonModelError
from triton_python_model.formats.arrays import stack
from triton_python_model.formats.base import NO_LABELS
from triton_python_model.labels import Labels
from triton_python_model.parameters import ParameterValues

T = TypeVar("T")
Tensors = dict[str, Array]

FAILURES = (Exception, SystemExit)  # Either would fail every request of the call.


@dataclass(eq=False)
class Job:
    """All that belongs to one request. Nothing else may keep any of it between two stages."""

    request: Any  # Triton's.
    is_warm_up: bool = False
    id: str = ""
    wanted: Collection[str] = ()  # The names of the outputs that it asks for.
    sent: Mapping[str, Any] = field(default_factory=dict)  # Parameters and headers, as they came.
    values: Mapping[str, ParameterValues] = field(default_factory=dict)  # For each step.
    # What the latest stage made of each image: its tensors and, after the hook, its result.
    images: list[Any] = field(default_factory=list)
    labels: Labels = NO_LABELS  # As its hook left them.
    scratch: Any = None  # What a stage shares with the methods that its hook calls.
    objects: int = 0
    outputs: Tensors | None = None
    error: BaseException | None = None
    code: str = "OK"

    @property
    def is_pending(self) -> bool:
        return self.outputs is None and self.error is None


def for_each_image(function: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """Like `map`, but one of the library's errors gains the image's place in its request."""
    return collected(map(function, *arguments))


def collected(results: Iterable[T]) -> list[T]:
    """A lazy result for each image, as a list. An error names the image that raised it."""
    done: list[T] = []
    try:
        for result in results:
            done.append(result)
    except TritonModelError as error:
        error.args = (f"image {len(done)}: {error}",)
        raise
    return done


def unbatch(arrays: Tensors, config: ModelConfig) -> list[Tensors]:
    """Each image's rows of a request's tensors. Raises InvalidInputError if they are no batch."""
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
    # The ellipsis keeps a single value an array.
    return [{name: array[row, ...] for name, array in arrays.items()} for row in range(count)]


def batch(images: Sequence[Tensors], names: Iterable[str], config: ModelConfig) -> Tensors:
    """The reverse of `unbatch`. A fixed batch is filled with the last image, but for `geometry`."""
    if not config.batched:
        (only,) = images
        return {name: only[name] for name in names}
    filled = [*images, *[images[-1]] * (config.fixed_batch - len(images))]
    return {
        name: stack([image[name] for image in (images if name == GEOMETRY else filled)])
        for name in names
    }


def text_output(texts: list[bytes], name: str, config: ModelConfig) -> Array:
    """One text for each image, with as many axes as the config gives this output."""
    return object_array(texts, config.full((1,) * len(config.outputs[name].shape)))
