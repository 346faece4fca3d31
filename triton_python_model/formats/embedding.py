"""TASK_EMBEDDING."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from triton_python_model._tensors import Array
from triton_python_model.errors import ResultError
from triton_python_model.formats.arrays import finite_numbers, lone_array
from triton_python_model.formats.base import Json, Result, TensorForm
from triton_python_model.formats.schema import NUMBER, list_of, record
from triton_python_model.labels import Labels


@dataclass(frozen=True, eq=False, kw_only=True)
class Embedding(Result):
    """One vector (n,) for the whole image.

    Examples:
        >>> Embedding(vector=[0.6, 0.8]).to_json()
        {'embedding': {'vector': [0.6, 0.8]}}
    """

    task = "TASK_EMBEDDING"
    tensor_form = (TensorForm("vector", "TYPE_FP32", (-1,)),)
    _triton_schema = record({"vector": list_of(NUMBER, minItems=1)})

    vector: Array

    def checked_values(self) -> dict[str, Any]:
        vector = finite_numbers("vector", self.vector).astype(np.float32)
        if not len(vector):
            raise ResultError("an embedding needs at least one number")
        return {"vector": vector}

    def to_body(self, labels: Labels) -> Json:
        return {"vector": self.vector}

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Embedding:
        return cls(vector=body["vector"])

    @classmethod
    def from_tuple(cls, arrays: Any) -> Embedding:
        return cls(vector=lone_array(arrays))
