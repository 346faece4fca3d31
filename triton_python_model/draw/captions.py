"""What a label says."""

from typing import NamedTuple

from triton_python_model.formats import (
    Classification,
    Depth,
    Embedding,
    Matte,
    Objects,
    RawOutputs,
    Result,
    Stuffs,
)
from triton_python_model.formats.columns import label_names
from triton_python_model.formats.fields import Label, Score, Text
from triton_python_model.formats.ocr import NO_SCORE
from triton_python_model.labels import Labels


class Caption(NamedTuple):
    lines: tuple[str, ...]
    brief: str  # For where the lines have no room.


def object_captions(found: Objects) -> list[Caption]:
    """For each object: its class, text and score, and then a line for each attribute."""
    labels, texts, scores = (found.values_of(kind) for kind in (Label, Text, Score))
    classes = None if labels is None else label_names(labels, Labels())
    captions = []
    for index in range(len(found)):
        name = ": ".join(column[index] for column in (classes, texts) if column is not None)
        lines = [name if scores is None else _scored(name, scores[index], texts is not None)]
        for key, column in found.attributes.items():
            if value := _attribute(column[index]):
                lines.append(f"{key}: {value}")
        captions.append(Caption(tuple(line for line in lines if line), name or lines[0]))
    return captions


def summary(result: Result) -> list[str]:
    """Lines that stand for a result with no place in the image."""
    if isinstance(result, Classification):
        body = result.to_json()["classification"]
        listed = body.get("matches", body.get("top_k", [body]))
        return [_scored(item["category"], item["score"]) for item in listed] or ["no match"]
    if isinstance(result, RawOutputs):
        return [f"{name} {list(array.shape)}" for name, array in result.arrays.items()]
    if isinstance(result, Embedding):
        return [f"embedding [{len(result.vector)}]"]
    return [result.task]


def _attribute(item: object) -> str:
    if isinstance(item, Stuffs):
        return ", ".join(label_names(item.labels, Labels()))
    if isinstance(item, Depth):
        return " to ".join(f"{end:.4g}" for end in item._range())
    if item is None or isinstance(item, Objects | Matte):  # Those show in the picture itself.
        return ""
    if isinstance(item, Result):
        # Every match of a multi-label network holds, but runners-up do not.
        is_ranking = isinstance(item, Classification) and item.match_count is None
        return ", ".join(summary(item)[: 1 if is_ranking else None])
    return f"{item:.6g}" if isinstance(item, float) else str(item)


def _scored(name: str, score: float, is_text: bool = False) -> str:
    if score == NO_SCORE:
        return name
    # Without brackets, the score would pass for a number that was read.
    return (f"{name} ({score:.2f})" if is_text else f"{name} {score:.2f}").lstrip()
