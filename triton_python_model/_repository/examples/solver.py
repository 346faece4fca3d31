"""The recipe that turns each example's photo into its tensor."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from triton_python_model._repository.examples import recipes
from triton_python_model._repository.examples.fitting import ORDERS, Example, measure, mismatch_at
from triton_python_model._repository.examples.recipes import Levels, Recipe
from triton_python_model._repository.examples.replay import ONE_LEVEL, where_they_differ
from triton_python_model._repository.network import Signature
from triton_python_model._repository.settings import OF_PIXELS
from triton_python_model._runs.terminal import with_progress
from triton_python_model._tensors import Array, Size
from triton_python_model.errors import ConfigError, TritonModelError
from triton_python_model.geometry import Geometry
from triton_python_model.preprocess.pixels_output import RESIZE_MODES
from triton_python_model.presets.kit import ASSUMED, Settings, settings_from

SOLVED = "solved from the example"
_MOST_PLACES = 8
_SIZES_TRIED = 200  # Few are both small enough to enlarge, and odd enough to show rounding.
_EXACT = 0.2  # In grey levels.
_LATE_GREY = "grey_after_resize"
Examples = Sequence[Example]
_Key = tuple[Geometry, str, bool]  # The place, the channel order, and whether it is squared first.
_Way = tuple[tuple[str, object], ...]  # The settings that say how it is resampled.


class NoRecipeError(ConfigError):
    """No settings give the examples' pixels."""


class _Candidate(NamedTuple):
    placing: Recipe
    keys: tuple[_Key, ...]  # For each example.
    ways: Sequence[_Way]


class Fit(NamedTuple):
    recipe: Recipe
    worst: float  # In grey levels.
    mean: float


def solve(
    examples: Examples, signature: Signature, usual: Settings, typed: Recipe
) -> tuple[Settings, str, Size | None]:
    """The settings that the examples show. If they leave some open, a request for another
    example, and its size.

    Where several recipes fit, the nearest to the `usual` one is taken.
    """
    if signature.image.data_type == "TYPE_UINT8":
        typed = {"divide_by": 1.0, "mean": (0.0,), "std": (1.0,)} | typed
    prior = recipes.parsed({name: choice.value for name, choice in usual.items()})
    fixed = {} if -1 in signature.size else {"size": signature.size}
    prior |= fixed
    fits = _fits(examples, signature, prior, typed)
    # No other library rounds as Pillow and OpenCV do. Any library may do exact arithmetic.
    if any(f.worst < _EXACT and f.recipe.get("interpolation") != "exact_bilinear" for f in fits):
        fits = [fit for fit in fits if fit.worst < _EXACT]

    # A max_size just above an example's longer edge always fits. A long photo rules it out.
    if any(_is_long(*example.photo.size) for example in examples):
        fits = [fit for fit in fits if not fit.recipe.get("max_size")] or fits

    # A minimum width just below an example's own always fits too. A narrow input rules it out.
    if any(example.size[1] < example.size[0] for example in examples):
        fits = [fit for fit in fits if fit.recipe.get("size", ())[1:] == (1,)] or fits

    def departures(recipe: Recipe) -> int:
        expected = recipes.DEFAULTS | prior
        return sum(value != expected[name] for name, value in recipe.items())

    fitting = sorted((fit.recipe for fit in fits), key=departures)
    best, (undecided, telling_size) = fitting[0], _undecided(fitting, max(examples[0].size))
    if len(examples) == 1 and _may_follow_the_photo(best, prior, examples[0]):
        undecided += ["mean", "std"]
    if len({example.photo.size for example in examples}) == 1 and not fixed:
        undecided.append("size" if "size" in best else "resize")  # It may follow the photo's.
    sources = {choice.source for name, choice in usual.items() if name in OF_PIXELS}
    open_source = ASSUMED if departures(best) or ASSUMED in sources else usual["resize"].source
    undecided = [name for name in dict.fromkeys(undecided) if name in best.keys() - typed]
    # A setting that is left unset has no line in the config to mark as assumed.
    open_names = {"resize" if best[name] is None else name for name in undecided}
    settings: Settings = {}
    for name, value in best.items():
        if value is not None and name not in fixed:
            settings |= settings_from(
                open_source if name in open_names else SOLVED, **{name: value}
            )
    if not undecided or open_source != ASSUMED:
        return settings, "", telling_size if undecided else None
    question = (
        f"Several recipes fit, which differ in {', '.join(undecided)} on other photos. One more "
        f"example tells them apart, with a photo of another size, such as "
        f"{telling_size[1]} x {telling_size[0]}."
    )
    return settings, question, telling_size


