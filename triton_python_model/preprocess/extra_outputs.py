"""Further inputs that some networks take, and that follow from the image. Each goes by its name."""

from collections.abc import Callable, Sequence

import numpy as np

from triton_python_model._tensors import Array, Shape
from triton_python_model.backend.config import TensorSpec
from triton_python_model.geometry import Geometry

PIXEL_MASK, TARGET_SIZES = "pixel_mask", "orig_target_sizes"


def image_inputs(specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """Those of a network's inputs that may be its image. A lone one is, whatever its name."""
    return [spec for spec in specs if spec.name not in EXTRA_OUTPUTS] or list(specs)


def extra_output(spec: TensorSpec, geometry: Geometry) -> Array:
    """One image's values, of the type and dims in `spec`."""
    values = EXTRA_OUTPUTS[spec.name](spec.shape, geometry)
    leading_axes = (1,) * (len(spec.shape) - values.ndim)
    return spec.fit(values.reshape(leading_axes + values.shape), spec.shape)


def _pixel_mask(dims: Shape, geometry: Geometry) -> Array:
    """DETR's: 1 on the image, 0 on padding. It spans the input, at any size its dims fix."""
    is_image = []
    for axis, length in enumerate(geometry.input_size):
        count = dims[axis - 2] if len(dims) >= 2 and dims[axis - 2] > 0 else length
        in_resized = (np.arange(count) + 0.5) * length / count - geometry.offset[1 - axis]
        is_image.append((in_resized > 0) & (in_resized < geometry.resized_size[axis]))
    return np.outer(*is_image)


def _target_sizes(dims: Shape, geometry: Geometry) -> Array:
    """RT-DETR's: the width and height that it scales its boxes to. Given the input's, its boxes
    are in input pixels like any other network's.
    """
    return np.array(geometry.input_size[::-1])


EXTRA_OUTPUTS: dict[str, Callable[[Shape, Geometry], Array]] = {
    PIXEL_MASK: _pixel_mask,
    TARGET_SIZES: _target_sizes,
}
