"""Starting `run` or `predict`."""

import subprocess
from contextlib import contextmanager

from tests.support.models import COMMAND
from tests.support.processes import in_the_foreground


def start(side, repository, model="ensemble"):
    if side.name == "fake":
        return ["run", repository, "--model", model]
    return ["predict", side.url(model)]


@contextmanager
def running(*arguments, **options):
    line = [*COMMAND, *map(str, arguments)]
    options |= {"stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(in_the_foreground(line), **options) as process:
        try:
            yield process
        finally:
            process.kill()
