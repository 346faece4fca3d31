"""Probes: a right answer moves with its picture, so a wrong one shows without any reference."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from triton_python_model._local.fake.messages import InferenceResponse
from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.onnx_backend import TritonPythonModel as OnnxModel
from triton_python_model._tools.check.changes import CHANGES, agreements
from triton_python_model._tools.check.files import Finding
from triton_python_model._tools.compare.gaps import Bar, pairs_of
from triton_python_model._tools.photos import PHOTOS
from triton_python_model._tools.terminal import with_progress
from triton_python_model.client.predictor import Predictor
from triton_python_model.errors import InferenceError
from triton_python_model.formats import Objects, Stuffs, parse_document
from triton_python_model.formats.base import Json
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.formats.fields import Box, Label, Points, Score, Text
from triton_python_model.ops.images import decode_image
from triton_python_model.task.base import PostModel

ERROR, WARNING, NOTE = "error", "warning", "note"
_ASK_FOR_PHOTOS = "Pass --photos with some that show what it looks for."
_FEWEST_OBJECTS = 3
_MOST_STRAYS = 0.7  # The share of the best objects. Even in a right model, some stray.


def probe(reached: Sequence[LocalModel], files: Sequence[Path]) -> Iterator[Finding]:
    """`reached` has the model, and then all that it calls."""
    model, task = reached[0], None
    if JSON_OUTPUT not in model.config.outputs:
        posts = [other.instance for other in reached if isinstance(other.instance, PostModel)]
        if not posts:
            return
        task = posts[-1]._result_type.task
    for level, message in _findings(Predictor(model, task).predict, files, _watching(reached)):
        yield Finding(model.config.name, message, level == WARNING, level == NOTE)


def _watching(models: Sequence[LocalModel]) -> Callable[[], bool]:
    """Gives a function that says whether any network's outputs have changed since now."""
    seen: set[tuple[str, int]] = set()

    def record(model: LocalModel, request: object, response: InferenceResponse) -> None:
        for tensor in response.output_tensors():
            first = np.atleast_1d(tensor.as_numpy())[: 1 if model.config.batched else None]
            seen.add((f"{model.config.name}/{tensor.name()}", hash(first.tobytes())))

    for model in models:
        model.on_answer = record if isinstance(model.instance, OnnxModel) else None
    return lambda: not seen or len(seen) > len(dict(seen))


def _findings(
    predict: Callable[[Any], Json], files: Sequence[Path], networks_react: Callable[[], bool]
) -> Iterator[tuple[str, str]]:
    photos = [decode_image(file.read_bytes()) for file in files]
    documents = []
    for file in files:
        try:
            documents.append(predict(file))
        except InferenceError as error:
            yield ERROR, f"a request with {file} fails: {error}"
            return
    yield from _in_a_batch(predict, files, documents)
    results = [parse_document(document)[0] for document in documents]
    if not _has_positions(results[0]):
        return
    if files == PHOTOS and not networks_react():
        yield NOTE, f"the network gives the same for each of our photos. {_ASK_FOR_PHOTOS}"
        return
    # Each of these would make the later ones fail too, and hide the cause.
    if finding := _always_the_same(results) or _in_one_corner(results, photos):
        yield finding
        return
    if finding := _duplicated(results):
        yield finding
    yield from _following(predict, photos, results)


def _has_positions(result: object) -> bool:
    kinds = (Box, Points)
    return isinstance(result, Stuffs) or (
        isinstance(result, Objects) and any(result.values_of(kind) is not None for kind in kinds)
    )


def _in_a_batch(
    predict: Callable[[Any], Json], files: Sequence[Path], alone: Sequence[Json]
) -> Iterator[tuple[str, str]]:
    try:
        together = predict(files[::-1])["task_outputs"][::-1]
    except InferenceError as error:
        if "cannot share a tensor" not in str(error):
            yield ERROR, f"a request with several photos fails: {error}"
        return
    for file, document, entry in zip(files, alone, together, strict=True):
        pairs = pairs_of(document["task_outputs"][0], entry, Bar())
        if wrong := [pair for pair in pairs if pair.severity > 1]:
            yield (
                ERROR,
                (
                    f"{file.name} gets another answer in a batch than alone ({wrong[0]}). Usual "
                    "causes: the hook keeps something from one image to the next, or the network "
                    "mixes a batch's images and needs max_batch_size: 1."
                ),
            )
            return


def _always_the_same(results: Sequence[Objects]) -> tuple[str, str] | None:
    """Boxes that are mapped back follow the photo's size even so. Scores do not."""
    scores = results[0].values_of(Score)
    if len(results) < 2 or scores is None or not len(scores):
        return None
    # Scores of 1 or -1 stand in for those that a network does not give.
    kinds = (Score, Label, Box) if np.isin(scores, (-1, 1)).all() else (Score, Label)
    if not all(
        np.array_equal(r.values_of(k), results[0].values_of(k)) for r in results for k in kinds
    ):
        return None
    return WARNING, (
        "every photo gets the same answer. Usual causes: the hook does not read its inputs, the "
        "pixels' scale saturates the network, or the export made its outputs constants."
    )


def _in_one_corner(
    results: Sequence[Objects], photos: Sequence[Image.Image]
) -> tuple[str, str] | None:
    reaches = [
        boxes.max() / max(photo.size)
        for result, photo in zip(results, photos, strict=True)
        if (boxes := result.values_of(Box)) is not None and len(boxes)
    ]
    if not reaches or max(reaches) > 0.02:
        return None
    return ERROR, (
        "every box lies in the top left corner. Usual cause: they are fractions of the input, or "
        "cells of a grid, taken as pixels. For fractions, pass normalized=True to boxes_to_image."
    )


def _duplicated(results: Sequence[Objects]) -> tuple[str, str] | None:
    ranked = [r for r in results if r.values_of(Box) is not None and r.values_of(Score) is not None]
    count, distinct = sum(map(len, ranked)), sum(len(result.nms(0.8)) for result in ranked)
    if count - distinct < max(2, count / 4):
        return None
    return WARNING, (
        f"{count - distinct} of {count} objects are duplicates: a better one of their class "
        "overlaps them by over 0.8. Usual cause: no NMS, or its `iou` is too high."
    )


def _following(
    predict: Callable[[Any], Json], photos: Sequence[Image.Image], results: Sequence[Objects]
) -> Iterator[tuple[str, str]]:
    has_text = results[0].values_of(Text) is not None
    changes = [change for change in CHANGES if not (has_text and change.mirrors)]
    seen = [(photo, result) for photo, result in zip(photos, results, strict=True) if len(result)]
    most_judged = 0
    for change in with_progress(changes, len(changes), "probe"):
        by_part = defaultdict(list)
        for photo, result in seen:
            try:
                (changed,) = parse_document(predict(change.apply(photo)))
            except InferenceError as error:
                yield WARNING, f"a request fails when a photo {change.words}: {error}"
                return
            for part, agrees in agreements(result, changed, change, photo.size):
                by_part[part].append(agrees)
        for part, verdicts in by_part.items():
            strays, most_judged = len(verdicts) - sum(verdicts), max(most_judged, len(verdicts))
            if strays >= max(_FEWEST_OBJECTS, _MOST_STRAYS * len(verdicts)):
                symptom = f"the {part} do not follow when a photo {change.words}"
                yield (
                    WARNING,
                    f"{symptom}, in {strays} of {len(verdicts)} cases. Usual causes: {change.causes}.",
                )
                return
    if most_judged < _FEWEST_OBJECTS:
        yield NOTE, f"it found too little in the photos to judge. {_ASK_FOR_PHOTOS}"
