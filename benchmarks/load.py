"""A bounded load test on a real server on loopback. It prints Markdown rows, and fails if an
answer is wrong, or if memory or open files grow.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import row
from benchmarks.load_clients import many_callers
from benchmarks.load_faults import among_faults
from benchmarks.load_folders import a_large_folder
from benchmarks.load_limits import refusals, the_most_memory
from benchmarks.load_requests import write_repository
from triton_python_model._local.server.process import Server

FEWEST_REQUESTS = FEWEST_IMAGES = 2000  # Fewer would end before the warm-up does.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000, help="default: 100,000")
    parser.add_argument("--device", choices=["cpu", "gpu"], help="that layout of `new`")
    arguments = parser.parse_args()
    count = arguments.requests
    if count < FEWEST_REQUESTS:
        parser.error(f"--requests must be at least {FEWEST_REQUESTS}")
    row("Test", "Result")
    print("|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        repository = write_repository(Path(scratch, "models"), arguments.device)
        with Server(
            repository, arguments=["--model-control-mode=explicit", "--load-model=*"]
        ) as server:
            many_callers(server, count)
            refusals(server)
        among_faults(write_repository(Path(scratch, "fresh"), arguments.device))
        if not arguments.device:  # All layouts decode with the same code.
            the_most_memory(Path(scratch, "large"))
        a_large_folder(repository, Path(scratch), min(max(count // 10, FEWEST_IMAGES), 10_000))


if __name__ == "__main__":
    main()
