"""A made-up request, so that a caller's first is not the one that imports and allocates.

Triton's `model_warmup` fails the load, and often crashes the server, if a model gives an error.
"""

import importlib
import io
from contextlib import suppress
from dataclasses import replace

import numpy as np

from triton_python_model._tensors import Array, numpy_type, object_array
from triton_python_model.backend import triton
from triton_python_model.backend.config import GEOMETRY, ModelConfig, TensorSpec
from triton_python_model.backend.job import FAILURES, Job
from triton_python_model.backend.loop import Loop
from triton_python_model.geometry import Geometry

_PHOTO_SIZE = (427, 640)
_FREE_SIZE = 32


def warm_up(loop: Loop) -> None:
    importlib.import_module("asyncio")  # Triton would, after the first `execute`. It takes 30 ms.
    # A model gets its inputs after the config's `reshape`.
    inputs = {name: replace(spec, dims=spec.shape) for name, spec in loop.config.inputs.items()}
    config = replace(loop.config, inputs=inputs)
    for _ in range(2):
        with suppress(*FAILURES):
            request = triton.new_request(config.name, trial_inputs(config), config.outputs)
            triton.response(loop.trial(Job(request, is_warm_up=True)).outputs or {})


def trial_inputs(config: ModelConfig) -> dict[str, Array]:
    batch = (1,) if config.batched else ()
    return {
        name: _made_up(spec, (*batch, *spec.dims))
        for name, spec in config.inputs.items()
        if not spec.optional
    }


def _made_up(spec: TensorSpec, dims: tuple[int, ...]) -> Array:
    if spec.data_type == "TYPE_STRING":
        from PIL import Image  # Most post-processing never loads it.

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
