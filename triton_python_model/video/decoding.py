"""A clip's frames, each with its number and its time, up to the first damage.

Left alone, FFmpeg paints over damage or skips it. The model would then see wrong pixels, and later
frames would get wrong numbers.
"""

from __future__ import annotations

import heapq
import math
import os
import re
import threading
from collections import deque
from collections.abc import Container, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction

import av
import av.logging
from av.container import InputContainer
from av.video.frame import PictureType
from PIL import Image

from triton_python_model.errors import InvalidInputError, describe
from triton_python_model.video.container import frame_rate, is_cut_short, is_partial, open_clip
from triton_python_model.video.display import Display

# This reader skips damage or stops at it, and says so only in FFmpeg's log.
_QUIET_READER = "matroska,webm"
_LONGEST_B_RUN = 16
_log_settings = threading.Lock()


@dataclass(frozen=True)
class Frame:
    """One decoded frame of a video.

    Attributes:
        index: Its number, counted from 0.
        time: The seconds since frame 0.
        image: The picture, upright and in RGB.
        pixel_aspect: A pixel's width divided by its height, on a screen.
    """

    index: int
    time: float
    image: Image.Image
    pixel_aspect: Fraction


def read_frames(
    path: str | os.PathLike[str], *, every: int = 1, skip: Container[int] = ()
) -> Generator[Frame, None, None]:
    """Yield a video file's frames 0, `every`, 2 * `every` and so on, except those in `skip`.

    Raises:
        InvalidInputError: The file is not a readable video, or `every` is not a positive integer.
            A damaged video first yields the frames before the damage.
    """
    if not isinstance(every, int) or every < 1:
        raise InvalidInputError(f"every must be a whole number from 1 up; got {describe(every)}")
    index, time, display = -1, 0.0, None
    logged_errors: list[str] = []
    try:
        with ExitStack() as stack:
            with _collecting_errors(logged_errors):  # Opening reads the first frames.
                container, stream = stack.enter_context(open_clip(path))
            decoder = _Decoder(container, stream, logged_errors)
            for index, (time, frame) in enumerate(decoder.timed_frames()):
                display = display or Display(stream, frame, decoder.margins())
                if index % every == 0 and index not in skip:
                    yield Frame(index, time, display.image(frame), display.pixel_aspect)
    except _Damage as damage:
        place = f"after frame {index}, at {time:.2f} s" if index >= 0 else "from its start"
        raise InvalidInputError(f"the clip is damaged {place} ({damage})") from None
    except av.FFmpegError as error:
        raise InvalidInputError(f"cannot make RGB of frame {index}: {error.strerror}") from error
    if index < 0:
        raise InvalidInputError("the clip has no frame that can be decoded")


class _Damage(Exception):
    """The clip cannot be trusted from here on. The message says why."""


