"""What the gateway itself decodes of an upload, within the same bound on memory as a model."""

import io
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from PIL import Image
from starlette.requests import ClientDisconnect

from triton_python_model._gateway.middleware import Upload
from triton_python_model.client.channel import Call
from triton_python_model.draw import draw
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import parse_document
from triton_python_model.formats.base import Json
from triton_python_model.ops.images import ImageFile
from triton_python_model.ops.memory import MAX_DECODE_BYTES, MemoryBudget

_LONGEST_PREVIEW = 8192  # Phones cannot hold more.
_BYTES_TO_DRAW = 13  # For each pixel, beside the image.
_budget = MemoryBudget(MAX_DECODE_BYTES)
_one_at_a_time = ThreadPoolExecutor(1)  # One thread also reuses the memory that it has freed.


def size_of(upload: Upload) -> Json | None:
    """The upright image's size. None for a file that only the model's own decoder can read."""
    try:
        with _budget.turn():
            height, width = _opened(upload).size
    except InvalidInputError:
        return None
    return {"width": width, "height": height}


def drawn(upload: Upload, document: Json, call: Call) -> bytes:
    """The image with its result drawn on it, as a PNG."""

    def picture() -> Image.Image:
        file = _opened(upload)
        image = file.decode(spare=_BYTES_TO_DRAW * math.prod(file.size))
        return draw(image, parse_document(document)[0])

    return _made(picture, call, format="PNG", compress_level=1)


def preview(upload: Upload, call: Call) -> bytes:
    """An upright JPEG. Browsers differ in the formats and the EXIF that they read."""
    return _made(partial(_shrunk, upload), call, format="JPEG", quality=92, subsampling=0)


def _shrunk(upload: Upload) -> Image.Image:
    height, width = (file := _opened(upload)).size
    factor = 2 ** max(0, math.ceil(math.log2(max(file.size) / _LONGEST_PREVIEW)))
    image = file.decode(at_least=(max(1, height // factor), max(1, width // factor)))
    del file  # It holds the pixels as they were stored.
    factor = math.ceil(max(image.size) / _LONGEST_PREVIEW)
    return image.reduce(factor) if factor > 1 else image


def _made(picture: Callable[[], Image.Image], call: Call, **options: object) -> bytes:
    def make() -> bytes:
        if call.is_cancelled:
            raise ClientDisconnect
        with _budget.turn():
            picture().save(file := io.BytesIO(), **options)  # type: ignore[arg-type]
        return file.getvalue()

    return _one_at_a_time.submit(make).result()


def _opened(upload: Upload) -> ImageFile:
    data = upload.read()
    return ImageFile(data, len(data), background="auto", bit_depth="auto", budget=_budget)
