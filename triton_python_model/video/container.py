"""Opening a video file, and finding the stream that holds its frames."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from triton_python_model._text import refuse_an_address
from triton_python_model.errors import InvalidInputError

# Cameras write tags in any encoding. Before version 19, PyAV refuses the whole file for that.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "replace"} if hasattr(InputContainer, "metadata_errors") else {}
)
_USUAL_RATE = Fraction(25)


def file_url(path: str | os.PathLike[str]) -> str:
    """FFmpeg would take the start of a name such as "12:30.mp4" for a protocol."""
    return f"file:{os.fspath(path)}"


@contextmanager
def open_clip(path: str | os.PathLike[str]) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe could be opened only once.
        raise InvalidInputError(f"cannot read {path}: a video must be an ordinary file")
    refuse_an_address(path)
    try:
        container = av.open(file_url(path), **_ANY_TAGS)
    except av.FFmpegError as error:
        if not os.path.isfile(path) or isinstance(error, PermissionError):
            raise InvalidInputError(f"cannot read {path}: {error.strerror}") from error
        if not os.path.getsize(path):
            raise InvalidInputError("the file is empty") from error
        raise InvalidInputError(
            "the file is not a video, or is too damaged to open, as an MP4 is whose recording "
            "was cut off"
        ) from error
    with container:
        yield container, _main_stream(container)


def frame_rate(stream: av.VideoStream) -> Fraction:
    rate = stream.guessed_rate or stream.average_rate or _USUAL_RATE
    return Fraction(rate.numerator, rate.denominator)


def estimated_frame_count(path: str) -> int | None:
    """What the header suggests, which is good enough for a progress bar. 0 if it is unreadable."""
    try:
        with open_clip(path) as (container, stream):
            seconds = (container.duration or 0) / av.time_base
            return stream.frames or round(seconds * frame_rate(stream)) or None
    except InvalidInputError:
        return 0


def _main_stream(container: InputContainer) -> av.VideoStream:
    """The first that is marked as the default, or else the first. Cover art does not count."""
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams:
        only_sound = ", only sound" if container.streams.audio else ""
        raise InvalidInputError(f"the file has no video{only_sound}")
    stream = next((s for s in streams if s.disposition & Disposition.default), streams[0])
    if not stream.codec_context:
        raise InvalidInputError("PyAV has no decoder for the file's video")
    return stream
