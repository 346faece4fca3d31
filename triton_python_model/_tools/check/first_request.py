"""A made-up first request, to find what fails only when a model runs."""

import io

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array, numpy_type, object_array
from triton_python_model.backend.config import GEOMETRY, ModelConfig, TensorSpec
from triton_python_model.geometry import Geometry

_PHOTO_SIZE = (427, 640)
_FREE_SIZE = 32


def trial_inputs(config: ModelConfig) -> dict[str, Array]:
    batch = (1,) if config.batched else ()
    return {
        name: _made_up(spec, (*batch, *spec.dims))
        for name, spec in config.inputs.items()
        if not spec.optional
    }


def leaves_nothing_to_guess(config: ModelConfig) -> bool:
    """Whether the config says all about the inputs, so that zeros are a fair request."""
    return all(
        -1 not in spec.dims and spec.data_type != "TYPE_STRING" and name != GEOMETRY
        for name, spec in config.inputs.items()
    )


def _made_up(spec: TensorSpec, dims: tuple[int, ...]) -> Array:
    if spec.data_type == "TYPE_STRING":
        shape = tuple(map(abs, dims))
        file = io.BytesIO()
        Image.linear_gradient("L").resize(_PHOTO_SIZE[::-1]).convert("RGB").save(file, "JPEG")
        return object_array([file.getvalue()] * int(np.prod(shape)), shape)
    if spec.name == GEOMETRY and dims[-1] == 8 and spec.data_type == "TYPE_FP32":
        geometry = Geometry.stretch(_PHOTO_SIZE, (640, 640)).to_array()
        return np.broadcast_to(geometry, tuple(map(abs, dims)))
    if spec.data_type == "TYPE_UINT8" and dims[-3:] == (-1, -1, -1):  # Most likely an image.
        dims = (*dims[:-1], 3)
    return np.zeros([_FREE_SIZE if n == -1 else n for n in dims], numpy_type(spec.data_type))
