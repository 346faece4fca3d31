"""Finding text: from an image to the detector's input, and from its map to rectangles."""

from typing import Any

import numpy as np

from triton_python_model.errors import MissingExtraError
from triton_python_model.geometry import Geometry
from triton_python_model.ops.quads import oriented_corners, upright_hulls
from triton_python_model.presets.kit import Array, Size

_STRIDE = 32
_LONGEST_PROPORTION = 8  # A thinner image is padded, or raising its shorter side would blow it up.
_THINNEST_REGION = 3  # In pixels of the map.
_TALL_PROPORTION = 1.5  # From here on, a region is a line that runs downwards.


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


def detector_input(rgb: Array, min_side: int, max_side: int) -> tuple[Array, Geometry]:
    """The longer side is capped, then the shorter one raised, and both made multiples of 32."""
    cv2, image_size = opencv(), rgb.shape[:2]
    framed = np.array(image_size)
    if framed.max() > _LONGEST_PROPORTION * framed.min():
        framed = np.maximum(framed, framed.max() * 2 // _LONGEST_PROPORTION)
    scale = max(min(1, max_side / framed.max()), min_side / framed.min())
    input_size = np.maximum(np.round(np.floor(framed * scale) / _STRIDE), 1).astype(int) * _STRIDE
    height, width = np.maximum(np.round(image_size * input_size / framed), 1).astype(int).tolist()
    top, left = ((input_size - (height, width)) // 2).tolist()

    resized = cv2.resize(
        rgb, (width, height), interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR
    )
    if (height, width) != tuple(input_size):
        ground = np.median(
            np.concatenate([resized[0], resized[-1], resized[:, 0], resized[:, -1]]), axis=0
        )
        canvas = np.full((*input_size, 3), ground, np.uint8)
        canvas[top : top + height, left : left + width] = resized
        resized = canvas
    geometry = Geometry.placed(
        (image_size[0], image_size[1]), resized.shape[:2], (height, width), (left, top)
    )
    return as_planes(resized), geometry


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
    """Those that lie in the image, each begun at its top left as it is read if it is upright."""
    corners = corners.reshape(-1, 4, 2)
    hulls = upright_hulls(corners)
    corners = corners[((hulls[:, 2:] > 0) & (hulls[:, :2] < image_size[::-1])).all(axis=1)]
    lines = []
    for quad in corners:
        sides = np.roll(quad, -1, axis=0) - quad
        lengths = np.maximum(np.linalg.norm(sides, axis=1), 1e-9)
        top = int((sides[:, 0] / lengths).argmax())  # The side that points most to the right.
        right = (top + 1) % 4
        is_tall = lengths[right] >= _TALL_PROPORTION * lengths[top]
        lines.append(np.roll(quad, -(right if is_tall else top), axis=0))
    return np.reshape(lines, (-1, 4, 2))


def _mean_within(text_map: Array, corners: Array) -> float:
    cv2 = opencv()
    left, top = np.maximum(np.floor(corners.min(axis=0)), 0).astype(int)
    right, bottom = np.ceil(corners.max(axis=0)).astype(int) + 1
    window = text_map[top:bottom, left:right]
    is_inside = np.zeros(window.shape, np.uint8)
    cv2.fillConvexPoly(is_inside, (corners - (left, top)).astype(np.int32), 1)
    return float(cv2.mean(window, is_inside)[0])
