"""`--from-command`: running the user's own program on a photo, and reading what it recorded."""

import filecmp
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from triton_python_model._repository.examples import recorder
from triton_python_model._repository.examples.fitting import as_planes
from triton_python_model._repository.guesses import Command
from triton_python_model._repository.network import Signature
from triton_python_model._repository.onnx_file import have_same_weights
from triton_python_model._repository.photos import made_photo
from triton_python_model._runs.terminal import report
from triton_python_model._tensors import Array
from triton_python_model.errors import ConfigError
from triton_python_model.preprocess.extra_outputs import EXTRA_OUTPUTS, PIXEL_MASK

PHOTO = "{photo}"
MOST_SECONDS = 120
_OUTPUT_SHOWN = 2000  # In bytes, from its end.


class ProgramError(ConfigError):
    """The program has given nothing for one photo."""


class Run(NamedTuple):
    """One call of a network."""

    graph: str  # A copy of what was loaded.
    path: str | None  # None if the graph was loaded from memory.
    inputs: Mapping[str, str]  # Their .npy files.

    @property
    def file(self) -> Path:
        """The user's own file, if it is unchanged, since other files may lie beside it."""
        is_there = self.path and os.path.isfile(self.path) and filecmp.cmp(self.path, self.graph)
        return Path(self.path if self.path and is_there else self.graph)

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: np.load(file) for name, file in self.inputs.items()}

    def __str__(self) -> str:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in self.arrays.items())
        return f"{self.path or 'a graph from memory'}, with {shapes}"


