"""Small files of huge, flat images. They are written without ever holding those pixels."""

import struct
import zlib

from PIL import Image

from tests.support.models import encoded

PHONE = 12_240, 16_320  # The height and width of 200 megapixels.


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(side, bits=8, colour_type=2, after=b""):
    """Black. The chunks `after` follow its pixels."""
    row = bytes(1 + -(-side * bits * {0: 1, 2: 3, 6: 4}[colour_type] // 8))
    # After a full flush, the same row packs to the same bytes.
    packer = zlib.compressobj(wbits=-15)
    packed = packer.compress(row) + packer.flush(zlib.Z_FULL_FLUSH)
    checksum = struct.pack(">HH", len(row) * side % 65521, 1)  # Adler's, of zeros.
    pixels = b"\x78\x9c" + packed * side + packer.flush() + checksum
    header = chunk(b"IHDR", struct.pack(">II5B", side, side, bits, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", pixels) + after + chunk(b"IEND", b"")


def webp(side):
    """Lossless. With one colour, a pixel takes no bits, so only the header tells the size."""
    small = encoded(Image.new("RGB", (1, 1)), "WEBP", lossless=True)
    bits = int.from_bytes(small[21:25], "little") | (side - 1) | (side - 1) << 14
    return small[:21] + bits.to_bytes(4, "little") + small[25:]


def jpeg(size, **options):
    """Grey in three channels. Each block of 16 x 16 takes the same four bytes."""
    small = encoded(Image.new("RGB", (16, 16), (128,) * 3), "JPEG", **options)
    at = small.index(b"\xff\xc2" if options.get("progressive") else b"\xff\xc0") + 5
    file = small[:at] + struct.pack(">HH", *size) + small[at + 4 :]
    if options.get("progressive"):  # Only its header is sound.
        return file
    return file[:-6] + file[-6:-2] * (-(-size[0] // 16) * -(-size[1] // 16)) + file[-2:]


def as_samsung_writes(file):
    """With zeros in its scan header, and more after its end."""
    end = file.index(b"\xff\xda") + 14
    return file[: end - 3] + bytes(3) + file[end:] + b"SEFT"


def bombs():
    """Each takes more than 2 GB to decode."""
    return {
        "lossless WebP": webp(16_000),
        "1-bit PNG": png(16_000, 1, 0),
        "16-bit PNG": png(16_000, 16, 0),
        "PNG with EXIF": png(16_000, after=chunk(b"eXIf", turned().tobytes()[6:])),
        "progressive JPEG": jpeg((16_000, 16_000), progressive=True, subsampling=0),
    }
