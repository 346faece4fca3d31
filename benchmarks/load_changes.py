"""What an operator does to a server while it is under load."""

from __future__ import annotations

import json
import re
import subprocess
import urllib.request
from typing import Any

from tests.support.echo import write_network
from tests.support.models import COMMAND
from triton_python_model._local.server.process import Server


def ask_server(server: Server, path: str, body: bytes | None = None) -> Any:
    with urllib.request.urlopen(f"http://{server.address('http')}/v2/{path}", body) as reply:
        return json.loads(reply.read() or "null")


def new_weights(server: Server) -> None:
    """They number the reds from the other end, so one version's names are wrong for the other."""
    weights, names = server.repository.with_name("new.onnx"), server.repository.with_name("new.txt")
    write_network(weights, "BitwiseNot")
    names.write_text("".join(f"{255 - red}\n" for red in range(256)))
    _switch(server, "2", "--onnx", weights, "--labels", names)


def the_way_back(server: Server) -> None:
    _switch(server, "1", "--to-version=1")


def a_reloaded_callee(server: Server) -> None:
    config = server.repository / "measure/config.pbtxt"
    config.write_text(config.read_text().replace("max_batch_size: 2", "max_batch_size: 1"))
    ask_server(server, "repository/models/measure/load", b"{}")
    assert ask_server(server, "models/measure/config")["max_batch_size"] == 1


def _switch(server: Server, version: str, *flags: object) -> None:
    said = subprocess.check_output([*COMMAND, "update", server.repository, *flags], text=True)
    for model in (*re.findall(r"is told to load \w+, after (\w+)", said), "ensemble"):
        ask_server(server, f"repository/models/{model}/load", b"{}")
    assert version in ask_server(server, "models/ensemble")["versions"]
