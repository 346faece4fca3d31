"""Decoding image files to what a person sees: upright, 8-bit RGB."""

import base64
import binascii
import importlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from triton_python_model._tensors import Array, Size
from triton_python_model.core import rgbx
from triton_python_model.errors import InvalidInputError
from triton_python_model.geometry import MAX_IMAGE_PIXELS, check_image_size
from triton_python_model.ops.transparency import Background, flattened

__all__ = ["decode_image"]

MAX_FILE_BYTES = 64 * 2**20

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

_JPEG_END = b"\xff\xd9"
_SCAN, _APP1 = 0xDA, 0xE1  # The JPEG markers of the pixels, and of EXIF or XMP.
_BITS_PER_SAMPLE, _PHOTOMETRIC = 258, 262  # TIFF tags.
_WHITE_IS_ZERO = 0

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The same as views of an array, once those from 5 on have been transposed.
_UPRIGHT_STEPS = dict(enumerate([(1, 1), (1, -1), (-1, -1), (-1, 1)] * 2, start=1))


def decode_image(
    data: bytes, *, max_bytes: int = MAX_FILE_BYTES, max_pixels: int = MAX_IMAGE_PIXELS
) -> Image.Image:
    """Decode a JPEG, PNG, WebP, TIFF, BMP or GIF: its bytes, their base64, or a `data:` URL."""
    return ImageFile(data, max_bytes, max_pixels).decode()


class ImageFile:
    """A file whose header has been read and checked."""

    def __init__(
        self,
        data: bytes,
        max_bytes: int,
        max_pixels: int,
        background: Background = None,
        bit_depth: int | None = None,
    ) -> None:
        self._data, self._plugin = _identify(data, max_bytes)
        self.format = self._plugin.upper()
        self._max_pixels, self._background, self._bit_depth = max_pixels, background, bit_depth
        self._orientation = 1
        size = _jpeg_size_if_upright(self._data) if self.format == "JPEG" else None
        check_image_size(size or (self._image.height, self._image.width), max_pixels)
        # Pillow gives a TIFF's size upright by itself, and decodes a PNG to look for EXIF.
        if size is None and (self.format == "JPEG" or "exif" in self._image.info):
            self._orientation = _orientation(self._image)
        # The upright height and width, as far as the header tells.
        self.size = size or self._turned((self._image.height, self._image.width))

    def decode(self, at_least: Size | None = None) -> Image.Image:
        """The pixels. Given `at_least`, a JPEG may come at a half, a quarter or an eighth."""
        try:
            with self._as_input_errors():
                if at_least:
                    self._image.draft(None, self._turned(at_least)[::-1])
                return upright_rgb(self._image, self._background, self._bit_depth)
        except InvalidInputError:
            if not self._lacks_only_end_marker():
                raise
        self._data += _JPEG_END
        del self._image
        return self.decode(at_least)

    def pixels(self, at_least: Size | None = None) -> Array:
        """What `decode` gives, as an RGBX array. For a photo this takes no copy."""
        is_whole_jpeg = self.format == "JPEG" and not at_least
        pixels = _jpeg_pixels(self._data) if is_whole_jpeg else None
        if pixels is None:
            return rgbx.copied(self.decode(at_least))
        if self._orientation > 4:
            pixels = pixels.transpose(1, 0, 2)
        row_step, column_step = _UPRIGHT_STEPS[self._orientation]
        return pixels[::row_step, ::column_step]

    @cached_property
    def _image(self) -> Image.Image:
        importlib.import_module(f"PIL.{self._plugin}ImagePlugin")
        if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit must not undercut ours.
            Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, self._max_pixels)
        with self._as_input_errors():
            image = Image.open(io.BytesIO(self._data), formats=[self.format])
        _refuse_deep_colour(image, self._bit_depth)
        return image

    def _lacks_only_end_marker(self) -> bool:
        if self.format != "JPEG" or self._data.endswith(_JPEG_END):
            return False
        return _jpeg_pixels(self._data + _JPEG_END) is not None

    def _turned(self, size: Size) -> Size:
        return (size[1], size[0]) if self._orientation > 4 else size

    @contextmanager
    def _as_input_errors(self) -> Iterator[None]:
        try:
            yield
        except (InvalidInputError, MemoryError):
            raise
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise InvalidInputError(
                f"the image has more than {self._max_pixels:,} pixels (max_image_pixels)"
            ) from error
        except Exception as error:  # Pillow's decoders raise many kinds.
            detail = "bad header" if isinstance(error, UnidentifiedImageError) else error
            raise InvalidInputError(
                f"the {self.format} file is truncated or damaged ({detail})"
            ) from error


