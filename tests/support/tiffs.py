"""Uncompressed TIFF files with any tags, which Pillow would not write."""

import struct

import numpy as np


def tiff(*images):
    """Each image is a (height, width, bands) array, and the tags to add or replace."""
    file, pointer = bytearray(b"II*\0\0\0\0\0"), 4
    for pixels, more in images:
        height, width, bands = pixels.shape
        planes = pixels.transpose(2, 0, 1) if more.get(284) == 2 else [pixels]
        tags = {256: width, 257: height, 258: [8 * pixels.itemsize] * bands, 259: 1}
        tags |= {262: 2 if bands > 2 else 1, 273: [], 277: bands, 278: height}
        tags |= {279: [plane.nbytes for plane in planes]} | more
        start = len(file)
        lists = start + 2 + 12 * len(tags) + 4  # Room for the values that do not fit in a tag.
        tags[273] = [lists + 200 + index * plane.nbytes for index, plane in enumerate(planes)]
        struct.pack_into("<I", file, pointer, start)
        file += struct.pack("<H", len(tags))
        spilled = b""
        for tag, values in sorted(tags.items()):
            data = np.array(values, "<u4").tobytes()
            value = data if len(data) == 4 else struct.pack("<I", lists + len(spilled))
            spilled += data * (len(data) > 4)
            file += struct.pack("<HHI", tag, 4, len(data) // 4) + value
        pointer = len(file)
        file += bytes(4) + spilled.ljust(200, b"\0") + b"".join(plane.tobytes() for plane in planes)
    return bytes(file)
