"""Result files: a line of JSON for each image or frame, which an interruption cannot spoil."""

import codecs
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from triton_python_model._tools.images import is_clip
from triton_python_model._tools.images.origin import Origin, record_or_compare
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import Json

_LINE_START = b'{"source":'


class EarlierFrames(Mapping[int, Json]):
    """The lines of one clip by frame. They stay in the file, since masks make them large."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.offsets: dict[int, int] = {}

    def __getitem__(self, frame: int) -> Json:
        with self._path.open("rb") as file:
            file.seek(self.offsets[frame])
            line: Json = json.loads(file.readline())
        return line

    def __contains__(self, frame: object) -> bool:
        return frame in self.offsets

    def __iter__(self) -> Iterator[int]:
        return iter(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets)


class Done:
    """What a result file already has, under any spelling of a source's path."""

    def __init__(self) -> None:
        self.tasks: set[str] = set()
        self._images: set[str] = set()
        self._clips: dict[str, EarlierFrames] = {}

    def add(self, line: Json, path: Path, offset: int) -> None:
        source = os.path.abspath(line["source"])
        if "task" in line:
            self.tasks.add(str(line["task"]))
        if is_clip(source) and "frame" in line:
            self._clips.setdefault(source, EarlierFrames(path)).offsets[int(line["frame"])] = offset
        else:
            self._images.add(source)

    def has_image(self, source: str) -> bool:
        return os.path.abspath(source) in self._images

    def frames_of(self, source: str) -> Mapping[int, Json]:
        return self._clips.get(os.path.abspath(source), {})


def write_line(file: BinaryIO, line: Json) -> None:
    text = json.dumps(line, ensure_ascii=False, separators=(",", ":"))
    # A file name that is not UTF-8 holds surrogates. Escaped, they are valid JSON.
    file.write(text.encode(errors="backslashreplace") + b"\n")
    file.flush()


def open_results(
    path: Path, origin: Callable[[], Origin], *, resume: bool
) -> tuple[BinaryIO, Done]:
    """The file to add lines to, and what it already has."""
    done = Done()
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as on_failure:
        file = on_failure.enter_context(path.open("ab"))
        if path.is_file():  # And not a pipe or a device.
            _lock(file, path)
            has_lines = bool(path.stat().st_size)
            if has_lines and not resume:
                raise InvalidInputError(
                    f"{path} has results. If they are this model's, add --resume to go on. "
                    "Otherwise choose another --output, or delete it."
                )
            record_or_compare(path, origin(), has_lines=has_lines)
            done = _recover(path)
        on_failure.pop_all()
    return file, done


def _lock(file: BinaryIO, path: Path) -> None:
    """Keep other runs out until the file is closed, or this process ends in any way."""
    if sys.platform == "win32":
        return
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InvalidInputError(
            f"another run is writing to {path}. Wait for it, or choose another --output."
        ) from None
    except OSError:
        pass  # Some network file systems have no locks, and a single run needs none.


def _recover(path: Path) -> Done:
    """Read what is done, and remove a last line that an interruption cut short."""
    done = Done()
    with path.open("r+b") as file:
        for number, raw in enumerate(iter(file.readline, b""), 1):
            line, is_unfinished = raw.removeprefix(codecs.BOM_UTF8), not raw.endswith(b"\n")
            try:
                if line.strip():
                    done.add(json.loads(line.decode()), path, file.tell() - len(line))
            except (ValueError, KeyError, TypeError):
                is_one_line = is_unfinished and b"\r" not in line
                if not (is_one_line and _LINE_START.startswith(line[: len(_LINE_START)])):
                    raise InvalidInputError(
                        f"{path}, line {number}: not a result line in UTF-8, so nothing was added"
                    ) from None
                file.truncate(file.tell() - len(raw))
            else:
                if is_unfinished:
                    file.write(b"\n")
    return done
