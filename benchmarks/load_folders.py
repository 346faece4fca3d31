"""`run` and `predict` on a large folder, and a server that stops in the middle of one."""

from __future__ import annotations

import json
import subprocess
import time
from pathlib import Path

from benchmarks.harness import row
from benchmarks.load_usage import Usage, assert_flat, usage_of
from tests.support.echo import labels_in, write_images
from tests.support.models import COMMAND
from triton_python_model._local.server.process import Server, reserved_ports


def started(arguments: list[str], output: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen([*COMMAND, *arguments, "--output", output, "--resume"])


def lines_in(output: Path) -> int:
    return output.read_bytes().count(b"\n") if output.exists() else 0


def watch(process: subprocess.Popen[bytes], output: Path, lines: range) -> list[Usage]:
    """Sample the process while its output grows through `lines`."""
    samples, end = [], time.monotonic() + 600
    while process.poll() is None and (written := lines_in(output)) < lines.stop:
        if time.monotonic() > end:
            process.kill()
            raise TimeoutError(process.args)
        if written in lines:
            samples.append(usage_of([process.pid]))
        time.sleep(0.1)
    return samples


def assert_each_image_once(output: Path, count: int) -> None:
    lines = [json.loads(line) for line in output.read_text().splitlines()]
    numbers = [int(Path(line["source"]).stem) for line in lines]
    assert sorted(numbers) == list(range(count))
    assert [labels_in(line) for line in lines] == [[str(n % 256)] for n in numbers]


def a_large_folder(repository: Path, scratch: Path, count: int) -> None:
    folder, output = str(write_images(scratch / "images", count)), scratch / "run.jsonl"
    with started(["run", str(repository), folder, "--model", "ensemble"], output) as process:
        samples = watch(process, output, range(count // 20, count))
    assert_each_image_once(output, count)
    row(f"`run` on {count:,} images", assert_flat(samples))

    output, most = scratch / "predict.jsonl", count * 2 // 3
    with reserved_ports("127.0.0.1", [0]) as (port,):
        predict = ["predict", f"grpc://127.0.0.1:{port}/ensemble", folder]
        with Server(repository, grpc_port=port):
            process = started(predict, output)
            samples = watch(process, output, range(count // 20, most))
        assert process.wait(timeout=120) == 1
        row(f"`predict` on the first {most:,} of them", assert_flat(samples))
        before = lines_in(output)
        with Server(repository, grpc_port=port):
            assert started(predict, output).wait(timeout=600) == 0
    assert_each_image_once(output, count)
    row(
        f"The server stops after {before:,} lines, and starts again",
        "After `--resume`, each image has exactly one line",
    )
