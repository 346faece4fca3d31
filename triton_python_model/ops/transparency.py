"""Putting a background behind an image that has transparent pixels."""

from collections.abc import Sequence
from typing import Literal

from PIL import Image, ImageColor, ImageStat

from triton_python_model.errors import ConfigError

Background = tuple[int, ...] | Literal["auto"] | None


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
    """With "auto", the background is white behind a dark picture, and black behind a light one."""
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
