"""Progress and messages on standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from triton_python_model._text import printable
from triton_python_model.errors import needs_extra

T = TypeVar("T")


def with_progress(items: Iterable[T], total: int | None, unit: str = "image") -> Iterable[T]:
    """A bar, if standard error is a terminal."""
    with needs_extra("client"):
        from tqdm import tqdm
    bar: Iterable[T] = tqdm(items, total=total, unit=unit, disable=None, delay=1, leave=False)
    return bar


def report(message: str) -> None:
    """A line, clear of any progress bar."""
    with needs_extra("client"):
        from tqdm import tqdm
    tqdm.write(printable(message, keep_lines=True), file=sys.stderr)
