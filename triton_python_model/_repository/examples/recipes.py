"""The recipes that an example is tried against. A recipe is some settings of `PreImageModel`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from types import SimpleNamespace
from typing import Any

from triton_python_model._repository.settings import OF_SOME_MODES
from triton_python_model._tensors import Size
from triton_python_model.backend.config import TensorSpec
from triton_python_model.parameters import ParameterResolver
from triton_python_model.preprocess import PreImageModel, pixels_output

Recipe = dict[str, Any]

FILTERS: list[Recipe] = [
    {"interpolation": name, "antialias": antialias}
    for name, antialias in (
        *product(("bilinear", "bicubic", "lanczos"), (True, False)),
        ("area", False),
        *product(("nearest", "opencv_nearest", "exact_bilinear"), [True]),
    )
]
PLACING = OF_SOME_MODES - {"pad_value"} | {"resize", "pad_multiple"}
NORMALISING = ("divide_by", "mean", "std")

_POSITIONS = ("center", "top_left")
_OFF_AND_ON = (False, True)
_MULTIPLES = (32, 64, 16, 8, 128, 1)


def parsed(texts: Mapping[str, str]) -> Recipe:
    """Parse the settings that belong to pre-processing, and leave out the others."""
    resolver = ParameterResolver(PreImageModel(), texts)
    return {name: resolver.defaults[name] for name in texts if name in resolver.declared}


DEFAULTS = dict(ParameterResolver(PreImageModel(), {}).defaults)


class Levels:
    """The served pre-processing, set to give (channels, height, width) without normalising."""

    def __init__(self, recipe: Recipe, channels: int) -> None:
        values = DEFAULTS | recipe | {name: DEFAULTS[name] for name in NORMALISING}
        served = pixels_output.Recipe.of(SimpleNamespace(**values))
        spec = TensorSpec("pixels", "TYPE_UINT8", (channels, -1, -1))
        output = pixels_output.PixelsOutput([spec], served, values["size"], "chw")
        self.place = partial(output.place, recipe=served)
        self.from_image = partial(output.from_image, recipe=served)


def placements(sizes: Sequence[Size], declared: Size) -> Iterator[Recipe]:
    """The ways to put a photo in inputs of these sizes, the likelier first.

    `declared` is the network's height and width, with -1 for a dynamic one.
    """
    (height, width), may_vary = min(sizes), declared == (-1, -1)
    is_square = sizes[0][0] == sizes[0][1]
    widens = declared[1] == -1 and not may_vary
    if widens or height <= min(64, max(size[1] for size in sizes) / 2):  # A line of text.
        narrowest, widest = ((width, 320, 1), None) if declared[1] == -1 else ([width], width)
        line_sizes = [(height, least) for least in narrowest]
        yield from _each(resize=["fixed_height"], size=line_sizes, max_size=[widest])
    if may_vary and not is_square:
        yield from _varying(sizes)
    yield from _fixed(sizes[0])
    if may_vary and is_square:
        yield from _varying(sizes)


def _each(**choices: Sequence[object]) -> Iterator[Recipe]:
    return (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))


def _letterboxes(**choices: Sequence[object]) -> Iterator[Recipe]:
    scaling = {"upscale": (True, False), "round_down": _OFF_AND_ON}
    return _each(resize=["letterbox"], pad_position=_POSITIONS, **scaling, **choices)


def _fixed(size: Size) -> Iterator[Recipe]:
    yield {"resize": "stretch", "size": size}
    yield from _letterboxes(size=[size])
    yield from _each(resize=["pad_square"], size=[size], pad_position=_POSITIONS)
    # Of the fractions that resize to one size before the crop, that with the fewest digits.
    fractions: dict[tuple[int, ...], float] = {}
    descending = (n / 10_000 for n in range(10_000, 4999, -1))
    for fraction in sorted(descending, key=lambda f: len(str(f))):
        fractions.setdefault(tuple(int(side / fraction) for side in size), fraction)
    crop = dict[str, Any](size=[size], crop_fraction=[*fractions.values()], round_down=_OFF_AND_ON)
    yield from _each(resize=["center_crop"], **crop, round_long_edge=_OFF_AND_ON)
    yield from _each(resize=["stretch_crop"], **crop)


def _varying(sizes: Sequence[Size]) -> Iterator[Recipe]:
    short, long = max(map(min, sizes)), max(map(max, sizes))
    yield {"resize": "none"}
    yield from _each(resize=["stretch_to_multiple"], size_multiple=(*_MULTIPLES[:-1], 14, 4))
    yield from _each(resize=["shortest_edge"], size=[(short,)], max_size=(None, long))
    yield from _letterboxes(size=[(long, long)], pad_multiple=_MULTIPLES)
    padding: dict[str, Any] = {"pad_multiple": _MULTIPLES[:-1], "pad_position": _POSITIONS}
    yield from _each(resize=["none"], **padding)
    edges = [(edge,) for edge in range(short, max(0, short - max(_MULTIPLES)), -1)]
    yield from _each(resize=["shortest_edge"], size=edges, max_size=(None, 1333), **padding)
