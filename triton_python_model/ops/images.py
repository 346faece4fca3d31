"""Decoding image files to what a person sees: upright, 8-bit RGB."""

import base64
import binascii
import importlib
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import IO, Literal

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from triton_python_model._tensors import Array, Size
from triton_python_model.core import rgbx
from triton_python_model.errors import InvalidInputError
from triton_python_model.geometry import MAX_IMAGE_PIXELS, check_image_size
from triton_python_model.ops import jpeg
from triton_python_model.ops.transparency import Background, flattened

__all__ = ["decode_image"]

MAX_FILE_BYTES = 64 * 2**20
# How many of 16 bits are in use. "auto" takes the fewest that fit, which is only for display.
BitDepth = int | Literal["auto"] | None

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

_BITS_PER_SAMPLE, _PHOTOMETRIC = 258, 262  # TIFF tags.
_WHITE_IS_ZERO = 0
_FEWER_BITS = 14  # Sensors put up to so many in a 16-bit file, and leave them unscaled.
_LARGEST_COPY = 50_000_000  # In pixels. Pillow decodes a larger JPEG in place, to save memory.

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
    data: bytes,
    *,
    max_bytes: int = MAX_FILE_BYTES,
    max_pixels: int = MAX_IMAGE_PIXELS,
    bit_depth: BitDepth = None,
) -> Image.Image:
    """Decode a JPEG, PNG, WebP, AVIF, TIFF, BMP or GIF: its bytes, their base64, or a `data:` URL.

    A file of several pages or frames is refused. `bit_depth` is as in `PreImageModel`.
    """
    return ImageFile(data, max_bytes, max_pixels, bit_depth=bit_depth).decode()


class ImageFile:
    """A file whose header has been read and checked."""

    def __init__(
        self,
        data: bytes,
        max_bytes: int,
        max_pixels: int,
        background: Background = None,
        bit_depth: BitDepth = None,
    ) -> None:
        self._data, self._plugin = _identify(data, max_bytes)
        self.format = self._plugin.upper()
        self._max_pixels, self._background, self._bit_depth = max_pixels, background, bit_depth
        self._orientation = 1
        size = jpeg.size_if_upright(self._data) if self.format == "JPEG" else None
        check_image_size(size or (self._image.height, self._image.width), max_pixels)
        # Pillow gives a TIFF's size upright by itself, and decodes a PNG to look for EXIF.
        if size is None and (self.format == "JPEG" or "exif" in self._image.info):
            self._orientation = _orientation(self._image)
        # The upright height and width, as far as the header tells.
        self.size = size or self._turned((self._image.height, self._image.width))

    def decode(self, at_least: Size | None = None) -> Image.Image:
        """The pixels. Given `at_least`, a JPEG may come at a half, a quarter or an eighth."""
        may_copy = self.size[0] * self.size[1] <= _LARGEST_COPY
        pixels = self._jpeg_pixels("RGB", at_least) if may_copy else None
        if pixels is None:
            return self._by_pillow(at_least)
        image = Image.fromarray(pixels)
        image.info.update(self._image.info)  # A hook may want its EXIF or its colour profile.
        return _upright(image, self._orientation)

    def pixels(self, at_least: Size | None = None) -> Array:
        """What `decode` gives, as an RGBX array. For a photo this takes no copy."""
        pixels = self._jpeg_pixels("RGBX", at_least)
        if pixels is None:
            return rgbx.copied(self._by_pillow(at_least))
        if self._orientation > 4:
            pixels = pixels.transpose(1, 0, 2)
        row_step, column_step = _UPRIGHT_STEPS[self._orientation]
        return pixels[::row_step, ::column_step]

    def _jpeg_pixels(self, mode: str, at_least: Size | None) -> Array | None:
        if self.format != "JPEG":
            return None
        if not at_least:
            return jpeg.pixels(self._data, mode)
        self._image.draft(None, self._turned(at_least)[::-1])
        return jpeg.pixels(self._data, mode, (self._image.height, self._image.width))

    def _by_pillow(self, at_least: Size | None) -> Image.Image:
        with as_input_errors(self.format, self._max_pixels):
            image = self._image
            if self.format == "JPEG":
                image, _ = open_pages(io.BytesIO(jpeg.checked(self._data)), self._max_pixels)
                image.draft(None, at_least and self._turned(at_least)[::-1])
            load_checked(image, self._bit_depth)
            return upright_rgb(image, self._background, self._bit_depth)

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


