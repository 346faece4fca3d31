"""JPEG files through simplejpeg, which gives Pillow's pixels but reports damage."""

import re
from functools import partial

import simplejpeg

from triton_python_model._tensors import Array, Size

_END = b"\xff\xd9"
_SCAN, _APP0, _APP1 = 0xDA, 0xE0, 0xE1  # The markers of the pixels, of metadata, and of EXIF.
_GREY = 128  # What libjpeg gives for a block that it has no data for.
_SEQUENTIAL = (0xC0, 0xC1, 0xC9)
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


def pixels(data: bytes, mode: str, size: Size = (0, 0)) -> Array | None:
    """RGB or RGBX, not turned upright, and reduced to `size` if that is given.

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
    decode = partial(
        simplejpeg.decode_jpeg, _with_plain_header(data) + _END, min_height=1, min_width=1
    )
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
    return data if data.endswith(_END) else data + _END


def _with_plain_header(data: bytes) -> bytes:
    """Without metadata and stray bytes. libjpeg reports only the first oddity that it meets."""
    header, at, is_sequential = bytearray(data[:2]), 2, False
    while found := _SEGMENT.search(data, at):
        marker, at = found[1][0], found.start(2) + int.from_bytes(found[2], "big")
        is_sequential |= marker in _SEQUENTIAL
        if marker < _APP0:
            header += data[found.start() : at]
        if marker == _SCAN:
            break
    if is_sequential:
        header[-3:] = _WHOLE_SCAN
    return bytes(header) + data[at:]
