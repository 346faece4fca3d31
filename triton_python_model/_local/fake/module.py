"""The fake `triton_python_backend_utils`: its helpers, and putting it in `sys.modules`."""

import json
import struct
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from triton_python_model._local.fake import messages, monitoring
from triton_python_model._local.fake.messages import Tensor, TritonModelException, unsupported
from triton_python_model._local.fake.scope import current_scope, turn_to_run
from triton_python_model._tensors import NUMPY_TYPES, Array, object_array, triton_type


class ModelConfig:
    """The object that a model's `auto_complete_config` gets."""

    def __init__(self, model_config: str) -> None:
        self._config: dict[str, Any] = json.loads(model_config)

    def __str__(self) -> str:
        return json.dumps(self._config)

    def as_dict(self) -> dict[str, Any]:
        return self._config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        if max_batch_size < self._config["max_batch_size"]:
            raise ValueError(
                f"auto_complete_config cannot lower max_batch_size from "
                f"{self._config['max_batch_size']} to {max_batch_size}"
            )
        self._config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        for scheduler in self._config.keys() & {"sequence_batching", "ensemble_scheduling"}:
            raise ValueError(f"dynamic_batching excludes the config's {scheduler}")
        self._config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Mapping[str, bool]) -> None:
        policy = self._config.setdefault("model_transaction_policy", {})
        _merge(policy, transaction_policy_dict, {"decoupled"}, "the transaction policy")

    def add_input(self, input: Mapping[str, Any]) -> None:
        self._add("input", input, {"optional"})

    def add_output(self, output: Mapping[str, Any]) -> None:
        self._add("output", output, set())

    def _add(self, side: str, tensor: Mapping[str, Any], extra_keys: set[str]) -> None:
        required = {"name", "data_type", "dims"}
        if missing := required - tensor.keys():
            raise ValueError(f"the {side} {dict(tensor)} lacks {sorted(missing)}")
        entry = _config_by_name(self._config, side, tensor["name"]) or {}
        is_new = not entry
        _merge(entry, tensor, required | extra_keys, f"the {side} {tensor['name']!r}")
        if is_new:
            self._config[side].append(entry)


def _merge(target: dict[str, Any], new: Mapping[str, Any], allowed: set[str], what: str) -> None:
    """Fill in what the config leaves open, and refuse to contradict it."""
    if unknown := new.keys() - allowed:
        raise ValueError(f"{what} may have only {sorted(allowed)}; got {sorted(unknown)}")
    for key, value in new.items():
        if target.get(key, value) not in (value, [], "TYPE_INVALID"):
            raise ValueError(f"{what} has {key} {target[key]} in the config, but {value} here")
    target.update(new)


def _by_name(tensors: Iterable[Tensor], name: str) -> Tensor | None:
    return next((tensor for tensor in tensors if tensor.name() == name), None)


def _config_by_name(config: Mapping[str, Any], side: str, name: str) -> Any:
    return next((entry for entry in config.get(side, ()) if entry["name"] == name), None)


def _serialize(array: Array) -> bytes | tuple[()] | None:
    if array.size == 0:
        return ()
    if array.dtype.kind not in "OS":
        return None
    items = Tensor("text", array)._received().flat
    return b"".join(struct.pack("<I", len(item)) + item for item in items)


def _deserialize(data: bytes) -> Array:
    items, rest = [], memoryview(data)
    while rest:
        end = 4 + int.from_bytes(rest[:4], "little")
        items.append(bytes(rest[4:end]))
        rest = rest[end:]
    return object_array(items)


def _refuse(name: str, /, *_: object, **__: object) -> None:
    unsupported(f"pb_utils.{name}")


_TYPE_NUMBERS = {name: number for number, name in enumerate(NUMPY_TYPES, 1)}
_NUMPY_BY_NUMBER = dict(enumerate(NUMPY_TYPES.values(), 1))

