"""Decoding image files to what a person sees: upright, 8-bit RGB."""

import base64
import binascii
import importlib
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from triton_python_model._tensors import Array, Size
from triton_python_model.core import rgbx
from triton_python_model.errors import InvalidInputError
from triton_python_model.geometry import MAX_IMAGE_PIXELS, check_image_size
from triton_python_model.ops import jpeg, png
from triton_python_model.ops.memory import (
    MAX_DECODE_BYTES,
    UNLIMITED,
    WEBP_BYTES_A_PIXEL,
    MemoryBudget,
    memory_to_decode,
)
from triton_python_model.ops.rgb import (
    Background,
    BitDepth,
    flattened,
    load_checked,
    orientation_of,
    to_rgb,
    upright,
)

__all__ = ["decode_image"]

MAX_FILE_BYTES = 64 * 2**20

# Only these decoders ever see a caller's bytes. The keys name Pillow's plugins.
_FORMATS = {
    "Jpeg": rb"\xff\xd8\xff",
    "Png": rb"\x89PNG",
    "WebP": rb"RIFF....WEBP",
    "Tiff": rb"II[*+]\x00|MM\x00\*",
    "Bmp": rb"BM",
    "Gif": rb"GIF8[79]a",
    "Avif": rb"....ftyp(....){0,8}avi[fs]",
}
_REFUSED = {
    "a HEIC image": rb"....ftyp(hei|hev|mif1|msf1)",
    "a big-endian BigTIFF, which Pillow cannot read": rb"MM\x00\+",
    "a PDF document": rb"%PDF",
    "SVG, HTML or XML": rb"\s*<",
    "a URL or a path, which is never opened": (
        rb"[a-z0-9]+://|[^\x00-\x1f]{1,255}\.(?i:jpe?g|png|webp|tiff?|bmp|gif|avif)$"
    ),
}
_compiled = cache(partial(re.compile, flags=re.DOTALL))
_DATA_URL = re.compile(rb"\s*data:[^,]{0,200};base64,", re.IGNORECASE)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")

_LARGEST_COPY = 50_000_000  # In pixels. A larger image is turned in place, which is slower.
# By EXIF orientation, the axes to flip, once those from 5 on have been transposed.
_FLIPS = dict(enumerate([(), (1,), (0, 1), (0,)] * 2, start=1))


def decode_image(
    data: bytes,
    *,
    max_bytes: int = MAX_FILE_BYTES,
    max_pixels: int = MAX_IMAGE_PIXELS,
    max_decode_bytes: int = MAX_DECODE_BYTES,
    bit_depth: BitDepth = None,
) -> Image.Image:
    """Decode a JPEG, PNG, WebP, AVIF, TIFF, BMP or GIF: its bytes, their base64, or a `data:` URL.

    Raises InvalidInputError for a damaged file, one of several pages or frames, or one past a
    limit. The limits and `bit_depth` are as in `PreImageModel`.
    """
    budget = MemoryBudget(max_decode_bytes)
    return ImageFile(data, max_bytes, max_pixels, bit_depth=bit_depth, budget=budget).decode()


