"""Writing a grey PNG. Pillow tries every filter on every row, which takes three times as long."""

import struct
import zlib

import numpy as np

from triton_python_model._tensors import Array

_LESS_THE_ROW_ABOVE = 2  # PNG's filter "Up".


def grey_png(levels: Array) -> bytes:
    """From (h, w) uint8 or uint16."""
    height, width = levels.shape
    stored = np.ascontiguousarray(levels, levels.dtype.newbyteorder(">")).view(np.uint8)
    rows = np.empty((height, 1 + stored.shape[1]), np.uint8)
    rows[:, 0], rows[0, 1:] = _LESS_THE_ROW_ABOVE, stored[0]
    np.subtract(stored[1:], stored[:-1], out=rows[1:, 1:])
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    chunks = [
        b"IHDR" + struct.pack(">IIB4x", width, height, 8 * levels.itemsize),
        b"IDAT" + packer.compress(rows.data) + packer.flush(),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