class Program:
    def __init__(self, command: str, scratch: Path) -> None:
        try:
            self._words = shlex.split(command)
        except ValueError as error:
            raise ConfigError(f"cannot split --from-command into words: {error}") from error
        if not any(PHOTO in word for word in self._words):
            raise ConfigError(
                f"--from-command needs {PHOTO} where the photo's file goes, as in "
                f"'python detect.py {PHOTO}'"
            )
        self._scratch, self._hook = scratch, scratch / "hook"
        self._hook.mkdir()
        shutil.copyfile(recorder.__file__, self._hook / "sitecustomize.py")
        self._runs: dict[Path, list[Run]] = {}
        self._loaded: dict[str, Run] = {}
        self._output = ""
        self.network: Path | None = None  # The graph whose inputs count.

    def choose(self, photo: Path, named: Path | None, command: Command) -> tuple[Path, bool]:
        """Decide which network is meant. Returns its file, and whether it is the `named` one."""
        runs = self._runs_for(photo)
        meant = _runs_of(named, runs) if named else []
        networks = {run.graph: run for run in reversed(meant or runs)}
        if len(networks) > 1:
            lines = [f"the program runs {len(networks)} networks. Name one at a time:"]
            for run in reversed(networks.values()):
                lines += [f"  {run}", command.without("--onnx").plus("--onnx", run.path or "FILE")]
            raise ConfigError("\n".join([*lines, f"The program exited normally.{self._output}"]))
        (run,) = networks.values()
        self.network = run.file
        return run.file, bool(meant)

    def other_networks(self) -> list[str]:
        """The other networks that it loaded. It may run them only if the first finds something."""
        loaded = list(self._loaded.values())
        own = _runs_of(self.network, loaded) if self.network else []
        return [run.path or "a graph from memory" for run in loaded if run not in own]

    def fed(self, photo: Path, signature: Signature) -> tuple[Array, Array | None]:
        """The network's (channels, height, width) for a photo, and any mask beside them."""
        found = self._pictures(photo, signature)
        if len(found) > 1:
            found = {key: pair for key, pair in found.items() if not _is_noise(pair[0])}
        if len(found) > 1:  # An input that also appears for another photo is only a warm-up.
            other = self._pictures(made_photo(self._scratch, (300, 400), 1), signature)
            found = {key: found[key] for key in found if key not in other}
        if not found:
            raise ProgramError(f"the network was fed no picture of {photo.name}.{self._output}")
        if len(found) > 1:
            sizes = ", ".join(f"{p.shape[2]} x {p.shape[1]}" for p, _ in list(found.values())[:6])
            raise ConfigError(
                f"for {photo.name}, the program feeds the network {len(found)} pictures: {sizes}. "
                "Give a command that feeds it one, without tiles, crops or mirrors. Tiles and "
                "crops are then added with new --tiled and --cascade."
            )
        return next(iter(found.values()))

    def _pictures(self, photo: Path, signature: Signature) -> dict[int, tuple[Array, Array | None]]:
        """The distinct images fed to the network. Blank ones only fill a batch or warm it up."""
        assert self.network
        found = {}
        for run in _runs_of(self.network, self._runs_for(photo)):
            arrays = run.arrays
            mask = arrays.pop(PIXEL_MASK, None)
            batch = arrays.pop(max(arrays, key=lambda name: arrays[name].size))
            if others := sorted(arrays.keys() - EXTRA_OUTPUTS.keys()):
                raise ConfigError(
                    f"the program also feeds the network {others[0]!r}, which is not supported. "
                    "Put its value in the graph, or write the repository by hand (docs/hooks.md)."
                )
            for row in batch if batch.ndim == 4 else [batch]:
                planes = as_planes(row, "the program's input", signature)
                if np.isfinite(planes).all() and np.ptp(planes, (1, 2)).any():
                    found[hash(planes.tobytes())] = planes, mask
        return found

    def _runs_for(self, photo: Path) -> list[Run]:
        if photo in self._runs:
            return self._runs[photo]
        report(f"Running the program on {photo.name}.")
        # It gets a copy in a folder of its own, since it may write over it or beside it.
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            copy = str(shutil.copy(photo, folder))
            (log := self._scratch / recorder.RUNS_FILE).write_text("")
            status, output = self._run([word.replace(PHOTO, copy) for word in self._words])
        self._output = output
        if status is None:
            raise ConfigError(
                f"the program was stopped after {MOST_SECONDS} seconds. It must end by itself, "
                f"with no window or key to wait for.{output}"
            )
        if status:
            raise ProgramError(f"the program ended with status {status} for {photo.name}.{output}")
        events = [Run(**json.loads(line)) for line in log.read_text().splitlines()]
        self._loaded |= {event.graph: event for event in events}
        if not (runs := [event for event in events if event.inputs]):
            raise ProgramError(
                f"for {photo.name}, the program never ran an InferenceSession of ONNX Runtime, as "
                "far as can be seen. Recording needs a local Python that reads PYTHONPATH. "
                f"For any other program, give --onnx with --example or --preprocess.{output}"
            )
        self._runs[photo] = runs
        return runs

    def _run(self, words: Sequence[str]) -> tuple[int | None, str]:
        """Run the program. Returns its exit status, or None if it hangs, and its last output."""
        paths = filter(None, [str(self._hook), os.environ.get("PYTHONPATH")])
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(paths),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",  # Or a program that is stopped would lose its output.
            recorder.FOLDER_VARIABLE: str(self._scratch),
        }
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    words,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    start_new_session=True,
                )
            except OSError as error:
                raise ConfigError(
                    f"cannot start {words[0]!r}: {error.strerror}. No shell runs the command, so "
                    "its first word must be a program."
                ) from error
            try:
                status = process.wait(MOST_SECONDS)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                _end(process)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_SHOWN))
            lines = output.read().decode(errors="replace").strip().splitlines()
        return status, "\n  | ".join([" It printed:", *lines]) if lines else " It printed nothing."


def _is_noise(planes: Array) -> bool:
    """In a real image, neighbouring pixels differ less than two random pixels do."""
    steps = min(np.square(np.diff(planes, axis=axis)).mean() for axis in (1, 2))
    return bool(steps > 1.5 * planes.var(axis=(1, 2)).mean())


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Kill a process and everything that it has started."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _runs_of(file: Path, runs: Sequence[Run]) -> list[Run]:
    """The runs of this file's graph, whatever shapes the program has given that graph."""
    files = {run.graph: run.file for run in runs}
    same = {graph for graph, own in files.items() if have_same_weights(own, file)}
    return [run for run in runs if run.graph in same]
