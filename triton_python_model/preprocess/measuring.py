"""Measuring where a user's function places an image, by sending marked pictures through it."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product, takewhile
from statistics import mode
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from triton_python_model._tensors import Array, Size
from triton_python_model.errors import ConfigError
from triton_python_model.geometry import Geometry

# Small and large, wide and tall, and with margins that are odd and even at the usual input sizes.
_SIZES = (
    *((613, 896), (427, 262), (84, 132), (1222, 753), (736, 1250), (488, 4093)),
    *((500, 500), (151, 97), (53, 409), (2803, 2101), (509, 133), (31, 45), (70, 41)),
)
_ANCHORS = (0.0, 0.5, 1.0)
_SPANS = ((0.12, 0.44), (0.56, 0.88))  # Of the two marks, along a window's diagonal.
# A part of a picture: its share of a shape, that shape's name, and its anchor across and down.
_Window = tuple[float, str, float, float]
_ROUNDINGS: dict[str, Callable[[float], float]] = {
    "down": lambda size: math.floor(round(size, 6)),
    "nearest": lambda size: round(round(size, 6)),
    "up": lambda size: math.ceil(round(size, 6)),
    "none": float,
    "int": int,  # As in YOLOX, where 415.99999 becomes 415.
}
_SHIFTS = list(_ROUNDINGS)[:-1]
_TOLERANCE = 1.1  # A pixel, and the error of measuring it.
# Each takes the y and x scales that would fill a box, and the image size, and gives the scales.
_FITS: dict[str, Callable[[float, float, Size], tuple[float, float]]] = {
    "stretch": lambda y, x, _: (y, x),
    "inside": lambda y, x, _: (min(y, x),) * 2,
    "cover": lambda y, x, _: (max(y, x),) * 2,
    "keep": lambda y, x, _: (1, 1),
    "line": lambda y, x, _: (y, min(y, x)),
    "square": lambda y, x, size: (y * size[0] / max(size), x * size[1] / max(size)),
    "unknown": lambda y, x, _: (y, x),
}


class Rule(NamedTuple):
    """The setting `input_placement`, as docs/preprocessing.md describes it."""

    fit: str = ""
    height: int = 0
    width: int = 0
    longest: int = 0
    largest_scale: float = math.inf
    rounding: str = "down"
    x: float = 0.0
    y: float = 0.0
    shift: str = "down"

    @classmethod
    def parse(cls, text: str) -> "Rule":
        try:
            pairs = [map(str.strip, pair.split(":")) for pair in text.split(",")]
            rule = cls(**{key: type(cls._field_defaults[key])(value) for key, value in pairs})
            rule.geometry((1, 1), (1, 1))
        except (KeyError, ValueError, OverflowError) as error:
            raise ConfigError(
                f"cannot read the input_placement {text!r}. An example is fit:inside,x:0.5,y:0.5"
            ) from error
        return rule

    def __str__(self) -> str:
        changed = {k: v for k, v in self._asdict().items() if v != self._field_defaults[k]}
        return ",".join(f"{key}:{value}".removesuffix(".0") for key, value in changed.items())

    def geometry(self, image_size: Size, input_size: Size) -> Geometry:
        box = self.height or input_size[0], self.width or input_size[1]
        most = min(self.largest_scale, (self.longest or math.inf) / max(image_size))
        fitted = _FITS[self.fit](box[0] / image_size[0], box[1] / image_size[1], image_size)
        scales, offsets = [], []
        for side, room, scale, anchor in zip(
            image_size, input_size, fitted, (self.y, self.x), strict=True
        ):
            resized = max(1, _ROUNDINGS[self.rounding](side * min(scale, most)))
            # What is padded or cropped before it is resized moves by the image's own pixels.
            step = resized / side if self.rounding == "none" else 1
            scales.append(resized / side)
            offsets.append(step * _ROUNDINGS[self.shift](anchor * (room - resized) / step))
        return Geometry(image_size, input_size, (scales[1], scales[0]), (offsets[1], offsets[0]))


UNKNOWN = Rule("unknown")


class _Sample(NamedTuple):
    """One picture's marks, as drawn and as found. Each is a row of left, top, right, bottom."""

    image_size: Size
    input_size: Size
    drawn: Array
    found: Array

    def error(self, rule: Rule) -> float:
        """Return a rule's error at the window's edges, in input pixels or, if larger, image pixels.

        It uses the marks' centres, since a change of contrast may swell them.
        """
        geometry = rule.geometry(self.image_size, self.input_size)
        drawn, found = ((marks[:, :2] + marks[:, 2:]) / 2 for marks in (self.drawn, self.found))
        expected = drawn * geometry.scale + geometry.offset
        first, second = (expected - found) / np.maximum(geometry.scale, 1)
        at_edges = abs(first + second) / 2 + abs(first - second) / 2 / (_SPANS[1][0] - _SPANS[0][0])
        extent = np.minimum(*(marks[0, 2:] - marks[0, :2] for marks in (self.drawn, self.found)))
        return float((at_edges / (1 + 4 / extent)).max())  # A small mark's centre is less sure.

    @property
    def resized(self) -> Array:
        """The image's height and width in the input."""
        drawn, found = (np.diff(m[:, :2] + m[:, 2:], axis=0)[0] for m in (self.drawn, self.found))
        sides: Array = (found / drawn)[::-1] * self.image_size
        return sides


