"""Finding text: from an image to the detector's input, and from its map to rectangles."""

from typing import Any

import numpy as np

from triton_python_model.errors import MissingExtraError
from triton_python_model.geometry import Geometry
from triton_python_model.ops.quads import oriented_corners, upright_hulls
from triton_python_model.presets.kit import Array, Size
from triton_python_model.presets.paddle_ocr import turns

_STRIDE = 32
_SMALLEST_PAGE = 240  # A shorter side than this is enlarged only as much as this one is.
_LONGEST_PROPORTION = 4  # Nor is a thinner image enlarged more than one of this proportion.
_THINNEST_REGION = 3  # In pixels of the map.
_RIM = 0.15  # About so much of a region's thickness, on each side, is not its text.


def opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        remedy = 'In a checkout of triton-python-model, run: pip install ".[ocr]"'
        raise MissingExtraError(f"{error}. {remedy}") from error
    return cv2


def as_planes(rgb: Array) -> Array:
    """What all three networks take: BGR planes from -1 to 1."""
    planes = rgb.transpose(2, 0, 1)[::-1].astype(np.float32, order="C")
    planes /= 127.5
    planes -= 1
    return planes


def border_colour(rgb: Array) -> list[float]:
    """The median colour of an image's edges, to pad it with."""
    rim = np.concatenate([rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1]])
    return list(np.median(rim, axis=0))


def first_scale(image_size: Size, min_side: int, max_side: int) -> float:
    """Return the first pass's scale: cap the longer side, and then enlarge the shorter one."""
    shorter = max(min(image_size), _SMALLEST_PAGE, max(image_size) / _LONGEST_PROPORTION)
    return max(min(1, max_side / max(image_size)), min_side / shorter)


def resized(pixels: Array, scale: float) -> Array:
    if scale == 1:
        return pixels
    size = np.maximum(np.round(np.array(pixels.shape[1::-1]) * scale), 1).astype(int)
    shrunk: Array = opencv().resize(pixels, size, interpolation=opencv().INTER_AREA)
    return shrunk


def detector_input(rgb: Array, scale: float, min_side: int) -> tuple[Array, Geometry]:
    """The input's sides are multiples of 32. A small image gets a margin, for text at its edge."""
    cv2, image_size = opencv(), rgb.shape[:2]
    size = np.maximum(np.floor(np.array(image_size) * scale), 1).astype(int)
    margin = _STRIDE if size.min() < min_side - 1 else 0
    input_size = np.round((size + 2 * margin) / _STRIDE).astype(int) * _STRIDE
    height, width = (size if margin else input_size).tolist()
    top, left = ((input_size - (height, width)) // 2).tolist()

    placed = cv2.resize(
        rgb, (width, height), interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR
    )
    if margin:
        canvas = np.full((*input_size, 3), border_colour(rgb), np.uint8)
        canvas[top : top + height, left : left + width] = placed
        placed = canvas
    geometry = Geometry.placed(
        (image_size[0], image_size[1]), placed.shape[:2], (height, width), (left, top)
    )
    return as_planes(placed), geometry


def find(text_map: Array, pixel_threshold: float, region_threshold: float, growth: float) -> Array:
    """The (n, 4, 2) corners of each region of text, in pixels of the map.

    The network marks a shrunken core of each line, so a region is grown by its area times `growth`
    over its perimeter.
    """
    cv2 = opencv()
    is_text = cv2.dilate((text_map > pixel_threshold).view(np.uint8), np.ones((2, 2), np.uint8))
    outlines, _ = cv2.findContours(is_text, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    boxes = []
    for outline in outlines:
        (x, y), (width, height), degrees = rectangle = cv2.minAreaRect(outline)
        if min(width, height) < _THINNEST_REGION:
            continue
        if _mean_within(text_map, cv2.boxPoints(rectangle)) > region_threshold:
            grown = growth * width * height / (width + height)  # Both sides together.
            boxes.append([x, y, width + grown, height + grown, np.radians(degrees)])
    return oriented_corners(np.reshape(boxes, (-1, 5)))


def as_lines(corners: Array, image_size: Size) -> Array:
    """The regions that lie in the image, each with its corners from the top left."""
    corners = corners.reshape(-1, 4, 2)
    hulls = upright_hulls(corners)
    corners = corners[((hulls[:, 2:] > 0) & (hulls[:, :2] < image_size[::-1])).all(axis=1)]
    tops = np.abs(np.angle(turns.sides_of(corners))).argmin(axis=1)
    lines: Array = turns.all_four(corners)[np.arange(len(corners)), tops]
    return lines


def holds(outer: Array, inner: Array) -> Array:
    """Whether the text of each `outer` region holds the centre of each of the `inner`."""
    offsets = (inner.mean(axis=1) - outer.mean(axis=1)[:, None]) @ [1, 1j]
    sides = turns.sides_of(outer)[:, None, :2]
    rims = turns.thickness_of(outer)[:, None, None] * _RIM / np.abs(sides)
    is_inside: Array = (np.abs((offsets[..., None] / sides).real) < 0.5 - rims).all(axis=2)
    return is_inside


def clear_of(others: Array, corners: Array, image_size: Size, most: float = _RIM) -> Array:
    """Return the regions of which the `others` cover less than the fraction `most`."""
    taken = np.zeros(image_size, np.uint8)
    for quad in others:
        opencv().fillConvexPoly(taken, quad.astype(np.int32), 1)
    clear: Array = corners[[_mean_within(taken, quad) < most for quad in corners]]
    return clear


def broken_lines(corners: Array) -> tuple[Array, Array]:
    """A mask of the regions that overlap along one line, and the corners of each such line.

    The detector breaks up short lines that run downwards, and a letter is then read twice.
    """
    points, sides = corners @ [1, 1j], turns.sides_of(corners)
    centres, (widths, heights) = points.mean(axis=1), np.abs(sides[:, :2]).T
    directions, groups = sides[:, 0] / widths, np.arange(len(corners))
    for line, (direction, height) in enumerate(zip(directions, heights, strict=True)):
        offsets = (centres - centres[line]) / direction
        overlaps = (widths + widths[line]) / 2 - np.abs(offsets.real) > _RIM * height
        is_level = np.abs(offsets.imag) + np.abs(heights - height) / 2 < height / 4
        pieces = overlaps & is_level & ((directions / direction).real > 0.95)
        groups[np.isin(groups, groups[pieces])] = line
    is_piece, wholes = np.bincount(groups)[groups] > 1, []
    for line in np.unique(groups[is_piece]):
        level = points[groups == line] / directions[line]
        left, right = level.real.min(), level.real.max()
        top, bottom = level.imag.min(), level.imag.max()
        whole = np.array([[left, top], [right, top], [right, bottom], [left, bottom]]) @ [1, 1j]
        wholes.append((whole * directions[line]).view(float))
    return is_piece, np.reshape(wholes, (-1, 4, 2))


def _mean_within(text_map: Array, corners: Array) -> float:
    cv2 = opencv()
    left, top = np.maximum(np.floor(corners.min(axis=0)), 0).astype(int)
    right, bottom = np.ceil(corners.max(axis=0)).astype(int) + 1
    window = text_map[top:bottom, left:right]
    is_inside = np.zeros(window.shape, np.uint8)
    cv2.fillConvexPoly(is_inside, (corners - (left, top)).astype(np.int32), 1)
    return float(cv2.mean(window, is_inside)[0])
