"""Moving aside what only other versions use, once a polling Triton has loaded the new one."""

import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from triton_python_model._local.repository.config import parse_config
from triton_python_model._local.repository.folders import (
    CONFIG_FILE,
    model_paths,
    python_files,
    version_numbers,
)
from triton_python_model._repository.dockerfile import stop_copying
from triton_python_model._repository.pbtxt import edited
from triton_python_model._repository.saving import replace_file
from triton_python_model._repository.versions import (
    RETIRED,
    kept_configs,
    names_kept,
    names_used_by,
    shared_files,
)
from triton_python_model._text import read_text

_POLLS = re.compile(r"^\S*tritonserver .*--model-control-mode[= ]poll")
_USUAL_INTERVAL = 15
_LONGEST_LOAD = 120  # In seconds. Triton does not poll while it loads.


def retire(entry: Path) -> list[str]:
    """Move aside what the model's version in service does not use. Returns the lines to print.

    It is safe to interrupt this and run it again.
    """
    repository, unused = entry.parent, names_kept(entry) - names_used_by(entry / CONFIG_FILE)
    leaving = [path for path in model_paths(repository) if path.name in unused]
    staying = [path for path in model_paths(repository) if path not in (entry, *leaving)]
    mentioned = {name for path in staying for name in _names_in(path)}
    leaving = [path for path in leaving if path.name not in mentioned]
    files = list(shared_files(entry))
    if leaving or files:  # Triton unloads what is gone before it loads what is new.
        wait_until_polled(entry)

    for config, key, file in files:
        own = f"{config.parent.name}/{file.name}"
        shutil.copyfile(file, entry / own)
        wanted = parse_config(text := read_text(config))
        wanted["parameters"][key] = {"string_value": own}
        for output in wanted["output"]:
            output["label_filename"] = output["label_filename"] and own
        replace_file(config, edited(text, wanted).encode())
    for _, _, file in files:
        file.unlink(missing_ok=True)
    names = [path.name for path in leaving]
    stop_copying(repository, names)
    for path in leaving:
        (entry / RETIRED).mkdir(exist_ok=True)
        path.rename(entry / RETIRED / path.name)
    where = f"{entry.name}/{RETIRED}"
    return [f"Moved to {where}, where Triton does not load them: {', '.join(names)}."] * bool(names)


def _names_in(model: Path) -> Iterator[str]:
    """What this model may call or read: each string, or part of a path, in its configs and code."""
    for file in (*model.glob(CONFIG_FILE), *kept_configs(model), *python_files(model)):
        yield from re.findall(r"""["'/]([\w.-]+)(?=["'/])""", file.read_text("utf-8", "replace"))


def poll_interval(model: Path) -> int:
    """The poll interval, in seconds, of a local Triton that serves this model, or 0."""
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
    """Wait until a polling Triton, if there is one, has loaded the model as it now is.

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
    """Whether a process's repository may hold this model. It may run in a container."""
    start = process / ("root" if repository.startswith("/") else "cwd")
    try:
        return (start / repository.lstrip("/") / model.name).samefile(model)
    except OSError as error:
        return isinstance(error, PermissionError)
