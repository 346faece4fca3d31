"""Prometheus counters. Triton's own count a Python model's error response as a success.

An invalid metric call in `execute` aborts the whole server. So every counter is made at load, and
gets only counts and differences of a monotonic clock.
"""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

from triton_python_model.backend import triton
from triton_python_model.backend.job import Job

_CODES = ("OK", "INVALID_ARG", "INTERNAL", "UNAVAILABLE", "CANCELLED")
# Each increment is a round trip to the server's process. So beyond this many requests in a period
# of seconds, counts are gathered and sent after a delay.
_SENT_AT_ONCE, _PERIOD, _DELAY = 50, 60, 0.25
_MEANINGS = {
    "requests": "Requests, by the code of their answer",
    "images": "Images in the requests that succeeded",
    "objects": "Objects in the answers",
    "stage_seconds": "Time spent on requests, by stage",
}


class Metrics:
    def __init__(self, model: str, version: str, steps: Sequence[str]) -> None:
        self._families: dict[str, Any] = {}  # A counter works only while its family lives.
        self._labels = {"model": model, "version": version}
        self._requests = {code: self._counter("requests", code=code) for code in _CODES}
        self._seconds = {step: self._counter("stage_seconds", stage=step) for step in steps}
        has_task = steps[-1] != "pre"
        self._found = [self._counter("images"), self._counter("objects")] if has_task else []
        self._unsent = defaultdict[Any, float](float)
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._since, self._recent = perf_counter(), 0

    def count(self, jobs: Sequence[Job], seconds: Mapping[str, float]) -> None:
        """Add the answered requests of one `execute`, and the time that each step took for them."""
        now = perf_counter()
        if now - self._since > _PERIOD:
            self._since, self._recent = now, 0
        self._recent += len(jobs)
        with self._lock:
            for job in jobs:
                self._unsent[self._requests[job.code if job.code in _CODES else "INTERNAL"]] += 1
                if job.code == "OK" and self._found:
                    self._unsent[self._found[0]] += len(job.images)
                    self._unsent[self._found[1]] += job.objects
            for step, amount in seconds.items():
                self._unsent[self._seconds[step]] += amount
            if self._recent > _SENT_AT_ONCE and not self._timer:
                self._timer = threading.Timer(_DELAY, self.send)
                self._timer.daemon = True
                self._timer.start()
        if self._recent <= _SENT_AT_ONCE:
            self.send()

    def send(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            for counter, amount in self._unsent.items():
                counter.increment(amount)
            self._unsent.clear()
            self._timer = None

    def _counter(self, name: str, **labels: str) -> Any:
        if name not in self._families:
            full_name = f"triton_python_model_{name}_total"
            self._families[name] = triton.counter_family(full_name, _MEANINGS[name])
        return triton.counter(self._families[name], self._labels | labels)
