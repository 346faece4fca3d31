"""Files past the server's limits."""

from __future__ import annotations

import struct
import time
import zlib

from benchmarks.harness import row
from benchmarks.load_usage import usage_with_children
from tests.support.echo import pixels
from tests.support.models import encoded
from tests.support.sides import caught
from triton_python_model._local.server.process import Server
from triton_python_model.client import TritonRemoteModel


def refusals(server: Server) -> None:
    """How long each limit takes to refuse, sending included, and what that costs the server."""
    small = encoded(pixels(0))
    header = b"IHDR" + struct.pack(">II5B", 16_001, 16_000, 8, 2, 0, 0, 0)
    files = {
        "max_image_pixels": small[:12]
        + header
        + struct.pack(">I", zlib.crc32(header))
        + small[33:],
        "max_file_bytes": small + bytes(64 * 2**20),
    }
    with TritonRemoteModel(server.address("grpc"), "ensemble") as model:
        for limit, file in files.items():
            before, start = usage_with_children(server.process.pid), time.monotonic()
            error = caught(model.predict, file)
            seconds = time.monotonic() - start
            grown = usage_with_children(server.process.pid).megabytes - before.megabytes
            assert limit in str(error), error
            row(
                f"A file past `{limit}`, over gRPC",
                f"Refused in {seconds:.3f} s. The server grew by {grown:.0f} MB",
            )
