"""What Pillow tells of a PNG file only once it has spent the memory."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_BYTES_A_CHARACTER = 14  # Measured, for text that Python must hold with four bytes a character.
_MOST_TEXT = 2**27
_STEP = 2**20
# What comes before the compressed part of each kind of chunk.
_COMPRESSED = {
    b"zTXt": re.compile(rb"[^\0]*\0\0"),
    b"iCCP": re.compile(rb"[^\0]*\0\0"),
    b"iTXt": re.compile(rb"[^\0]*\0[^\0]\0[^\0]*\0[^\0]*\0"),
}
_TEXT = (b"tEXt", *_COMPRESSED)
_WITH_ORIENTATION = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")


def memory_for_text(data: bytes) -> int:
    """In bytes. A few kilobytes may unpack to any amount."""
    size = 0
    for kind, start, length in _chunks(data):
        size += length * (kind in _TEXT)
        if kind in _COMPRESSED and (head := _COMPRESSED[kind].match(data, start, start + length)):
            stream, rest = zlib.decompressobj(), data[head.end() : start + length]
            with suppress(zlib.error):
                while size < _MOST_TEXT and (part := stream.decompress(rest, _STEP)):
                    size, rest = size + len(part), stream.unconsumed_tail
    return size * _BYTES_A_CHARACTER


def orientation_metadata(data: bytes) -> dict[Any, Any]:
    """Its EXIF and XMP, as in an image's `info`. They may follow the pixels."""
    from PIL.PngImagePlugin import PngStream

    stream = PngStream(file := io.BytesIO(data))
    for kind, start, length in _chunks(data):
        if kind == b"eXIf" or (kind in _TEXT and data.startswith(_WITH_ORIENTATION, start)):
            with suppress(Exception):  # Decoding reports the damage.
                stream.call(kind, file.seek(start), length)
    return stream.im_info


def _chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The kind of each, and the start and length of its body."""
    start, kind = 16, b""
    while start <= len(data) and kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, start - 8)
        yield kind, start, min(length, len(data) - start)
        start += length + 12
