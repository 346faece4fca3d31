"""Predicting for the frames of a clip, with a few in flight. This needs the `video` extra."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from triton_python_model._runs.outcomes import Outcome, Predict, attempt, map_in_flight
from triton_python_model._runs.pictures import SIGNATURE, atomic_write, opaque_picture
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import Json
from triton_python_model.video import Frame, read_frames
from triton_python_model.video.container import frame_rate, open_clip
from triton_python_model.video.writing import write_clip


def predict_clip(
    predict: Predict,
    source: str,
    *,
    earlier: Mapping[int, Json],
    every: int = 1,
    in_flight: int = 1,
    video: str | None = None,
) -> Generator[Outcome, None, None]:
    """An outcome for each frame that has no `earlier` document, then one if the clip is at fault.

    The annotated `video` has the earlier frames too. They are drawn again, but not sent again.
    """
    faults: list[Exception] = []

    def frames_before_a_fault() -> Iterator[Frame]:
        """Hold back a decoding error. Raised here, it would lose the frames in flight."""
        try:
            yield from read_frames(source, every=every, skip=() if video else earlier)
        except InvalidInputError as error:
            faults.append(error)

    def one(frame: Frame) -> tuple[Outcome, Frame]:
        def work() -> Json:
            nonlocal frame
            document = earlier[frame.index] if frame.index in earlier else predict(frame.image)
            if video:
                frame = replace(frame, image=opaque_picture(frame.image, document))
            return document

        outcome = attempt(Outcome(source, frame=frame.index, time=frame.time), work)
        if video and outcome.error:
            frame = replace(frame, image=opaque_picture(frame.image, None))
        return outcome, frame

    with ExitStack() as stack:
        answers = map_in_flight(one, frames_before_a_fault(), in_flight)
        add_to_video = None
        for outcome, frame in stack.enter_context(closing(answers)):
            if frame.index not in earlier or outcome.error:
                yield outcome
            if video:
                add_to_video = add_to_video or stack.enter_context(_video(video, source, every))
                add_to_video(frame)
    for fault in faults:
        yield Outcome(source, error=fault)


@contextmanager
def _video(file: str, source: str, every: int) -> Iterator[Callable[[Frame], None]]:
    with open_clip(source) as (_, stream):
        rate = frame_rate(stream) / every
    with atomic_write(file) as unfinished, write_clip(unfinished, rate, SIGNATURE) as writer:
        yield writer.add
