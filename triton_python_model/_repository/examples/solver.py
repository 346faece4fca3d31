"""`new --example`: the recipe that turns each example's photo into its tensor."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from triton_python_model._repository.examples import recipes
from triton_python_model._repository.examples.fitting import Example, measure, unlikeness
from triton_python_model._repository.examples.recipes import Levels, Recipe
from triton_python_model._repository.examples.replay import ONE_LEVEL, where_they_differ
from triton_python_model._repository.network import Signature
from triton_python_model._runs.terminal import with_progress
from triton_python_model._tensors import Array
from triton_python_model.errors import ConfigError, TritonModelError
from triton_python_model.geometry import Geometry
from triton_python_model.preprocess.pixels_output import RESIZE_MODES
from triton_python_model.presets.kit import ASSUMED, Settings, settings_from

SOLVED = "solved from the example"
_MOST_PLACES = 8
_SIZES_TRIED = 200  # Few are both small enough to enlarge, and odd enough to show rounding.
_EXACT = 0.2  # In grey levels.


class Fit(NamedTuple):
    recipe: Recipe
    worst: float  # In grey levels.


def solve(
    examples: Sequence[Example], signature: Signature, usual: Settings, typed: Recipe
) -> tuple[Settings, str]:
    """The settings that the examples show, and a request for another if they leave some open.

    Where several recipes fit, the nearest to the `usual` one is taken.
    """
    if signature.image.data_type == "TYPE_UINT8":
        typed = {"divide_by": 1.0, "mean": (0.0,), "std": (1.0,)} | typed
    prior = recipes.parsed({name: choice.value for name, choice in usual.items()})
    fixed = {} if -1 in signature.sides else {"size": signature.sides}
    prior |= fixed
    fits = _fits(examples, signature, prior, typed)
    # No other library rounds as Pillow and OpenCV do. Exact arithmetic is anyone's.
    if any(f.worst < _EXACT and f.recipe.get("interpolation") != "exact_bilinear" for f in fits):
        fits = [fit for fit in fits if fit.worst < _EXACT]

    # Any example leaves open a bound just above its own longer edge. A long one rules that out.
    if any(_is_long(*example.photo.size) for example in examples):
        fits = [fit for fit in fits if not fit.recipe.get("max_size")] or fits

    def departures(recipe: Recipe) -> int:
        expected = recipes.DEFAULTS | prior
        return sum(value != expected[name] for name, value in recipe.items())

    fitting = sorted((fit.recipe for fit in fits), key=departures)
    best, (undecided, telling_size) = fitting[0], _undecided(fitting, max(examples[0].size))
    if len(examples) == 1 and _may_follow_the_photo(best, prior, examples[0]):
        undecided += ["mean", "std"]
    if len(examples) == 1 and not fixed:  # It may follow the photo's.
        undecided.append("size")
    sources = {choice.source for name, choice in usual.items() if name in recipes.OF_PIXELS}
    doubted = ASSUMED if departures(best) or ASSUMED in sources else usual["resize"].source
    undecided = [name for name in dict.fromkeys(undecided) if name in best.keys() - typed]
    # A setting that is left unset has no line in the config to carry the doubt.
    doubts = {"resize" if best[name] is None else name for name in undecided}
    settings: Settings = {}
    for name, value in best.items():
        if value is not None and name not in fixed:
            settings |= settings_from(doubted if name in doubts else SOLVED, **{name: value})
    if not undecided or doubted != ASSUMED:
        return settings, ""
    return settings, (
        f"Several recipes fit, which differ in {', '.join(undecided)} on other photos. One more "
        f"example tells them apart, with a photo of another size, such as {telling_size}."
    )


def _undecided(fitting: Sequence[Recipe], side: int) -> tuple[list[str], str]:
    """Which of the first recipe's settings the others have otherwise, to some effect. Then the
    size of photo that tells the most of them apart.
    """
    side = min(side, 1000)
    sizes = np.random.default_rng(0).integers(side // 3 + 1, 3 * side, (_SIZES_TRIED, 2)).tolist()
    distinct: dict[tuple[object, ...], Recipe] = {}
    for recipe in fitting:
        distinct.setdefault(tuple(_effects(recipe, sizes)), recipe)
    names = [
        name
        for name, value in fitting[0].items()
        if any(other.get(name, value) != value for other in distinct.values())
    ]
    told_apart = [len(set(effects)) for effects in zip(*distinct, strict=True)]
    may_do = [_is_long(*size) or "max_size" not in names for size in sizes]
    height, width = sizes[np.argmax(np.multiply(told_apart, may_do))]
    return names, f"{width} x {height}"


def _is_long(*sides: int) -> bool:
    return max(sides) >= 3 * min(sides)


def _fits(
    examples: Sequence[Example], signature: Signature, prior: Recipe, typed: Recipe
) -> list[Fit]:
    places = _likely_places(examples, signature, prior, typed)
    typed_filter = {name: typed[name] for name in recipes.FILTERS[0] if name in typed}
    filters = {str(f | typed_filter): f | typed_filter for f in recipes.FILTERS}.values()
    fits, nearest = [], (np.inf, "")
    for alike, resampling in with_progress(
        product(places, filters), len(places) * len(filters), "recipe"
    ):
        recipe, errors = measure(alike[0] | resampling, examples, recipes.DEFAULTS | prior, typed)
        worst, index = max((float(levels.max()), i) for i, levels in enumerate(errors))
        if worst <= ONE_LEVEL:
            found = {name: recipe[name] for name in recipe if name not in recipes.PLACING}
            fits += [Fit(_tidy(place | found, signature), worst) for place in alike]
        elif not fits and (mean := sum(levels.mean() for levels in errors)) < nearest[0]:
            nearest = mean, _refusal(_tidy(recipe, signature), examples[index], errors[index])
    if not fits:
        raise ConfigError(nearest[1])
    return fits


def _likely_places(
    examples: Sequence[Example], signature: Signature, prior: Recipe, typed: Recipe
) -> list[list[Recipe]]:
    """The few placings and channel orders that are worth drawing. Each list draws the same."""
    sizes = [example.size for example in examples]
    of_its_mode = {"resize", "pad_multiple", *RESIZE_MODES[prior["resize"]]} - {"pad_value"}
    usual = {n: v for n, v in (recipes.DEFAULTS | prior).items() if n in of_its_mode}
    placings = [usual, *recipes.placements(sizes, signature.sides)]
    typed_placing = {name: value for name, value in typed.items() if name in recipes.PLACING}
    groups: dict[tuple[bool, tuple[Geometry, ...]], list[Recipe]] = {}
    for placing in placings:
        if placing["resize"] == typed.get("resize", placing["resize"]):
            placing = {**placing, "pad_multiple": placing.get("pad_multiple"), **typed_placing}
            with suppress(TritonModelError):  # Some typed setting rules it out.
                output = Levels(placing, signature.channels)
                geometries = tuple(output.place(e.photo.size[::-1]) for e in examples)
                if [geometry.input_size for geometry in geometries] == sizes:
                    key = placing["resize"] == "pad_square", geometries
                    groups.setdefault(key, []).append(placing)
    if not groups:
        raise ConfigError(
            f"no recipe gives these photos tensors of {' and '.join(map(str, sizes))}"
            + (", with what --set says" if typed_placing else "")
        )

    ranked = []
    for (_, geometries), alike in groups.items():
        scores = list(map(unlikeness, examples, geometries))
        for order in scores[0]:
            if len(scores[0]) == 1 or order == typed.get("channel_order", order):
                in_order = [placing | {"channel_order": order} for placing in alike]
                ranked.append((max(score[order] for score in scores), in_order))
    best = sorted(ranked, key=lambda pair: pair[0])[:_MOST_PLACES]
    return [alike for score, alike in best if score < 3 * best[0][0] + 0.01]


def _tidy(recipe: Recipe, signature: Signature) -> Recipe:
    """Without what has no effect."""
    idle = {"channel_order"} if signature.channels == 1 else set()
    if recipe["resize"] == "none":
        idle |= {"size", *recipes.FILTERS[0]}
    return {name: value for name, value in recipe.items() if name not in idle}


def _effects(recipe: Recipe, sizes: Sequence[Sequence[int]]) -> Iterator[tuple[object, ...]]:
    """For each size, what is equal for two recipes that treat a photo of that size alike."""
    levels, resampling = Levels(recipe, 3), (recipe.get("interpolation"), recipe.get("antialias"))
    if resampling[0] == "exact_bilinear":  # It stays within a level of OpenCV's.
        resampling = "bilinear", False
    for height, width in sizes:
        geometry = levels.place((height, width))
        yield geometry, recipe.get("channel_order"), min(geometry.scale) < 1 and resampling


def _may_follow_the_photo(recipe: Recipe, prior: Recipe, example: Example) -> bool:
    """Normalising by a photo's own statistics looks like any other, until a second photo."""
    numbers = [
        n for name in ("mean", "std") if recipe[name] != prior.get(name) for n in recipe[name]
    ]
    is_centred = abs(example.planes.mean()) < example.planes.std() / 1000
    return is_centred or any(float(f"{number:.4g}") != number for number in numbers)


def _refusal(recipe: Recipe, example: Example, levels: Array) -> str:
    settings = settings_from("", **{n: v for n, v in recipe.items() if v is not None})
    advice = "Override `prepare` for the step that differs, as docs/preprocessing.md shows."
    if np.median(levels) > 10:
        advice = "Is the tensor of another photo?"
    elif recipe.get("antialias") and example.photo.height > example.photo.width:
        advice += " Or try a wide photo: Pillow 13 rounds a few pixels of a tall one differently."
    with suppress(OSError), Image.open(example.photo_file) as stored:
        if stored.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            advice += " This photo is stored turned. We set it upright, and Image.open does not."
    return (
        f"no recipe turns {example.photo_file} into {example.tensor_file} within one grey level.\n"
        f"The nearest is {' '.join(f'{name}={c.value}' for name, c in settings.items())}\n"
        f"It is {where_they_differ(levels)}. {advice}"
    )
