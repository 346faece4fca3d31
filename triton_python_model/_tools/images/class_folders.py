"""Scoring a classifier on folders that are named after its classes."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from triton_python_model._tools.images.listing import find_images
from triton_python_model._tools.terminal import report
from triton_python_model.coco.dataset import plain_name
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import Classification, Result

_MOST_CONFUSIONS = 10


def images_by_class(top: Path) -> dict[str, str]:
    """Each image, with the name of the folder in `top` that it lies under."""
    found = {file: Path(name).parts for file, name in find_images([str(top)])[0].items()}
    if loose := [file for file, parts in found.items() if len(parts) == 1]:
        raise InvalidInputError(
            f"{loose[0]} is in no folder of a class. For a classifier, sort the images into "
            "folders that are named after their classes. For objects, pass --annotations."
        )
    return {file: parts[0] for file, parts in found.items()}


def score_classes(truth: Collection[str], results: Iterable[Result]) -> dict[str, Any]:
    """The same keys as an `Evaluation`, and the `confused` pairs."""
    class_count = len(set(truth))
    answers: Counter[tuple[str, str]] = Counter()
    in_top_five, has_five = 0, True  # A hook may fix its own top_k.
    for folder, result in zip(truth, results, strict=True):
        if not isinstance(result, Classification) or result.labels is None:
            raise InvalidInputError(
                f"the model gives {result.task}. Folders of classes score a classifier; for "
                "objects, pass --annotations."
            )
        answers[folder, str(result.labels[0])] += 1
        in_top_five += plain_name(folder) in map(plain_name, result.labels[:5])
        has_five &= len(result.labels) >= min(5, class_count)
    totals, right, wrong = Counter[str](), Counter[str](), Counter[tuple[str, str]]()
    for (folder, answer), count in answers.items():
        totals[folder] += count
        if plain_name(folder) == plain_name(answer):
            right[folder] += count
        else:
            wrong[folder, answer] = count
    return _summary(totals, right, wrong, in_top_five / totals.total() if has_five else None)


def _summary(
    totals: Counter[str], right: Counter[str], wrong: Counter[tuple[str, str]], top5: float | None
) -> dict[str, Any]:
    folders, unmatched = set(map(plain_name, totals)), Counter[str]()
    for (_, answer), count in wrong.items():
        if plain_name(answer) not in folders:
            unmatched[answer] += count
    if unmatched.total() == totals.total():
        report(
            "warning: no predicted class is among the folders' names. Does the model have a label "
            "file, with the same names?"
        )
    predicted = {*map(plain_name, right), *(plain_name(answer) for _, answer in wrong)}
    return {
        "metrics": {"classes": {"top1": right.total() / totals.total(), "top5": top5}},
        "unmatched": dict(unmatched),
        "never_predicted": [name for name in totals if plain_name(name) not in predicted],
        "per_class": {"classes": {name: right[name] / count for name, count in totals.items()}},
        "confused": [
            {"truth": folder, "predicted": answer, "count": count}
            for (folder, answer), count in wrong.most_common(_MOST_CONFUSIONS)
        ],
    }
