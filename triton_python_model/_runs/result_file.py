"""Result files: a line of JSON for each image or frame, which an interruption cannot spoil."""

import codecs
import hashlib
import json
import os
import sys
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import Json

_LINE_START = b'{"source":'
_ONE_TO_A_LINE = (
    "each result must be on a line of its own. Convert the file with jq -c '[.] | flatten[]'"
)
NOT_UTF8 = "the text is not UTF-8. Save the file as UTF-8."
Provenance = Mapping[str, object]


class LineError(ValueError):
    """Why a line is not a result. The reader adds the file's name and the line's number."""


class EarlierFrames(Mapping[int, Json]):
    """The lines of one clip by frame. They stay in the file, since masks make them large."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.offsets: dict[int, int] = {}

    def __getitem__(self, frame: int) -> Json:
        with self._path.open("rb") as file:
            file.seek(self.offsets[frame])
            return parse_line(file.readline().decode("utf-8-sig"))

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
        self.has_relative_paths = False
        self._images: set[str] = set()
        self._clips: dict[str, EarlierFrames] = {}

    def add(self, line: Json, path: Path, offset: int) -> None:
        source = os.path.abspath(line["source"])
        self.has_relative_paths |= not os.path.isabs(line["source"])
        if "task" in line:
            self.tasks.add(str(line["task"]))
        if "frame" in line:
            self._clips.setdefault(source, EarlierFrames(path)).offsets[line["frame"]] = offset
        else:
            self._images.add(source)

    def has_image(self, source: str) -> bool:
        return os.path.abspath(source) in self._images

    def frames_of(self, source: str) -> Mapping[int, Json]:
        return self._clips.get(os.path.abspath(source), {})

    def pages_of(self, source: str) -> Container[int]:
        return {0, *self.frames_of(source)} if self.has_image(source) else self.frames_of(source)


def parse_line(text: str) -> Json:
    """Parse a line, which another program may have rewritten. Raises LineError."""
    try:
        line = json.loads(text.lstrip("\ufeff"))  # Files that were joined have one in the middle.
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" or text.strip("\ufeff \r\n") in ("{", "[", "[{"):
            raise LineError(_ONE_TO_A_LINE) from None
        raise LineError("not a whole line of JSON") from None
    if not (isinstance(line, dict) and isinstance(line.get("source"), str)):
        raise LineError(_ONE_TO_A_LINE if isinstance(line, list) else 'it has no "source"')
    line["source"] = _as_spelt_here(line["source"])
    with suppress(KeyError, TypeError, ValueError, OverflowError):  # pandas writes 2.0, or null.
        line["frame"] = int(line.pop("frame"))
    return line


def _as_spelt_here(path: str) -> str:
    """Windows has other separators, macOS splits accents off, and a locale may lack them."""
    if path.isascii() and "\\" not in path:
        return path
    forms = [unicodedata.normalize(form, path.replace("\\", "/")) for form in ("NFC", "NFD")]
    local = [os.fsdecode(text.encode(errors="surrogateescape")) for text in (path, *forms)]
    return next(filter(os.path.exists, local), local[1])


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
            done = _recover(path)
            _record_or_compare(path, provenance(), done, has_lines)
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
        if not (encoding := json.detect_encoding(file.read(4))).startswith("utf-8"):
            raise InvalidInputError(
                f"{path} is {encoding.upper()}, as PowerShell's > writes, and lines are added only "
                "in UTF-8. Save it as UTF-8."
            )
        file.seek(0)
        for number, raw in enumerate(iter(file.readline, b""), 1):
            line, is_unfinished = raw.removeprefix(codecs.BOM_UTF8), not raw.endswith(b"\n")
            try:
                if line.strip():
                    done.add(parse_line(line.decode()), path, file.tell() - len(line))
            except ValueError as error:
                if not (is_unfinished and _is_cut_short(line)):
                    cause = error if isinstance(error, LineError) else NOT_UTF8
                    raise InvalidInputError(f"{path}, line {number}: {cause}") from None
                file.truncate(file.tell() - len(raw))
            else:
                if is_unfinished:
                    file.write(b"\n")
    return done


def _is_cut_short(line: bytes) -> bool:
    """Whether it starts as our lines do, and holds no whole result."""
    with suppress(ValueError):
        json.JSONDecoder().raw_decode(line.decode(errors="replace"))
        return False
    return b"\r" not in line and _LINE_START.startswith(line[: len(_LINE_START)])


def _record_or_compare(results: Path, provenance: Provenance, done: Done, has_lines: bool) -> None:
    """A hidden file says which model and parameters wrote the results, and in which folder.

    What only one of two runs could know, such as a server's files, cannot differ.
    """
    file = results.with_name(f".{results.name}.origin")
    if has_lines and not file.exists():
        return
    try:
        before = dict(json.loads(file.read_bytes())) if has_lines else {}
    except (ValueError, TypeError) as error:
        raise InvalidInputError(f"{file} is damaged. To go on without it, delete it.") from error
    for key in provenance:
        if before.get(key, provenance[key]) != provenance[key]:
            raise InvalidInputError(
                f"{results} was written with another {key}: {before[key]}, not {provenance[key]}. "
                f"Choose another --output or, to mix the two, delete {file}."
            )
    home, folder = results.parent.resolve(), os.getcwd()
    with suppress(ValueError):  # It is on another drive.
        folder = os.path.relpath(folder, home)  # So that the two can be moved together.
    if done.has_relative_paths and before.get("folder", folder) != folder:
        raise InvalidInputError(
            f"the paths in {results} start from {(home / before['folder']).resolve()}, and here "
            "they would name other files. Resume from that folder, or choose another --output. "
            f"If the images have moved here, delete {file}."
        )
    if (record := before | dict(provenance) | {"folder": folder}) != before:
        file.write_text(json.dumps(record), encoding="utf-8")


def files_digest(models: Iterable[LocalModel]) -> str:
    """A short hash of the models' weights, code, configs and labels."""
    total = hashlib.sha256()
    for folder in sorted({model.folder for model in models}):
        for file in sorted(folder.rglob("*")):
            parts = file.relative_to(folder).parts
            is_ignored = any(part.startswith((".", "__pycache__", "test_")) for part in parts)
            if file.is_file() and not is_ignored:
                with file.open("rb") as data:
                    while block := data.read(1 << 20):
                        total.update(block)
    return total.hexdigest()[:12]