class _Decoder:
    def __init__(
        self, container: InputContainer, stream: av.VideoStream, logged_errors: list[str]
    ) -> None:
        self.stream, self._container = stream, container
        self._signs_of_damage = logged_errors
        self._period = 1 / frame_rate(stream)
        self._stamps_only_rise = True  # Those of the packets, so far.
        # H.264 marks the frames that it has patched up, but only on one thread. Told to be strict,
        # it would also refuse the harmless stray data that many security cameras write.
        if stream.codec_context.name == "h264":
            stream.codec_context.thread_count = 1
        else:
            stream.codec_context.options = {"err_detect": "explode"}

    def timed_frames(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yield each frame with its time. A missing or backward timestamp adds one period."""
        time, last_stamp = -self._period, None
        for frame in self._frames():
            stamp = self._timestamp(frame)
            if stamp is None or last_stamp is None or stamp <= last_stamp:
                time += self._period
            else:
                time += stamp - last_stamp
            last_stamp = stamp
            yield round(float(time), 6), frame

    def margins(self) -> tuple[int, ...]:
        """What the container crops from each frame: left, right, top and bottom."""
        with _log_at(av.logging.INFO):  # PyAV shows them only in FFmpeg's description of the file.
            description = self._container.dumps_format()  # type: ignore[attr-defined]
        own = description.partition(f"\n  Stream #0:{self.stream.index}")[2].split("\n  Stream")[0]
        found = re.search(r"\n +Frame [Cc]ropping: (\d+)/(\d+)/(\d+)/(\d+)", own)
        return tuple(map(int, found.groups())) if found else (0, 0, 0, 0)

    def _frames(self) -> Iterator[av.VideoFrame]:
        """Yield frames in display order. Raises _Damage after the last intact one."""
        previous = None
        for frame in _up_to_a_corrupt_one(self._with_stamps_in_order(self._decoded())):
            if self._signs_of_damage and previous and not self._follows(previous, frame):
                break
            yield (previous := frame)
        if self._signs_of_damage:
            raise _Damage(self._signs_of_damage[0])

    def _with_stamps_in_order(self, frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        """A copy from AVI stamps B-frames in decoding order. Sorted, those stamps are right."""
        waiting: deque[av.VideoFrame] = deque()
        stamps: list[int] = []

        def release(keep: int) -> Iterator[av.VideoFrame]:
            while len(waiting) > keep:
                frame, stamp = waiting.popleft(), heapq.heappop(stamps)
                # Of the frames that a cut clip's decoder still held, none has a known place.
                frame.pts = None if self._signs_of_damage and frame.dts is None else stamp
                yield frame

        for frame in frames:
            may_be_shuffled = self._stamps_only_rise and self.stream.codec_context.has_b_frames
            if may_be_shuffled and frame.pts is not None:
                waiting.append(frame)
                heapq.heappush(stamps, frame.pts)
                yield from release(keep=_LONGEST_B_RUN)
            else:
                yield from release(keep=0)
                yield frame
        yield from release(keep=0)

    def _timestamp(self, frame: av.VideoFrame) -> Fraction | None:
        """A frame's timestamp in seconds, on the clip's own clock."""
        # An AVI file has no times for showing, and FFmpeg's guesses are out of order.
        ticks = frame.dts if self._container.format.name == "avi" else frame.pts
        tick = self.stream.time_base
        if ticks is None or not tick:
            return None
        return Fraction(ticks * tick.numerator, tick.denominator)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        decode = self.stream.codec_context.decode
        has_begun = False
        try:
            for packet in self._packets():
                has_begun = has_begun or packet.is_keyframe
                try:
                    yield from decode(packet)
                except av.FFmpegError:
                    if has_begun:  # A recorded broadcast may start between key frames.
                        raise
        except av.FFmpegError as error:
            self._signs_of_damage.append(error.strerror or str(error))
        try:
            yield from decode(None)  # The frames that the decoder still holds.
        except av.FFmpegError as error:
            self._signs_of_damage.append(error.strerror or str(error))

    def _packets(self) -> Iterator[av.Packet[av.VideoStream]]:
        packets, place, stamp = self._container.demux(self.stream), range(0), -math.inf
        while True:
            packet = None
            # At the file's end, PyAV can trip over a stream that began late, as a cut FLV's may.
            with _collecting_errors(self._signs_of_damage), suppress(IndexError):
                packet = next(packets, None)
            if packet is None:
                break
            if packet.pts is not None:
                self._stamps_only_rise &= packet.pts > stamp
                stamp = packet.pts
            if packet.pos is not None:
                place = range(packet.pos, packet.pos + packet.size)
            if is_partial(self._container, packet, place.start):
                self._signs_of_damage.append("part of a frame is missing")
                return
            if packet.size:  # An empty one would tell the decoder that the clip has ended.
                yield packet
        if is_cut_short(self._container, self.stream, place):
            self._signs_of_damage.append("the file is cut short")

    def _follows(self, previous: av.VideoFrame, frame: av.VideoFrame) -> bool:
        """Whether no frame can be missing between the two."""
        start, end = self._timestamp(previous), self._timestamp(frame)
        return start is not None and end is not None and 0 < end - start < 1.5 * self._period


def _up_to_a_corrupt_one(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """B-frames are made from a frame that is shown after them, so they wait for its check."""
    waiting: list[av.VideoFrame] = []
    for frame in frames:
        if frame.is_corrupt:
            raise _Damage("a frame is corrupt")
        waiting.append(frame)
        if frame.pict_type != PictureType.B or len(waiting) > _LONGEST_B_RUN:
            yield from waiting
            waiting.clear()
    yield from waiting


@contextmanager
def _collecting_errors(logged_errors: list[str]) -> Iterator[None]:
    with _log_at(av.logging.ERROR) as logs:
        yield
    logged_errors += [text.strip() for _, reader, text in logs if reader == _QUIET_READER]


@contextmanager
def _log_at(level: int) -> Iterator[list[tuple[int, str, str]]]:
    """The log's settings belong to the whole process, so they are put back afterwards."""
    with _log_settings, av.logging.Capture() as logs:
        before, skips_repeats = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(level)
        av.logging.set_skip_repeated(False)
        try:
            yield logs
        finally:
            av.logging.set_level(before)
            av.logging.set_skip_repeated(skips_repeats)
