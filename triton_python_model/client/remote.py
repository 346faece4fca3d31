"""A model on a Triton server."""

from __future__ import annotations

import ast
import json
import os
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np

from triton_python_model._tensors import Array, cast, is_floating, numpy_type, triton_type
from triton_python_model.backend.describing import joined
from triton_python_model.client.address import parse_address
from triton_python_model.client.channel import Target
from triton_python_model.client.connection import Connection
from triton_python_model.client.describing import best_description, parameter_fault
from triton_python_model.client.inputs import Tensors, as_input
from triton_python_model.client.predictor import Predictor
from triton_python_model.errors import InvalidInputError, ResultError
from triton_python_model.formats.base import Json


class TritonRemoteModel(Predictor):
    """A client for one model on a Triton server.

    Give `url`, `endpoint` and `scheme`, or one URL: `<scheme>://<netloc>/<endpoint>[/<task>]` or
    Triton's own, `<scheme>://<netloc>[/<prefix>]/v2/models/<endpoint>`. The scheme is http, https,
    grpc (the default) or grpcs. Raises InvalidInputError for a malformed URL, and InferenceError if
    the model cannot be reached.

    `timeout` is in seconds, for each attempt; `retries` counts further attempts while the server is
    unavailable. Threads and forked processes may share one object, and it can be pickled.

    Examples:
        >>> with TritonRemoteModel("http://127.0.0.1:8000/ensemble") as model:
        ...     model.predict("example_models/photos/coffee.jpg")["task"]
        'TASK_DETECTION'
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
        address = parse_address(url, endpoint, scheme, str(version))
        self.url, self.endpoint = address.server, address.model
        trusted = os.fspath(root_certificates) if root_certificates else None
        target = Target(address, timeout, trusted)
        self._connection = Connection(target, retries=retries, headers=headers or {})
        super().__init__(self._connection, address.task)
        self._description = joined([])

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
        """Send arrays in `input_names` order, and return the outputs in `output_names` order.

        Inputs are cast to the model's types. A floating-point first input sets the precision of the
        floating-point outputs. Raises as `infer` does, and ResultError if an output is missing or
        overflows that precision.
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

    def _send(self, tensors: Tensors, **options: Any) -> Tensors:
        self._refuse_unread(options.get("parameters") or {}, options.get("headers"))
        return super()._send(tensors, **options)

    def _refuse_unread(
        self, names: Collection[str], headers: Mapping[str, Any] | None = None
    ) -> None:
        """Reject parameters that the model ignores. Triton accepts any, so the model is asked, once
        for each new name.
        """
        is_new = names and parameter_fault(names, self._description)
        if is_new and (fault := parameter_fault(names, self._describe(headers))):
            raise InvalidInputError(fault)

    def _describe(self, headers: Mapping[str, Any] | None = None) -> Json:
        with ExitStack() as stack:

            def connect(name: str) -> Connection:
                return stack.enter_context(closing(self._connection.to_model(name)))

            self._description = best_description(self._connection, connect, headers)
        return self._description

    def close(self) -> None:
        """Close the connections to the server."""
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
