"""From more than 8 bits a pixel to 8. Pillow's own conversion would saturate at 255."""

import numpy as np
from PIL import Image

from triton_python_model.errors import InvalidInputError

_BITS_PER_SAMPLE, _PHOTOMETRIC = 258, 262  # TIFF tags.
_WHITE_IS_ZERO = 0


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def to_eight_bits(image: Image.Image, bit_depth: int | None = None) -> Image.Image:
    """A deep grey image as an 8-bit one. `bit_depth` says how many of 16 bits are in use."""
    tags, values = getattr(image, "tag_v2", {}), np.asarray(image)
    if image.mode == "I":
        raise InvalidInputError("32-bit and signed images have no fixed range: send 8 or 16 bits")
    if image.mode == "F":
        if not 0 <= values.min() <= values.max() <= 1:
            raise InvalidInputError(
                f"floats from {values.min():g} to {values.max():g} have no fixed range: "
                "send them from 0 to 1, or send 8 or 16 bits"
            )
        levels = np.rint(values * 255).astype(np.uint8)
    else:
        bits = bit_depth or tags.get(_BITS_PER_SAMPLE, (16,))[0]
        highest = 2**bits - 1
        if values.max() > highest:
            raise InvalidInputError(
                f"the image has the level {values.max()}, which {bits} bits cannot hold (bit_depth)"
            )
        levels = ((values.astype(np.uint32) * 255 + highest // 2) // highest).astype(np.uint8)
    # Pillow inverts only the files of up to 8 bits.
    return Image.fromarray(~levels if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else levels)


def refuse_deep_colour(unloaded: Image.Image, bit_depth: int | None) -> None:
    """Of 16-bit colour, Pillow keeps only the top byte, which fewer bits would hardly reach."""
    tiles = getattr(unloaded, "tile", ())
    is_deep = any(";16" in str(tile.args) for tile in tiles) and unloaded.format != "BMP"
    if bit_depth not in (None, 16) and is_deep and not is_deep_grey(unloaded):
        raise InvalidInputError(
            "bit_depth is only for grey images. Scale 16-bit colour to its full range first."
        )
