"""A real `tritonserver` as a child process."""

import argparse
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from triton_python_model._local.repository import folders
from triton_python_model._local.server import sweeper, wheel
from triton_python_model._local.server.mirror import PLAIN_PATH, Mirror
from triton_python_model.errors import ConfigError, TritonModelError


class ServerError(TritonModelError):
    """The server did not start, or stopped by itself."""


_LOG_LINE = re.compile(r"([IWE])\d{4} [\d:.]+ \d+ \S+\] ?(.*)", re.DOTALL)
# Triton says this on every CPU machine.
_NO_GPU = re.compile(r"CUDA|CudaDriver|pinned system memory|DCGM")
_SECONDS_TO_STOP = 10
_SECONDS_TO_NOTICE = 3


class Server:
    """Entering starts the server and waits until it is ready. Leaving ends all its processes.

    A port of 0 is any free one. `on_log` gets each line's level ("I", "W", "E" or "") and text.
    """

    def __init__(
        self,
        repository: str | os.PathLike[str],
        *,
        host: str = "127.0.0.1",
        http_port: int = 0,
        grpc_port: int = 0,
        metrics_port: int | None = None,
        header_pattern: str | None = None,
        arguments: Sequence[str] = (),
        python: str | os.PathLike[str] = sys.executable,
        on_log: Callable[[str, str], None] = lambda level, text: None,
    ) -> None:
        self.repository = Path(repository).absolute()
        if os.pardir in self.repository.parts:  # After a link, only the system can follow it.
            self.repository = self.repository.resolve()
        self.host = host
        self.ports = {"http": http_port, "grpc": grpc_port}
        if metrics_port is not None:
            self.ports["metrics"] = metrics_port
        self.log: deque[tuple[str, str]] = deque(maxlen=2000)
        self._arguments = [*arguments]
        for protocol in ("http", "grpc") if header_pattern else ():
            self._arguments.append(f"--{protocol}-header-forward-pattern={header_pattern}")
        self._python, self._on_log = Path(python), on_log
        self._cleanup = ExitStack()

    def address(self, protocol: str) -> str:
        """The host:port at which this machine reaches "http" or "grpc"."""
        return local_address(self.host, self.ports[protocol])

    def __enter__(self) -> "Server":
        with ExitStack() as cleanup:
            scratch = Path(tempfile.mkdtemp(prefix="triton-"))
            cleanup.callback(sweeper.remove_files, scratch)
            ports = cleanup.enter_context(reserved_ports(self.host, self.ports.values()))
            self.ports = dict(zip(self.ports, ports, strict=True))
            command, environment = self._command(scratch)
            self.process = subprocess.Popen(
                command,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # One group to end, and out of the terminal's Ctrl-C.
            )
            self._reader = threading.Thread(target=self._read_log, daemon=True)
            cleanup.callback(self._kill)
            self._reader.start()
            cleanup.enter_context(sweeper.swept_if_killed(self.process.pid, scratch))
            cleanup.enter_context(self._mirror.following())
            self._wait_until_ready()
            cleanup.callback(self._ask_to_stop)  # Until it is ready, it has no requests to finish.
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def supervise(self) -> None:
        """Block for as long as the server runs, and restart it if a model's process dies.

        Triton never replaces such a process, and reloads a model only in a mode that would let any
        caller do so too.
        """
        dead_since: dict[str, float] = {}
        while self.process.poll() is None:
            time.sleep(0.5)  # A signal that lands on another thread would not end a blocking wait.
            if _lasts([*_zombies(self.process.pid), *self._unready_models()], dead_since):
                self._on_log("W", "A model's process has died, so Triton is being restarted.")
                self._restart()
                self._on_log("W", "Triton is ready again.")
                dead_since.clear()
        if self.process.returncode:
            raise self._exit_error()

    def _restart(self) -> None:
        """On the same ports. In explicit mode, with the models that callers have loaded."""
        is_explicit = any(word.lower().endswith("explicit") for word in self._arguments)
        if is_explicit and (loaded := self._loaded_models()):
            flags = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
            flags.add_argument("--load-model")
            _, others = flags.parse_known_args(self._arguments)
            self._arguments = [*others, *(f"--load-model={m}" for m in loaded)]
        # A request to the dead model would keep Triton from stopping for its whole timeout.
        self._ask_to_stop(_SECONDS_TO_NOTICE)
        self.process.kill()
        self.__exit__()
        while True:
            self.log.clear()
            try:
                self.__enter__()
                return
            except (ServerError, ConfigError) as error:  # A model may be half edited.
                self._on_log("E", f"{error}\nTrying again in {_SECONDS_TO_STOP} s.")
                time.sleep(_SECONDS_TO_STOP)

    def _loaded_models(self) -> list[str]:
        status, body = self._ask("POST", "/v2/repository/index")
        index = json.loads(body) if status == 200 else ()
        return sorted({model["name"] for model in index if model.get("state") == "READY"})

    def _unready_models(self) -> list[str]:
        """From 26.01, Triton notices a dead process when asked, and leaves no zombie of it."""
        names = self._loaded_models() if self._is_installed else ()
        return [name for name in names if self._ask("GET", f"/v2/models/{name}/ready")[0] == 400]

    def _command(self, scratch: Path) -> tuple[list[str], dict[str, str]]:
        for path in folders.model_paths(self.repository):
            if not PLAIN_PATH.fullmatch(path.name):
                raise ConfigError(f"rename {path}: Triton needs ASCII letters, digits, _, . and -")
            folders.precompile(path)
        installed = shutil.which("tritonserver")
        self._is_installed = bool(installed)
        command, environment = (
            ([installed], {"PYTHONDONTWRITEBYTECODE": "1"})
            if installed
            else wheel.prepare(scratch, self._python)
        )
        for protocol, port in self.ports.items():
            host = _bracketed(self.host) if protocol == "grpc" else self.host
            command += [f"--{protocol}-address={host}", f"--{protocol}-port={port}"]
        self._mirror = Mirror(
            self.repository, scratch / "models", has_a_gpu_backend=bool(installed)
        )
        for name in self._mirror.moved_to_cpu:
            self._on_log("W", f"{name} asks for a GPU, but this server runs it on the CPU.")
        return [
            *command,
            f"--model-repository={self._mirror.path}",
            f"--allow-metrics={str('metrics' in self.ports).lower()}",
            f"--backend-config=python,shm-region-prefix-name={scratch.name}",
            f"--exit-timeout-secs={_SECONDS_TO_STOP // 2}",
            *self._arguments,
        ], environment

    def _read_log(self) -> None:
        for raw in self.process.stdout or ():
            level, text = "", raw.decode(errors="replace").rstrip()
            if match := _LOG_LINE.fullmatch(text):
                level, text = match.groups()
                with suppress(ValueError):
                    text = str(json.loads(text))  # Messages come quoted, with newlines escaped.
            if level and _NO_GPU.search(text) and "failed to load" not in text:
                level = "I"
            self.log.append((level, text))
            with suppress(OSError):  # A closed terminal must not block the server's output.
                self._on_log(level, text)

    def _wait_until_ready(self) -> None:
        dead_since: dict[str, float] = {}
        while not self._is_ready():
            if self.process.poll() is not None:
                raise self._exit_error()
            # Triton 24.10 waits for ever for a model's process that dies while it loads.
            if _lasts(_zombies(self.process.pid), dead_since):
                sweeper.kill_group(self.process.pid)
                raise self._error(
                    "a Python model's process died while it was loading; "
                    "`triton-model check` may tell why"
                )
            time.sleep(0.05)

    def _is_ready(self) -> bool:
        """Triton listens only after it has tried to load every model, and for metrics last."""
        paths = {"http": "/v2/health/live", "metrics": "/metrics"}
        return all(self._ask("GET", paths[p], p)[0] < 500 for p in paths if p in self.ports)

    def _ask(self, method: str, path: str, port: str = "http") -> tuple[int, bytes]:
        """The status and the body of the server's response. With none, the status is 503."""
        with closing(http.client.HTTPConnection(self.address(port), timeout=5)) as connection:
            try:
                connection.request(method, path)
                response = connection.getresponse()
                return response.status, response.read()
            except (OSError, http.client.HTTPException):
                return 503, b""

    def _exit_error(self) -> ServerError:
        return self._error(f"tritonserver stopped with status {self.process.returncode}")

    def _error(self, status: str) -> ServerError:
        self._reader.join(timeout=2)
        errors = [text for level, text in self.log if level == "E"]
        reasons = errors or [text for _, text in self.log][-10:]
        return ServerError("\n".join([f"{status}:", *dict.fromkeys(reasons)]))

    def _ask_to_stop(self, seconds: float = _SECONDS_TO_STOP) -> None:
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)

    def _kill(self) -> None:
        sweeper.kill_group(self.process.pid)
        self.process.wait()
        self._reader.join(timeout=2)
        if self.process.stdout and not self._reader.is_alive():
            self.process.stdout.close()


