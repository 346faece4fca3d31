"""Files at the server's limits, and past them."""

from __future__ import annotations

import struct
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import row
from benchmarks.load_faults import MEGABYTES
from benchmarks.load_usage import usage_with_children
from tests.support import large_files as large
from tests.support.echo import PRE, pixels
from tests.support.models import GEOMETRY, IMAGE, config, encoded, write_model
from tests.support.processes import instances_of, megabytes
from tests.support.sides import caught
from triton_python_model._local.server.process import Server
from triton_python_model.client import TritonRemoteModel
from triton_python_model.ops.images import MAX_FILE_BYTES


def refusals(server: Server) -> None:
    """How long each limit takes to refuse, sending included, and what that costs the server."""
    small = encoded(pixels(0))
    header = large.chunk(b"IHDR", struct.pack(">II5B", 16_001, 16_000, 8, 2, 0, 0, 0))
    files = {
        "max_image_pixels": small[:8] + header + small[33:],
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


def the_most_memory(root: Path) -> None:
    """One instance with four threads gets the largest images that it takes, one after another."""
    phone = large.jpeg(large.PHONE, exif=large.turned())
    largest = {
        "JPEG of 200 megapixels": phone,
        "The same, with Samsung's header": large.as_samsung_writes(phone),
        "JPEG of 216": large.jpeg((14_688, 14_688)),
        "Progressive JPEG of 123": encoded(
            Image.new("RGB", (11_100,) * 2), "JPEG", progressive=True
        ),
        "PNG of 108": large.png(10_395),
        "16-bit PNG of 72": large.png(8488, 16, 0),
        "PNG with alpha, of 61": large.png(7855, colour_type=6),
        "WebP of 49": large.webp(7055),
    }
    outputs = {"pixels": ("FP32", [3, 640, 640])} | GEOMETRY
    write_model(root / "pre", config(IMAGE, outputs, threads=4, background="white"), PRE)
    with (
        Server(root) as server,
        TritonRemoteModel(server.address("grpc"), "pre", timeout=600) as model,
    ):
        (pid,), peaks = instances_of(server.process.pid, "pre"), {}
        requests = {name: [file.ljust(MAX_FILE_BYTES, b"\0")] for name, file in largest.items()}
        for name, files in (
            {"All at once, as small files": [*largest.values()]} | requests
        ).items():
            # Smaller images first, whose freed memory the allocator keeps.
            model.infer({"image": np.array([[large.png(3000)]] * 8, object)})
            Path(f"/proc/{pid}/clear_refs").write_text("5")
            model.infer({"image": np.array(files, object)[:, None]})
            peaks[name] = megabytes(pid, "VmHWM")
    row(
        "An instance's peak, for files of 64 MiB",
        ", ".join(f"{n}: {p:.0f} MB" for n, p in peaks.items()),
    )
    assert max(peaks.values()) < MEGABYTES
