"""Starting `serve`, and what one's own processes hold, as Linux reports it."""

import os
import re
import resource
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


def instances_of(parent, name):
    """The processes of one Python model, under a server or a `serve` of one's own."""
    file = re.compile(rb"/%s/\d+/model\.py" % os.fsencode(name))
    found = [p for p in descendants(parent) if file.search(Path(f"/proc/{p}/cmdline").read_bytes())]
    assert found
    return found


def kill_model(server, name):
    for pid in instances_of(server.process.pid, name):
        os.kill(pid, signal.SIGKILL)


def megabytes(pid, key):
    """VmRSS is what it holds now, and VmHWM the most that it has held."""
    return int(re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024e-6


def cap_memory(pid, more):
    """So many more megabytes, which it need not even touch, make its allocations fail."""
    limit = int((megabytes(pid, "VmData") + more) * 1e6)
    resource.prlimit(
        pid, resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1])
    )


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
