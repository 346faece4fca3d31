"""Sending a config's `model_warmup` as Triton would. If it fails there, the server may crash."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._tensors import Array, numpy_type, object_array
from triton_python_model.backend.model import Model
from triton_python_model.errors import InferenceError
from triton_python_model.pipeline import Pipeline


def warm_up_faults(model: LocalModel) -> Iterator[str]:
    is_ours = isinstance(model.instance, Model)
    advice = "Remove it" + ", and set the parameter warm_up_at_load to true" * is_ours
    for sample in model.config.raw["model_warmup"]:
        try:
            if model.instance is None or isinstance(model.instance, Pipeline):
                raise ValueError(
                    "neither an ensemble nor a pipeline can run before the server does"
                )
            arrays = {n: _array(entry, model.folder) for n, entry in sample["inputs"].items()}
            model.infer({n: a[None] if model.config.batched else a for n, a in arrays.items()})
        except (InferenceError, OSError, ValueError) as error:
            yield f"the model_warmup {sample['name']!r} would stop the load: {error}. {advice}."


def _array(entry: Mapping[str, Any], folder: Path) -> Array:
    shape, is_text = tuple(entry["dims"]), entry["data_type"] == "TYPE_STRING"
    count, name = math.prod(shape), entry.get("input_data_file")
    if not name:  # Random data is no more of an image or a geometry than zeros are.
        return (
            object_array([b""] * count, shape)
            if is_text
            else np.zeros(shape, numpy_type(entry["data_type"]))
        )
    data = (folder / "warmup" / name).read_bytes()
    if not is_text:
        return np.frombuffer(data, numpy_type(entry["data_type"]), count).reshape(shape)
    items = []
    for _ in range(count):
        end = 4 + int.from_bytes(data[:4], "little")
        if end > len(data):
            raise ValueError(
                f"{name} must have each file's length before it, as 4 bytes, low first"
            )
        items.append(data[4:end])
        data = data[end:]
    return object_array(items, shape)
