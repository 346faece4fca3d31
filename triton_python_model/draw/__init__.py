"""Pictures of results."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array
from triton_python_model.draw.canvas import (
    WHITE,
    Canvas,
    Colour,
    Skeleton,
    draw_outline,
    draw_pose,
    tint,
)
from triton_python_model.draw.captions import object_captions, object_colours, summary
from triton_python_model.draw.labelling import Subject, write_labels, write_legend
from triton_python_model.draw.maps import cut_out, draw_map, draw_scale
from triton_python_model.formats import Objects, Result, Stuffs
from triton_python_model.formats.fields import Box, Corners, Mask, Points, Score, Text
from triton_python_model.formats.maps import Depth, Map, Matte
from triton_python_model.ops import rle
from triton_python_model.ops.images import ImageFile
from triton_python_model.ops.pixels import from_array
from triton_python_model.ops.quads import box_corners
from triton_python_model.ops.rgb import upright_rgb

__all__ = ["draw"]


def draw(
    image: Image.Image | Array | bytes | str | os.PathLike[str],
    result: Result,
    *,
    skeleton: Skeleton | None = None,
    font: str | None = None,
) -> Image.Image:
    """Return an upright copy of the image with a result drawn on it. A matte gives an RGBA cut-out.

    `skeleton` pairs the keypoints to join; 17 keypoints get COCO's. `font` is a font file. Raises
    TypeError unless `result` is one result, InvalidInputError for an invalid image, ValueError for
    masks of another image size, and OSError for a file that cannot be read.
    """
    if not isinstance(result, Result):
        raise TypeError(f"draw takes one result from parse_document; got {type(result).__name__}")
    if isinstance(image, np.ndarray):
        image = from_array(image)
    elif not isinstance(image, Image.Image):
        data = image if isinstance(image, bytes) else Path(image).read_bytes()
        image = ImageFile(data, bit_depth="auto").decode()
    image = upright_rgb(image, bit_depth="auto")
    if isinstance(result, Matte) and result.corners is None:
        return cut_out(image, result)
    canvas = Canvas(image, font)
    if isinstance(result, Map):
        draw_map(canvas, result)
        if isinstance(result, Depth):
            draw_scale(canvas, result)
    elif isinstance(result, Stuffs):
        _draw_stuffs(canvas, result)
    elif isinstance(result, Objects):
        _draw_objects(canvas, result, skeleton)
    else:
        write_legend(canvas, [(line, WHITE) for line in summary(result)])
    return canvas.image


def _draw_stuffs(canvas: Canvas, stuffs: Stuffs) -> None:
    size, colours = canvas.source_size, object_colours(stuffs)
    if stuffs.image_size not in (None, size):
        raise ValueError(f"the masks have shape {stuffs.image_size}, but the image has {size}")
    for mask, colour in zip(stuffs.rles, colours, strict=True):
        box = rle.bounding_box(mask, size)
        # Neighbours may have like colours, and no box tells them apart.
        tint(canvas, rle.to_box(mask, box, size), box, colour, bordered=True)
    # If the legend has no room for all, the smallest classes are the ones to go.
    largest_first = sorted(range(len(stuffs)), key=lambda index: -rle.area(stuffs.rles[index]))
    write_legend(canvas, _legend_of(stuffs[largest_first]))


def _draw_objects(canvas: Canvas, outermost: Objects, skeleton: Skeleton | None) -> None:
    """Draw each kind of field that the result has. Labels go last, in the room that is left."""
    subjects, legend = [], []
    for found in _with_inner_results(outermost):
        _draw_masks_and_poses(canvas, found, skeleton)
        if found.values_of(Box) is None and found.values_of(Corners) is None:
            legend += _legend_of(found)
        else:
            subjects += _subjects(canvas, found)
    subjects.sort(key=lambda subject: -subject.score)
    for subject in reversed(subjects):
        draw_outline(canvas, subject.outline, subject.colour, subject.is_text)
    write_legend(canvas, legend)
    write_labels(canvas, subjects)


def _with_inner_results(found: Objects) -> list[Objects]:
    results = [found]
    for column in found.attributes.values():
        for item in column:
            if isinstance(item, Objects) and not isinstance(item, Stuffs):
                results += _with_inner_results(item)
    return results


def _draw_masks_and_poses(canvas: Canvas, found: Objects, skeleton: Skeleton | None) -> None:
    for column in found.attributes.values():
        for item in column[::-1]:  # The best object's comes last, on top.
            if isinstance(item, Map):
                draw_map(canvas, item)
    masks, poses, colours = found.values_of(Mask), found.values_of(Points), object_colours(found)
    if masks is not None:
        boxes = found.values_of(Box).tolist()
        # A table's mask may take in the cup on it.
        for index in sorted(range(len(found)), key=lambda index: -rle.area(masks[index])):
            tint(canvas, masks[index], boxes[index], colours[index])
    if poses is not None:
        for points, colour in zip(poses, colours, strict=True):
            draw_pose(canvas, points, skeleton, colour)


def _subjects(canvas: Canvas, found: Objects) -> list[Subject]:
    corners, scores = found.values_of(Corners), found.values_of(Score)
    outlines = canvas.place(box_corners(found.values_of(Box)) if corners is None else corners)
    is_text = found.values_of(Text) is not None
    return [
        Subject(outlines[index], caption, colour, 0 if scores is None else scores[index], is_text)
        for index, (caption, colour) in enumerate(
            zip(object_captions(found), object_colours(found), strict=True)
        )
    ]


def _legend_of(found: Objects) -> list[tuple[str, Colour]]:
    lines = [", ".join(caption.lines) for caption in object_captions(found)]
    return list(zip(lines, object_colours(found), strict=True))
