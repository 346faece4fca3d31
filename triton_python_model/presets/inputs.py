"""A preset's inputs: the network's tensors in the config's order, and `geometry` by name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from triton_python_model._tensors import Array, Shape, Size, per_image
from triton_python_model.backend import Context, Inputs
from triton_python_model.backend.config import GEOMETRY
from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.geometry import Geometry
from triton_python_model.labels import Labels
from triton_python_model.task.base import PostModel

AXIS_ORDERS = ("channels_first", "channels_last")


@dataclass(frozen=True)
class Expected:
    """The tensors that a preset takes."""

    count: int
    text: str
    needs_geometry: bool = True

    def check(self, model: PostModel, fits: Callable[..., bool]) -> None:
        """At load, refuse a config whose shapes, where -1 is any size, cannot be the network's."""
        inputs = model._triton_driver.config.inputs
        if self.needs_geometry and GEOMETRY not in inputs:
            raise ConfigError(
                "this preset needs the input 'geometry' (TYPE_FP32, dims [8]), "
                "which PreImageModel gives"
            )
        shapes = [inputs[name].shape for name in tensor_names(model)]
        if len(shapes) != self.count or not fits(*shapes):
            raise self.misfit(*shapes)

    def one_image(self, array: Array, rank: int) -> Array:
        """The array without the batch axis that a model with `max_batch_size: 0` sees."""
        if (shape := per_image(array.shape, rank)) is None:
            raise self.misfit(array.shape)
        return array.reshape(shape)

    def misfit(self, *shapes: Shape) -> ConfigError:
        found = " and ".join(str(list(shape)) for shape in shapes) or "nothing"
        return ConfigError(f"this preset expects {self.text}; got {found}")


def tensor_names(model: PostModel) -> list[str]:
    return [name for name in model.input_names if name != GEOMETRY]


def tensors_of(model: PostModel, inputs: Inputs) -> list[Array]:
    return [inputs[name] for name in tensor_names(model)]


def labels_of(model: PostModel) -> Labels:
    return model._triton_driver.labels


def geometry_of(context: Context) -> Geometry:
    if context.geometry is None:
        raise InvalidInputError("the request has no geometry")
    return context.geometry


def channels_first(maps: Array, input_size: Size, order: str | None, channels: int = 0) -> Array:
    """(channels, h, w) from either axis order: the one set, or the only one that fits."""
    first, last = maps, maps.transpose(2, 0, 1)
    if order:
        return first if order == "channels_first" else last
    fitting = [view for view in (first, last) if len(view) == channels]
    if len(fitting) != 1:
        fitting = [view for view in (first, last) if spans_input(view.shape[1:], input_size)]
    if len(fitting) != 1:
        raise ConfigError(
            f"cannot tell which axis of {list(maps.shape)} has the channels. "
            f"Set the parameter 'axis_order' to {' or '.join(AXIS_ORDERS)}."
        )
    return fitting[0]


def spans_input(sides: Shape, input_size: Size) -> bool:
    """Whether a map of this height and width has the input's proportions, to within a cell."""
    height, width = input_size
    return abs(sides[0] * width - sides[1] * height) < max(height, width)
