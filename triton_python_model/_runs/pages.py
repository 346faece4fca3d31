"""Splitting a TIFF into its pages, and an animation into its frames. A model takes only one."""

import os
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from PIL import Image

from triton_python_model.errors import InvalidInputError
from triton_python_model.geometry import MAX_IMAGE_PIXELS, check_image_size
from triton_python_model.ops import images, rgb


class Page(NamedTuple):
    """`frame` is None for a file of one image, and then `file` is its path."""

    source: str
    frame: int | None
    file: str | bytes | InvalidInputError

    def read(self) -> str | bytes:
        if isinstance(self.file, InvalidInputError):
            raise self.file
        return self.file


def has_pages(source: str) -> bool:
    with _open_if_several(source) as opened:
        return opened is not None


def read_pages(source: str, skip: Container[int] = ()) -> Iterator[Page]:
    """Yield each page as a file of its own, except those in `skip`. A single image is page 0."""
    with _open_if_several(source) as opened:
        if not opened:
            if 0 not in skip:
                yield Page(source, None, source)
            return
        image, positions = opened
        for frame, position in enumerate(positions):
            if frame in skip:
                continue
            try:
                with images.as_input_errors(image.format):
                    image.seek(position)
                    check_image_size((image.height, image.width), MAX_IMAGE_PIXELS)
                    rgb.load_checked(image, None)
                    file = rgb.lossless_file(image)
            except InvalidInputError as error:
                yield Page(source, frame, error)
                if image.format != "TIFF":  # An animation's frames build on those before them.
                    return
            else:
                yield Page(source, frame, file)


@contextmanager
def _open_if_several(source: str) -> Iterator[tuple[Image.Image, Sequence[int]] | None]:
    """Yield None for a single image, or a file that does not open. Those are sent whole."""
    opened = None
    with ExitStack() as stack:
        with suppress(InvalidInputError), images.as_input_errors(None):
            if os.path.isfile(source):  # A pipe can be read only once.
                file = stack.enter_context(open(source, "rb"))
                if images.plugin_of(file) not in (None, "Jpeg"):
                    opened = images.open_pages(file)
        yield opened if opened and len(opened[1]) > 1 else None
