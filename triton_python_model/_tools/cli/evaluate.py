"""Measure COCO mAP for boxes, masks or keypoints."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from triton_python_model._tools.cli import options
from triton_python_model._tools.images.stills import Outcome, predict_files
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import Result, parse_document

if TYPE_CHECKING:
    from triton_python_model.coco import Evaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="REPOSITORY_OR_URL")
    parser.add_argument("--annotations", type=Path, required=True, metavar="FILE")
    parser.add_argument("--images", type=Path, required=True, metavar="DIR")
    parser.add_argument("--sigmas", type=float, nargs="+", help="one for each keypoint")
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    options.add_request_options(parser)
    options.add_server_options(parser)


def main(arguments: argparse.Namespace) -> int:
    from triton_python_model import coco

    annotations = coco.read_annotations(arguments.annotations)
    sources = coco.image_files(annotations, arguments.images)
    is_local = os.path.isdir(arguments.target) or ":" not in arguments.target
    model = options.local_model if is_local else options.remote_model
    with (
        options.reserved_stdout(),
        model(arguments.target, arguments) as predict,
        warnings.catch_warnings(),
    ):
        warnings.showwarning = lambda message, *_, **__: options.report(f"warning: {message}")
        outcomes = predict_files(predict, sources, in_flight=1 if is_local else arguments.in_flight)
        results = _results(options.with_progress(outcomes, len(sources)))
        evaluation = coco.evaluate(annotations, results, sigmas=arguments.sigmas)
    print(json.dumps(dataclasses.asdict(evaluation)) if arguments.json else _table(evaluation))
    return 0


def _results(outcomes: Iterable[Outcome]) -> Iterator[Result]:
    for outcome in outcomes:
        if outcome.document is None:  # Leaving an image out would change the figure.
            raise InvalidInputError(f"{outcome.source}: {outcome.error}")
        yield parse_document(outcome.document)[0]


def _table(evaluation: Evaluation) -> str:
    names = next(iter(evaluation.metrics.values()))
    lines = [" " * 9 + "".join(f"{name:>10}" for name in names)]
    for kind, figures in evaluation.metrics.items():
        cells = ("-" if value is None else f"{value:.3f}" for value in figures.values())
        lines.append(f"{kind:<9}" + "".join(f"{cell:>10}" for cell in cells))
    if evaluation.unmatched:
        counts = ", ".join(f"{name!r} ({count})" for name, count in evaluation.unmatched.items())
        lines.append(f"\nPredicted, but not among the annotations' categories: {counts}")
    if evaluation.never_predicted:
        lines.append(
            f"\nAnnotated, but never predicted: {', '.join(map(repr, evaluation.never_predicted))}"
        )
    return "\n".join(lines)
