"""Predicting for many image files: finding them, and keeping a few in flight."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from triton_python_model.draw import draw
from triton_python_model.errors import InferenceError, InvalidInputError, TritonModelError
from triton_python_model.formats import parse_document
from triton_python_model.formats.base import Json

_DRAWABLE = {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp"}
# Also the kinds that the server refuses: a photo must not be skipped without a word.
_IMAGE_SUFFIXES = _DRAWABLE | {".gif", ".jfif", ".heic", ".heif", ".avif"}


@dataclass(frozen=True)
class Outcome:
    source: str
    document: Json | None = None
    error: Exception | None = None


def find_images(paths: Iterable[str], skip: Path | None = None) -> dict[str, str]:
    """Each file once, with its name within the folder that held it. Folders are searched down."""
    found: dict[str, str] = {}
    skipped = skip and skip.resolve()
    for path in map(os.path.normpath, paths):
        if not os.path.isdir(path):
            found.setdefault(path, os.path.basename(path))
            continue
        is_empty = True
        for folder, subfolders, names in os.walk(path, onerror=_raise):
            subfolders[:] = sorted(
                name
                for name in subfolders
                if name[0] != "." and Path(folder, name).resolve() != skipped
            )
            for name in sorted(names):
                if name[0] != "." and os.path.splitext(name)[1].lower() in _IMAGE_SUFFIXES:
                    file = os.path.normpath(os.path.join(folder, name))
                    found.setdefault(file, os.path.relpath(file, path))
                    is_empty = False
        if is_empty:
            raise InvalidInputError(f"there are no images in {path}")
    return found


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
        if os.path.realpath(path) in sources:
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
                os.makedirs(os.path.dirname(pictures[source]), exist_ok=True)
                draw(source, parse_document(document)[0]).save(pictures[source], quality=90)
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
