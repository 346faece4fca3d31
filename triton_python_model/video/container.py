"""Opening a video file, and reading from its bytes the cuts and joins that FFmpeg hides."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any, BinaryIO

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
_TS_PACKETS = {188: 0, 192: 4, 204: 0}  # For each size of packet, where its first byte, 0x47, lies.
_FRAMES_TO_A_BREAK = 3  # FFmpeg marks a frame up to two before the one where the count breaks.
_LONGEST_OGG_PAGE = 65_307
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_FRAGMENT_BOXES = (b"styp", b"sidx", b"mdat")
_MXF_HEADER = bytes.fromhex("060e2b34020501010d0102010102")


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
    """The first default video stream, or else the first of any. Cover art does not count."""
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams:
        only_sound = ", only sound" if container.streams.audio else ""
        raise InvalidInputError(f"the file has no video{only_sound}")
    stream = next((s for s in streams if s.disposition & Disposition.default), streams[0])
    if not stream.codec_context:
        raise InvalidInputError("PyAV has no decoder for the file's video")
    return stream


def is_cut_short(container: InputContainer, stream: av.VideoStream, last: range) -> bool:
    """Whether there should be more of the file. `last` is where its last frame lies."""
    with _opened(container) as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(1 << 16)
        match container.format.name:
            case "mpegts":
                return all((size - first) % length for length, first in _ts_grids(start))
            case "avi":  # Its second four bytes give its length.
                return int.from_bytes(start[4:8], "little") > size
            case "asf":  # A broadcast, which has the flag 1, does not know its length.
                fields = start.partition(_ASF_PROPERTIES)[2][24:73]
                return int.from_bytes(fields[:8], "little") > size and not fields[-1] & 1
            case "flv":
                return _flv_length(file, start, last.start) > size
            case "ogg":
                return not _ends_with_a_last_page(file, size)
            case "yuv4mpegpipe":
                return last.stop < size
            case "mxf":  # Its first partition says where its last begins.
                pack = start.partition(_MXF_HEADER)[2]
                fields = pack[3 + (pack[2] & 0x7F if pack[2] & 0x80 else 0) :] if pack else b""
                return int.from_bytes(fields[24:32], "big") >= size
            case "mov,mp4,m4a,3gp,3g2,mj2" if _ends_inside_a_fragment(file, start, size):
                return True
    index = stream.index_entries
    return len(index) > 0 and index[len(index) - 1].pos >= size


def is_partial(container: InputContainer, packet: av.Packet[av.VideoStream], start: int) -> bool:
    """Whether some of a frame's data is missing. It lies at `start` in the file, or soon after."""
    if container.format.name == "dv":  # Its reader fills up a frame from the one before.
        with _opened(container) as file:
            return start + packet.size > os.fstat(file.fileno()).st_size
    if packet.is_corrupt and container.format.name == "mpegts":
        with _opened(container) as file:
            return not _is_before_a_join(file, start, packet.stream.id)
    return packet.is_corrupt


def _opened(container: InputContainer) -> BinaryIO:
    return open(container.name.removeprefix("file:"), "rb")


def _ts_grids(data: bytes) -> list[tuple[int, int]]:
    """The likely sizes of a packet, each with where one begins. A file may start inside one."""
    return [
        (length, sync - at)
        for length, at in _TS_PACKETS.items()
        for sync in range(length)
        if set(data[sync:2048:length]) == {0x47}
    ] or [(length, 0) for length in _TS_PACKETS]


def _is_before_a_join(file: BinaryIO, start: int, stream_id: int) -> bool:
    """Whether the packets' count breaks only because another file begins.

    A new file counts from 0, both in its table of programs (id 0) and in its first frame.
    """
    file.seek(start)
    length, first = _ts_grids(file.read(2048))[0]
    file.seek(start + first + _TS_PACKETS[length])
    frames, expected, is_new_file, is_joined = 0, None, False, False
    while frames < _FRAMES_TO_A_BREAK and len(data := file.read(length)) >= 4:
        sync, flags, control = struct.unpack_from(">BHB", data)
        if sync != 0x47 or flags & 0x8000:  # The receiver's mark for an error.
            return False
        owner, begins_frame, count = flags & 0x1FFF, bool(flags & 0x4000), control & 0xF
        is_new_file |= owner == 0 and count == 0
        if owner == stream_id and control & 0x10:  # Only those with a payload are counted.
            if expected not in (None, count):
                if not (is_new_file and begins_frame and count == 0):
                    return False
                is_joined = True
            frames, expected, is_new_file = frames + begins_frame, (count + 1) % 16, False
    return is_joined


def _ends_inside_a_fragment(file: BinaryIO, start: bytes, size: int) -> bool:
    """An MP4 is a row of boxes. In a fragment, `moof` lists the frames that `mdat` holds."""
    at, kind, is_fragmented = 0, b"", b"mvex" in start
    while at + 8 <= size:
        file.seek(at)
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\xff"))
        if (length := long_length if length == 1 else length) < 8:  # It runs to the file's end.
            return False
        at += length
        is_fragmented |= kind == b"moof"
    return is_fragmented and (kind == b"moof" or (at != size and kind in _FRAGMENT_BOXES))


def _flv_length(file: BinaryIO, start: bytes, tag: int) -> float:
    """The file's length from its header or, for a live recording, from following its tags."""
    found = re.search(rb"\x08filesize\0(.{8})", start, re.DOTALL)
    if found and (length := float(struct.unpack(">d", found[1])[0])):
        return length
    file.seek(tag)
    while header := file.read(4):
        tag = file.seek(tag + 15 + int.from_bytes(header[1:], "big"))
    return tag - 4  # Some writers leave out the four bytes that follow the last tag.


def _ends_with_a_last_page(file: BinaryIO, size: int) -> bool:
    file.seek(max(0, size - _LONGEST_OGG_PAGE))
    page = b"".join(file.read().rpartition(b"OggS\0")[1:])
    if len(page) < 27 or not page[5] & 4:  # The flag for the end of a stream.
        return False
    body = 27 + page[26]  # The sizes of its parts come before it.
    return len(page) >= body + sum(page[27:body])
