"""Finding the images and clips among a command's paths."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from triton_python_model._runs import CLIPS, DECODED, IMAGES, is_clip, suffix_of
from triton_python_model._runs.pictures import is_our_picture
from triton_python_model._text import printable
from triton_python_model.errors import InvalidInputError


def find_images(
    paths: Iterable[str], pictures: Iterable[Path | None] = (), *, videos: bool = False
) -> tuple[dict[str, str], list[str]]:
    """Return each image once, with its name within its folder, and the folders' other files.

    Folders are searched recursively, for clips too if `videos` is set. What an earlier run drew
    into one of the folders `pictures` is left out.
    """
    clips = CLIPS if videos else set()
    wanted, drawn = IMAGES | clips, DECODED | clips
    found: dict[str, tuple[str, str]] = {}
    others: list[str] = []
    for path in map(tidied, paths):
        if not os.path.isdir(path):
            found.setdefault(os.path.abspath(path), (path, os.path.basename(path)))
            continue
        images: list[str] = []
        for file in _files_under(path, [p.resolve() for p in pictures if p], drawn):
            (images if suffix_of(file) in wanted else others).append(file)
        if not images:
            hint = f"; {describe_others(others)}" if others else ""
            kinds = "images or videos" if videos else "images"
            raise InvalidInputError(f"there are no {kinds} in {path}{hint}")
        for file in images:
            found.setdefault(os.path.abspath(file), (file, os.path.relpath(file, path)))
    return dict(found.values()), [f for f in others if os.path.abspath(f) not in found]


def describe_others(files: Sequence[str]) -> str:
    counts = Counter(suffix_of(file) or "no suffix" for file in files)
    kinds = ", ".join(f"{printable(suffix)} ({count})" for suffix, count in counts.most_common())
    note = f"left out, as not named like images: {kinds}. To send such a file, give its path"
    return f"{note}. To search for videos too, add --videos" if any(map(is_clip, files)) else note


def tidied(path: str) -> str:
    """The path's short form. `normpath` alone is wrong where ".." follows a link to a folder."""
    if "://" in path and not os.path.exists(path):
        return path  # An address, which its error should name as it was typed.
    parts = Path(path).parts
    if os.pardir not in parts:
        return os.path.normpath(path)
    end = len(parts) - parts[::-1].index(os.pardir)
    head, tail = os.path.join(*parts[:end]), parts[end:]
    if not os.path.isdir(head):
        return path  # Opening it fails, and says why.
    if os.path.realpath(head) != os.path.realpath(os.path.normpath(head)):
        head = os.path.realpath(head)
    return os.path.normpath(os.path.join(head, *tail))


def _files_under(top: str, pictures: Sequence[Path], drawn: set[str]) -> Iterator[str]:
    visited = set()
    for folder, subfolders, names in os.walk(top, onerror=_raise, followlinks=True):
        if (real := Path(folder).resolve()) in visited:  # Links can lead in a circle.
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if name[0] != ".")
        has_pictures = any(map(real.is_relative_to, pictures))
        for name in sorted(names):
            file = os.path.normpath(os.path.join(folder, name))
            may_be_ours = has_pictures and suffix_of(name) in drawn
            if name[0] != "." and not (may_be_ours and is_our_picture(file)):
                yield file


def _raise(error: OSError) -> None:
    raise error
