"""The pictures and videos that `--draw` saves. A tag in each tells them from the originals."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from triton_python_model._runs import is_clip
from triton_python_model.draw import draw
from triton_python_model.draw.maps import on_chequerboard
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import Detections, parse_document
from triton_python_model.formats.base import Json
from triton_python_model.ops.images import as_input_errors, open_pages

SIGNATURE = "triton-model --draw"
# Any other kind of image is drawn as a PNG, and any other kind of clip as an MP4.
_KEPT_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".mp4", ".m4v", ".mov", ".mkv", ".webm"}


def is_our_picture(file: str) -> bool:
    if is_clip(file):
        from triton_python_model.video.writing import read_comment

        return read_comment(file) == SIGNATURE
    try:
        with open(file, "rb") as opened, as_input_errors(None):
            return bool(open_pages(opened)[0].getexif().get(ExifTags.Base.Software) == SIGNATURE)
    except (OSError, InvalidInputError):
        return False


def save_picture(picture: Image.Image, file: str) -> None:
    """Save a picture with the tag by which a later run tells it from an original."""
    if picture.mode == "RGBA" and not file.lower().endswith((".png", ".webp")):
        file += ".png"  # A cut-out, which a JPEG cannot hold.
        _refuse_to_replace(file)
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = SIGNATURE
    with atomic_write(file) as unfinished:
        picture.save(unfinished, quality=90, exif=exif)


@contextmanager
def atomic_write(file: str) -> Iterator[str]:
    """Yield the path of a hidden file, which replaces `file` if the block succeeds."""
    folder, name = os.path.split(file)
    os.makedirs(folder, exist_ok=True)
    unfinished = os.path.join(folder, f".{name}")
    try:
        yield unfinished
        os.replace(unfinished, file)
    finally:
        with suppress(FileNotFoundError):
            os.remove(unfinished)


def picture_paths(images: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Where each image's picture goes: never on an image, and never two on one file."""
    sources = {os.path.realpath(source) for source in images}
    paths: dict[str, str] = {}
    taken: set[str] = set()
    last_copy: dict[str, int] = {}  # Each name's search for a free number goes on from here.
    for source, name in images.items():
        stem, suffix = os.path.splitext(name)
        if suffix.lower() not in _KEPT_SUFFIXES:
            stem, suffix = name, ".mp4" if is_clip(name) else ".png"
        path = os.path.join(folder, stem + suffix)
        wanted = path.casefold()
        while path.casefold() in taken:
            last_copy[wanted] = last_copy.get(wanted, 1) + 1
            path = os.path.join(folder, f"{stem}-{last_copy[wanted]}{suffix}")
        _refuse_to_replace(path, is_a_source=os.path.realpath(path) in sources)
        taken.add(path.casefold())
        paths[source] = path
    return paths


def page_picture_path(path: str, frame: int | None) -> str:
    """The pictures of a file's pages go in a folder, which is named after the file's `path`."""
    if frame is not None:
        stem, suffix = os.path.splitext(path)
        _refuse_to_replace(path := os.path.join(f"{stem}.frames", f"{frame}{suffix}"))
    return path


def _refuse_to_replace(path: str, *, is_a_source: bool = False) -> None:
    if is_a_source or (os.path.exists(path) and not is_our_picture(path)):
        kind = "video" if is_clip(path) else "picture"
        raise InvalidInputError(f"a {kind} would replace {path}. Draw into another folder.")


def opaque_picture(image: Any, document: Json | None) -> Image.Image:
    """Draw an answer, or none, as an RGB picture whose size does not depend on the answer."""
    if document:
        picture = draw(image, parse_document(document)[0])
        if picture.mode == "RGB":
            return picture
        image = on_chequerboard(picture)
    return draw(image, Detections.empty())
