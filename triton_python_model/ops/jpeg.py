"""Plain JPEG files, the commonest input, read through simplejpeg.

It gives Pillow's pixels, but straight into an array. Whatever it declines is left to Pillow.
"""

import simplejpeg

from triton_python_model._tensors import Array, Size

END_MARKER = b"\xff\xd9"
_SCAN, _APP1 = 0xDA, 0xE1  # The markers of the pixels, and of EXIF or XMP.


def size_if_upright(data: bytes) -> Size | None:
    """The height and width, if the header is sound and has no place for an orientation."""
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF and 0xC0 <= data[at + 1] < 0xFF:
        if data[at + 1] == _APP1:
            break
        if data[at + 1] == _SCAN:
            return _size(data)
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return None


def stored_pixels(data: bytes) -> Array | None:
    """RGBX, not turned upright. None for CMYK, and at the slightest damage."""
    try:
        if simplejpeg.decode_jpeg_header(data)[2] in ("CMYK", "YCCK"):
            return None
        pixels: Array = simplejpeg.decode_jpeg(data, "RGBX", fastdct=False, fastupsample=False)
    except (ValueError, KeyError):  # The KeyError is for a rare kind of subsampling.
        return None
    return pixels


def _size(data: bytes) -> Size | None:
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    return height, width
