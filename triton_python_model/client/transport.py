"""The one thing that differs between a model in this process and one on a server."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from triton_python_model.backend.config import ModelConfig
from triton_python_model.dtypes import Array


class Transport(Protocol):
    config: ModelConfig

    def infer(
        self,
        arrays: Mapping[str, Array],
        *,
        outputs: Sequence[str] = (),
        parameters: Mapping[str, Any] | None = None,
        headers: Mapping[str, Any] | None = None,
        request_id: str = "",
        class_count: int = 0,
    ) -> dict[str, Array]:
        """Send one request. An error response raises InferenceError."""