def measure(to_planes: Callable[[Image.Image], Array]) -> Rule:
    """Return the placement rule that fits `to_planes`, which gives (channels, height, width).

    Raises ConfigError if none fits.
    """
    samples, failure = [], None
    windows = list(product((1.0, 0.6), ("image", "fitted", "input"), (0.5, 0, 1), (0.5, 0, 1)))
    for index, size in enumerate(_SIZES):
        try:
            room = to_planes(_picture(size, index, (0, 0, size[1] // 2, size[0] // 2), 0)).shape
        except Exception as error:  # A function may refuse some sizes, and will when it is served.
            failure = error
        else:
            samples.append(_sample(to_planes, size, (room[1], room[2]), index, windows))
    if len(samples) < len(_SIZES) / 2:
        raise ConfigError(f"the function fails on most of the test images: {failure}")
    rules = (
        sizing._replace(rounding=rounding, x=x, y=y, shift=shift)
        for sizing in _sizings(samples)
        for rounding, x, y, shift in product(_ROUNDINGS, _ANCHORS, _ANCHORS, _SHIFTS)
    )

    def cost(rule: Rule) -> float:
        """Penalise each extra number, since it might suit only these image sizes."""
        numbers = bool(rule.height) + bool(rule.longest) + (rule.largest_scale < math.inf)
        return round(sum(s.error(rule) for s in samples) + numbers / 2, 1)

    fitting = [rule for rule in rules if all(s.error(rule) <= _TOLERANCE for s in samples)]
    if not fitting:
        raise ConfigError("no stretch, padding or crop matches the test images to within a pixel")
    return min(fitting, key=cost)


def _sizings(samples: Sequence[_Sample]) -> Iterator[Rule]:
    """Yield the rules that give about the right sizes. Among equals, yield only the simplest."""
    resized = np.array([sample.resized for sample in samples])
    # A box's side is one that recurs, or else the least or the greatest.
    sides = [{mode(np.rint(axis)), *np.rint([axis.min(), axis.max()])} for axis in resized.T]
    near = [sorted({int(side) + off for side in axis for off in (-1, 0, 1)}) for axis in sides]
    boxes = [(0, 0), *product(*near)]
    seen = set()
    for longest, largest_scale, box, fit in product(
        (0, round(resized.max())), (math.inf, 1.0), boxes, list(_FITS)[:-1]
    ):
        rule = Rule(fit, box[0], box[1], longest, largest_scale)
        sizes = [rule.geometry(s.image_size, s.input_size).resized_size for s in samples]
        if np.allclose(sizes, resized, rtol=0.05, atol=4) and (key := str(sizes)) not in seen:
            seen.add(key)
            yield rule


def _sample(
    to_planes: Callable[[Image.Image], Array],
    size: Size,
    input_size: Size,
    index: int,
    windows: list[_Window],
) -> _Sample:
    """Draw marks and find them again. A crop hides some, so each of the `windows` is tried."""
    sides, room = np.array(size[::-1]), np.array(input_size[::-1])
    shapes = {"image": sides, "fitted": room * min(sides / room), "input": np.minimum(room, sides)}

    def seen(box: Sequence[int]) -> list[float] | None:
        light, dark = (to_planes(_picture(size, index, box, level)) for level in (255, 0))
        if not light.shape[1:] == dark.shape[1:] == input_size:
            return None
        return _ellipse_in(np.subtract(light, dark, dtype=np.float32).mean(axis=0))

    for window in windows:
        share, shape, *anchor = window
        extent = share * shapes[shape]
        corner = anchor * (sides - extent)
        boxes = [
            np.ceil(corner + np.outer(span, extent)).astype(int).ravel().tolist() for span in _SPANS
        ]
        found = np.array(list(takewhile(bool, map(seen, boxes))))
        extents = [mark[2:] - mark[:2] for mark in found]
        if len(found) == 2 and np.allclose(extents[0], extents[1], rtol=0.2, atol=1):
            windows.insert(0, windows.pop(windows.index(window)))
            drawn = [np.add(_extent(np.asarray(_mark(box))), box[:2] * 2) for box in boxes]
            return _Sample(size, input_size, np.array(drawn), found)
    raise ConfigError(f"the marks on a {size[1]} x {size[0]} test image are lost in the output")


def _picture(size: Size, index: int, box: Sequence[int], level: int) -> Image.Image:
    """Draw a test picture. Some have a black or white border, to expose a function that trims."""
    picture = Image.new("L", size[::-1], (128, 0, 255)[index % 3])
    picture.paste(128, (min(size) // 12, min(size) // 12, *size[::-1]))
    picture.paste(level, (box[0], box[1]), _mark(box))
    return picture.convert("RGB")


def _mark(box: Sequence[int]) -> Image.Image:
    """Draw an ellipse. Its edge cuts pixels at all depths, so any filter keeps its extent."""
    mask = Image.new("1", (max(3, box[2] - box[0]), max(3, box[3] - box[1])))
    ImageDraw.Draw(mask).ellipse((0, 0, mask.width - 1, mask.height - 1), 1)
    return mask


def _ellipse_in(change: Array) -> list[float] | None:
    """Return the extent of the one whole ellipse that has become lighter, or else darker."""
    for signed in (change, -change):
        half = max((signed.min() + signed.max()) / 2, abs(change).max() / 10)
        is_strong = signed.max() > abs(change).max() / 2  # This excludes a filter's ringing.
        if is_strong and signed.max() > half > max(signed[[0, -1]].max(), signed[:, [0, -1]].max()):
            cover = np.clip(signed / half - 0.5, 0, 1)
            left, top, right, bottom = extent = _extent(cover)
            area = math.pi / 4 * (right - left) * (bottom - top)
            if abs(cover.sum() - area) < 0.08 * area + math.sqrt(area):
                return extent
    return None


def _extent(mask: Array) -> list[float]:
    """Return an ellipse's xyxy box. It reaches two standard deviations from its centre."""
    centres, radii = [], []
    for weights in (mask.sum(axis=0), mask.sum(axis=1)):
        places = np.arange(len(weights)) + 0.5
        centres.append(centre := np.average(places, weights=weights))
        radii.append(2 * math.sqrt(np.average((places - centre) ** 2, weights=weights) + 1 / 12))
    return [*np.subtract(centres, radii), *np.add(centres, radii)]
