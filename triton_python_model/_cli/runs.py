"""The commands that send images to a model."""

import argparse
from argparse import ArgumentParser, Namespace
from pathlib import Path

from triton_python_model._cli import options
from triton_python_model._cli.options import Main
from triton_python_model._runs.comparison import compare_sides
from triton_python_model._runs.dumps import Dumps
from triton_python_model._runs.evaluation import evaluate_model
from triton_python_model._runs.models import local_model, remote_model
from triton_python_model._runs.run import run_images
from triton_python_model.testing.compare import Tolerances

_LIMITS = {
    "score": "the most that a score, or any other number, may differ by",
    "pixels": "the most that a coordinate may differ by",
    "mask_iou": "the least IoU of two masks",
    "cosine": "the least cosine of two embeddings",
    "confidence": "an object that does not pass it by more than --score may be on one side only",
}


def run(parser: ArgumentParser) -> Main:
    """Run a repository on images or videos, in this process."""
    parser.add_argument("repository", metavar="REPOSITORY")
    _add_image_options(parser)
    parser.add_argument(
        "--dump", type=Path, metavar="DIR", help="save the network's input and each step's tensors"
    )
    return _run


def predict(parser: ArgumentParser) -> Main:
    """Send images or videos to a served model."""
    parser.add_argument("url", metavar="URL", help="such as http://127.0.0.1:8000/ensemble")
    _add_image_options(parser)
    options.add_server_options(parser)
    parser.add_argument(
        "--failures-in-a-row",
        type=options.positive,
        default=5,
        metavar="N",
        help="stop after so many failures that are not an image's own; default: 5",
    )
    return _predict


def compare(parser: ArgumentParser) -> Main:
    """Say whether two models, or files of results, give the same answers."""
    kinds = "a repository, a URL, a file of run or predict, plain answers, or COCO results"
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
    return compare_sides


def evaluate(parser: ArgumentParser) -> Main:
    """Measure mAP or a classifier's accuracy against annotations."""
    parser.add_argument("target", metavar="REPOSITORY_OR_URL")
    parser.add_argument(
        "--annotations",
        type=Path,
        metavar="FILE",
        help="without it, DIR has a folder for each class",
    )
    parser.add_argument("--images", "--photos", type=Path, required=True, metavar="DIR")
    parser.add_argument("--sigmas", type=float, nargs="+", help="one for each keypoint")
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    options.add_request_options(parser)
    options.add_server_options(parser)
    return evaluate_model


def _add_image_options(parser: ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", metavar="IMAGE_OR_FOLDER", help="or a video")
    options.add_request_options(parser)
    parser.add_argument("--output", type=Path, metavar="FILE", help="write the lines here")
    parser.add_argument("--resume", action="store_true", help="skip what FILE has")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="save annotated copies here")
    parser.add_argument("--videos", action="store_true", help="search folders for videos too")
    parser.add_argument(
        "--every",
        type=options.positive,
        default=1,
        metavar="N",
        help="of a video, take frames 0, N, 2N and so on",
    )


def _limit(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError("must be at least 0")
    return float(text)


def _run(arguments: Namespace) -> int:
    dumps = Dumps(arguments.dump) if arguments.dump else None
    model = local_model(arguments.repository, arguments, dumps.record if dumps else None)
    return run_images(arguments, model, dumps=dumps)


def _predict(arguments: Namespace) -> int:
    model = remote_model(arguments.url, arguments)
    return run_images(arguments, model, arguments.in_flight, arguments.failures_in_a_row)
