"""Probes need no reference answers: a right answer moves with its photo, so a wrong one shows."""

import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from triton_python_model._local.fake.messages import InferenceRequest, InferenceResponse
from triton_python_model._local.fake.monitoring import filtered_log
from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.onnx_backend import TritonPythonModel as OnnxModel
from triton_python_model._local.runtime.stages import network_tensors, pre_of
from triton_python_model._repository.check.changes import (
    CHANGES,
    Verdicts,
    agreements,
    map_agreements,
)
from triton_python_model._repository.check.findings import Finding
from triton_python_model._repository.examples.replay import examples_of
from triton_python_model._repository.photos import PHOTOS
from triton_python_model._runs.terminal import with_progress
from triton_python_model._text import printable
from triton_python_model.backend.model import Model, has_users_code
from triton_python_model.client.predictor import Predictor
from triton_python_model.errors import InferenceError, TritonModelError
from triton_python_model.formats import Objects, Stuffs, parse_document
from triton_python_model.formats.base import Json
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.formats.fields import Box, Label, Points, Score, Text
from triton_python_model.formats.maps import Map
from triton_python_model.ops.images import decode_image
from triton_python_model.task.base import PostModel, result_class
from triton_python_model.testing.compare import Tolerances, pairs_of

_THE_WEIGHTS = "Pre-processing is verified and there is no custom hook, so check the weights."
_FEWEST_OBJECTS = 3
_MOST_STRAYS = 0.7  # The share of objects that must move wrongly. Even in a right model, some do.


def probe(reached: Sequence[LocalModel], files: Sequence[Path]) -> list[Finding]:
    """Probe `reached[0]` with these photos. The rest of `reached` are the models it calls."""
    posts = [model.instance for model in reached if isinstance(model.instance, PostModel)]
    if JSON_OUTPUT in reached[0].config.outputs:
        return _Probes(reached, None).run(files)
    return _Probes(reached, result_class(type(posts[-1])).task).run(files) if posts else []


