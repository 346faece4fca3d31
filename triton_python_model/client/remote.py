"""A model on a Triton server."""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import numpy as np

from triton_python_model.client.connection import SCHEMES, Connection
from triton_python_model.client.inputs import as_input
from triton_python_model.client.predictor import Predictor
from triton_python_model.dtypes import Array, cast, is_floating, numpy_type, triton_type
from triton_python_model.errors import InvalidInputError, ResultError

_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?")
# Ultralytics' names for the tasks, as its URLs end. Its models send raw tensors, not our form.
_FOREIGN_TASKS = ("detect", "segment", "classify", "pose", "obb")


class TritonRemoteModel(Predictor):
    """Give `url`, `endpoint` and `scheme`, or one URL: `<scheme>://<netloc>/<endpoint>[/<task>]`.

    The scheme is http, https, grpc or grpcs, and grpc if none is given. `timeout` is in seconds,
    for each try; `retries` counts further tries while the server is unavailable. Threads may share
    one object.
    """

    def __init__(
        self,
        url: str,
        endpoint: str = "",
        scheme: str = "",
        *,
        version: int | str = "",
        timeout: float | None = 60,
        retries: int = 3,
        headers: Mapping[str, Any] | None = None,
        root_certificates: str | os.PathLike[str] | None = None,
    ) -> None:
        named_scheme, _, rest = url.rpartition("://")
        self.url, *path = rest.strip("/").split("/")
        self.endpoint = endpoint or (unquote(path[0]) if path else "")
        scheme = (scheme or named_scheme or "grpc").lower()
        if scheme not in SCHEMES or not _ADDRESS.fullmatch(self.url) or not self.endpoint:
            raise InvalidInputError(
                f"{url!r} does not name a model. Write <scheme>://<host>:<port>/<model>, where "
                f"the scheme is one of {', '.join(SCHEMES)}."
            )
        task = path[1] if len(path) > 1 and path[1] not in _FOREIGN_TASKS else None
        self._connection = Connection(
            scheme,
            self.url,
            self.endpoint,
            version=str(version),
            timeout=timeout,
            retries=retries,
            headers=headers or {},
            root_certificates=os.fspath(root_certificates) if root_certificates else None,
        )
        super().__init__(self._connection, task)

        self.InferInput = self._connection.api.InferInput
        self.InferRequestedOutput = self._connection.api.InferRequestedOutput
        self.input_names = list(self._config.inputs)
        self.input_formats = [spec.data_type for spec in self._config.inputs.values()]
        self.np_input_formats = [numpy_type(name) for name in self.input_formats]
        self.output_names = sorted(self._config.outputs)
        self.metadata = _parse_metadata(self._config.parameters.get("metadata"))

    @property
    def triton_client(self) -> Any:
        """The calling thread's `tritonclient` client."""
        return self._connection.client

    def __call__(
        self,
        *inputs: Any,
        parameters: Mapping[str, Any] | None = None,
        headers: Mapping[str, Any] | None = None,
    ) -> list[Array]:
        """Send arrays in `input_names` order, cast to the model's types.

        Gives the outputs in `output_names` order. If the first input is floating, so that the
        caller has chosen a precision, floating outputs are cast to it.
        """
        specs = list(self._config.inputs.values())
        if not 0 < len(inputs) <= len(specs):
            raise InvalidInputError(
                f"model {self.endpoint!r} at {self.url} takes {self.input_names}; "
                f"got {len(inputs)} arrays"
            )
        tensors = {s.name: as_input(values, s) for s, values in zip(specs, inputs, strict=False)}
        found = self.infer(tensors, parameters=parameters, headers=headers)
        if missing := [name for name in self.output_names if name not in found]:
            raise ResultError(f"model {self.endpoint!r} at {self.url} did not send {missing}")
        outputs = [found[name] for name in self.output_names]
        precision = np.asarray(inputs[0]).dtype
        if not is_floating(precision):
            return outputs
        try:
            kind = str(triton_type(precision))
            return [cast(array, kind) if is_floating(array.dtype) else array for array in outputs]
        except ValueError as error:
            raise ResultError(
                f"an output of model {self.endpoint!r} at {self.url}: {error}, the first input's "
                "type. Pass a wider input, or use infer()."
            ) from error

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> TritonRemoteModel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _parse_metadata(text: str | None) -> Any:
    for parse in (json.loads, ast.literal_eval) if text else ():
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return parse(str(text))
    return None
