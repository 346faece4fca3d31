"""Starting `serve`, and what one's own processes hold, as Linux reports it."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.models import COMMAND

ANY_PORT = ["--http-port", "0", "--grpc-port", "0"]


@contextmanager
def serving(repository, *arguments, prefix=(), **options):
    """Gives the process, and the three lines that it prints when it is ready."""
    line = [*prefix, *COMMAND, "serve", str(repository), *ANY_PORT, *arguments]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, [process.stdout.readline() for _ in range(3)]
        finally:
            process.terminate()


def descendants(pid):
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == pid:
                children.append(int(stat.parent.name))
    return [*children, *(below for child in children for below in descendants(child))]


def is_running(pid):
    """An orphan that has ended stays listed for as long as nothing reaps it."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    return False


def open_files(pid="self"):
    found = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            found.append(os.readlink(descriptor))
    return found


def shared_memory(pids):
    maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in pids)
    return {Path(name) for name in re.findall(r"/dev/shm/\S+", maps)}


def kill_model(server, name):
    """Kill the processes of one of this server's Python models."""
    file = os.fsencode(server.repository / name / "1" / "model.py")
    children = descendants(server.process.pid)
    stubs = [pid for pid in children if file in Path(f"/proc/{pid}/cmdline").read_bytes()]
    assert stubs
    for pid in stubs:
        os.kill(pid, signal.SIGKILL)


def wait_until(condition):
    while not condition():
        time.sleep(0.02)


def after(statement, line):
    """A command line that runs a statement of Python, and then becomes `line`.

    It stands in for `preexec_fn`. That makes a real fork, in which gRPC starts its threads again.
    If one of them polls after the child has closed its files, the child aborts before it can exec.
    """
    program = f"import os, signal, sys; {statement}; os.execv(sys.argv[1], sys.argv[1:])"
    return [sys.executable, "-S", "-c", program, *map(str, line)]


def in_the_foreground(line, number=signal.SIGINT):
    """A shell's background job inherits an ignored SIGINT, and nohup's an ignored SIGHUP."""
    return after(f"signal.signal({int(number)}, signal.SIG_DFL)", line)
