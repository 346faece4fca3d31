"""The memory that decoding an image takes, and the budget that a process's threads share."""

import ctypes
import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, _imaging
from PIL.ExifTags import Base as Tag

from triton_python_model.errors import InvalidInputError

MAX_DECODE_BYTES = 870_000_000  # A phone's JPEG of 200 megapixels takes 800 MB.

# Measured bytes a pixel, at the peak. First for Pillow's image and its copies on the way to RGBX.
_BY_MODE = {"RGB": 8, "1": 9, "L": 9, "P": 9, "I;16": 12, "I;16B": 12, "I": 12, "F": 17}
MOST_BYTES_A_PIXEL = 14  # Of 8-bit modes: with transparency, which may get a background.
# Then for the buffers of the decoders that hold a whole frame. AVIF's may have 12 bits a channel.
_BY_FORMAT = {"WEBP": 8, "AVIF": 8}
WEBP_BYTES_A_PIXEL = _BY_MODE["RGB"] + _BY_FORMAT["WEBP"]  # At least.
_LARGE = 100_000_000  # In bytes.


class MemoryBudget:
    """Threads wait for one another, so that together they stay within `limit` bytes."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._changed = threading.Condition()
        self._taken: dict[int, float] = {}  # By thread.

    @contextmanager
    def turn(self) -> Iterator[None]:
        """What this thread takes within the block stays taken until the block ends."""
        with self._changed:
            self._taken[threading.get_ident()] = 0
        try:
            yield
        finally:
            with self._changed:
                del self._taken[threading.get_ident()]
                self._changed.notify_all()

    def require(self, needed: float, what: str) -> None:
        """Raises InvalidInputError if so many bytes are more than the limit."""
        if needed > self.limit:
            raise InvalidInputError(
                f"{what} would take {needed / 1e6:,.0f} MB of memory; the limit is "
                f"{self.limit / 1e6:,.4g} MB (max_decode_bytes). Send a smaller image."
            )

    def take(self, needed: float, what: str = "") -> None:
        """`require` so many bytes and wait for them, in place of any that this thread has taken."""
        self.require(needed, what)
        if (thread := threading.get_ident()) in self._taken:
            with self._changed:
                self._taken[thread] = 0
                self._changed.notify_all()
                self._changed.wait_for(lambda: sum(self._taken.values()) + needed <= self.limit)
                self._taken[thread] = needed
        if what and needed > _LARGE:
            _return_freed_memory()


UNLIMITED = MemoryBudget(math.inf)  # For a user's own files, on that user's own machine.


def memory_to_decode(image: Image.Image) -> int:
    """In bytes, for a file that Pillow has only opened. `jpeg` has its own function."""
    by_mode = None if image.has_transparency_data else _BY_MODE.get(image.mode)
    per_pixel = (by_mode or MOST_BYTES_A_PIXEL) + _BY_FORMAT.get(image.format or "", 0)
    needed = image.width * image.height * per_pixel
    if image.format != "TIFF":
        return needed
    # libtiff unpacks a strip or a tile at a time, with all its bands. A tile may dwarf the image.
    tags = vars(image)["tag_v2"]
    width, height = tags[Tag.ImageWidth], tags[Tag.ImageLength]
    rows = tags.get(Tag.TileLength) or min(tags.get(Tag.RowsPerStrip, height), height)
    bits = max(tags.get(Tag.BitsPerSample, (1,))) * tags.get(Tag.SamplesPerPixel, 1)
    block = int(rows) * int(tags.get(Tag.TileWidth, width)) * max(int(bits), 32) // 8
    return max(needed, 4 * image.width * image.height + block)


def _return_freed_memory() -> None:
    """glibc keeps what smaller images have freed, and cannot reuse it for a large one."""
    _imaging.set_block_size(2**26)  # It would also keep Pillow's usual blocks, of 16 MiB.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
