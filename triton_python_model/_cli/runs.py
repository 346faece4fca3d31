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
    "score": "the largest allowed difference of a score, or of any other number",
    "pixels": "the largest allowed difference of a coordinate",
    "mask_iou": "the lowest allowed IoU of two masks",
    "cosine": "the lowest allowed cosine similarity of two embeddings",
    "confidence": "ignore an object on one side only, if its score is at most this plus --score",
}


def run(parser: ArgumentParser) -> Main:
    """Run a repository on images or videos, in this process."""
    parser.add_argument("repository", metavar="REPOSITORY", help="the model repository")
    _add_image_options(parser)
    meaning = "save the network's input and each step's tensors here"
    parser.add_argument("--dump", type=Path, metavar="DIR", help=meaning)
    return _run


def predict(parser: ArgumentParser) -> Main:
    """Send images or videos to a served model."""
    parser.add_argument("url", metavar="URL", help="a model, as in http://127.0.0.1:8000/ensemble")
    _add_image_options(parser)
    options.add_server_options(parser)
    meaning = "stop after this many failures in a row that no image has caused (default: 5)"
    options.add_count(parser, "--failures-in-a-row", 5, meaning)
    return _predict


def compare(parser: ArgumentParser) -> Main:
    """Say whether two models, or files of results, give the same answers."""
    add = parser.add_argument
    meaning = "a repository, a URL, the output of run or predict, plain JSON lines, or COCO results"
    add("a", metavar="A", help=meaning)
    add("b", metavar="B", help="the other side, of any of those kinds")
    add("images", nargs="*", metavar="IMAGES", help="the images to send (default: the file's)")
    add("--annotations", type=Path, metavar="FILE", help="the annotations file for COCO results")
    add("--draw", type=Path, metavar="DIR", help="save the most different answers, side by side")
    add("--json", action="store_true", help="print the report as JSON")
    for name, meaning in _LIMITS.items():
        default, flag = getattr(Tolerances, name), f"--{name.replace('_', '-')}"
        meaning += f" (default: {default or 'the value of -p confidence'})"
        add(flag, type=_limit, default=default, metavar="X", help=meaning)
    options.add_request_options(parser)
    options.add_server_options(parser)
    return compare_sides


def evaluate(parser: ArgumentParser) -> Main:
    """Measure mAP or a classifier's accuracy against annotations."""
    add = parser.add_argument
    add("target", metavar="REPOSITORY_OR_URL", help="the model to measure")
    meaning = "a COCO annotations file; without it, DIR must have a folder for each class"
    add("--annotations", type=Path, metavar="FILE", help=meaning)
    add("--images", "--photos", type=Path, required=True, metavar="DIR", help="the images' folder")
    add("--sigmas", type=float, nargs="+", help="the OKS sigma of each keypoint (default: COCO's)")
    add("--json", action="store_true", help="print JSON, not a table")
    options.add_request_options(parser)
    options.add_server_options(parser)
    return evaluate_model


def _add_image_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGE_OR_FOLDER", help="images, videos, or folders to search")
    options.add_request_options(parser)
    add("--output", type=Path, metavar="FILE", help="write the JSON lines here, not to stdout")
    add("--resume", action="store_true", help="skip the images and frames that --output has")
    add("--draw", type=Path, metavar="DIR", help="save annotated copies here")
    add("--videos", action="store_true", help="search folders for videos too")
    options.add_count(parser, "--every", 1, "use only frames 0, N, 2N and so on of a video")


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
