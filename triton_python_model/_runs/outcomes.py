"""Predicting for many image files, with a few in flight."""

import re
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from PIL import Image

from triton_python_model._runs.models import ModelChangedError
from triton_python_model._runs.pages import Page
from triton_python_model._runs.pictures import page_picture_path, save_picture
from triton_python_model._text import printable
from triton_python_model.draw import draw
from triton_python_model.errors import InferenceError, TritonModelError
from triton_python_model.formats import parse_document
from triton_python_model.formats.base import Json

Predict = Callable[[str | bytes | Image.Image], Json]

_REFUSALS_OF_THE_IMAGE = ("INVALID_ARG", "413")
_NAMES_AN_IMAGE = re.compile(r"\bimage \d+: ")  # As the errors of a model that is alive do.
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Outcome:
    """The answer or the error for a file, or for one `frame` of it."""

    source: str
    document: Json | None = None
    error: Exception | None = None
    frame: int | None = None
    time: float | None = None

    @property
    def line(self) -> Json:
        """The line to write to a result file."""
        place = {k: v for k, v in (("frame", self.frame), ("time", self.time)) if v is not None}
        return {"source": self.source, **place, **(self.document or {})}


def predict_pages(
    predict: Predict,
    pages: Iterable[Page],
    in_flight: int,
    pictures: Mapping[str, str] | None = None,
) -> Generator[Outcome, None, None]:
    """An outcome for each page, in their order."""

    def work(page: Page) -> Json:
        document = predict(page.read())
        if pictures:
            path = page_picture_path(pictures[page.source], page.frame)
            save_picture(draw(page.read(), parse_document(document)[0]), path)
        return document

    def outcome(page: Page) -> Outcome:
        return attempt(Outcome(page.source, frame=page.frame), partial(work, page))

    return map_in_flight(outcome, pages, in_flight)


def attempt(blank: Outcome, work: Callable[[], Json]) -> Outcome:
    """A failure becomes the outcome, unless the server is unavailable or its model has changed."""
    try:
        return replace(blank, document=work())
    except ModelChangedError:
        raise
    except (TritonModelError, OSError, ValueError) as error:
        if isinstance(error, InferenceError) and error.code == "UNAVAILABLE":
            raise
        return replace(blank, error=error)


def until_the_model_fails(outcomes: Iterable[Outcome], limit: int) -> Iterator[Outcome]:
    """Ends with an error after `limit` failures of the model with no result between them.

    Failures that an image caused do not count: a folder may hold any number of bad files.
    """
    in_a_row = 0
    for outcome in outcomes:
        yield outcome
        if outcome.error is None:
            in_a_row = 0
        elif _is_the_models_failure(outcome.error):
            in_a_row += 1
            if in_a_row == limit:
                raise InferenceError(
                    f"the model failed {limit} times in a row, so it seems to be down. "
                    "If those images are at fault, raise --failures-in-a-row."
                )


def _is_the_models_failure(error: Exception) -> bool:
    if not isinstance(error, InferenceError) or error.code in _REFUSALS_OF_THE_IMAGE:
        return False
    return not _NAMES_AN_IMAGE.search(str(error))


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
    """Wait in short steps: Python handles Ctrl-C only when the main thread wakes."""
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()


def name_of(line: Json) -> str:
    return printable(line["source"]) + (f", frame {line['frame']}" if "frame" in line else "")
