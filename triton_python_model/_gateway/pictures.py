"""What the gateway reads of an image by itself: its size, and its pixels if it must show them."""

import io
import re
import threading

from triton_python_model.draw import draw
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import parse_document
from triton_python_model.formats.base import Json
from triton_python_model.geometry import MAX_IMAGE_PIXELS
from triton_python_model.ops.images import ImageFile
from triton_python_model.ops.transparency import parse_background

_LONGEST_PREVIEW = 8192  # Phones cannot hold more.
_MAY_BE_TURNED = re.compile(rb"eXIf|profile type exif|tiff:Orientation")
_one_at_a_time = threading.Lock()  # The largest image takes a gigabyte.


def size_of(data: bytes) -> Json | None:
    """Of the upright image. None for a file that only the model's own decoder can read."""
    try:
        file = _opened(data)
        height, width = file.size
        # Only a JPEG's header always tells which way is up.
        if file.format != "JPEG" and _MAY_BE_TURNED.search(file._data):
            with _one_at_a_time:
                width, height = file.decode().size
    except InvalidInputError:
        return None
    return {"width": width, "height": height}


def drawn(data: bytes, document: Json) -> bytes:
    """A PNG."""
    with _one_at_a_time:
        picture = draw(_opened(data).decode(), parse_document(document)[0])
        picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def preview(data: bytes) -> bytes:
    """An upright JPEG. Browsers differ in the formats and the EXIF that they read."""
    with _one_at_a_time:
        picture = _opened(data).decode()
        picture.thumbnail((_LONGEST_PREVIEW, _LONGEST_PREVIEW))
        picture.save(file := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return file.getvalue()


def _opened(data: bytes) -> ImageFile:
    return ImageFile(data, len(data), MAX_IMAGE_PIXELS, parse_background(["auto"]), bit_depth=16)
