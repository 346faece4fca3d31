"""JPEG files through simplejpeg, which gives Pillow's pixels but reports damage."""

import re
from collections.abc import Iterator
from functools import partial

import simplejpeg

from triton_python_model._tensors import Array, Size

_END = b"\xff\xd9"
_SCAN, _APP0, _APP1 = 0xDA, 0xE0, 0xE1  # The markers of the pixels, of metadata, and of EXIF.
_GREY = 128  # What libjpeg gives for a block that it has no data for.
_SEQUENTIAL = (0xC0, 0xC1, 0xC9)
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SMALL = 4_000_000  # In pixels.
_THROUGH_PILLOW = {1: 5, 4: 12}  # The bytes a pixel that grey and CMYK take on their way to RGBX.
_WHOLE_SCAN = b"\x00\x3f\x00"  # How a sequential scan's header ends. Samsung's phones write zeros.
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_LOST_PIXELS = re.compile("premature end|bad Huffman|bad arithmetic|instead of RST", re.IGNORECASE)


def size_if_upright(data: bytes) -> Size | None:
    """The height and width, if the header is sound and has no place for an orientation."""
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF and 0xC0 <= data[at + 1] < 0xFF:
        if data[at + 1] == _APP1:
            break
        if data[at + 1] == _SCAN:
            try:
                height, width, *_ = simplejpeg.decode_jpeg_header(data)
            except (ValueError, KeyError):
                return None
            return height, width
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return None


def memory_to_decode(data: bytes, size: Size, reduced: Size) -> int:
    """In bytes, for its pixels as RGBX at the `reduced` size."""
    samples, components, is_one_scan = 4.0, 4, False
    # For a small image the worst case will do, and spares reading the header again.
    for marker, start, end in _segments(data) if size[0] * size[1] > _SMALL else ():
        body = data[start + 4 : end]
        if marker in _FRAMES and (factors := [(b >> 4, b & 15) for b in body[7::3]]):
            across, down = map(max, zip(*factors, strict=True))
            samples = sum(x * y for x, y in factors) / max(1, across * down)
            components, is_one_scan = len(factors), marker in _SEQUENTIAL
        elif marker == _SCAN:
            is_one_scan &= body[:1] == bytes([components])
    # With several scans, libjpeg holds two bytes for each sample of the whole image.
    coefficients = 0 if is_one_scan else round(2 * samples * size[0] * size[1])
    per_pixel = _THROUGH_PILLOW.get(components, 4)
    return coefficients + per_pixel * reduced[0] * reduced[1]


def pixels(data: bytes, mode: str, size: Size) -> Array | None:
    """RGB or RGBX, not turned upright, and reduced to `size`.

    None for CMYK, and at the slightest oddity: those are left to Pillow.
    """
    try:
        if simplejpeg.decode_jpeg_header(data)[2] in ("CMYK", "YCCK"):
            return None
        array: Array = simplejpeg.decode_jpeg(
            data, mode, fastdct=False, fastupsample=False, min_height=size[0], min_width=size[1]
        )
    except (ValueError, KeyError):  # The KeyError is for a rare kind of subsampling.
        return None
    return array


def checked(data: bytes) -> bytes:
    """The file for Pillow, which would fill lost pixels with grey. Those raise ValueError."""
    decode = partial(simplejpeg.decode_jpeg, _with_plain_header(data), min_height=1, min_width=1)
    try:
        decode()
    except ValueError as error:
        if _LOST_PIXELS.search(str(error)):
            raise
        # Webcams put stray bytes among the pixels, which hide a cut from all but the last block.
        is_amid_pixels = re.search("before marker 0xd[0-7]", str(error))
        if is_amid_pixels and (decode(strict=False, fastupsample=True)[-1, -1] == _GREY).all():
            raise ValueError("its pixels end early") from None
        return data
    # Phones write more after the end marker. Their files are large, and not worth a copy.
    *_, (_, _, header_end) = _segments(data)
    return data if data.find(_END, header_end) >= 0 else data + _END


def _with_plain_header(data: bytes) -> bytes:
    """Without metadata and stray bytes. libjpeg reports only the first oddity that it meets."""
    header, end, is_sequential = bytearray(data[:2]), 2, False
    for marker, start, end in _segments(data):
        is_sequential |= marker in _SEQUENTIAL
        if marker < _APP0:
            header += data[start:end]
    if is_sequential:
        header[-3:] = _WHOLE_SCAN
    return b"".join([header, memoryview(data)[end:], _END])


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment, up to the header of the first scan."""
    end, marker = 2, 0
    while marker != _SCAN and (found := _SEGMENT.search(data, end)):
        marker, end = found[1][0], found.start(2) + int.from_bytes(found[2], "big")
        yield marker, found.start(), end
