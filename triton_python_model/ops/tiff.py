"""TIFF files: which of their images are pages, and the layouts that Pillow misreads."""

import os
import struct
from collections.abc import Iterator
from typing import IO

from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag

from triton_python_model.errors import InvalidInputError

_REDUCED_OR_MASK = 0b101  # Flags of NewSubfileType.
_REDUCED = 2  # A value of the older SubfileType.
_IN_PLANES, _UNCOMPRESSED, _PACKBITS = 2, 1, 32773
_INTEGERS = {3: "H", 4: "I"}  # By a tag's type.
_NUMBERS = {2: "signed integers", 3: "floats"}  # By SampleFormat.


class TiffFile(TiffImagePlugin.TiffImageFile):
    def _setup(self) -> None:
        """Pillow calls this with each page's tags."""
        tags = self.tag_v2
        bands, compression = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.Compression, 1)
        if bands > 2 and tags.get(Tag.PhotometricInterpretation, 0) in (0, 1):
            raise InvalidInputError(
                f"the TIFF file has {bands} bands that are marked as grey, so their colours are "
                "unknown. Save it as RGB, or as one band."
            )
        # Pillow's own reader fails on planes of 16 bits or of infrared. It leaves compressed
        # files to libtiff, which goes by the file's own tag.
        if tags.get(Tag.PlanarConfiguration) == _IN_PLANES and compression == _UNCOMPRESSED:
            tags[Tag.Compression] = _PACKBITS
        try:
            super()._setup()
        except (SyntaxError, KeyError) as error:
            numbers = _NUMBERS.get(tags.get(Tag.SampleFormat, (1,))[0], "integers")
            bits = tags.get(Tag.BitsPerSample, (1,))[0]
            raise InvalidInputError(
                f"the TIFF file's pixels cannot be read: {bits}-bit {numbers}, {bands} to a pixel, "
                f"with compression {compression}. "
                "Save it as grey or RGB of 8 or 16 bits, with LZW or Deflate."
            ) from error


def page_positions(file: IO[bytes]) -> list[int]:
    """Which of the file's images are pages, and not thumbnails, masks or levels of a pyramid."""
    pages, has_sub_images = [], False
    for position, tags in enumerate(_directories(file)):
        has_sub_images |= Tag.SubIFDs in tags
        is_flagged = tags.get(Tag.NewSubfileType, 0) & _REDUCED_OR_MASK
        if not is_flagged and tags.get(Tag.SubfileType) != _REDUCED:
            pages.append(position)
    if has_sub_images and not pages:
        raise InvalidInputError(
            "the file is a camera's raw file, or another TIFF of which only the preview can be "
            "read. Export it as a JPEG, or as a plain TIFF."
        )
    return pages or [0]


def _directories(file: IO[bytes]) -> Iterator[dict[int, int]]:
    """Yield each image's tags. A value is meaningful only for a tag that holds one integer.

    Pillow cannot count past a mask. A directory that is cut off comes last, with no tags.
    """
    unread = file.seek(0, os.SEEK_END)  # No more is read, even if the directories overlap.
    file.seek(0)
    start = file.read(4)
    order, is_big = "<" if start[:2] == b"II" else ">", b"+" in start
    count, entry, pointer = (
        struct.Struct(order + fields)
        for fields in (("Q", "HHQ8s", "Q") if is_big else ("H", "HHI4s", "I"))
    )
    file.seek(pointer.size)
    seen = {0}
    try:
        while (offset := pointer.unpack(file.read(pointer.size))[0]) not in seen:
            seen.add(offset)
            file.seek(offset)
            size = count.unpack(file.read(count.size))[0] * entry.size
            if not 0 < size <= unread:
                raise ValueError
            unread -= size
            yield {
                tag: struct.unpack_from(order + _INTEGERS.get(kind, "B"), value)[0]
                for tag, kind, _, value in entry.iter_unpack(file.read(size))
            }
    except (struct.error, ValueError, OverflowError, OSError):
        yield {}