# These are in the module even while `model.py` is being imported.
_HELPERS = {
    "ModelConfig": ModelConfig,
    "TRITON_STRING_TO_NUMPY": {**NUMPY_TYPES, "TYPE_BOOL": bool},
    "triton_string_to_numpy": {**NUMPY_TYPES, "TYPE_BOOL": bool}.__getitem__,
    "triton_to_numpy_type": _NUMPY_BY_NUMBER.get,
    "numpy_to_triton_type": lambda kind: _TYPE_NUMBERS.get(triton_type(np.dtype(kind)) or ""),
    "serialize_byte_tensor": _serialize,
    "deserialize_bytes_tensor": _deserialize,
    "get_input_tensor_by_name": lambda request, name: _by_name(request.inputs(), name),
    "get_output_tensor_by_name": lambda response, name: _by_name(response.output_tensors(), name),
    "get_input_config_by_name": lambda config, name: _config_by_name(config, "input", name),
    "get_output_config_by_name": lambda config, name: _config_by_name(config, "output", name),
    "using_decoupled_model_transaction_policy": lambda config: config.get(
        "model_transaction_policy", {}
    ).get("decoupled", False),
    "TRITONSERVER_REQUEST_FLAG_SEQUENCE_START": 1,
    "TRITONSERVER_REQUEST_FLAG_SEQUENCE_END": 2,
    "TRITONSERVER_RESPONSE_COMPLETE_FINAL": 1,
    "TRITONSERVER_REQUEST_RELEASE_ALL": 1,
    "TRITONSERVER_REQUEST_RELEASE_RESCHEDULE": 2,
}
# What Triton attaches from `c_python_backend_utils`, after `model.py` is imported.
_NATIVE = {
    "Tensor": Tensor,
    "InferenceRequest": messages.InferenceRequest,
    "InferenceResponse": messages.InferenceResponse,
    "TritonError": messages.TritonError,
    "TritonModelException": TritonModelException,
    "Logger": monitoring.Logger,
    "MetricFamily": monitoring.MetricFamily,
    "get_model_dir": lambda: str(current_scope().version_folder),
    "PreferredMemory": lambda preferred_device_type, preferred_device_id=0: None,
    "TRITONSERVER_MEMORY_CPU": 0,
    "TRITONSERVER_MEMORY_GPU": 1,
    **{name: partial(_refuse, name) for name in ("load_model", "unload_model", "is_model_ready")},
}

_utils, _native = ModuleType("triton_python_backend_utils"), ModuleType("c_python_backend_utils")
vars(_utils).update(_HELPERS | _NATIVE)
vars(_native).update(_NATIVE)
_users = 0
_displaced: dict[str, ModuleType] = {}


@contextmanager
def fake_backend() -> Iterator[ModuleType]:
    """Make `import triton_python_backend_utils` work inside a `with` block.

    Yields:
        The stand-in module. Blocks may nest or overlap; the last to end removes the module.
    """
    global _users
    with turn_to_run():
        _users += 1
        for module in (_utils, _native) if _users == 1 else ():
            if module.__name__ in sys.modules:
                _displaced[module.__name__] = sys.modules[module.__name__]
            sys.modules[module.__name__] = module
    try:
        yield _utils
    finally:
        with turn_to_run():
            _users -= 1
            for module in (_utils, _native) if _users == 0 else ():
                sys.modules.pop(module.__name__, None)
                if module.__name__ in _displaced:
                    sys.modules[module.__name__] = _displaced.pop(module.__name__)


@contextmanager
def before_classes_are_attached() -> Iterator[None]:
    """Hide the native classes, which Triton attaches only after it imports `model.py`.

    Other threads keep the classes: they may be those of the model that calls this one.
    """
    importer = threading.current_thread()
    attached = {name: vars(_utils)[name] for name in _NATIVE if name in vars(_utils)}

    def for_other_threads(name: str) -> Any:
        if name in attached and threading.current_thread() is not importer:
            return attached[name]
        raise AttributeError(f"module {_utils.__name__!r} has no attribute {name!r}")

    vars(_utils)["__getattr__"] = for_other_threads
    for name in attached:
        del vars(_utils)[name]
    try:
        yield
    finally:
        vars(_utils).update(attached)
        vars(_utils).pop("__getattr__", None)
