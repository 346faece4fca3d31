"""Predicting for many image files, with a few in flight."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from PIL import Image

from triton_python_model._tools.images.in_flight import map_in_flight
from triton_python_model._tools.images.pictures import save_picture
from triton_python_model.draw import draw
from triton_python_model.errors import InferenceError, TritonModelError
from triton_python_model.formats import parse_document
from triton_python_model.formats.base import Json

Predict = Callable[[str | Image.Image], Json]

_REFUSALS_OF_THE_IMAGE = ("INVALID_ARG", "413")
_NAMES_AN_IMAGE = re.compile(r"\bimage \d+: ")  # As the errors of a model that is alive do.
_DEAD_PROCESS = "is not healthy"  # Triton's words, which a pipeline passes on as an image's error.


@dataclass(frozen=True)
class Outcome:
    """For a file, or for one `frame` of it."""

    source: str
    document: Json | None = None
    error: Exception | None = None
    frame: int | None = None
    time: float | None = None

    @property
    def name(self) -> str:
        return self.source if self.frame is None else f"{self.source}, frame {self.frame}"

    @property
    def line(self) -> Json:
        """For a result file."""
        place = {} if self.frame is None else {"frame": self.frame, "time": self.time}
        return {"source": self.source, **place, **(self.document or {})}


def predict_files(
    predict: Predict,
    sources: Iterable[str],
    *,
    in_flight: int = 1,
    pictures: Mapping[str, str] | None = None,
) -> Generator[Outcome, None, None]:
    """An outcome for each file, in their order. Only an unavailable server ends it early."""

    def work(source: str) -> Json:
        document = predict(source)
        if pictures:
            save_picture(draw(source, parse_document(document)[0]), pictures[source])
        return document

    return map_in_flight(lambda source: attempt(source, partial(work, source)), sources, in_flight)


def attempt(source: str, work: Callable[[], Json]) -> Outcome:
    """A failure becomes the outcome, unless the server is unavailable."""
    try:
        return Outcome(source, work())
    except (TritonModelError, OSError, ValueError) as error:
        if isinstance(error, InferenceError) and error.code == "UNAVAILABLE":
            raise
        return Outcome(source, error=error)


def until_the_model_fails(outcomes: Iterable[Outcome], limit: int) -> Iterator[Outcome]:
    """Ends with an error after `limit` failures of the model with no result between them.

    Those that are an image's own do not count: a folder may hold any number of bad files.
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
    return _DEAD_PROCESS in str(error) or not _NAMES_AN_IMAGE.search(str(error))
