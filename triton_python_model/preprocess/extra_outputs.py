"""Extra inputs that some networks take. They are recognised by name, and follow from the image."""

from collections.abc import Callable, Sequence

import numpy as np

from triton_python_model._tensors import Array, Shape
from triton_python_model.backend.config import TensorSpec
from triton_python_model.geometry import Geometry

PIXEL_MASK, TARGET_SIZES = "pixel_mask", "orig_target_sizes"


def image_inputs(specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """Return the inputs that may be the image. A single input is, whatever its name."""
    return [spec for spec in specs if spec.name not in EXTRA_OUTPUTS] or list(specs)


def extra_output(spec: TensorSpec, geometry: Geometry) -> Array:
    """Return one image's value for an extra input, with the type and dims in `spec`."""
    values = EXTRA_OUTPUTS[spec.name](spec.shape, geometry)
    leading_axes = (1,) * (len(spec.shape) - values.ndim)
    return spec.fit(values.reshape(leading_axes + values.shape), spec.shape)


def _pixel_mask(dims: Shape, geometry: Geometry) -> Array:
    """Make DETR's mask: 1 on the image, 0 on padding. It spans the input, at the size of `dims`."""
    is_image = []
    for axis, length in enumerate(geometry.input_size):
        count = dims[axis - 2] if len(dims) >= 2 and dims[axis - 2] > 0 else length
        in_resized = (np.arange(count) + 0.5) * length / count - geometry.offset[1 - axis]
        is_image.append((in_resized > 0) & (in_resized < geometry.resized_size[axis]))
    return np.outer(*is_image)


def _target_sizes(dims: Shape, geometry: Geometry) -> Array:
    """Return the width and height that RT-DETR scales its boxes to. With the input's size, its
    boxes are in input pixels like any other network's.
    """
    return np.array(geometry.input_size[::-1])


EXTRA_OUTPUTS: dict[str, Callable[[Shape, Geometry], Array]] = {
    PIXEL_MASK: _pixel_mask,
    TARGET_SIZES: _target_sizes,
}
