"""Working on several items at once, in their order."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_in_flight(
    work: Callable[[T], R], items: Iterable[T], count: int
) -> Generator[R, None, None]:
    """Like `map`, on `count` threads. It reads only a few items ahead, so memory stays flat.

    The threads are daemons. A `ThreadPoolExecutor`'s would hold up the program's exit, even after
    Ctrl-C, for as long as a server stays silent.
    """
    if count == 1:
        yield from map(work, items)
        return
    queue: SimpleQueue[tuple[T, Future[R]] | None] = SimpleQueue()

    def serve() -> None:
        for item, future in iter(queue.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(item))
                except BaseException as error:
                    future.set_exception(error)

    pending: deque[Future[R]] = deque()
    threads = 0
    try:
        for item in items:
            if threads < count:
                threading.Thread(target=serve, daemon=True).start()
                threads += 1
            pending.append(Future())
            queue.put((item, pending[-1]))
            if len(pending) >= 2 * count:
                yield _result_of(pending.popleft())
        while pending:
            yield _result_of(pending.popleft())
    finally:
        for future in pending:
            future.cancel()
        for _ in range(threads):
            queue.put(None)


def _result_of(future: Future[R]) -> R:
    """Ctrl-C may land on another thread. Python acts on it only when this one wakes."""
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()
