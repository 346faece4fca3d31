"""Decoding a clip up to its first damage.

Left alone, FFmpeg paints over damage or skips it. The model would then see wrong pixels, and later
frames would get wrong numbers.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction

import av
import av.logging
from av.container import InputContainer
from av.video.frame import PictureType

from triton_python_model.video.container import frame_rate, open_clip
from triton_python_model.video.structure import is_cut_short, is_partial

# This reader skips damage or stops at it, and says so only in FFmpeg's log.
_QUIET_READER = "matroska,webm"
_LONGEST_B_RUN = 16
_log_settings = threading.Lock()


class Damage(Exception):
    """The clip cannot be trusted from here on. The message says why."""


class Decoder:
    def __init__(
        self, container: InputContainer, stream: av.VideoStream, complaints: list[str]
    ) -> None:
        self.stream, self._container = stream, container
        self._signs_of_damage = complaints
        self._period = 1 / frame_rate(stream)
        # H.264 marks the frames that it has patched up, but only on one thread. Told to be strict,
        # it would also refuse the harmless stray data that many security cameras write.
        if stream.codec_context.name == "h264":
            stream.codec_context.thread_count = 1
        else:
            stream.codec_context.options = {"err_detect": "explode"}

    def frames(self) -> Iterator[av.VideoFrame]:
        """In the order in which they are shown. Raises Damage after the last sound one."""
        previous = None
        for frame in _up_to_a_corrupt_one(self._decoded()):
            if self._signs_of_damage and previous and not self._follows(previous, frame):
                break
            yield (previous := frame)
        if self._signs_of_damage:
            raise Damage(self._signs_of_damage[0])

    def timestamp(self, frame: av.VideoFrame) -> Fraction | None:
        """In seconds, on the clip's own clock."""
        # An AVI file has no times for showing, and FFmpeg's guesses are out of order.
        ticks = frame.dts if self._container.format.name == "avi" else frame.pts
        tick = self.stream.time_base
        if ticks is None or not tick:
            return None
        return Fraction(ticks * tick.numerator, tick.denominator)

    def margins(self) -> tuple[int, ...]:
        """What the container crops from each frame: left, right, top and bottom."""
        with _log_at(av.logging.INFO):  # PyAV shows them only in FFmpeg's description of the file.
            description = self._container.dumps_format()  # type: ignore[attr-defined]
        own = description.partition(f"\n  Stream #0:{self.stream.index}")[2].split("\n  Stream")[0]
        found = re.search(r"\n +Frame [Cc]ropping: (\d+)/(\d+)/(\d+)/(\d+)", own)
        return tuple(map(int, found.groups())) if found else (0, 0, 0, 0)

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
        packets, place = self._container.demux(self.stream), range(0)
        while True:
            packet = None
            # At the file's end, PyAV can trip over a stream that began late, as a cut FLV's may.
            with _noting_complaints(self._signs_of_damage), suppress(IndexError):
                packet = next(packets, None)
            if packet is None:
                break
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
        start, end = self.timestamp(previous), self.timestamp(frame)
        return start is not None and end is not None and 0 < end - start < 1.5 * self._period


@contextmanager
def open_decoder(path: str | os.PathLike[str]) -> Iterator[Decoder]:
    complaints: list[str] = []
    with ExitStack() as stack:
        with _noting_complaints(complaints):  # Opening reads the first frames.
            container, stream = stack.enter_context(open_clip(path))
        yield Decoder(container, stream, complaints)


def _up_to_a_corrupt_one(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """B-frames are made from a frame that is shown after them, so they wait for its verdict."""
    waiting: list[av.VideoFrame] = []
    for frame in frames:
        if frame.is_corrupt:
            raise Damage("a frame is corrupt")
        waiting.append(frame)
        if frame.pict_type != PictureType.B or len(waiting) > _LONGEST_B_RUN:
            yield from waiting
            waiting.clear()
    yield from waiting


@contextmanager
def _noting_complaints(complaints: list[str]) -> Iterator[None]:
    with _log_at(av.logging.ERROR) as logs:
        yield
    complaints += [text.strip() for _, reader, text in logs if reader == _QUIET_READER]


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