def _undecided(fitting: Sequence[Recipe], side: int) -> tuple[list[str], Size]:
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
    return names, (height, width)


def _is_long(*sides: int) -> bool:
    return max(sides) >= 3 * min(sides)


def _fits(examples: Examples, signature: Signature, prior: Recipe, typed: Recipe) -> list[Fit]:
    """The recipes that fit every example, all with the same normalisation."""

    def errors(candidate: _Candidate, way: _Way, of: Examples) -> tuple[Recipe, list[Array]]:
        return measure(candidate.placing | dict(way), of, recipes.DEFAULTS | prior, typed)

    def refusal(candidate: _Candidate, way: _Way, of: Examples) -> NoRecipeError:
        recipe, levels = errors(candidate, way, of)
        worst = int(np.argmax([one.max() for one in levels]))
        return NoRecipeError(_refusal(_tidy(recipe, signature), of[worst], levels[worst]))

    candidates = _candidates(examples, signature, prior, typed)
    for index, example in enumerate(examples):
        groups = _likely(candidates, index, example)
        drawings = {(key, way): c for key, alike in groups.items() for c in alike for way in c.ways}
        for key, way in with_progress(drawings, len(drawings), "recipe"):
            if (key, way) not in example.tried:
                _, (levels,) = errors(drawings[key, way], way, [example])
                example.tried[key, way] = float(levels.mean()), float(levels.max())
        near = {drawing for drawing in drawings if example.tried[drawing][1] <= 2 * ONE_LEVEL}
        if not near:
            key, way = min(drawings, key=example.tried.__getitem__)
            raise refusal(drawings[key, way], way, [example])
        candidates = [
            candidate._replace(ways=ways)
            for key, alike in groups.items()
            for candidate in alike
            if (ways := [way for way in candidate.ways if (key, way) in near])
        ]

    together = defaultdict(list)
    for candidate in candidates:
        for way in candidate.ways:
            together[candidate.keys, way].append(candidate)
    fits, means = [], {}
    for (keys, way), alike in together.items():
        recipe, all_levels = errors(alike[0], way, examples)
        means[keys, way] = mean = sum(float(levels.mean()) for levels in all_levels)
        if (worst := max(float(levels.max()) for levels in all_levels)) <= ONE_LEVEL:
            found = {name: recipe[name] for name in recipe if name not in recipes.PLACING}
            fits += [Fit(_tidy(c.placing | found, signature), worst, mean) for c in alike]
    if not fits:
        keys, way = min(means, key=means.__getitem__)
        raise refusal(together[keys, way][0], way, examples)
    # Grey before resizing and after are often within a level. The nearer is the true one.
    is_late = _LATE_GREY in min(fits, key=lambda fit: fit.mean).recipe
    return [fit for fit in fits if (_LATE_GREY in fit.recipe) == is_late]


def _candidates(
    examples: Examples, signature: Signature, prior: Recipe, typed: Recipe
) -> list[_Candidate]:
    """All the placements that give tensors of the examples' sizes."""
    sizes = [example.size for example in examples]
    of_its_mode = {"resize", "pad_multiple", *RESIZE_MODES[prior["resize"]]} - {"pad_value"}
    usual = {n: v for n, v in (recipes.DEFAULTS | prior).items() if n in of_its_mode}
    typed_placing = {name: value for name, value in typed.items() if name in recipes.PLACING}
    orders = [typed["channel_order"]] if "channel_order" in typed else list(ORDERS)
    ways = {}
    for order in ["grey"] if signature.channels == 1 else orders:
        late = [{}, {_LATE_GREY: True}] if order == "grey" else [{}]
        each = (way | more for way in recipes.FILTERS for more in late)
        with_typed = (tuple((name, typed.get(name, way[name])) for name in way) for way in each)
        ways[order] = list(dict.fromkeys(with_typed))
    found = []
    for placing in [usual, *recipes.placements(sizes, signature.size)]:
        if placing["resize"] == typed.get("resize", placing["resize"]):
            placing = {**placing, "pad_multiple": placing.get("pad_multiple"), **typed_placing}
            with suppress(TritonModelError):  # Some typed setting rules it out.
                output = Levels(placing, signature.channels)
                is_squared = placing["resize"] == "pad_square"
                geometries = [output.place(e.photo.size[::-1]) for e in examples]
                for order in ways if [g.input_size for g in geometries] == sizes else ():
                    keys = tuple((geometry, order, is_squared) for geometry in geometries)
                    found.append(_Candidate(placing | {"channel_order": order}, keys, ways[order]))
    if not found:
        pairs = [(e.photo.size, e.size[::-1]) for e in examples]
        told = ", ".join(f"{w} x {h} to {to_w} x {to_h}" for (w, h), (to_w, to_h) in pairs)
        with_set = ", with what --set says" if typed_placing else ""
        raise NoRecipeError(f"no recipe takes {told}{with_set}.")
    return found


