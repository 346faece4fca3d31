"""The calls that a pipeline makes for one request, and their limits."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

from triton_python_model._tensors import Array
from triton_python_model.backend import triton
from triton_python_model.backend.job import Job
from triton_python_model.errors import CalleeError, InvalidInputError
from triton_python_model.formats import Objects, Result


class Calls:
    """Any of a hook's threads may use it, until its `with` block ends. A call from outside a hook
    has no `job`. Until the time `loaded_by`, a call waits for a model that is not loaded.
    """

    def __init__(
        self, settings: Mapping[str, Any], job: Job | None = None, loaded_by: float = -math.inf
    ) -> None:
        self.sent: Mapping[str, Any] = job.sent if job else {}
        self._request = job.request if job else None
        self.passed: dict[str, Mapping[str, Any]] = {}  # The latest parameters for each callee.
        self._settings, self._loaded_by, self._start = settings, loaded_by, time.monotonic()
        self._lock = threading.Condition()
        self._made = self._under_way = self._objects = 0
        self._has_ended = False

    def make(
        self,
        name: str,
        inputs: Mapping[str, Array],
        outputs: Sequence[str],
        parameters: Mapping[str, Any],
    ) -> dict[str, Array]:
        """Call a model, and wait. With no `outputs` named, it sends all that it has."""
        with self._lock:
            if self._has_ended or (self._request is not None and self._request.is_cancelled()):
                raise CalleeError("the request was cancelled", "CANCELLED")
            self._made += 1
            self._refuse_beyond("calls", self._made)
            self._refuse_beyond("seconds", time.monotonic() - self._start)
            self._under_way += 1
        try:
            while True:
                call = triton.new_request(name, inputs, outputs, parameters, self._request)
                # In process, models take turns on one thread, and none waits for a busy one.
                response = self._in_time(name, call) if triton.is_real() else call.exec()
                try:
                    return triton.output_arrays(name, response)
                except triton.RefusalError as refusal:
                    if refusal.code != "UNAVAILABLE" or time.monotonic() > self._loaded_by:
                        raise
                time.sleep(0.1)
        finally:
            with self._lock:
                self._under_way -= 1
                self._lock.notify_all()

    def count(self, result: Result) -> None:
        with self._lock:
            self._objects += len(result) if isinstance(result, Objects) else 0
            self._refuse_beyond("objects", self._objects)

    def __enter__(self) -> "Calls":
        return self

    def __exit__(self, *_: object) -> None:
        """A hook may leave threads behind. Triton frees a request and its trace once it is
        answered, so they must not use either after that.
        """
        with self._lock:
            self._has_ended = True
            self._lock.wait_for(lambda: not self._under_way)

    def _in_time(self, name: str, call: Any) -> Any:
        """Nothing interrupts `exec`. So a thread waits for it, and is left to if it is late."""
        response: Future[Any] = Future()

        def execute() -> None:
            try:
                response.set_result(call.exec())
            except Exception as error:
                response.set_exception(error)

        threading.Thread(target=execute, daemon=True).start()
        limit = self._settings["max_call_seconds"]
        if not wait([response], min(limit, threading.TIMEOUT_MAX)).done:
            raise CalleeError(
                f"model {name!r} gave no answer in {limit:g} s (max_call_seconds). "
                "It is slow or busy, or it waits for this model.",
                "UNAVAILABLE",
            )
        return response.result()

    def _refuse_beyond(self, what: str, used: float) -> None:
        if used > (limit := self._settings[f"max_{what}"]):
            raise InvalidInputError(
                f"the request takes more {what} than the limit of {limit:,.15g} (max_{what})"
            )
