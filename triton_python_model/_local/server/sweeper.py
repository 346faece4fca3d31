"""Removing all that a server leaves, even if the program that started it is killed.

For that case this file also runs as a process of its own, so it uses the standard library alone.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def kill_group(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def remove_files(scratch: Path) -> None:
    """The server's shared memory regions are named after its scratch folder."""
    for region in Path("/dev/shm").glob(f"{scratch.name}*"):
        region.unlink(missing_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def swept_if_killed(group: int, scratch: Path) -> Iterator[None]:
    """The sweeper waits on a pipe, which the system closes when this process dies."""
    with subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, str(group), scratch],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,  # What kills this process's whole group must spare it.
    ) as sweeper:
        try:
            yield
        finally:
            sweeper.kill()


if __name__ == "__main__":
    sys.stdin.read()
    kill_group(int(sys.argv[1]))
    remove_files(Path(sys.argv[2]))
