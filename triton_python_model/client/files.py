"""Predicting for many image files: finding them, and keeping a few in flight."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image

from triton_python_model.draw import draw
from triton_python_model.errors import InferenceError, InvalidInputError, TritonModelError
from triton_python_model.formats import parse_document
from triton_python_model.formats.base import Json

_SIGNATURE = "triton-model --draw"
_DRAWABLE = {".jpg", ".jpeg", ".png", ".webp"}
# Also the kinds that the server refuses: a photo must not be skipped without a word.
_IMAGE_SUFFIXES = _DRAWABLE | {".tif", ".tiff", ".bmp", ".gif", ".jfif", ".heic", ".heif", ".avif"}


@dataclass(frozen=True)
class Outcome:
    source: str
    document: Json | None = None
    error: Exception | None = None


def find_images(paths: Iterable[str], pictures: Path | None = None) -> dict[str, str]:
    """Each file once, with its name within the folder that held it. Folders are searched down.

    Pictures that an earlier run drew into `pictures` are left out.
    """
    found: dict[str, str] = {}
    for path in map(os.path.normpath, paths):
        if not os.path.isdir(path):
            found.setdefault(path, os.path.basename(path))
            continue
        files = list(_image_files(path, pictures and pictures.resolve()))
        if not files:
            raise InvalidInputError(f"there are no images in {path}")
        for file in files:
            found.setdefault(file, os.path.relpath(file, path))
    return found


def _image_files(top: str, pictures: Path | None) -> Iterator[str]:
    visited = set()
    for folder, subfolders, names in os.walk(top, onerror=_raise, followlinks=True):
        if (real := Path(folder).resolve()) in visited:  # Links can lead in a circle.
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if name[0] != ".")
        has_pictures = pictures is not None and real.is_relative_to(pictures)
        for name in sorted(names):
            file = os.path.normpath(os.path.join(folder, name))
            is_image = name[0] != "." and os.path.splitext(name)[1].lower() in _IMAGE_SUFFIXES
            if is_image and not (has_pictures and _is_our_picture(file)):
                yield file


def _is_our_picture(file: str) -> bool:
    try:
        with Image.open(file) as picture:
            return bool(picture.getexif().get(ExifTags.Base.Software) == _SIGNATURE)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False


def _save_picture(picture: Image.Image, file: str) -> None:
    """Signed, so that a later run can tell it from an original. It appears whole or not at all."""
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _SIGNATURE
    folder, name = os.path.split(file)
    os.makedirs(folder, exist_ok=True)
    picture.save(unfinished := os.path.join(folder, f".{name}"), quality=90, exif=exif)
    os.replace(unfinished, file)


def _raise(error: OSError) -> None:
    raise error


def picture_paths(images: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Where each image's picture goes: never on an image, and never two on one file."""
    sources = {os.path.realpath(source) for source in images}
    paths: dict[str, str] = {}
    taken: set[str] = set()
    for source, name in images.items():
        stem, suffix = os.path.splitext(name)
        if suffix.lower() not in _DRAWABLE:
            stem, suffix = name, ".png"
        path, copy = os.path.join(folder, stem + suffix), 1
        while path.casefold() in taken:
            copy += 1
            path = os.path.join(folder, f"{stem}-{copy}{suffix}")
        if os.path.realpath(path) in sources or (
            os.path.exists(path) and not _is_our_picture(path)
        ):
            raise InvalidInputError(f"a picture would replace {path}. Draw into another folder.")
        taken.add(path.casefold())
        paths[source] = path
    return paths


def predict_files(
    predict: Callable[[str], Json],
    sources: Iterable[str],
    *,
    in_flight: int = 1,
    pictures: Mapping[str, str] | None = None,
) -> Iterator[Outcome]:
    """An outcome for each file, in their order. Only an unavailable server ends it early."""

    def one(source: str) -> Outcome:
        try:
            document = predict(source)
            if pictures:
                _save_picture(draw(source, parse_document(document)[0]), pictures[source])
        except (TritonModelError, OSError, ValueError) as error:
            if isinstance(error, InferenceError) and error.code == "UNAVAILABLE":
                raise
            return Outcome(source, error=error)
        return Outcome(source, document)

    if in_flight == 1:
        yield from map(one, sources)
        return
    pool = ThreadPoolExecutor(in_flight)
    pending: deque[Future[Outcome]] = deque()
    try:
        for source in sources:
            pending.append(pool.submit(one, source))
            if len(pending) >= 2 * in_flight:  # Bounded, so that memory stays flat.
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
