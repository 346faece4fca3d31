"""What an object's label says, and its colour. A class has the same colour in every picture."""

import colorsys
import zlib
from typing import NamedTuple

from triton_python_model import formats
from triton_python_model.draw.canvas import Colour
from triton_python_model.formats import Classification, Objects, Result
from triton_python_model.formats.columns import label_names
from triton_python_model.formats.detection import NO_SCORE
from triton_python_model.formats.fields import Label, Score, Text

_TEXT, _NO_CLASS = (255, 160, 40), (64, 224, 255)
# Saturation and value. Two classes whose hues are close mostly differ in these.
_SHADES = ((0.45, 1), (0.9, 1), (0.9, 0.75))
_DARKEST = 0.55  # A darker colour is lost on a dark photo, and black text is lost on it.
_SEED = 2467  # With this one, classes that are often seen together, such as vehicles, differ well.


class Caption(NamedTuple):
    lines: tuple[str, ...]
    brief: str  # Shown in their place if the lines do not fit.


def object_captions(found: Objects) -> list[Caption]:
    """For each object: its class, text and score, and then a line for each attribute."""
    labels, texts, scores = (found.values_of(kind) for kind in (Label, Text, Score))
    classes = None if labels is None else label_names(labels)
    captions = []
    for index in range(len(found)):
        name = ": ".join(column[index] for column in (classes, texts) if column is not None)
        lines = [name if scores is None else _scored(name, scores[index], texts is not None)]
        for key, column in found.attributes.items():
            if value := _attribute_text(column[index]):
                lines.append(f"{key}: {value}")
        captions.append(Caption(tuple(line for line in lines if line), name or lines[0]))
    return captions


def summary(result: Result) -> list[str]:
    """The legend's lines for a result that has no position in the image."""
    if isinstance(result, Classification):
        body = result.to_json()["classification"]
        listed = body.get("matches", body.get("top_k", [body]))
        return [_scored(item["category"], item["score"]) for item in listed] or ["no match"]
    if isinstance(result, formats.RawOutputs):
        return [f"{name} {list(array.shape)}" for name, array in result.arrays.items()]
    if isinstance(result, formats.Embedding):
        return [f"embedding [{len(result.vector)}]"]
    return [result.task]


def _attribute_text(item: object) -> str:
    if isinstance(item, formats.Stuffs):
        return ", ".join(label_names(item.labels))
    if isinstance(item, formats.Depth):
        return " to ".join(f"{end:.4g}" for end in item._range())
    if item is None or isinstance(item, Objects | formats.Matte):  # The picture shows those.
        return ""
    if isinstance(item, Result):
        # Show every match of a multi-label network, but only the best of a ranking.
        is_ranking = isinstance(item, Classification) and item.match_count is None
        return ", ".join(summary(item)[: 1 if is_ranking else None])
    return f"{item:.6g}" if isinstance(item, float) else str(item)


def _scored(name: str, score: float, is_text: bool = False) -> str:
    if score == NO_SCORE:
        return name
    # Without brackets, the score would pass for a number that was read.
    return (f"{name} ({score:.2f})" if is_text else f"{name} {score:.2f}").lstrip()


def object_colours(found: Objects) -> list[Colour]:
    if (labels := found.values_of(Label)) is not None:
        return [_class_colour(name) for name in label_names(labels)]
    return [_NO_CLASS if found.values_of(Text) is None else _TEXT] * len(found)


def _class_colour(name: str) -> Colour:
    hue, shade = divmod(zlib.crc32(name.encode(), _SEED), len(_SHADES))
    parts = colorsys.hsv_to_rgb(hue * 0.618034 % 1, *_SHADES[shade])
    brightness = colorsys.rgb_to_yiq(*parts)[0]
    whiteness = max(0, (_DARKEST - brightness) / (1 - brightness))
    red, green, blue = (round(255 * (part + (1 - part) * whiteness)) for part in parts)
    return red, green, blue
