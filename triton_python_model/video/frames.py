"""A clip's frames, each with its number and its time."""

from __future__ import annotations

import os
from collections.abc import Container, Generator, Iterator
from dataclasses import dataclass
from fractions import Fraction

import av
from PIL import Image

from triton_python_model.errors import InvalidInputError, describe
from triton_python_model.video.container import frame_rate
from triton_python_model.video.decoding import Damage, Decoder, open_decoder
from triton_python_model.video.display import Display


@dataclass(frozen=True)
class Frame:
    """`index` counts from 0, and `time` is in seconds since frame 0. `image` is upright RGB.

    `pixel_aspect` is a pixel's width over its height on a screen.
    """

    index: int
    time: float
    image: Image.Image
    pixel_aspect: Fraction


def read_frames(
    path: str | os.PathLike[str], *, every: int = 1, skip: Container[int] = ()
) -> Generator[Frame, None, None]:
    """Frames 0, `every`, 2 * `every` and so on, one at a time, bar those numbered in `skip`.

    A damaged clip gives the frames before the damage, and then raises InvalidInputError.
    """
    if not isinstance(every, int) or every < 1:
        raise InvalidInputError(f"every must be a whole number from 1 up; got {describe(every)}")
    index, time, display = -1, 0.0, None
    try:
        with open_decoder(path) as decoder:
            for index, (time, frame) in enumerate(_timed(decoder)):
                display = display or Display(decoder.stream, frame, decoder.margins())
                if index % every == 0 and index not in skip:
                    yield Frame(index, time, display.image(frame), display.pixel_aspect)
    except Damage as damage:
        place = f"after frame {index}, at {time:.2f} s" if index >= 0 else "from its start"
        raise InvalidInputError(f"the clip is damaged {place} ({damage})") from None
    except av.FFmpegError as error:
        raise InvalidInputError(f"cannot make RGB of frame {index}: {error.strerror}") from error
    if index < 0:
        raise InvalidInputError("the clip has no frame that can be decoded")


def _timed(decoder: Decoder) -> Iterator[tuple[float, av.VideoFrame]]:
    """Time always goes on. Where a timestamp is missing or goes back, it does so by one frame."""
    period = 1 / frame_rate(decoder.stream)
    time, last_stamp = -period, None
    for frame in decoder.frames():
        stamp = decoder.timestamp(frame)
        if stamp is None or last_stamp is None or stamp <= last_stamp:
            time += period
        else:
            time += stamp - last_stamp
        last_stamp = stamp
        yield round(float(time), 6), frame
