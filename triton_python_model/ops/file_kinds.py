"""What kind of file a caller sent, going by its first bytes."""

import base64
import binascii
import re
from functools import cache, partial

from triton_python_model.errors import InvalidInputError

# Only these decoders ever see a caller's bytes. The keys name Pillow's plugins.
_FORMATS = {
    "Jpeg": rb"\xff\xd8\xff",
    "Png": rb"\x89PNG",
    "WebP": rb"RIFF....WEBP",
    "Tiff": rb"II[*+]\x00|MM\x00[*+]",
    "Bmp": rb"BM",
    "Gif": rb"GIF8[79]a",
}
_REFUSED = {
    "an AVIF image": rb"....ftypavi[fs]",
    "a HEIC image": rb"....ftyp(hei|hev|mif1|msf1)",
    "a PDF document": rb"%PDF",
    "SVG, HTML or XML": rb"\s*<",
    "a URL or a path, which is never opened": (
        rb"[a-z0-9]+://|[^\x00-\x1f]{1,255}\.(?i:jpe?g|png|webp|tiff?|bmp|gif)$"
    ),
}
_compiled = cache(partial(re.compile, flags=re.DOTALL))
_DATA_URL = re.compile(rb"\s*data:[^,]{0,200};base64,", re.IGNORECASE)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def identify(data: bytes, max_bytes: int) -> tuple[bytes, str]:
    """The file's bytes, out of any base64, and its format."""
    if not data:
        raise InvalidInputError("the file is empty")
    size, plugin = len(data), _match(_FORMATS, data)
    if not plugin and not _match(_REFUSED, data):
        size = size * 3 // 4 - data.count(b"\n") - data.count(b"\r") - 200  # At least, if base64.
        if size <= max_bytes:
            data = _from_base64(data)
            size, plugin = len(data), _match(_FORMATS, data)
    if size > max_bytes:
        raise InvalidInputError(f"the file is larger than {max_bytes:,} bytes (max_file_bytes)")
    if plugin:
        return data, plugin
    what = _match(_REFUSED, data) or "not a known kind of image"
    raise InvalidInputError(f"the file is {what}. Send a JPEG, PNG, WebP, TIFF, BMP or GIF file.")


def _match(signatures: dict[str, bytes], data: bytes) -> str | None:
    for name, magic in signatures.items():
        if _compiled(magic).match(data, endpos=300):
            return name
    return None


def _from_base64(data: bytes) -> bytes:
    """What the base64 holds, or `data` itself if it is none."""
    prefix = _DATA_URL.match(data)
    text = data[prefix.end() if prefix else 0 :].translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except binascii.Error:
        return data
