"""`triton-model eval`: a model's accuracy, on COCO annotations or on a folder for each class."""

import argparse
import dataclasses
import json
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from triton_python_model._runs.listing import find_images
from triton_python_model._runs.models import any_model
from triton_python_model._runs.outcomes import Outcome, predict_pages
from triton_python_model._runs.pages import Page
from triton_python_model._runs.terminal import reserved_stdout, with_progress
from triton_python_model._text import printable
from triton_python_model.client.describing import parameter_fault
from triton_python_model.coco.dataset import plain_name, require_same_names
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import Classification, Result, parse_document
from triton_python_model.formats.base import Json
from triton_python_model.parameters import fold

_MOST_CONFUSIONS = 10


def evaluate_model(arguments: argparse.Namespace) -> int:
    from triton_python_model import coco

    if arguments.annotations:
        annotations = coco.read_annotations(arguments.annotations)
        sources = coco.image_files(annotations, arguments.images)
    else:
        if "top_k" in dict(arguments.parameter):
            raise InvalidInputError("eval asks for the best five classes itself. Leave out top_k.")
        sources = list(classes := _images_by_class(arguments.images))
    opening, in_flight = any_model(arguments.target, arguments)
    with reserved_stdout(), opening as model:
        told, sent = model.describe(), dict(arguments.parameter)
        confidence = told["parameters"].get("confidence")
        # mAP and the best F1 are taken over all confidences.
        if confidence and arguments.annotations and "confidence" not in map(fold, sent):
            sent["confidence"] = confidence["minimum"] or 0
        if not (arguments.annotations or parameter_fault(["top_k"], told)):
            sent["top_k"] = 5
        whole_files = (Page(source, None, source) for source in sources)
        outcomes = predict_pages(partial(model.predict, parameters=sent), whole_files, in_flight)
        results, names = _results(with_progress(outcomes, len(sources))), told["labels"]
        if arguments.annotations:
            scored = coco.evaluate(annotations, results, sigmas=arguments.sigmas, class_names=names)
            found = dataclasses.asdict(scored)
            found["class_confidence"] = _to_paste(found["best_f1"])
        else:
            found = _score_classes(classes.values(), results)
            require_same_names(found["never_predicted"], found["unmatched"], names)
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
        return f"{printable(name):<{width}}" + "".join(f"{text:>10}" for text in texts)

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
    headings = ["top1" if kind == "classes" else kind for kind in per_class]
    lines.append("\n" + row("By class", headings, width))
    lines += [row(name, (by.get(name) for by in per_class.values()), width) for name in names]
    if best := found.get("best_f1"):
        width = max(map(len, [*best, "Best F1"]))
        lines.append("\n" + row("Best F1", ("above", "F1", "annotated"), width))
        lines += [row(name, figures.values(), width) for name, figures in best.items()]
        setting = shlex.quote(f"class_confidence={found['class_confidence']}")
        lines.append(f"\n-p {printable(setting)}")
    if confused := found.get("confused"):
        lines.append("\nMost often confused:")
        lines += [f"  {c['truth']!r} taken for {c['predicted']!r}: {c['count']}" for c in confused]
    return "\n".join(lines)


def _images_by_class(top: Path) -> dict[str, str]:
    """Each image, with the name of the folder in `top` that it lies under."""
    found = {file: Path(name).parts for file, name in find_images([str(top)])[0].items()}
    if loose := [file for file, parts in found.items() if len(parts) == 1]:
        raise InvalidInputError(
            f"{loose[0]} is not in a class's folder. For a classifier, sort the images into "
            "folders that are named after their classes. For objects, pass --annotations."
        )
    return {file: parts[0] for file, parts in found.items()}


def _score_classes(truth: Collection[str], results: Iterable[Result]) -> dict[str, Any]:
    """Score a classifier. The result has the keys of an `Evaluation`, and `confused` pairs."""
    totals, right, wrong = Counter(truth), Counter[str](), Counter[tuple[str, str]]()
    folders, unmatched = set(map(plain_name, totals)), Counter[str]()
    in_top_five, has_five = 0, True  # A hook may fix its own top_k.
    for folder, result in zip(truth, results, strict=True):
        if not isinstance(result, Classification) or result.labels is None:
            raise InvalidInputError(
                f"the model gives {result.task}. Folders of classes score a classifier; for "
                "objects, pass --annotations."
            )
        answer = str(result.labels[0])
        if plain_name(answer) == plain_name(folder):
            right[folder] += 1
        else:
            wrong[folder, answer] += 1
        if plain_name(answer) not in folders:
            unmatched[answer] += 1
        in_top_five += plain_name(folder) in map(plain_name, result.labels[:5])
        has_five &= len(result.labels) >= min(5, len(totals))
    top5 = in_top_five / len(truth) if has_five else None
    predicted = {*map(plain_name, right), *(plain_name(answer) for _, answer in wrong)}
    return {
        "metrics": {"classes": {"top1": right.total() / len(truth), "top5": top5}},
        "unmatched": dict(unmatched),
        "never_predicted": [name for name in totals if plain_name(name) not in predicted],
        "per_class": {"classes": {name: right[name] / count for name, count in totals.items()}},
        "confused": [
            {"truth": folder, "predicted": answer, "count": count}
            for (folder, answer), count in wrong.most_common(_MOST_CONFUSIONS)
        ],
    }
