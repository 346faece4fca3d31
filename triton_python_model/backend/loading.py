"""What any model does when it loads: it checks its config, and tunes the allocator."""

import ctypes
import difflib
import os
import sys
from collections.abc import Iterator, Sequence

from triton_python_model._resolver import ParameterResolver
from triton_python_model._tensors import NUMPY_TYPES, Shape, per_image
from triton_python_model.backend import triton
from triton_python_model.backend.config import GEOMETRY, ModelConfig
from triton_python_model.errors import ConfigError
from triton_python_model.formats.document import JSON_OUTPUT


def check_tensors(config: ModelConfig, input_names: Sequence[str]) -> None:
    if unknown := [name for name in input_names if name not in config.inputs]:
        raise ConfigError(
            f"input_names has {unknown}, but the config's inputs are {list(config.inputs)}"
        )
    if not config.inputs or not config.outputs:
        raise ConfigError("the config needs at least one input and one output")
    for spec in (*config.inputs.values(), *config.outputs.values()):
        if spec.data_type not in NUMPY_TYPES:
            raise ConfigError(f"{spec}: Triton's Python backend has no NumPy form of this type")
        is_geometry = spec.data_type == "TYPE_FP32" and per_image(spec.shape, rank=1) == (8,)
        if spec.name == GEOMETRY and not is_geometry:
            raise ConfigError(f"{spec} must be TYPE_FP32 with dims [8]")


def json_shape(config: ModelConfig) -> Shape:
    spec = config.outputs.get(JSON_OUTPUT)
    if spec is None:
        return ()
    if spec.data_type != "TYPE_STRING" or not set(spec.shape) <= {1, -1}:
        raise ConfigError(f"the output {spec} must be TYPE_STRING with dims [1]")
    return config.full((1,) * len(spec.shape))


def parameter_warnings(
    config: ModelConfig, parameters: ParameterResolver, is_pipeline: bool
) -> Iterator[str]:
    # Leave out include_class_id, which every task has, or every cached model would warn.
    tunable = [name for name in parameters.tunable if name in parameters.attributes]
    if is_pipeline:
        tunable.append("parameters for the models that it calls")
    if tunable and config.caches_responses:
        yield cache_warning(config.name, tunable)
    for key in parameters.undeclared:
        for meant in difflib.get_close_matches(key.lower(), parameters.declared, n=1, cutoff=0.8):
            yield (
                f"model {config.name!r} does not declare the config parameter {key!r}. "
                f"Did you mean {meant!r}?"
            )
    for name in parameters.mistaken_for_defaults:
        yield (
            f"model {config.name!r} has an attribute {name!r}, which is left alone. "
            f"To change the library's {name!r}, set it in the config."
        )


def cache_warning(model_name: str, tunable: Sequence[str]) -> str:
    return (
        f"model {model_name!r} has the response cache on. Its key leaves out request parameters, "
        f"so a request can get the answer for another's {', '.join(tunable)}. "
        "Remove response_cache if callers set them."
    )


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """So that each request's large arrays need no page faults.

    Only in a model's own process under Triton, and unless its owner has tuned glibc.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    chosen = {"MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"} & os.environ.keys()
    if not triton.is_real() or sys.platform != "linux" or chosen or "_threshold" in tunables:
        return
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