def _lasts(faults: Iterable[str], since: dict[str, float]) -> bool:
    """Whether one of these has been there for some seconds. `since` keeps when each began."""
    now = time.monotonic()
    current = {fault: since.get(fault, now) for fault in faults}
    since.clear()
    since.update(current)
    return now - min(since.values(), default=now) > _SECONDS_TO_NOTICE


def _zombies(parent: int) -> list[str]:
    """The children that have died without the parent noticing."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if stat.read_bytes().rpartition(b")")[2].split()[:2] == [b"Z", b"%d" % parent]:
                found.append(stat.parent.name)
    return found


def local_address(host: str, port: int) -> str:
    """The host:port at which this machine reaches a server of its own."""
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{_bracketed(reachable)}:{port}"


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


@contextmanager
def reserved_ports(host: str, wanted: Iterable[int]) -> Iterator[list[int]]:
    """Gives the ports, with a free one for each 0, so that no other server is taken for this one.

    Each stays bound without listening. The system then gives it to nobody who asks for any free
    port, while Triton, which sets SO_REUSEADDR too, can still listen on it.
    """
    ports: list[int] = []
    with ExitStack() as holders:
        for port in wanted:
            if port in ports:
                raise ServerError(f"cannot listen on {host}:{port} twice")
            holder = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
            holders.enter_context(holder).setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                holder.bind((host, port))
            except (OSError, OverflowError) as error:
                raise ServerError(f"cannot listen on {host}:{port}: {error}") from error
            ports.append(holder.getsockname()[1])
        yield ports
