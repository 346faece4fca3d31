"""Giving a Triton that polls the repository time to see a change."""

import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

from triton_python_model._local.repository.folders import version_numbers

_POLLS = re.compile(r"^\S*tritonserver .*--model-control-mode[= ]poll")
_USUAL_INTERVAL = 15
_LONGEST_LOAD = 120  # In seconds. Triton does not poll while it loads.


def poll_interval(model: Path) -> int:
    """In seconds, of a Triton on this machine that polls this model. 0 if there is none."""
    intervals = [0]
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            words = (process / "cmdline").read_text(errors="replace").replace("\0", " ")
            folders = re.findall(r"--model-(?:repository|store)[= ](\S+)", words)
            if _POLLS.search(words) and any(_may_hold(process, f, model) for f in folders):
                given = re.search(r"--repository-poll-secs[= ](\d+)", words)
                intervals.append(int(given[1]) if given else _USUAL_INTERVAL)
    return max(intervals)


def wait_until_polled(model: Path) -> None:
    """Until such a Triton has loaded the model as it now is.

    Each poll lists every version's folder, which that folder's time of access shows. The first
    may have begun before the change, and the third begins once the second has loaded it.
    """
    if not (interval := poll_interval(model)):
        return
    print(f"Waiting for Triton, which polls every {interval} s.", file=sys.stderr)
    folder = model / str(version_numbers(model)[0])
    deadline = time.monotonic() + 3 * interval + _LONGEST_LOAD
    for _ in range(3):
        os.utime(folder, ns=(0, folder.stat().st_mtime_ns))
        while not folder.stat().st_atime and time.monotonic() < deadline:
            time.sleep(0.1)
        time.sleep(0.5)  # A poll may list it more than once.


def _may_hold(process: Path, repository: str, model: Path) -> bool:
    """The process may see other folders than we do, as in a container."""
    start = process / ("root" if repository.startswith("/") else "cwd")
    try:
        return (start / repository.lstrip("/") / model.name).samefile(model)
    except OSError as error:
        return isinstance(error, PermissionError)
