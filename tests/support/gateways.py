"""Starting a gateway on loopback, and calling it with curl."""

import json
import os
import re
import socket
import subprocess
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from tests.support.commands import running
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


@contextmanager
def gateway_process(triton, *flags):
    """Gives the URL and the process id of one that runs by itself."""
    with running("gateway", triton, "--port=0", *flags, stdout=subprocess.PIPE) as process:
        lines = process.stdout.readline() + process.stdout.readline()
        yield re.findall(r"http://[^/]+", lines)[0], process.pid


@contextmanager
def unfinished_request(url, *headers, body=b"", path="/models/raw"):
    """Gives a function that waits for the status. Leaving hangs up."""
    host, port = url.removeprefix("http://").split(":")
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        head = "\r\n".join([f"POST {path} HTTP/1.1", f"Host: {host}", *headers, "", ""])
        connection.sendall(head.encode() + body)
        yield lambda: int(connection.recv(12)[-3:])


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
