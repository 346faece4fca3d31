"""Starting a gateway on loopback, and calling it with curl."""

import json
import os
import subprocess
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from triton_python_model._cli import build_parser
from triton_python_model._gateway import server as gateway


@contextmanager
def gateway_to(triton, *flags, token=None):
    """Gives its URL. It runs in a thread of this process."""
    arguments = build_parser("gateway").parse_args(
        ["gateway", triton, "--port=0", *map(str, flags)]
    )
    variables = {} if token is None else {gateway.TOKEN_VARIABLE: token}
    with patch.dict(os.environ, variables), gateway.running(arguments) as (url, _):
        yield url


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def failure(self):
        assert list(self.json) == ["error"]
        return self.status, self.json["error"]


def curl(url, *arguments, **options):
    line = ["curl", "-s", "--noproxy", "*", "-w", "%{stderr}%{http_code} %{header_json}", url]
    done = subprocess.run([*line, *map(str, arguments)], capture_output=True, check=True, **options)
    status, _, headers = done.stderr.partition(b" ")
    return Reply(int(status), json.loads(headers), done.stdout)


def form(*files):
    return [part for file in files for part in ("-F", f"file=@{file}")]