class ImageFile:
    """A file whose header has been read and checked. `size` is the upright height and width.

    Decoding first takes its memory from `budget`, with `spare` more bytes for the caller's work.
    Given `at_least`, a JPEG may come at a half, a quarter or an eighth of its size.
    """

    def __init__(
        self,
        data: bytes,
        max_bytes: int = MAX_FILE_BYTES,
        max_pixels: int = MAX_IMAGE_PIXELS,
        background: Background = None,
        bit_depth: BitDepth = None,
        budget: MemoryBudget = UNLIMITED,
    ) -> None:
        self._data, plugin = _identify(data, max_bytes)
        self.format, self._budget = plugin.upper(), budget
        self._max_pixels, self._background, self._bit_depth = max_pixels, background, bit_depth
        self._orientation = 1
        self._at_least: Size | None = None  # As Pillow's `draft` takes it.
        self._overhead = self._take_memory_to_open()
        size = jpeg.size_if_upright(self._data) if self.format == "JPEG" else None
        check_image_size(size or (self._image.height, self._image.width), max_pixels)
        if size is None and self.format != "TIFF":  # Pillow turns a TIFF upright by itself.
            if self.format == "PNG":
                self._image.info.update(png.orientation_metadata(self._data))
            self._orientation = orientation_of(self._image)
        self.size = size or self._turned((self._image.height, self._image.width))
        # Pillow turns a TIFF's size only for the tag, but its pixels for XMP too.
        has_no_tag = self.format == "TIFF" and Tag.Orientation not in vars(self._image)["tag_v2"]
        if has_no_tag and orientation_of(self._image) > 4:
            self.size = self.size[1], self.size[0]

    def decode(self, at_least: Size | None = None, spare: int = 0) -> Image.Image:
        """The pixels, as an upright RGB image."""
        stored = self._stored_size(at_least)
        is_large = stored[0] * stored[1] > _LARGEST_COPY
        self._take_memory(stored, spare, jpeg_copies=1 if is_large else 2)
        if is_large:
            pixels, flips = self._stored_pixels(stored), set(_FLIPS[self._orientation])
            if self._orientation > 4:  # A quarter turn is a transpose and a flip of the rows.
                pixels, flips = rgbx.rot90_in_place(pixels), flips ^ {0}
            image = rgbx.as_rgb(rgbx.flipped_in_place(pixels, flips))
        else:
            image = upright(self._stored_image(stored), self._orientation)
        if self._orientation == 1:  # A hook may want its EXIF or its colour profile.
            image.info.update({k: v for k, v in self._image.info.items() if k != "transparency"})
        return image

    def pixels(self, at_least: Size | None = None, spare: int = 0) -> Array:
        """What `decode` gives, as an RGBX array. For a photo this takes no copy."""
        stored = self._stored_size(at_least)
        self._take_memory(stored, spare, jpeg_copies=1)
        pixels = self._stored_pixels(stored)
        if self._orientation > 4:
            pixels = pixels.transpose(1, 0, 2)
        return np.flip(pixels, _FLIPS[self._orientation]) if self._orientation > 1 else pixels

    def _stored_size(self, at_least: Size | None) -> Size:
        """The size that the decoder will give, before any turn."""
        if self.format != "JPEG" or not at_least:
            return self._turned(self.size)
        self._at_least = self._turned(at_least)[::-1]
        self._image.draft(None, self._at_least)
        return self._image.height, self._image.width

    def _take_memory_to_open(self) -> int:
        """Return the bytes that stay taken whatever the image's size: text, or a copied file."""
        if self.format == "PNG":
            self._budget.take(text := png.memory_for_text(self._data), "the PNG file's text")
            return text
        if self.format == "GIF":  # Merely opening one may fill a frame of the size that it claims.
            self._budget.take(self._budget.limit)
        if self.format == "WEBP":  # Opening one allocates its canvases.
            check_image_size(canvas := _webp_size(self._data), self._max_pixels)
            self._budget.take(WEBP_BYTES_A_PIXEL * math.prod(canvas), self._described(canvas))
        return len(self._data) if self.format in ("WEBP", "AVIF") else 0

    def _take_memory(self, stored: Size, spare: int, jpeg_copies: int) -> None:
        if self.format == "JPEG":
            needed = jpeg.memory_to_decode(self._data, self.size, stored)
            # A second copy is freed before the caller's work begins.
            spare = max(spare, 4 * (jpeg_copies - 1) * math.prod(stored))
        else:
            with as_input_errors(self.format):
                needed = memory_to_decode(self._image)
        self._budget.take(needed + self._overhead + spare, self._described(self.size))

    def _described(self, size: Size) -> str:
        return f"the {self.format} image of {size[1]} x {size[0]}"

    def _stored_pixels(self, size: Size) -> Array:
        pixels = jpeg.pixels(self._data, "RGBX", size) if self.format == "JPEG" else None
        return rgbx.pixels_of(self._by_pillow()) if pixels is None else pixels

    def _stored_image(self, size: Size) -> Image.Image:
        pixels = jpeg.pixels(self._data, "RGB", size) if self.format == "JPEG" else None
        return self._by_pillow() if pixels is None else Image.fromarray(pixels)

    def _by_pillow(self) -> Image.Image:
        with as_input_errors(self.format, self._max_pixels):
            image = self._image
            if self.format == "JPEG":
                image, _ = open_pages(io.BytesIO(jpeg.checked(self._data)), self._max_pixels)
                image.draft(None, self._at_least)
                rgbx.decode_into_an_array(image)
            load_checked(image, self._bit_depth)
            return to_rgb(flattened(image, self._background), self._bit_depth)

    @cached_property
    def _image(self) -> Image.Image:
        with as_input_errors(self.format, self._max_pixels):
            image, pages = open_pages(io.BytesIO(self._data), self._max_pixels)
            if len(pages) > 1:
                raise InvalidInputError(
                    f"the {self.format} file has {len(pages):,} "
                    f"{'pages' if self.format == 'TIFF' else 'frames'}. Send each as an image of "
                    "its own, as `triton-model run` and `triton-model predict` do."
                )
            image.seek(pages[0])
        return image

    def _turned(self, size: Size) -> Size:
        return (size[1], size[0]) if self._orientation > 4 else size