def _likely(
    candidates: Sequence[_Candidate], index: int, example: Example
) -> dict[_Key, list[_Candidate]]:
    """The few candidates worth trying on one example, grouped by the pixels that they give."""
    groups = defaultdict(list)
    for candidate in candidates:
        groups[candidate.keys[index]].append(candidate)
    if len(groups) <= _MOST_PLACES:
        return groups
    of_place = {place: mismatch_at(example, place) for place in {key[0] for key in groups}}
    scores = {key: of_place[key[0]][key[1]] for key in groups}
    best = sorted(scores, key=scores.__getitem__)[:_MOST_PLACES]
    return {key: groups[key] for key in best if scores[key] < 3 * scores[best[0]] + 0.01}


def _tidy(recipe: Recipe, signature: Signature) -> Recipe:
    """The recipe without the settings that have no effect."""
    idle = {"channel_order"} if signature.channels == 1 else set()
    if recipe["resize"] == "none":
        idle |= {"size", *recipes.FILTERS[0]}
    return {name: value for name, value in recipe.items() if name not in idle}


def _effects(recipe: Recipe, sizes: Sequence[Sequence[int]]) -> Iterator[tuple[object, ...]]:
    """For each photo size, a key that is equal for two recipes that treat that photo alike."""
    levels, resampling = Levels(recipe, 3), (recipe.get("interpolation"), recipe.get("antialias"))
    if resampling[0] == "exact_bilinear":  # It stays within a level of OpenCV's.
        resampling = "bilinear", False
    for height, width in sizes:
        geometry = levels.place((height, width))
        yield geometry, recipe.get("channel_order"), min(geometry.scale) < 1 and resampling


def _may_follow_the_photo(recipe: Recipe, prior: Recipe, example: Example) -> bool:
    """Normalising by a photo's own statistics looks like any other, until a second photo."""
    unusual = [name for name in ("mean", "std") if recipe[name] != prior.get(name)]
    numbers = [number for name in unusual for number in recipe[name]]
    is_centred = abs(example.planes.mean()) < example.planes.std() / 1000
    return is_centred or any(float(f"{number:.4g}") != number for number in numbers)


def _refusal(recipe: Recipe, example: Example, levels: Array) -> str:
    settings = settings_from("", **{n: v for n, v in recipe.items() if v is not None})
    median, worst, advice = np.median(levels), levels.max(), ""
    if median > 10 and example.tensor_name.endswith(".npy"):
        advice = " Is the tensor of another photo?"
    elif recipe.get("antialias") and example.photo.height > example.photo.width and worst < 8:
        advice = " Pillow 13 rounds a few pixels of a tall photo differently."
    elif median < ONE_LEVEL and worst < 16 and example.photo_file.suffix != ".png":
        advice = (
            " Another JPEG decoder does that, and so does cv2.imread(photo, 0). To leave the "
            "decoder out, give PNG photos with --example."
        )
    with suppress(OSError), Image.open(example.photo_file) as stored:
        if stored.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            advice += (
                " This photo has an EXIF rotation, which is applied here but not by Image.open."
            )
    return (
        f"no recipe turns {example.photo_file.name} into {example.tensor_name}, within one grey "
        f"level.\nThe nearest is {' '.join(f'{name}={c.value}' for name, c in settings.items())}\n"
        f"It is {where_they_differ(levels)}.{advice}"
    )
