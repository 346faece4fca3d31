"""Measure mAP or a classifier's accuracy against annotations."""

import argparse
import dataclasses
import json
import shlex
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from triton_python_model._tools.cli import options
from triton_python_model._tools.images.class_folders import images_by_class, score_classes
from triton_python_model._tools.images.stills import Outcome, predict_files
from triton_python_model._tools.terminal import report, with_progress
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import Result, parse_document
from triton_python_model.formats.base import Json


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def main(arguments: argparse.Namespace) -> int:
    from triton_python_model import coco

    if arguments.annotations:
        annotations = coco.read_annotations(arguments.annotations)
        sources = coco.image_files(annotations, arguments.images)
    else:
        if "top_k" in dict(arguments.parameter):
            raise InvalidInputError("eval asks for the best five classes itself. Leave out top_k.")
        arguments.parameter.append(("top_k", "5"))
        sources = list(classes := images_by_class(arguments.images))
    model, in_flight = options.any_model(arguments.target, arguments)
    with options.reserved_stdout(), model as predict, warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: report(f"warning: {message}")
        outcomes = predict_files(predict, sources, in_flight=in_flight)
        results = _results(with_progress(outcomes, len(sources)))
        if arguments.annotations:
            found = dataclasses.asdict(coco.evaluate(annotations, results, sigmas=arguments.sigmas))
            found["class_confidence"] = _to_paste(found["best_f1"])
        else:
            found = score_classes(classes.values(), results)
    print(json.dumps(found) if arguments.json else _table(found))
    return 0


def _results(outcomes: Iterable[Outcome]) -> Iterator[Result]:
    for outcome in outcomes:
        if outcome.document is None:  # Leaving an image out would change the figure.
            raise InvalidInputError(f"{outcome.source}: {outcome.error}")
        yield parse_document(outcome.document)[0]


def _to_paste(best: Json) -> str:
    items = [f"{name}={found['confidence']}" for name, found in best.items()]
    needs_json = any("," in item or item.startswith("[") for item in items)
    return json.dumps(items, ensure_ascii=False) if needs_json else ",".join(items)


def _table(found: Json) -> str:
    def row(name: str, cells: Iterable[object], width: int = 9) -> str:
        texts = (f"{c:.3f}" if isinstance(c, float) else "-" if c is None else c for c in cells)
        return f"{name:<{width}}" + "".join(f"{text:>10}" for text in texts)

    metrics, per_class = found["metrics"], found["per_class"]
    lines = [row("", next(iter(metrics.values())))]
    lines += [row(kind, figures.values()) for kind, figures in metrics.items()]
    if unmatched := found["unmatched"]:
        counts = ", ".join(f"{name!r} ({count})" for name, count in unmatched.items())
        lines.append(f"\nPredicted, but not among the annotations' categories: {counts}")
    if missed := found["never_predicted"]:
        lines.append(f"\nAnnotated, but never predicted: {', '.join(map(repr, missed))}")
    names = list(next(iter(per_class.values())))
    width = max(map(len, [*names, "By class"]))
    lines.append(
        "\n" + row("By class", ("top1" if k == "classes" else k for k in per_class), width)
    )
    lines += [row(name, (by.get(name) for by in per_class.values()), width) for name in names]
    if best := found.get("best_f1"):
        width = max(map(len, [*best, "Best F1"]))
        lines.append("\n" + row("Best F1", ("above", "F1", "annotated"), width))
        lines += [row(name, figures.values(), width) for name, figures in best.items()]
        lines.append(f"\n-p {shlex.quote('class_confidence=' + found['class_confidence'])}")
    if confused := found.get("confused"):
        lines.append("\nMost often confused:")
        lines += [f"  {c['truth']!r} taken for {c['predicted']!r}: {c['count']}" for c in confused]
    return "\n".join(lines)