class _Probes:
    def __init__(self, reached: Sequence[LocalModel], task: str | None) -> None:
        self._name, self._model = reached[0].config.name, Predictor(reached[0], task)
        self._findings: list[Finding] = []
        self._sending = ""
        # If only the weights can be at fault, a failed probe is a note: they may be random ones.
        self._is_proved = not any(map(_may_be_at_fault, reached))
        self._network_outputs: set[tuple[str, int]] = set()
        for model in reached:
            model.on_answer = self._record

    def run(self, files: Sequence[Path]) -> list[Finding]:
        try:
            self._run(files)
        except TritonModelError as error:
            code = error.code if isinstance(error, InferenceError) else "INVALID_ARG"
            if code == "INVALID_ARG":  # A model may have its reasons, such as its limits.
                message = f"not probed further, since it refuses {self._sending}: {error}"
                self._say(message, is_note=True)
            else:
                self._say(f"a request with {self._sending} fails: {error}")
        return self._findings

    def _run(self, files: Sequence[Path]) -> None:
        documents = [self._predict(file, str(file)) for file in files]
        results = [parse_document(document)[0] for document in documents]
        photos = [decode_image(file.read_bytes(), bit_depth="auto") for file in files]
        is_constant = 0 < len(self._network_outputs) == len(dict(self._network_outputs))
        self._compare_with_a_batch(files, documents)
        if not _has_positions(results[0]):
            return
        # Each of the first three would make the later ones fail too, and hide the cause.
        if is_constant and files == PHOTOS:
            self._ask_for_photos("its network gives the same for all of our photos")
        elif _are_all_the_same(results):
            self._say(
                "every photo gets the same answer. Usual causes: the hook does not read its "
                "inputs, the pixels' scale saturates the network, or its outputs are constants.",
                is_warning=True,
            )
        elif isinstance(results[0], Map):
            self._change_the_photos(list(zip(photos, results, strict=True)), map_agreements)
        elif _are_in_one_corner(results, photos):
            self._say(
                "every box lies in the top left corner. Usual cause: fractions, or a grid's cells, "
                "are taken as pixels. For fractions, pass normalized=True to boxes_to_image."
            )
        else:
            self._look_for_duplicates(results)
            seen = [(p, r) for p, r in zip(photos, results, strict=True) if len(r)]
            self._change_the_photos(seen, agreements)

    def _compare_with_a_batch(self, files: Sequence[Path], alone: Sequence[Json]) -> None:
        try:
            together = self._predict(files[::-1], "several photos")["task_outputs"][::-1]
        except InferenceError as error:
            if error.code != "INVALID_ARG":
                raise
            return  # Photos of different proportions may not share a request.
        for file, document, entry in zip(files, alone, together, strict=True):
            pairs = pairs_of(document["task_outputs"][0], entry, Tolerances())
            if wrong := [pair for pair in pairs if pair.severity > 1]:
                self._say(
                    f"{printable(file.name)} gets another answer in a batch than alone "
                    f"({wrong[0]}). Usual causes: the hook keeps something from one image to the "
                    "next, or the network mixes a batch's images and needs max_batch_size: 1."
                )
                return

    def _look_for_duplicates(self, results: Sequence[Objects]) -> None:
        ranked = [r for r in results if all(r.values_of(k) is not None for k in (Box, Score))]
        count = sum(map(len, ranked))
        if (spare := count - sum(len(result.nms(0.8)) for result in ranked)) >= max(2, count / 4):
            self._say(
                f"{spare} of {count} objects are duplicates: a better one of their class overlaps "
                "them by over 0.8. Usual cause: no NMS, or its `iou` is too high.",
                is_warning=True,
            )

    def _change_the_photos(
        self, seen: Sequence[tuple[Image.Image, Any]], judge: Callable[..., Verdicts]
    ) -> None:
        has_text = any(isinstance(r, Objects) and r.values_of(Text) is not None for _, r in seen)
        changes, most_judged = [c for c in CHANGES if not (has_text and c.mirrors)], 0
        for change in with_progress(changes, len(changes), "probe"):
            by_part = defaultdict(list)
            for photo, result in seen:
                document = self._predict_pixels(change.apply(photo), f"a photo that {change.words}")
                for part, agrees in judge(result, parse_document(document)[0], change, photo.size):
                    by_part[part].append(agrees)
            for part, verdicts in by_part.items():
                strays, most_judged = len(verdicts) - sum(verdicts), max(most_judged, len(verdicts))
                if strays >= max(_FEWEST_OBJECTS, _MOST_STRAYS * len(verdicts)):
                    causes = _THE_WEIGHTS if self._is_proved else f"Usual causes: {change.causes}."
                    self._say(
                        f"the {part} do not follow when a photo {change.words}, in {strays} of "
                        f"{len(verdicts)} cases. {causes}",
                        is_warning=True,
                        is_note=self._is_proved,
                    )
                    return
        if most_judged < _FEWEST_OBJECTS:
            self._ask_for_photos("it found too little in the photos to judge")

    def _predict(self, images: Any, words: str) -> Json:
        self._sending = words
        return self._model.predict(images)

    def _predict_pixels(self, photo: Image.Image, words: str) -> Json:
        """Send a BMP, since a PNG is slow to write. If that exceeds a size limit, send a PNG."""
        photo.save(file := io.BytesIO(), "BMP")
        with suppress(InferenceError), filtered_log():
            return self._predict(file.getvalue(), words)
        return self._predict(photo, words)

    def _record(
        self, model: LocalModel, request: InferenceRequest, response: InferenceResponse
    ) -> None:
        for name, array in network_tensors(model, request, response)[1].items():
            first = np.atleast_1d(array)[: 1 if model.config.batched else None]
            self._network_outputs.add((f"{model.config.name}/{name}", hash(first.tobytes())))

    def _ask_for_photos(self, why: str) -> None:
        self._say(f"{why}. Pass --photos with some that show what it looks for.", is_note=True)

    def _say(self, message: str, **level: bool) -> None:
        self._findings.append(Finding(self._name, message, **level))


def _may_be_at_fault(model: LocalModel) -> bool:
    """Whether a model has custom code, or pre-processing that no example verifies."""
    instance, pre = model.instance, pre_of(model)
    if pre and (has_users_code(pre) or not examples_of(model)):
        return True
    if isinstance(instance, Model):
        return has_users_code(instance)
    return not isinstance(instance, OnnxModel | None)


def _has_positions(result: object) -> bool:
    return isinstance(result, Stuffs | Map) or (
        isinstance(result, Objects) and any(result.values_of(k) is not None for k in (Box, Points))
    )


def _are_all_the_same(results: Sequence[Any]) -> bool:
    """Compare by scores where possible: even constant boxes follow the photo's size."""
    first, *others = results
    if isinstance(first, Map):  # A matte is rightly empty where no photo has its subject.
        are_equal = [np.array_equal(first._plane, r._plane, equal_nan=True) for r in others]
        return bool(others and all(are_equal) and first._plane.any())
    scores = first.values_of(Score)
    if not others or scores is None or not len(scores):
        return False
    # Scores of 1 or -1 stand in for those that a network does not give.
    kinds = (Label, Box) if np.isin(scores, (-1, 1)).all() else (Label, Score)
    return all(np.array_equal(r.values_of(k), first.values_of(k)) for r in others for k in kinds)


def _are_in_one_corner(results: Sequence[Objects], photos: Sequence[Image.Image]) -> bool:
    reaches = [
        boxes.max() / max(photo.size)
        for result, photo in zip(results, photos, strict=True)
        if (boxes := result.values_of(Box)) is not None and len(boxes)
    ]
    return max(reaches, default=1) < 0.02
