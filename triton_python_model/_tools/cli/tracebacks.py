"""Showing a model's traceback once, however many images fail in that place."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from triton_python_model._local.fake.monitoring import model_log

_FAILURE = re.compile(r"model '.*' failed:?\n")
_FRAME = re.compile(r'^ +File ".*", line \d+', re.MULTILINE)
_CAUSED = "\nThe above exception was the direct cause of the following exception:\n"
_HOOK_ERROR, _CALLEE_ERROR = (
    f"\ntriton_python_model.errors.{name}: " for name in ("HookError", "CalleeError")
)


@contextmanager
def each_traceback_once() -> Iterator[None]:
    seen: set[tuple[str, ...]] = set()

    def is_news(record: logging.LogRecord) -> bool:
        text = logging.Formatter().format(record)
        if not _FAILURE.match(text):
            return True
        cause, _, last = text.rpartition(_CAUSED)
        if _CALLEE_ERROR in last:  # The model that was called has shown its own.
            return False
        if cause and _HOOK_ERROR in last:  # It only carries the hook's exception to the reply.
            record.msg, record.args = cause, ()
        frames = tuple(_FRAME.findall(text))
        is_new = frames not in seen
        seen.add(frames)
        return is_new

    model_log.addFilter(is_news)
    try:
        yield
    finally:
        model_log.removeFilter(is_news)
