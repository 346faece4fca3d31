"""Opening an ONNX file in ONNX Runtime, and describing it as a config would."""

import os
from pathlib import Path
from typing import Any

from triton_python_model._text import native_path, pointer_fault
from triton_python_model.backend.config import ModelConfig
from triton_python_model.errors import ConfigError, needs_extra

_TYPES = {"FLOAT": "FP32", "FLOAT16": "FP16", "DOUBLE": "FP64", "BFLOAT16": "BF16"}


def open_session(path: str | os.PathLike[str], *, optimize: bool = True, threads: int = 0) -> Any:
    """Open a CPU session. With `threads` 0, ONNX Runtime uses one for each core."""
    with needs_extra("onnx"):
        import onnxruntime

    if not os.path.isfile(native_path(path)):
        raise ConfigError(f"there is no file {path}")
    if fault := pointer_fault(Path(os.fsdecode(native_path(path))), path):
        raise ConfigError(fault)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # It raises its errors too.
    options.intra_op_num_threads = threads
    # Idle threads that spin would take the cores from pre- and post-processing.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base.
        raise ConfigError(f"ONNX Runtime cannot load {path}: {error}") from error


def usable_cores() -> int:
    """Count the cores within this process's affinity and its container's CPU quota."""
    with needs_extra("onnx"):
        import joblib

    return int(joblib.cpu_count())


def describe_network(session: Any) -> ModelConfig:
    """Describe the file as a config: its tensors with their batch axis, and its metadata."""
    metadata = session.get_modelmeta().custom_metadata_map
    return ModelConfig.from_dict(
        {
            "input": [_tensor(node) for node in session.get_inputs()],
            "output": [_tensor(node) for node in session.get_outputs()],
            "parameters": {key: {"string_value": value} for key, value in metadata.items()},
        }
    )


def _tensor(node: Any) -> dict[str, Any]:
    kind = node.type.removeprefix("tensor(").removesuffix(")").upper()
    return {
        "name": node.name,
        "data_type": f"TYPE_{_TYPES.get(kind, kind)}",
        "dims": [size if isinstance(size, int) else -1 for size in node.shape],
    }
