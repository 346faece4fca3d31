"""`pb_utils.Logger` and custom metrics."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from triton_python_model._local.fake.messages import TritonModelException

model_log = logging.getLogger("triton_python_model.model")


@contextmanager
def filtered_log(keep: Callable[[logging.LogRecord], bool] = lambda _: False) -> Iterator[None]:
    """Drop the models' log records, except those for which `keep` returns True."""
    model_log.addFilter(keep)
    try:
        yield
    finally:
        model_log.removeFilter(keep)


class Logger:
    """Writes to Python's logging, where pytest's `caplog` sees it."""

    INFO, WARNING, ERROR, VERBOSE = logging.INFO, logging.WARNING, logging.ERROR, logging.DEBUG

    @staticmethod
    def log(message: str, level: int = logging.INFO) -> None:
        if not isinstance(message, str | bytes):
            raise TypeError(f"Logger takes a str; got {type(message).__name__}")
        model_log.log(level, "%s", message)

    log_info = staticmethod(lambda message: Logger.log(message, Logger.INFO))
    log_warn = staticmethod(lambda message: Logger.log(message, Logger.WARNING))
    log_error = staticmethod(lambda message: Logger.log(message, Logger.ERROR))
    log_verbose = staticmethod(lambda message: Logger.log(message, Logger.VERBOSE))


class MetricFamily:
    COUNTER, GAUGE, HISTOGRAM = "counter", "gauge", "histogram"

    def __init__(self, name: str, description: str, kind: str) -> None:
        _require(bool(re.fullmatch(r"[a-zA-Z_:][a-zA-Z0-9_:]*", name)), f"the name {name!r}")
        self._kind = kind
        self._metrics: dict[frozenset[tuple[str, str]], _Metric] = {}

    def Metric(
        self, labels: Mapping[str, str] | None = None, buckets: Sequence[float] | None = None
    ) -> "_Metric":
        return self._metrics.setdefault(frozenset((labels or {}).items()), _Metric(self._kind))


class _Metric:
    def __init__(self, kind: str) -> None:
        self._kind, self._value = kind, 0.0

    def increment(self, value: float) -> None:
        allowed = self._kind == MetricFamily.GAUGE or (self._kind == "counter" and value >= 0)
        _require(allowed, f"increment({value}) on a {self._kind}")
        self._value += value

    def set(self, value: float) -> None:
        _require(self._kind == MetricFamily.GAUGE, f"set() on a {self._kind}")
        self._value = float(value)

    def observe(self, value: float) -> None:
        _require(self._kind == MetricFamily.HISTOGRAM, f"observe() on a {self._kind}")

    def value(self) -> float:
        _require(self._kind != MetricFamily.HISTOGRAM, "value() on a histogram")
        return self._value


def _require(is_valid: bool, what: str) -> None:
    if not is_valid:
        raise TritonModelException(
            f"invalid metric: {what}. In execute, this aborts a real server."
        )
