"""Result files: a line of JSON for each image or frame, which an interruption cannot spoil."""

import codecs
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._runs import is_clip
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import Json

_LINE_START = b'{"source":'
Provenance = Mapping[str, object]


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
    path: Path, provenance: Callable[[], Provenance], *, resume: bool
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
            _record_or_compare(path, provenance(), has_lines=has_lines)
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


def _record_or_compare(results: Path, provenance: Provenance, *, has_lines: bool) -> None:
    """A hidden file says which model and parameters wrote the results, for `--resume`.

    What only one of two runs could know, such as a server's files, cannot differ.
    """
    file = results.with_name(f".{results.name}.origin")
    if not has_lines:
        file.write_text(json.dumps(provenance), encoding="utf-8")
    try:
        before = dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError) as error:
        raise InvalidInputError(f"{file} is damaged. To go on without it, delete it.") from error
    for key in provenance:
        if before.get(key, provenance[key]) != provenance[key]:
            raise InvalidInputError(
                f"{results} was written with another {key}: {before[key]}, not {provenance[key]}. "
                f"Choose another --output or, to mix the two, delete {file}."
            )


def files_digest(models: Iterable[LocalModel]) -> str:
    """Of their weights, code, configs and labels."""
    total = hashlib.sha256()
    for folder in sorted({model.folder for model in models}):
        for file in sorted(folder.rglob("*")):
            parts = file.relative_to(folder).parts
            if file.is_file() and not any(
                p.startswith((".", "__pycache__", "test_")) for p in parts
            ):
                with file.open("rb") as data:
                    while block := data.read(1 << 20):
                        total.update(block)
    return total.hexdigest()[:12]
