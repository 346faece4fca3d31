"""An ONNX Runtime backend written in Python.

It runs ONNX models in process, and on the server from NVIDIA's wheel, which has no native one.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from triton_python_model._local.repository import rules
from triton_python_model._local.repository.folders import onnx_graph_at
from triton_python_model._tensors import object_array
from triton_python_model.backend import triton
from triton_python_model.backend.config import ModelConfig
from triton_python_model.backend.onnx_session import describe_network, open_session
from triton_python_model.errors import ConfigError

REFUSED_IN_CONTAINER = "NVIDIA's container would not load"
_DEFAULT_MAX_BATCH_SIZE = 4  # Triton's


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(completion: Any) -> Any:
        """Read from the file the inputs or outputs that the config does not list."""
        config = completion.as_dict()
        if config["input"] and config["output"]:
            return completion
        network = describe_network(open_session(_file(config), optimize=False))
        lists_nothing = not config["input"] and not config["output"]
        if lists_nothing and not config["max_batch_size"] and rules.has_dynamic_batch(network):
            completion.set_max_batch_size(_DEFAULT_MAX_BATCH_SIZE)
            completion.set_dynamic_batching()
        for side, specs in (("input", network.inputs), ("output", network.outputs)):
            for spec in () if config[side] else specs.values():
                dims = list(spec.dims[config["max_batch_size"] > 0 :])
                entry = {"name": spec.name, "data_type": spec.data_type, "dims": dims or [1]}
                is_scalar = spec.dims and not dims
                config[side].append({**entry, "reshape": {"shape": []}} if is_scalar else entry)
        return completion

    def initialize(self, args: Mapping[str, str]) -> None:
        triton.require_intact_tensors()
        self._config = ModelConfig.from_dict(json.loads(args["model_config"]))
        # In process there is one instance, which may have every core.
        threads = int(self._config.parameters.get(rules.THREADS, 0)) if triton.is_real() else 0
        self._session = open_session(_file(self._config.raw), threads=threads)
        network = describe_network(self._session)
        unsupported = list(rules.unsupported_outputs(network))
        faults = [*rules.network_faults(self._config, network), *unsupported * triton.is_real()]
        if faults:
            raise ConfigError("\n".join(faults))
        for fault in (*unsupported, *rules.native_backend_faults(self._config, network)):
            triton.warn(f"{REFUSED_IN_CONTAINER} {self._config.name!r}: {fault}")

    def execute(self, requests: Iterable[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        try:
            feeds = triton.input_arrays(request)
            for name, array in feeds.items():
                if array.dtype == object:  # ONNX Runtime would write bytes as "b'...'".
                    feeds[name] = object_array([item.decode() for item in array.flat], array.shape)
            names = list(request.requested_output_names())
            arrays = map(np.atleast_1d, self._session.run(names, feeds))
            return triton.response(dict(zip(names, arrays, strict=True)))
        except Exception as error:
            return triton.error_response(error, self._config.name)


def _file(config: Mapping[str, Any]) -> Path:
    name = config["default_model_filename"] or "model.onnx"
    return onnx_graph_at(Path(triton.version_folder(), name))
