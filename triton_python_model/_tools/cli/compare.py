"""Say whether two models, or files of results, give the same answers."""

import argparse
import json
import os
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from PIL import Image

from triton_python_model._tools.cli import options
from triton_python_model._tools.cli.images import outcomes_of
from triton_python_model._tools.compare.sides import Side, is_coco
from triton_python_model._tools.compare.tally import Differing, Tally
from triton_python_model._tools.images.listing import find_images
from triton_python_model._tools.images.pictures import opaque_picture, picture_paths, save_picture
from triton_python_model._tools.images.stills import until_the_model_fails
from triton_python_model._tools.terminal import report, with_progress
from triton_python_model.coco.dataset import read_annotations
from triton_python_model.errors import InvalidInputError, TritonModelError
from triton_python_model.testing.compare import Tolerances

_LIMITS = {
    "score": "the most that a score, or any other number, may differ by",
    "pixels": "the most that a coordinate may differ by",
    "mask_iou": "the least IoU of two masks",
    "cosine": "the least cosine of two embeddings",
    "confidence": "an object that does not pass it by more than --score may be on one side only",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a repository, a URL, a file that run or predict wrote, or COCO results"
    parser.add_argument("a", metavar="A", help=kinds)
    parser.add_argument("b", metavar="B", help="the same")
    parser.add_argument("images", nargs="*", metavar="IMAGES", help="default: those in the file")
    parser.add_argument("--annotations", type=Path, metavar="FILE", help="for COCO results")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="save the worst, side by side")
    parser.add_argument("--json", action="store_true", help="print JSON")
    for name, meaning in _LIMITS.items():
        default, flag = getattr(Tolerances, name), f"--{name.replace('_', '-')}"
        meaning += f"; default: {default or 'that of -p'}"
        parser.add_argument(flag, type=_limit, default=default, metavar="X", help=meaning)
    options.add_request_options(parser)
    options.add_server_options(parser)


def _limit(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError("must be at least 0")
    return float(text)


def main(arguments: argparse.Namespace) -> int:
    with ExitStack() as stack:
        a, b = (stack.enter_context(closing(Side(name))) for name in (arguments.a, arguments.b))
        files = [side for side in (a, b) if os.path.isfile(side.name)]
        cocos = [side for side in files if is_coco(side.name)]
        if cocos and not arguments.annotations:
            raise InvalidInputError(f"{cocos[0].name} is COCO results, which need --annotations")
        annotations = read_annotations(arguments.annotations) if cocos else {}
        stored = next((side for side in files if side not in cocos), None)
        for side in files:
            if side not in cocos:
                side.read_lines()
        failures = sum(_ask(side, stored, arguments) for side in (a, b) if side not in files)
        for side in cocos:
            side.read_coco(annotations, next(iter(arguments.images), ""), b if side is a else a)
        limits = {name: getattr(arguments, name) for name in _LIMITS}
        if limits["confidence"] is None and (sent := dict(arguments.parameter).get("confidence")):
            with suppress(ValueError):  # A model that takes it has refused it by now.
                limits["confidence"] = float(sent)
        tally = Tally(a, b, Tolerances(**limits, is_coco=bool(cocos)))
    print(json.dumps(tally.to_json(failures)) if arguments.json else tally.to_text(failures))
    if arguments.draw:
        _draw(tally.worst, arguments.draw)
    return int(bool(tally.worst or failures))


def _ask(side: Side, stored: Side | None, arguments: argparse.Namespace) -> int:
    """Fill a side with its model's answers, and count the images that fail."""
    if not (os.path.isdir(side.name) or ":" in side.name):
        raise InvalidInputError(f"{side.name} is no file, no folder and no URL")
    if arguments.images:
        sources = list(find_images(arguments.images, [arguments.draw])[0])
    elif stored:
        sources = list(dict.fromkeys(line["source"] for line in stored))
    else:
        raise InvalidInputError(f"give the images to send to {side.name}")
    model, in_flight = options.any_model(side.name, arguments)
    every, failures = stored.clip_step() if stored else 1, 0
    with options.reserved_stdout(), model as predict:
        outcomes = outcomes_of(predict, sources, every=every, in_flight=in_flight)
        for outcome in with_progress(until_the_model_fails(outcomes, 5), len(sources)):
            if outcome.document is None:
                failures += 1
                report(f"error: {side.name}: {outcome.name}: {outcome.error}")
            else:
                side.add(outcome.line)
    return failures


def _draw(worst: Iterable[Differing], folder: Path) -> None:
    """A on the left, and B on the right."""
    for rank, differing in enumerate(worst, 1):
        line = differing.a or differing.b or {}
        source, frame = line["source"], line.get("frame")
        name = f"{rank:02}_{Path(source).stem}{'' if frame is None else f'_{frame}'}.jpg"
        try:
            image = source
            if frame is not None:
                from triton_python_model.video import read_frames

                image = next(read_frames(source, skip=range(frame))).image
            left, right = (opaque_picture(image, side) for side in (differing.a, differing.b))
        except (TritonModelError, OSError, ValueError, StopIteration) as error:
            report(f"warning: cannot draw {differing.name}: {error}")
            continue
        both = Image.new("RGB", (2 * left.width + 8, left.height), "white")
        both.paste(left)
        both.paste(right, (left.width + 8, 0))
        save_picture(both, picture_paths({source: name}, folder)[source])
