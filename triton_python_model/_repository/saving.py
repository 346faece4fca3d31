"""Changing a repository so that a reader, a kill or a full disk finds it either old or new."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from triton_python_model._local.repository.folders import model_paths
from triton_python_model.errors import ConfigError


def replace_file(file: Path, data: bytes) -> None:
    file = file.resolve()
    unfinished = file.with_name(f".{file.name}")
    try:
        with unfinished.open("wb") as opened:
            opened.write(data)
            opened.flush()
            os.fsync(opened.fileno())
        if file.exists():
            shutil.copymode(file, unfinished)
        unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)


_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """SIGTERM and SIGHUP leave the block as Ctrl-C does, and only then end the process."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # A second one must not interrupt the clean-up.
            raise KeyboardInterrupt

    may_handle = threading.current_thread() is threading.main_thread()
    handled = [n for n in _ENDING if may_handle and signal.getsignal(n) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def update_lock(repository: Path) -> Iterator[None]:
    """Lock the repository against other updates. The lock ends with the process, if not before."""
    if sys.platform == "win32":
        raise ConfigError("update does not run on Windows. Run it in WSL or in the container.")
    import fcntl

    model_paths(repository)
    descriptor = os.open(repository, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    except BlockingIOError:
        raise ConfigError(f"another update of {repository} is running") from None
    finally:
        os.close(descriptor)


def write_files(folder: Path, files: Mapping[str, str | bytes]) -> None:
    for name, content in files.items():
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            file.write_text(content, encoding="utf-8")
        else:
            file.write_bytes(content)
