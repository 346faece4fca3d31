"""Keeping forks and gRPC calls apart.

gRPC prepares itself for a fork only if no thread is inside it. Otherwise the child may crash or
hang on its first call. So a fork waits for the calls in flight, and new calls wait for the fork.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from triton_python_model.errors import InferenceError

_SECONDS_TO_WAIT = 5


class _Gate:
    def __init__(self, obstacle: str = "") -> None:
        self.changed = threading.Condition()
        self.calls = self.forks = 0
        self.was_used = False
        self.obstacle = obstacle  # Why gRPC cannot work in this process.


_gate = _Gate()


@contextmanager
def between_forks() -> Iterator[None]:
    gate = _gate
    if gate.obstacle:
        raise InferenceError(
            f"gRPC cannot work in this process, which was forked {gate.obstacle}. "
            "Use HTTP, or start workers with the method 'spawn'.",
            "UNSUPPORTED",
        )
    with gate.changed:
        gate.changed.wait_for(lambda: not gate.forks)
        gate.calls += 1
        gate.was_used = True
    try:
        yield
    finally:
        with gate.changed:
            gate.calls -= 1
            gate.changed.notify_all()


def _before_fork() -> None:
    with _gate.changed:
        _gate.forks += 1
        _gate.changed.wait_for(lambda: not _gate.calls, _SECONDS_TO_WAIT)


def _in_parent() -> None:
    with _gate.changed:
        _gate.forks -= 1
        _gate.changed.notify_all()


def _in_child() -> None:
    global _gate
    obstacle = _gate.obstacle
    support = os.environ.get("GRPC_ENABLE_FORK_SUPPORT", "")
    if _gate.calls:
        obstacle = "during a gRPC call"
    elif _gate.was_used and support.lower() in ("0", "false", "no"):
        obstacle = f"with GRPC_ENABLE_FORK_SUPPORT={support}"
    _gate = _Gate(obstacle)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
