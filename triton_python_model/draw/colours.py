"""Colours. A class has the same one in every picture."""

import colorsys
import zlib

from triton_python_model.formats import Objects
from triton_python_model.formats.columns import label_names
from triton_python_model.formats.fields import Label, Text
from triton_python_model.labels import Labels

Colour = tuple[int, int, int]

BLACK, WHITE = (0, 0, 0), (255, 255, 255)
_TEXT, _NO_CLASS = (255, 160, 40), (64, 224, 255)
# Saturation and value. Two classes whose hues are close mostly differ in these.
_SHADES = ((0.45, 1), (0.9, 1), (0.9, 0.75))
_DARKEST = 0.55  # A darker colour is lost on a dark photo, and black text is lost on it.
_SEED = 2467  # With this one, classes that are often seen together, such as vehicles, differ well.


def object_colours(found: Objects) -> list[Colour]:
    if (labels := found.values_of(Label)) is not None:
        return [_class_colour(name) for name in label_names(labels, Labels())]
    return [_NO_CLASS if found.values_of(Text) is None else _TEXT] * len(found)


def _class_colour(name: str) -> Colour:
    hue, shade = divmod(zlib.crc32(name.encode(), _SEED), len(_SHADES))
    parts = colorsys.hsv_to_rgb(hue * 0.618034 % 1, *_SHADES[shade])
    brightness = colorsys.rgb_to_yiq(*parts)[0]
    whiteness = max(0, (_DARKEST - brightness) / (1 - brightness))
    red, green, blue = (round(255 * (part + (1 - part) * whiteness)) for part in parts)
    return red, green, blue
