"""PaddlePaddle's PP-OCR: find lines of text, turn them upright, and read them."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from triton_python_model import Context, Parameter, Pipeline, Setting, Texts, View
from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.labels import Labels
from triton_python_model.ops.scores import above, finite
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Array, Size
from triton_python_model.presets.paddle_ocr import lines, order, parts, regions, shapes, turns

ROLES = ("detection", "recognition", "direction")
ALPHABET_FILE = "alphabet.txt"
# Line thickness in the detector's pixels. It breaks up thick lines, but a retry doubles the cost.
_SMALL_THICKNESS, _BEST_THICKNESS, _TOO_THICK_IN_A_CROP, _TOO_THICK = 13, 32, 44, 64
_TOO_THIN = 17  # About 10 px text. Below that it begins to miss lines, and to run them together.
_PARAGRAPH = 0.3  # The fraction of a paragraph that its lines cover, at least.
_SHORT_IN_A_TABLE = 3
_SURE, _STRETCH = 0.9, 1.4  # A long line that scores less is read again, this much wider.
_TRAINED_WIDTH = 320  # Of the recogniser. Half of it reads nearly as well, in half the time.


class PaddleOcr(Pipeline):
    """Finds and reads lines of text with PP-OCR's networks, and gives `Texts` in reading order.

    `detection`, `recognition` and the optional `direction` name the networks' models.
    `network_inputs` has the name of each one's input, in that order.
    """

    detection = Setting(str, "", required=True)
    recognition = Setting(str, "", required=True)
    direction = Setting(str, "")
    network_inputs = Setting(tuple[str, ...], ("x", "x", "x"))
    alphabet_file = Setting(str, ALPHABET_FILE)

    min_side = Setting(int, 736, minimum=32)
    max_side = Setting(int, 2000, minimum=32)
    pixel_threshold = Setting(float, 0.3, minimum=0, maximum=1)
    region_threshold = Setting(float, 0.5, minimum=0, maximum=1)
    growth = Setting(float, 1.6, minimum=0)
    line_height = Setting(int, 48, minimum=8)
    fixed_shapes = Setting(bool, False)
    background = ("auto",)
    max_tiles = 128

    confidence = Parameter(float, 0.5, minimum=0, maximum=1)

    def initialize(self, args: Mapping[str, str]) -> None:
        super().initialize(args)
        if len(self.network_inputs) < len(self.callees()):
            raise ConfigError(f"network_inputs needs a name for each of {list(self.callees())}")
        regions.opencv()  # If it is missing, say so now and not at the first request.
        file = os.path.join(args["model_repository"], self.alphabet_file)
        self.alphabet = lines.split_alphabet(kit.read_text(file, self.alphabet_file))
        kit.check_alphabet(self.alphabet)

    def process_image(self, image: View, context: Context) -> Texts:
        rgb = image.pixels
        found = turns.squared_up(_split_at_gutters(image, rgb, _find_lines(self, rgb)))
        turned = turns.all_four(found)
        best, texts, scores = turns.choose(
            found,
            lambda mask: _upside_down(self, rgb, _views_of(image, turns.heads_of(turned[mask]))),
            lambda mask, unlikely: _read(self, rgb, _views_of(image, turned[mask]), unlikely),
        )
        is_piece, wholes = regions.broken_lines(turned[best])
        wholes = _split_at_gutters(image, rgb, wholes)
        again = _read(self, rgb, _views_of(image, wholes), False)
        corners, texts, scores = (
            np.concatenate([first[~is_piece], second])
            for first, second in zip((turned[best], texts, scores), (wholes, *again), strict=True)
        )
        # Narrow letters are dropped where they crowd the recogniser's steps.
        unsure = np.flatnonzero((scores < _SURE) & (turns.length_of(corners) > lines.LONG))
        wider = _read(self, rgb, _views_of(image, corners[unsure]), False, _STRETCH)
        for row, text, score in zip(unsure, *wider, strict=True):
            scores[row], texts[row] = max((scores[row], texts[row]), (score, text))
        read = Texts(corners=corners, texts=texts, scores=scores)
        confident = above(scores, context.parameters["confidence"])
        read = read[[row for row in confident if texts[row].strip()]]
        return read[order.reading_order(np.asarray(read.corners), list(read.texts))]

    def callees(self) -> Mapping[str, Collection[str]]:
        return {name: () for name in (self.detection, self.recognition, self.direction) if name}

    def task_and_labels(self, of: Callable[[str], Any]) -> tuple[str, Labels]:
        return Texts.task, Labels()


def _run(model: PaddleOcr, role: str, pixels: Array) -> Array:
    def network(pixels: Array) -> Array:
        inputs = {model.network_inputs[ROLES.index(role)]: pixels}
        outputs = model.call(getattr(model, role), inputs)
        if len(outputs) != 1:
            raise ConfigError(f"the {role} network must have one output; got {list(outputs)}")
        return finite(next(iter(outputs.values())))

    return shapes.BY_ROLE[role](network, pixels) if model.fixed_shapes else network(pixels)


def _views_of(image: View, corners: Array) -> list[View]:
    return image.crops(Texts(corners=corners, texts=np.full(len(corners), "")))


def _detect(model: PaddleOcr, rgb: Array, scale: float) -> Array:
    pixels, geometry = regions.detector_input(rgb, scale, model.min_side)
    text_map = _run(model, "detection", pixels[None])[0, 0]
    found = regions.find(text_map, model.pixel_threshold, model.region_threshold, model.growth)
    return regions.as_lines(geometry.points_to_image(found, clip=False), geometry.image_size)


def _check_count(model: PaddleOcr, wanted: list[parts.Part]) -> None:
    if len(wanted) > model.max_tiles:
        raise InvalidInputError(
            f"the small text would need {len(wanted):,} tiles; the limit is {model.max_tiles:,} "
            "(max_tiles). Send the page in pieces, or raise that in the model's config."
        )


def _detect_in_parts(model: PaddleOcr, page: Array, wanted: list[parts.Part], size: Size) -> Array:
    """Detect lines in tiles of `page`, which shows an image of this `size` at any scale."""
    if not wanted:
        return np.empty((0, 4, 2))
    _check_count(model, wanted)
    # The image and its array; the page, if it is another; the map and its copies.
    needed = 7 * size[0] * size[1] + page.nbytes * (page.shape[:2] != size) + 4 * page[..., 0].size
    if needed > model.max_decode_bytes:
        raise InvalidInputError(
            f"reading the small text would take {needed / 1e6:,.0f} MB of memory, which is more "
            "than max_decode_bytes. Send the page in pieces, or raise that in the model's config."
        )

    def map_of(part: Array) -> Array:
        pixels, geometry = regions.detector_input(part, 1, model.min_side)
        text_map = geometry.map_to_image(_run(model, "detection", pixels[None])[0, 0])
        # A part at the page's edge was stretched to a multiple of the detector's stride.
        return np.asarray(regions.opencv().resize(text_map, part.shape[1::-1]))

    thresholds = 255 * model.pixel_threshold, 255 * model.region_threshold
    found = regions.find(parts.joined_map(page, wanted, map_of), *thresholds, model.growth)
    return regions.as_lines(found * size[::-1] / page.shape[1::-1], size)


def _find_lines(model: PaddleOcr, rgb: Array) -> Array:
    """Detect the lines. Text that is too small or too large is detected again at another scale."""
    size, detect = (rgb.shape[0], rgb.shape[1]), partial(_detect, model, rgb)
    scale = first = regions.first_scale(size, model.min_side, model.max_side)
    found, closest = detect(scale), 0.0
    scales = parts.closer_scales(first)
    if len(scales) > 2:  # Fail now, and not after the passes at the scales between.
        _check_count(model, parts.with_stray_marks(rgb, found, first))
    for earlier, closer in pairwise(scales):
        is_thin = turns.thickness_of(found) * earlier < _TOO_THIN
        page = regions.resized(rgb, closer)
        wanted = parts.with_stray_marks(page, found * closer, earlier / closer)
        wanted += [p for p in parts.meeting(page, found[is_thin] * closer) if p not in wanted]
        if len(again := _detect_in_parts(model, page, wanted, size)):
            # A paragraph of small print may have been taken for one thick line.
            is_small = (turns.thickness_of(again) * earlier < _TOO_THIN) & ~turns.are_short(again)
            kept = regions.clear_of(again[is_small], found[~is_thin], size, _PARAGRAPH)
            for more in (again, found[is_thin]):
                kept = np.concatenate([kept, regions.clear_of(kept, more, size)])
            found, closest = kept, closer
    if not len(found) and min(size) * scale > _TOO_THICK:  # One line may fill the image.
        found = detect(_BEST_THICKNESS / min(size))
        return found[turns.thickness_of(found) > min(size) / 2]
    for _ in range(2):  # The pieces of a broken line may understate its size.
        thickness = turns.thickness_of(found)
        limit = np.where(thickness > min(size) / 2, _TOO_THICK_IN_A_CROP, _TOO_THICK) / scale
        is_too_thick = thickness > limit
        if not is_too_thick.any():
            break
        scale = _BEST_THICKNESS / thickness.max()
        again = detect(scale)
        holds = regions.holds(again, found)
        # Smaller lines stay as they were found, since this pass runs them together.
        is_new = ~holds.any(axis=1) & (turns.thickness_of(again) > thickness.max() / 2)
        is_better = holds[:, is_too_thick].any(axis=1) | is_new
        found = np.concatenate([again[is_better], found[~holds[is_better].any(axis=0)]])
    if turns.are_short(found).sum() >= _SHORT_IN_A_TABLE:
        # The detector misses some lone characters, and finds most of those when they are small.
        usual = float(np.median(turns.thickness_of(found)))
        small = min(_SMALL_THICKNESS / usual, max(scale, closest) / 2)
        if small > first:
            page, short = regions.resized(rgb, small), found[turns.are_short(found)] * small
            again = _detect_in_parts(model, page, parts.meeting(page, short), size)
        else:
            again = detect(small)
        again = again[turns.thickness_of(again) < 2 * usual]
        found = np.concatenate([found, regions.clear_of(found, again, size)])
    return found


def _split_at_gutters(image: View, rgb: Array, found: Array) -> Array:
    lengths, background = np.abs(turns.sides_of(found)), regions.border_colour(rgb)
    is_long = (lengths > 2 * lines.COLUMN * np.roll(lengths, 1, axis=1))[:, :2]
    views = _views_of(image, turns.all_four(found)[:, :2][is_long])
    pieces = [lines.split_at_gutters(rgb, view, background) for view in views]
    return np.concatenate([found[~is_long.any(axis=1)], *pieces])


def _upside_down(model: PaddleOcr, rgb: Array, views: Sequence[View]) -> Array:
    chances = np.zeros(len(views))
    if model.direction:
        limit = kit.batch_size_of(model, model.direction)
        for start in range(0, len(views), limit):
            batch = lines.as_batch(rgb, views[start : start + limit], lines.DIRECTION_SIZE)
            chances[start : start + limit] = _run(model, "direction", batch)[:, 1]
    return chances


def _read(
    model: PaddleOcr, rgb: Array, views: Sequence[View], unlikely: bool, stretch: float = 1
) -> tuple[Array, Array]:
    texts, scores = np.full(len(views), "", object), np.zeros(len(views))
    limit = kit.batch_size_of(model, model.recognition)
    narrowest = _TRAINED_WIDTH // 2 if unlikely else _TRAINED_WIDTH
    for rows, width in lines.batches_by_width(views, model.line_height * stretch, narrowest, limit):
        batch = lines.as_batch(
            rgb, [views[row] for row in rows], (model.line_height, width), stretch
        )
        read = lines.in_windows(batch, partial(_run, model, "recognition"))
        for row, steps in zip(rows, read, strict=True):
            characters = lines.characters_for(model.alphabet, steps.shape[1])
            texts[row], scores[row] = kit.read_ctc(steps, characters, reading_order=True)
    return texts, scores