def upright_rgb(
    image: Image.Image, background: Background = None, bit_depth: int | None = None
) -> Image.Image:
    """Any PIL image as `decode_image` would have given it."""
    image.load()  # This turns a TIFF upright, and finds EXIF that follows a PNG's pixels.
    return turned_as(image, to_rgb(flattened(image, background), bit_depth))


def turned_as(source: Image.Image, image: Image.Image) -> Image.Image:
    """`image`, turned upright by the EXIF of `source`."""
    orientation = _orientation(source)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
        image.info.clear()  # Or the next reader of its EXIF would turn it again.
    return image


def to_rgb(image: Image.Image, bit_depth: int | None = None) -> Image.Image:
    """8-bit RGB. Alpha is dropped, as training pipelines drop it."""
    if _is_deep_grey(image):
        image = _to_eight_bits(image, bit_depth)
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Pillow raises many kinds. Viewers show such a picture as it is stored.
        return 1
    return int(value) if value in _UPRIGHT else 1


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


def _jpeg_size_if_upright(data: bytes) -> Size | None:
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


def _jpeg_pixels(data: bytes) -> Array | None:
    """RGBX, not turned upright. simplejpeg gives Pillow's pixels, but straight into an array.

    None for CMYK, and at the slightest damage: those are left to Pillow.
    """
    try:
        if simplejpeg.decode_jpeg_header(data)[2] in ("CMYK", "YCCK"):
            return None
        pixels: Array = simplejpeg.decode_jpeg(data, "RGBX", fastdct=False, fastupsample=False)
    except (ValueError, KeyError):  # The KeyError is for a rare kind of subsampling.
        return None
    return pixels


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _to_eight_bits(image: Image.Image, bit_depth: int | None = None) -> Image.Image:
    """A deep grey image as an 8-bit one. Pillow's own conversion would saturate at 255.

    `bit_depth` says how many of 16 bits are in use.
    """
    tags, values = getattr(image, "tag_v2", {}), np.asarray(image)
    if image.mode == "I":
        raise InvalidInputError("32-bit and signed images have no fixed range: send 8 or 16 bits")
    if image.mode == "F":
        if not 0 <= values.min() <= values.max() <= 1:
            raise InvalidInputError(
                f"floats from {values.min():g} to {values.max():g} have no fixed range: "
                "send them from 0 to 1, or send 8 or 16 bits"
            )
        levels = np.rint(values * 255).astype(np.uint8)
    else:
        bits = bit_depth or tags.get(_BITS_PER_SAMPLE, (16,))[0]
        highest = 2**bits - 1
        if values.max() > highest:
            raise InvalidInputError(
                f"the image has the level {values.max()}, which {bits} bits cannot hold (bit_depth)"
            )
        levels = ((values.astype(np.uint32) * 255 + highest // 2) // highest).astype(np.uint8)
    # Pillow inverts only the files of up to 8 bits.
    return Image.fromarray(~levels if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else levels)


def _refuse_deep_colour(unloaded: Image.Image, bit_depth: int | None) -> None:
    """Of 16-bit colour, Pillow keeps only the top byte, which fewer bits would hardly reach."""
    tiles = getattr(unloaded, "tile", ())
    is_deep = any(";16" in str(tile.args) for tile in tiles) and unloaded.format != "BMP"
    if bit_depth not in (None, 16) and is_deep and not _is_deep_grey(unloaded):
        raise InvalidInputError(
            "bit_depth is only for grey images. Scale 16-bit colour to its full range first."
        )
