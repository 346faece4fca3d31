"""At load, any model checks its config, finds its labels, tunes the allocator and warms up."""

import ctypes
import importlib
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from triton_python_model._tensors import NUMPY_TYPES, Array, numpy_type, object_array, per_image
from triton_python_model._text import native_path
from triton_python_model.backend import triton
from triton_python_model.backend.config import GEOMETRY, ModelConfig, TensorSpec
from triton_python_model.backend.job import FAILURES, Job
from triton_python_model.backend.loop import Loop
from triton_python_model.errors import ConfigError
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.geometry import Geometry
from triton_python_model.labels import Labels

LABEL_FILE = "labels.txt"
_PHOTO_SIZE = (427, 640)
_FREE_SIZE = 32


def check_tensors(config: ModelConfig) -> None:
    if not config.inputs or not config.outputs:
        raise ConfigError("the config needs at least one input and one output")
    for spec in (*config.inputs.values(), *config.outputs.values()):
        if spec.data_type not in NUMPY_TYPES:
            raise ConfigError(f"{spec}: Triton's Python backend has no NumPy form of this type")
        is_geometry = spec.data_type == "TYPE_FP32" and per_image(spec.shape, rank=1) == (8,)
        if spec.name == GEOMETRY and not is_geometry:
            raise ConfigError(f"{spec} must be TYPE_FP32 with dims [8]")
    text = config.outputs.get(JSON_OUTPUT)
    if text and (text.data_type != "TYPE_STRING" or not set(text.shape) <= {1, -1}):
        raise ConfigError(f"the output {text} must be TYPE_STRING with dims [1]")


def find_labels(config: ModelConfig, model_folder: str) -> Labels:
    """Read an output's `label_filename`, else the `labels` parameter's file, else `labels.txt`."""
    named = [spec.label_filename for spec in config.outputs.values() if spec.label_filename]
    name = named[0] if named else config.parameters.get("labels")
    if not name:
        name = LABEL_FILE
        if not os.path.exists(native_path(os.path.join(model_folder, name))):
            return Labels()
    # Callers see error messages, so those must not show the server's folders.
    shown_as = os.path.basename(name) if os.path.isabs(name) else name
    return Labels.read(os.path.join(model_folder, name), shown_as)


def cache_warnings(config: ModelConfig, tunable: Iterable[str]) -> Iterator[str]:
    # Every task has include_class_id, so with it every cached model would warn.
    names = [name for name in tunable if name != "include_class_id"]
    if names and config.caches_responses:
        yield (
            f"model {config.name!r} has the response cache on. Its key leaves out request "
            f"parameters, so a request can get the answer for another's {', '.join(names)}. "
            "Remove response_cache if callers set them."
        )


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """Make glibc keep freed memory, so that each request's large arrays cause no page faults.

    This applies only in a model's own process under Triton, and not if glibc is already tuned.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    chosen = {"MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"} & os.environ.keys()
    if not triton.is_real() or sys.platform != "linux" or chosen or "_threshold" in tunables:
        return
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        mallopt(_M_ARENA_MAX, 1)  # Or each thread would keep as much again, out of a trim's reach.


def warm_up(loop: Loop) -> None:
    """Send a dummy request, so that the first real one does not pay for imports and allocation.

    Triton's `model_warmup` fails the load, and often crashes the server, if a model gives an error.
    """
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
        name: made_up(spec, (*batch, *spec.dims))
        for name, spec in config.inputs.items()
        if not spec.optional
    }


def made_up(spec: TensorSpec, dims: tuple[int, ...]) -> Array:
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
