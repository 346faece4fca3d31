"""Decoding image files to what a person sees: upright, 8-bit RGB."""

import importlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from PIL import ExifTags, Image, UnidentifiedImageError

from triton_python_model._tensors import Array, Size
from triton_python_model.core import rgbx
from triton_python_model.errors import InvalidInputError
from triton_python_model.geometry import MAX_IMAGE_PIXELS, check_image_size
from triton_python_model.ops import depth, jpeg
from triton_python_model.ops.file_kinds import identify
from triton_python_model.ops.transparency import Background, flattened

__all__ = ["decode_image"]

MAX_FILE_BYTES = 64 * 2**20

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
        self._data, self._plugin = identify(data, max_bytes)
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
        try:
            with self._blaming_the_file():
                if at_least:
                    self._image.draft(None, self._turned(at_least)[::-1])
                return upright_rgb(self._image, self._background, self._bit_depth)
        except InvalidInputError:
            if not self._lacks_only_its_end():
                raise
        self._data += jpeg.END_MARKER
        del self._image
        return self.decode(at_least)

    def pixels(self, at_least: Size | None = None) -> Array:
        """What `decode` gives, as an RGBX array. For a photo this takes no copy."""
        is_whole_jpeg = self.format == "JPEG" and not at_least
        pixels = jpeg.stored_pixels(self._data) if is_whole_jpeg else None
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
        with self._blaming_the_file():
            image = Image.open(io.BytesIO(self._data), formats=[self.format])
        depth.refuse_deep_colour(image, self._bit_depth)
        return image

    def _lacks_only_its_end(self) -> bool:
        if self.format != "JPEG" or self._data.endswith(jpeg.END_MARKER):
            return False
        return jpeg.stored_pixels(self._data + jpeg.END_MARKER) is not None

    def _turned(self, size: Size) -> Size:
        return (size[1], size[0]) if self._orientation > 4 else size

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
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
    if depth.is_deep_grey(image):
        image = depth.to_eight_bits(image, bit_depth)
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Pillow raises many kinds. Viewers show such a picture as it is stored.
        return 1
    return int(value) if value in _UPRIGHT else 1
