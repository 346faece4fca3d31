"""Timing, and calling a model's `execute` as Triton does."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from triton_python_model._tensors import Array, triton_type
from triton_python_model.testing import load_model, make_request

JSON = {"task_output": ("TYPE_STRING", [1])}
_loaded = ExitStack()


def executor(
    model_class: type,
    tensors: Mapping[str, Array],
    outputs: Mapping[str, tuple[str, list[int]]] = JSON,
    **parameters: object,
) -> Callable[[], Array]:
    """A call of `execute`, checks included, that gives the first output."""
    config = {
        "max_batch_size": 8,
        "input": [
            {"name": name, "data_type": triton_type(array.dtype), "dims": list(array.shape[1:])}
            for name, array in tensors.items()
        ],
        "output": [
            {"name": n, "data_type": kind, "dims": dims} for n, (kind, dims) in outputs.items()
        ],
        "parameters": parameters,
    }
    model = _loaded.enter_context(load_model(model_class, config)).instance
    requests = [make_request(tensors, outputs=list(outputs))]
    return lambda: model.execute(requests)[0].output_tensors()[0].as_numpy()


def interleaved(*calls: Callable[[], Any], seconds: float = 4) -> list[float]:
    """Each call's median milliseconds. They take turns, after a warm-up, at least seven times."""
    for call in calls * 2:
        call()
    times: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while len(times[0]) < 7 or time.perf_counter() < end:
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [1000 * statistics.median(own) for own in times]


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{float(f'{c:.3g}'):g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def versus(work: str, peer: str, ours: float, theirs: float, target: float) -> None:
    """A row of milliseconds. A speed-up that misses its target is in bold."""
    ratio = f"{theirs / ours:.3g}"
    row(work, peer, ours, theirs, ratio if theirs / ours >= target else f"**{ratio}**", target)
