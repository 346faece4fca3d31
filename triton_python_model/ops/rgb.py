"""A PIL image of any mode as upright, 8-bit RGB: its orientation, transparency and bit depth."""

import io
from collections.abc import Sequence
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageColor, ImageStat

from triton_python_model.errors import ConfigError, InvalidInputError

Background = tuple[int, ...] | Literal["auto"] | None
# How many of 16 bits are in use. "auto" takes the fewest that fit, which is only for display.
BitDepth = int | Literal["auto"] | None

_BITS_PER_SAMPLE, _PHOTOMETRIC = 258, 262  # TIFF tags.
_WHITE_IS_ZERO = 0
_FEWER_BITS = 14  # Sensors put up to so many in a 16-bit file, and leave them unscaled.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def parse_background(setting: Sequence[str] | None) -> Background:
    if not setting or list(setting) == ["none"]:
        return None
    if list(setting) == ["auto"]:
        return "auto"
    levels = [int(item) for item in setting if item.isdecimal() and int(item) < 256]
    if len(levels) == len(setting) and len(levels) in (1, 3):
        return tuple(levels * (3 // len(levels)))
    try:
        return tuple(ImageColor.getrgb(",".join(setting))[:3])
    except ValueError:
        raise ConfigError(
            "parameter 'background' must be a colour's name, one or three levels from 0 to 255, "
            f"auto or none; got {','.join(setting)!r}"
        ) from None


def flattened(image: Image.Image, background: Background) -> Image.Image:
    """Composite transparency. "auto" puts white behind a dark picture, and black behind a light."""
    # A 16-bit image would saturate on its way to RGBA, and has at most one clear grey level.
    if background is None or not image.has_transparency_data or image.mode.startswith("I"):
        return image
    picture = image.convert("RGBA")
    alpha = picture.getchannel("A")
    if background == "auto":
        shown = ImageStat.Stat(picture.convert("L"), alpha)
        is_light = shown.sum[0] > 127.5 * shown.count[0]
        background = (0, 0, 0) if is_light else (255, 255, 255)
    ground = Image.new("RGB", picture.size, background)
    ground.paste(picture, mask=alpha)
    return ground


def upright_rgb(
    image: Image.Image, background: Background = None, bit_depth: BitDepth = None
) -> Image.Image:
    """Any PIL image as `decode_image` would have given it."""
    image.load()  # This turns a TIFF upright, and finds EXIF that follows a PNG's pixels.
    return upright(to_rgb(flattened(image, background), bit_depth), orientation_of(image))


def lossless_file(image: Image.Image) -> bytes:
    """Encode a PIL image upright, keeping the alpha and bit depth that a model's settings use."""
    image.load()
    tags, file = getattr(image, "tag_v2", {}), io.BytesIO()
    if image.mode.startswith("I;16") and tags.get(_BITS_PER_SAMPLE, (16,))[0] == 16:
        levels = upright(Image.fromarray(np.asarray(image, np.uint16)), orientation_of(image))
        levels.save(file, "TIFF", tiffinfo={_PHOTOMETRIC: tags.get(_PHOTOMETRIC, 1)})
    else:
        has_alpha = image.has_transparency_data and not _is_deep_grey(image)
        picture = upright(
            image.convert("RGBA") if has_alpha else to_rgb(image), orientation_of(image)
        )
        picture.save(file, "PNG", compress_level=1, icc_profile=None)
    return file.getvalue()


def load_checked(image: Image.Image, bit_depth: BitDepth) -> None:
    """Decode an image, and refuse 16-bit colour that uses fewer bits."""
    is_deep = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    image.load()
    if not is_deep or _is_deep_grey(image) or image.format == "BMP" or bit_depth in (16, "auto"):
        return
    # Of 16-bit colour, Pillow keeps only the top byte, which fewer bits would hardly reach.
    if bit_depth or max(np.ravel(image.getextrema()[:3])) < 2 ** (_FEWER_BITS - 8):
        raise InvalidInputError(
            "16-bit colour must use its full range, since bit_depth scales only grey images. "
            "Scale it first or, if it is meant to be this dark, set bit_depth to 16."
        )


def upright(image: Image.Image, orientation: int) -> Image.Image:
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
        image.info.clear()  # Or the next reader of its EXIF would turn it again.
    return image


def to_rgb(image: Image.Image, bit_depth: BitDepth = None) -> Image.Image:
    """8-bit RGB. Alpha is dropped, as training pipelines drop it."""
    if _is_deep_grey(image):
        image = _to_eight_bits(image, bit_depth)
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def orientation_of(image: Image.Image) -> int:
    try:
        # Not the image's own method, which for a PNG would decode the pixels.
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # Pillow raises many kinds. Viewers show such a picture as it is stored.
        return 1
    return int(value) if value in _UPRIGHT else 1


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _to_eight_bits(image: Image.Image, bit_depth: BitDepth) -> Image.Image:
    """A deep grey image as an 8-bit one. Pillow's own conversion would saturate at 255."""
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
        stored = tags.get(_BITS_PER_SAMPLE, (16,))[0]
        highest = 2 ** _bits_in_use(int(values.max()), stored, bit_depth) - 1
        levels = ((np.arange(highest + 1) * 255 + highest // 2) // highest).astype(np.uint8)[values]
    # Pillow inverts only the files of up to 8 bits.
    return Image.fromarray(~levels if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else levels)


def _bits_in_use(brightest: int, stored: int, bit_depth: BitDepth) -> int:
    """Return the bit depth to scale by. PNG's sBIT and TIFF's MaxSampleValue do not tell it."""
    needed = brightest.bit_length()
    if isinstance(bit_depth, int):
        if needed > bit_depth:
            raise InvalidInputError(
                f"the image has the level {brightest}, which {bit_depth} bits cannot hold "
                "(bit_depth)"
            )
        return min(bit_depth, stored)
    if stored < 16 or not 0 < needed <= _FEWER_BITS:
        return stored
    if bit_depth == "auto":
        return max(needed, 8)
    raise InvalidInputError(
        f"the image's highest level is {brightest} of 65535, so it may have fewer than 16 bits. "
        "Set the model's bit_depth to the camera's, such as 12, or to 16 if the image is just dark."
    )
