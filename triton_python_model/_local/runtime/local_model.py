"""A model in this process, behind the same checks as on a server."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from triton_python_model._local.fake.messages import (
    InferenceRequest,
    InferenceResponse,
    arrays_of,
    client_request,
    failure,
    response_of,
)
from triton_python_model._local.runtime.admission import admit, batches, reshaped
from triton_python_model._tensors import Array, object_array
from triton_python_model.backend.config import ModelConfig
from triton_python_model.errors import ConfigError, InferenceError, TritonModelError


class LocalModel(ABC):
    config: ModelConfig
    folder: Path
    instance: Any = None  # Its `TritonPythonModel` object. An ensemble has none.
    on_answer: Callable[..., None] | None = None  # It gets the model, a request and its response.

    def execute(self, requests: Sequence[InferenceRequest]) -> list[InferenceResponse]:
        """A response for each request. Those that may share an `execute` do."""
        responses: dict[int, InferenceResponse] = {}
        admitted: dict[int, InferenceRequest] = {}
        for index, request in enumerate(requests):
            try:
                admitted[index] = admit(request, self.config)
            except InferenceError as error:
                responses[index] = failure(error)
        for batch in batches(admitted, self.config):
            answers = self._run([admitted[index] for index in batch])
            for index, answer in zip(batch, answers, strict=True):
                responses[index] = self._deliver(answer, admitted[index])
                if self.on_answer:
                    self.on_answer(self, admitted[index], responses[index])
        return [responses[index] for index in range(len(requests))]

    def infer(
        self,
        arrays: Mapping[str, Array],
        *,
        outputs: Sequence[str] = (),
        parameters: Mapping[str, Any] | None = None,
        headers: Mapping[str, Any] | None = None,
        request_id: str = "",
        class_count: int = 0,
    ) -> dict[str, Array]:
        """One request, as a client makes it. Every header is forwarded."""
        request = client_request(arrays, outputs, forwarded(parameters, headers), request_id)
        found = arrays_of(self.execute([request])[0])
        if class_count:
            return {name: self._classify(name, a, class_count) for name, a in found.items()}
        return found

    def label_file(self, output: str) -> Path | None:
        name = self.config.outputs[output].label_filename
        return self.folder / name if name else None

    def close(self) -> None:  # noqa: B027 - only some models hold anything
        """Unload."""

    @abstractmethod
    def _run(self, requests: list[InferenceRequest]) -> list[InferenceResponse]: ...

    def _deliver(self, response: InferenceResponse, request: InferenceRequest) -> InferenceResponse:
        """Only the requested outputs go out. Like Triton, this checks none of them."""
        if response.has_error():
            return InferenceResponse(error=response.error())
        specs, full = self.config.outputs, self.config.full
        return response_of(
            {
                name: reshaped(array, full(specs[name].shape), full(specs[name].dims))
                for name, array in arrays_of(response).items()
                if name in request.requested_output_names()
            }
        )

    def _classify(self, output: str, array: Array, count: int) -> Array:
        """Triton's classification extension: "score:index:label" for the best of each image."""
        file = self.label_file(output)
        labels = file.read_bytes().split(b"\n") if file else []
        rows = array.reshape(len(array) if self.config.batched else 1, -1)
        score_form = b"%f" if array.dtype.kind == "f" else b"%d"
        found = [
            b":".join(filter(None, [score_form % row[i], b"%d" % i, *labels[i : i + 1]]))
            for row in rows
            for i in np.argsort(-row.astype(np.float64), kind="stable")[:count]
        ]
        return object_array(found, (len(rows), -1) if self.config.batched else (-1,))


def forwarded(
    parameters: Mapping[str, Any] | None, headers: Mapping[str, Any] | None
) -> list[tuple[str, Any]]:
    """Parameters and headers as a model gets them: headers last, and as text."""
    return [*(parameters or {}).items(), *((k, str(v)) for k, v in (headers or {}).items())]


def refuse_faults(name: str, faults: Iterable[str]) -> None:
    if found := list(faults):
        raise LoadError(name, found)


class LoadError(ConfigError):
    """A model did not load, for each of these reasons."""

    def __init__(self, model: str, faults: list[str]) -> None:
        super().__init__(f"model {model!r} failed to load: " + "\n".join(faults))
        self.model, self.faults = model, faults


def explain(error: BaseException, repository: Path) -> str:
    """An exception's place and message."""
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    kind = "" if isinstance(error, TritonModelError) else f"{type(error).__name__}: "
    return f"{location(error, repository)}{kind}{message}"


def location(error: BaseException, repository: Path) -> str:
    """The last line of the repository's own code that an exception passed, as "file:line: "."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    for file, line in reversed(frames):
        if Path(file).is_relative_to(repository):
            return f"{Path(file).relative_to(repository)}:{line}: "
    return ""
