"""Progress and messages on standard error."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import BinaryIO, TypeVar

from triton_python_model._text import printable
from triton_python_model.errors import needs_extra

T = TypeVar("T")


def with_progress(items: Iterable[T], total: int | None, unit: str = "image") -> Iterable[T]:
    """Show a progress bar while iterating, if standard error is a terminal."""
    with needs_extra("client"):
        from tqdm import tqdm
    bar: Iterable[T] = tqdm(items, total=total, unit=unit, disable=None, delay=1, leave=False)
    return bar


def report(message: str) -> None:
    """Print a line to standard error, without disturbing a progress bar."""
    with needs_extra("client"):
        from tqdm import tqdm
    tqdm.write(printable(message, keep_lines=True), file=sys.stderr)


@contextmanager
def reserved_stdout() -> Iterator[BinaryIO]:
    """Yield the real standard output. What a model prints, even from C, goes to stderr."""
    sys.stdout.flush()
    with open(os.dup(1), "wb") as reserved, redirect_stdout(sys.stderr):
        os.dup2(2, 1)
        try:
            yield reserved
        finally:
            os.dup2(reserved.fileno(), 1)