def plugin_of(file: IO[bytes]) -> str | None:
    """The name of Pillow's plugin for a file, by its first bytes. None for other kinds."""
    start = file.read(64)
    file.seek(0)
    return _match(_FORMATS, start)


def open_pages(
    file: IO[bytes], max_pixels: int = MAX_IMAGE_PIXELS
) -> tuple[Image.Image, Sequence[int]]:
    """Pillow's image, not yet decoded, and where to `seek` for each of its pages or frames.

    Raises what Pillow does.
    """
    if not (name := plugin_of(file)):
        raise UnidentifiedImageError
    plugin = importlib.import_module(f"PIL.{name}ImagePlugin")
    if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limits must not undercut ours.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, max_pixels)
    if name == "Png":  # This one, of 1 MB, holds for a colour profile too.
        vars(plugin)["MAX_TEXT_CHUNK"] = max(plugin.MAX_TEXT_CHUNK, MAX_FILE_BYTES)
    if name == "Tiff":
        from triton_python_model.ops.tiff import TiffFile, page_positions

        pages = page_positions(file)
        file.seek(0)
        return TiffFile(file), pages
    image = Image.open(file, formats=[name.upper()])
    # What follows a phone's JPEG is a gain map, a depth map or a preview.
    return image, range(1 if name == "Jpeg" else getattr(image, "n_frames", 1))


@contextmanager
def as_input_errors(kind: str | None, max_pixels: int = MAX_IMAGE_PIXELS) -> Iterator[None]:
    """Turns a decoder's exception into an InvalidInputError. `kind` is the file's format."""
    try:
        yield
    except (InvalidInputError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InvalidInputError(
            f"the image has more than {max_pixels:,} pixels (max_image_pixels)"
        ) from error
    except Exception as error:  # Pillow's decoders raise many kinds.
        detail = "bad header" if isinstance(error, UnidentifiedImageError) else error
        raise InvalidInputError(f"the {kind} file is truncated or damaged ({detail})") from error


def _webp_size(data: bytes) -> Size:
    """The height and width in any of the three headers, or (1, 1) for a damaged one."""
    kind, bits = data[12:16], int.from_bytes(data[20:30], "little")
    if kind == b"VP8 ":
        return bits >> 64 & 0x3FFF or 1, bits >> 48 & 0x3FFF or 1
    start, length = {b"VP8L": (8, 14), b"VP8X": (32, 24)}.get(kind, (0, 0))
    height, width = divmod(bits >> start, 1 << length)
    return height % (1 << length) + 1, width + 1


def _identify(data: bytes, max_bytes: int) -> tuple[bytes, str]:
    """The file's bytes, out of any base64, and its format, going by its first bytes."""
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
    raise InvalidInputError(f"the file is {what}. Send a JPEG, PNG, WebP, AVIF, TIFF, BMP or GIF.")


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
