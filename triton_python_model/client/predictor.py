"""`infer` and `predict`, over any transport."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import orjson

from triton_python_model._tensors import Array, has_batch_axis
from triton_python_model.backend.config import ModelConfig
from triton_python_model.client.inputs import Tensors, image_requests, named_tensors, split_tensors
from triton_python_model.errors import InferenceError, InvalidInputError, ResultError
from triton_python_model.formats import Classification, RawOutputs, Result
from triton_python_model.formats.base import Json, result_type
from triton_python_model.formats.document import JSON_OUTPUT, make_document
from triton_python_model.parameters import Parameter, ParameterResolver

Send = Callable[..., Tensors]


class Transport(Protocol):
    config: ModelConfig

    @property
    def infer(self) -> Send:
        """Sends one request, as `Connection.infer` does. An error response is an InferenceError."""


class Predictor:
    """A model to call, wherever it runs."""

    def __init__(self, transport: Transport, task: str | None = None) -> None:
        self._transport, self._config, self._task = transport, transport.config, task

    def infer(
        self,
        inputs: Mapping[str, Any],
        *,
        outputs: Sequence[str] = (),
        parameters: Mapping[str, Any] | None = None,
        headers: Mapping[str, Any] | None = None,
        request_id: str = "",
    ) -> dict[str, Array]:
        """Send named tensors as one request, and return the outputs by name: all, or `outputs`.

        Arrays keep their type, and lists take the input's. Raises InvalidInputError for an argument
        that cannot be sent, and InferenceError if the request fails.
        """
        found = self._send(
            named_tensors(inputs, self._config),
            outputs=outputs,
            parameters=parameters,
            headers=headers,
            request_id=request_id,
        )
        return {name: found[name] for name in self._config.outputs if name in found}

    def predict(
        self,
        images: Any,
        *,
        task: str | None = None,
        outputs: Sequence[str] = (),
        parameters: Mapping[str, Any] | None = None,
        headers: Mapping[str, Any] | None = None,
        request_id: str = "",
    ) -> Json:
        """Return one TASK_* document, as a dict, with an entry for each image.

        `images` is a path, bytes, a PIL image, an array, several of those, or a dict of tensors. A
        model without `task_output` needs `task`; its outputs are read in the order of `outputs`, or
        else of the config. Raises as `infer` does, and ResultError if they do not fit the task.
        """
        if isinstance(images, Mapping):
            requests = split_tensors(named_tensors(images, self._config), self._config)
        else:
            requests = image_requests(images, self._config)
        task = task or self._task
        kind = result_type(task or "unspecified")
        send = partial(self._send, parameters=parameters, headers=headers, request_id=request_id)
        document = make_document(kind.task, [])
        entries, names = document["task_outputs"], list(outputs or self._config.outputs)
        for tensors in requests:
            try:
                if JSON_OUTPUT in names:
                    for text in self._fetch(send, tensors, [JSON_OUTPUT])[0].flat:
                        part = orjson.loads(text)
                        document["task"] = part["task"]
                        entries += part["task_outputs"]
                else:
                    results = self._from_tensors(send, tensors, kind, names, parameters or {})
                    entries += [result.to_json() for result in results]
            except InferenceError as error:
                # The model counts within its request; the caller, within the whole list.
                error.args = (_renumbered(str(error), len(entries)),)
                raise
            if task and document["task"] != kind.task:
                raise InvalidInputError(
                    f"model {self._config.name!r} answers {document['task']}, not {kind.task}"
                )
        return document

    def _send(self, tensors: Tensors, **options: Any) -> Tensors:
        return self._transport.infer(tensors, **options)

    def _fetch(self, send: Send, tensors: Tensors, names: list[str], **options: Any) -> list[Array]:
        """The named outputs, each with a batch axis."""
        found = send(tensors, outputs=names, **options)
        if missing := [name for name in names if name not in found]:
            raise ResultError(f"model {self._config.name!r} did not send {missing}")
        return [found[name] if self._config.batched else found[name][None] for name in names]

    def _from_tensors(
        self,
        send: Send,
        tensors: Tensors,
        kind: type[Result],
        names: list[str],
        parameters: Mapping[str, Any],
    ) -> Sequence[Result]:
        if kind is Classification:
            return self._classify(send, tensors, names, parameters)
        arrays, form = self._fetch(send, tensors, names), kind.tensor_form
        if kind is RawOutputs:
            return RawOutputs.from_tensors(dict(zip(names, arrays, strict=True)))
        is_unbatched = form and not self._config.batched
        if is_unbatched and has_batch_axis(arrays[0].shape[1:], len(form[0].dims)):
            arrays = [array[0] for array in arrays]  # The dims spell out the batch axis.
        try:
            return kind.from_tensors(arrays)
        except ResultError as error:
            raise ResultError(
                f"the outputs {names} of model {self._config.name!r} are not the tensor form of "
                f"{kind.task}: {str(error).splitlines()[0]}. Name them in order with `outputs`."
            ) from error

    def _classify(
        self, send: Send, tensors: Tensors, names: list[str], parameters: Mapping[str, Any]
    ) -> list[Classification]:
        specs = self._config.outputs
        labelled = [name for name in names if name in specs and specs[name].label_filename]
        if len(labelled or names) != 1:
            raise InvalidInputError(f"choose the scores among {labelled or names} with `outputs`")
        values = ParameterResolver(_Ranking(), self._config.parameters).resolve(parameters)
        top_k = values["top_k"]
        # An ensemble inherits labels that its config does not show.
        if not labelled and "ensemble_scheduling" not in self._config.raw:
            scores = self._fetch(send, tensors, names)[0]
            return [Classification(scores=np.ravel(row), top_k=top_k) for row in scores]
        ranked = self._fetch(send, tensors, labelled or names, class_count=top_k)[0]
        return [_from_extension(row, top_k) for row in ranked]


class _Ranking:
    top_k = Parameter(int, 1, minimum=1)


def _from_extension(row: Array, top_k: int) -> Classification:
    """Parse Triton's "score:index:label" strings, which keep a label file's BOM and CR."""
    fields = [[*item.decode(errors="replace").split(":", 2), ""] for item in row.flat]
    scores = np.array([float(score) for score, *_ in fields])
    labels = np.array([label.lstrip("\ufeff").strip() or index for _, index, label, *_ in fields])
    return Classification(scores=scores, labels=labels, top_k=top_k)


def _renumbered(message: str, offset: int) -> str:
    return re.sub(r"\bimage (\d+):", lambda m: f"image {int(m[1]) + offset}:", message, count=1)