def upright_rgb(
    image: Image.Image, background: Background = None, bit_depth: BitDepth = None
) -> Image.Image:
    """Any PIL image as `decode_image` would have given it."""
    image.load()  # This turns a TIFF upright, and finds EXIF that follows a PNG's pixels.
    return _upright(to_rgb(flattened(image, background), bit_depth), _orientation(image))


def lossless_file(image: Image.Image) -> bytes:
    """A PIL image as an upright file, with what a model's `background` and `bit_depth` need."""
    image.load()
    tags, file = getattr(image, "tag_v2", {}), io.BytesIO()
    if image.mode.startswith("I;16") and tags.get(_BITS_PER_SAMPLE, (16,))[0] == 16:
        levels = _upright(Image.fromarray(np.asarray(image, np.uint16)), _orientation(image))
        levels.save(file, "TIFF", tiffinfo={_PHOTOMETRIC: tags.get(_PHOTOMETRIC, 1)})
    else:
        has_alpha = image.has_transparency_data and not _is_deep_grey(image)
        picture = _upright(
            image.convert("RGBA") if has_alpha else to_rgb(image), _orientation(image)
        )
        picture.save(file, "PNG", compress_level=1, icc_profile=None)
    return file.getvalue()


def load_checked(image: Image.Image, bit_depth: BitDepth) -> None:
    """Decode an image, and refuse 16-bit colour that uses fewer bits."""
    is_deep = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    image.load()
    if not is_deep or _is_deep_grey(image) or image.format == "BMP" or bit_depth in (16, "auto"):
        return
    # Of 16-bit colour, Pillow keeps only the top byte, which fewer bits would hardly reach.
    if bit_depth or max(np.ravel(image.getextrema()[:3])) < 2 ** (_FEWER_BITS - 8):
        raise InvalidInputError(
            "16-bit colour must use its full range, since bit_depth scales only grey images. "
            "Scale it first or, if it is meant to be this dark, set bit_depth to 16."
        )


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
        image.info.clear()  # Or the next reader of its EXIF would turn it again.
    return image


def to_rgb(image: Image.Image, bit_depth: BitDepth = None) -> Image.Image:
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


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _to_eight_bits(image: Image.Image, bit_depth: BitDepth) -> Image.Image:
    """A deep grey image as an 8-bit one. Pillow's own conversion would saturate at 255."""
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
        stored = tags.get(_BITS_PER_SAMPLE, (16,))[0]
        highest = 2 ** _bits_in_use(int(values.max()), stored, bit_depth) - 1
        levels = ((values.astype(np.uint32) * 255 + highest // 2) // highest).astype(np.uint8)
    # Pillow inverts only the files of up to 8 bits.
    return Image.fromarray(~levels if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else levels)


def _bits_in_use(brightest: int, stored: int, bit_depth: BitDepth) -> int:
    """PNG's sBIT and TIFF's MaxSampleValue are no help: neither says how levels are scaled."""
    needed = brightest.bit_length()
    if isinstance(bit_depth, int):
        if needed > bit_depth:
            raise InvalidInputError(
                f"the image has the level {brightest}, which {bit_depth} bits cannot hold "
                "(bit_depth)"
            )
        return min(bit_depth, stored)
    if stored < 16 or not 0 < needed <= _FEWER_BITS:
        return stored
    if bit_depth == "auto":
        return max(needed, 8)
    raise InvalidInputError(
        f"the image's highest level is {brightest} of 65535, so it may have fewer than 16 bits. "
        "Set the model's bit_depth to the camera's, such as 12, or to 16 if the image is just dark."
    )
