"""Runs as `sitecustomize` in the user's program, and records what ONNX Runtime is given.

That may be any Python from 3.6, without this package.
"""

import hashlib
import io
import json
import os
import sys
from importlib import import_module
from typing import Any

FOLDER_VARIABLE = "TRITON_MODEL_RECORDING"
RUNS_FILE = "runs.jsonl"
MOST_RUNS = 32  # For each session. A program may time itself in a loop.


def _keep(data: bytes, suffix: str) -> str:
    """Save data under its hash, so that the same data is saved once. Returns the path."""
    file = os.path.join(os.environ[FOLDER_VARIABLE], hashlib.sha256(data).hexdigest() + suffix)
    if not os.path.exists(file):
        with open(file, "wb") as opened:
            opened.write(data)
    return file


def _record_graph(session: Any, source: Any) -> None:
    """Save a copy of the graph: the program may delete its file, or never have had one."""
    path = None if isinstance(source, bytes) else os.path.abspath(source)
    if path:
        with open(path, "rb") as file:
            source = file.read()
    session._recorded = {"graph": _keep(source, ".onnx"), "path": path}
    session._recorded_runs = []
    _record_run(session, {})  # With no inputs, it says that the graph was loaded.


def _record_run(session: Any, feeds: Any) -> None:
    import numpy as np

    if len(session._recorded_runs) >= MOST_RUNS:
        return
    inputs = {}
    for name, value in feeds.items():
        array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
        if array.dtype.kind in "biuf":
            saved = io.BytesIO()
            np.save(saved, array)
            inputs[name] = _keep(saved.getvalue(), ".npy")
    if inputs not in session._recorded_runs:
        session._recorded_runs.append(inputs)
        path = os.path.join(os.environ[FOLDER_VARIABLE], RUNS_FILE)
        with open(path, "a", encoding="ascii") as file:
            file.write(json.dumps(dict(session._recorded, inputs=inputs)) + "\n")


def _after(owner: Any, method: str, record: Any, *parameters: str) -> None:
    """Once a method has worked, call `record` with its object and its first arguments."""
    original = getattr(owner, method, None)

    def recording(self: Any, *args: Any, **keywords: Any) -> Any:
        result = original(self, *args, **keywords)  # type: ignore[misc]
        record(self, *args[: len(parameters)], *map(keywords.get, parameters[len(args) :]))
        return result

    if original:
        setattr(owner, method, recording)


def _watch(onnxruntime: Any) -> None:
    def bind(binding: Any, name: str, value: Any) -> None:
        vars(binding).setdefault("_recorded", {})[name] = value

    def run(session: Any, outputs: Any, feeds: Any) -> None:
        _record_run(session, feeds)

    def run_bound(session: Any, binding: Any) -> None:
        _record_run(session, getattr(binding, "_recorded", {}))

    session = onnxruntime.InferenceSession
    _after(session, "__init__", _record_graph, "path_or_bytes")
    _after(session, "run", run, "output_names", "input_feed")
    _after(session, "run_with_ort_values", run, "output_names", "input_dict_ort_values")
    _after(session, "run_with_iobinding", run_bound, "iobinding")
    _after(onnxruntime.IOBinding, "bind_cpu_input", bind, "name", "arr_on_cpu")
    _after(onnxruntime.IOBinding, "bind_ortvalue_input", bind, "name", "ortvalue")


class _Finder:
    """Finds `onnxruntime` as the others would, and watches it once it has loaded."""

    def find_spec(self, name: str, *more: Any) -> Any:
        others = [f for f in sys.meta_path if f is not self and name == "onnxruntime"]
        specs = (f.find_spec(name, *more) for f in others if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_watch(module: Any) -> None:
                load(module)
                _watch(module)

            spec.loader.exec_module = load_and_watch  # type: ignore[method-assign]
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Finder())
    # This module hides any of the same name that the environment has.
    sys.path.remove(os.path.dirname(__file__))
    ours = sys.modules.pop(__name__)
    try:
        import_module(__name__)
    except ImportError:
        sys.modules[__name__] = ours
