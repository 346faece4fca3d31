"""A pipeline's calls to other models, through Triton's business logic scripting (BLS)."""

import io
import math
import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import orjson

from triton_python_model._tensors import Array, object_array
from triton_python_model._text import read_text
from triton_python_model.backend import triton
from triton_python_model.backend.config import PBTXT_TOKEN
from triton_python_model.backend.describing import DESCRIBE, description_in
from triton_python_model.backend.job import Job
from triton_python_model.backend.triton import RefusalError
from triton_python_model.errors import CalleeError, ConfigError, InvalidInputError
from triton_python_model.formats import Objects, Result, parse_document
from triton_python_model.formats.base import Json
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.ops.images import MAX_FILE_BYTES
from triton_python_model.pipeline.view import View

T = TypeVar("T")

_MAX_PROPORTION = 100  # Of a view's sides.
_MOST_BYTES_A_CALL = 32 * 2**20  # So that a batch of views fits beside the largest photo.
_BATCH_LIMIT = re.compile(r"batch-size must be <= ([1-9]\d*) for '[^']*'$")
_PLACE_IN_BATCH = re.compile(r"\bimage (\d+): ")


class Calls:
    """One request's calls to other models. Any thread may use it until its `with` block ends.

    A call from outside a hook has no `job`. Until the time `loaded_by`, a call waits for a model
    that is not loaded.
    """

    def __init__(
        self, settings: Mapping[str, Any], job: Job | None = None, loaded_by: float = -math.inf
    ) -> None:
        self.sent: Mapping[str, Any] = job.sent if job else {}
        self._request = job.request if job else None
        self.passed: dict[str, Mapping[str, Any]] = {}  # The parameters that each callee has got.
        self.addressed: set[str] = set()  # The callees that get `NAME.parameter` from the request.
        self._settings, self._loaded_by, self._start = settings, loaded_by, time.monotonic()
        self._lock = threading.Condition()
        self._made = self._under_way = self._objects = 0
        self._has_ended = False

    def make(
        self,
        name: str,
        inputs: Mapping[str, Array],
        outputs: Sequence[str],
        parameters: Mapping[str, Any],
    ) -> dict[str, Array]:
        """Call a model, and return its outputs. With no `outputs` named, it sends them all."""
        with self._lock:
            if self._has_ended or (self._request is not None and self._request.is_cancelled()):
                raise CalleeError("the request was cancelled", "CANCELLED")
            self._made += 1
            self._refuse_beyond("calls", self._made)
            self._refuse_beyond("seconds", time.monotonic() - self._start)
            self._under_way += 1

        def send() -> Any:
            call = triton.new_request(name, inputs, outputs, parameters, self._request)
            # In process, models take turns on one thread, and none waits for a busy one.
            return self._in_time(name, call) if triton.is_real() else call.exec()

        try:
            return triton.call_when_loaded(name, send, self._loaded_by)
        finally:
            with self._lock:
                self._under_way -= 1
                self._lock.notify_all()

    def count(self, result: Result) -> None:
        with self._lock:
            self._objects += len(result) if isinstance(result, Objects) else 0
            self._refuse_beyond("objects", self._objects)

    def __enter__(self) -> "Calls":
        return self

    def __exit__(self, *_: object) -> None:
        """A hook may leave threads behind. Triton frees a request and its trace once it is
        answered, so they must not use either after that.
        """
        with self._lock:
            self._has_ended = True
            self._lock.wait_for(lambda: not self._under_way)

    def _in_time(self, name: str, call: Any) -> Any:
        """Run a call with a timeout. Nothing can interrupt `exec`, so its thread is abandoned."""
        response: Future[Any] = Future()

        def execute() -> None:
            try:
                response.set_result(call.exec())
            except Exception as error:
                response.set_exception(error)

        threading.Thread(target=execute, daemon=True).start()
        limit = self._settings["max_call_seconds"]
        if not wait([response], min(limit, threading.TIMEOUT_MAX)).done:
            raise CalleeError(
                f"model {name!r} gave no answer in {limit:g} s (max_call_seconds). "
                "It is slow or busy, or it waits for this model.",
                "UNAVAILABLE",
            )
        return response.result()

    def _refuse_beyond(self, what: str, used: float) -> None:
        if used > (limit := self._settings[f"max_{what}"]):
            raise InvalidInputError(
                f"the request takes more {what} than the limit of {limit:,.15g} (max_{what})"
            )


class Callee:
    """A called model. Its config file may not be what Triton loaded, so errors correct it."""

    def __init__(self, name: str, repository: str) -> None:
        self.name, self._config_file = name, os.path.join(repository, name, "config.pbtxt")
        self.max_batch_size: int | None = None
        self.first_step = ""  # Set if it is an ensemble.
        self._configured: int | None = None
        self._stamp: tuple[int, int] | None = None

    def refresh(self) -> None:
        """Read the callee's config again if the file has changed."""
        with suppress(OSError, ValueError):
            status = os.stat(self._config_file)
            if (stamp := (status.st_mtime_ns, status.st_size)) != self._stamp:
                self._configured, self.first_step = _read_config(self._config_file)
                self.max_batch_size = self._configured
                self._stamp = stamp

    def results(
        self, calls: Calls, views: Sequence[View], parameters: Mapping[str, Any]
    ) -> list[Result]:
        """Return a result for each view, in the original's pixels. It crops one batch at a time."""
        results: list[Result] = []
        views, sent = list(map(_without_sliver, views)), sendable(parameters)
        while (start := len(results)) < len(views):
            try:
                count, outputs = self._send_images(calls, views, start, [JSON_OUTPUT], sent)
            except CalleeError as error:
                error.args = (_with_view_number(str(error), start),)
                raise
            documents = list(outputs[JSON_OUTPUT].flat) if JSON_OUTPUT in outputs else []
            if len(documents) != count:
                found = f"{len(documents)} results for {count} images"
                raise CalleeError(f"model {self.name!r} gave {found}")
            for index, document in enumerate(documents, start):
                result = parse_document(document)[0]
                calls.count(result)
                results.append(views[index].to_original(result))
        return results

    def arrays(
        self, calls: Calls, inputs: Mapping[str, Array], parameters: Mapping[str, Any]
    ) -> dict[str, Array]:
        """Return a bare network's outputs. A batch above its limit is split over several calls."""
        sent = sendable(parameters)
        lengths = {len(array) if np.ndim(array) else 0 for array in inputs.values()}
        count = lengths.pop() if len(lengths) == 1 else 0  # Any other is for Triton to refuse.

        def send(size: int) -> dict[str, Array]:
            if size >= count:
                return calls.make(self.name, inputs, [], sent)
            parts = [
                calls.make(self.name, {n: a[i : i + size] for n, a in inputs.items()}, [], sent)
                for i in range(0, count, size)
            ]
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

        return self._within_its_limit(send, self.max_batch_size or count)

    def describe(self, calls: Calls, view: View, parameters: Mapping[str, Any]) -> Json:
        asking = {**parameters, DESCRIBE: self.name}
        return description_in(self._send_images(calls, [view], 0, [], asking)[1])

    def _send_images(
        self,
        calls: Calls,
        views: Sequence[View],
        start: int,
        outputs: Sequence[str],
        parameters: Mapping[str, Any],
    ) -> tuple[int, dict[str, Array]]:
        """Send as many views from `start` as fit one call. Return that count and the outputs."""

        def send(size: int) -> tuple[int, dict[str, Array]]:
            files, weight = list[bytes](), 0
            for view in views[start : start + (size or 1)]:
                weight += 3 * math.prod(view.size)
                if files and weight > _MOST_BYTES_A_CALL:
                    break
                files.append(_as_file(view))
            inputs = {"image": object_array(files, (len(files), 1) if size else (1,))}
            return len(files), calls.make(self.name, inputs, outputs, parameters)

        size = 1 if self.max_batch_size is None else self.max_batch_size
        try:
            return self._within_its_limit(send, size)
        except RefusalError as refusal:
            if "shape" not in str(refusal):
                raise
        # It has a batch axis where none was expected, or the other way round.
        self.max_batch_size = other = 0 if size else self._configured or 1
        try:
            return self._within_its_limit(send, other)
        except RefusalError:
            self.max_batch_size = size
            raise

    def _within_its_limit(self, send: Callable[[int], T], size: int) -> T:
        """Call `send` with a batch size, and retry with the limit that Triton's error names."""
        try:
            return send(size)
        except RefusalError as refusal:
            found = _BATCH_LIMIT.search(str(refusal))
            if not found or (limit := int(found[1])) >= size:
                raise
        self.max_batch_size = limit
        return self._within_its_limit(send, limit)


def _with_view_number(message: str, start: int) -> str:
    """Replace a callee's "image N" with the view's index. Its batch began at `start`."""
    return _PLACE_IN_BATCH.sub(lambda found: f"view {start + int(found[1])}: ", message, count=1)


def _without_sliver(view: View) -> View:
    """Widen a very thin view, which would grow huge in a callee that resizes the shorter side."""
    least = math.ceil(max(view.size) / _MAX_PROPORTION)
    if min(view.size) >= least or view._is_whole():
        return view
    axis = int(view.size[1] < view.size[0])
    offset, size = [0, 0], list(view.size)
    offset[axis], size[axis] = (size[axis] - least) // 2, least
    if view._frame.shift is not None:  # An upright view stays within the image.
        start, room = view._frame.shift[1 - axis], view._frame.image_size[axis]
        size[axis] = min(least, room)
        offset[axis] = max(-start, min(offset[axis], room - size[axis] - start))
    return view._part(offset[1], offset[0], (size[0], size[1]))


def _read_config(file: str) -> tuple[int | None, str]:
    """Read a config's batch size and first step. BLS cannot ask for it, and lacks protobuf."""
    with suppress(ConfigError):
        tokens = [t for t in PBTXT_TOKEN.findall(read_text(file)) if t != ":" and t[0] != "#"]
        first_values = dict(reversed(list(pairwise(tokens))))
        size = first_values.get("max_batch_size", "")
        return int(size) if size.isdecimal() else None, first_values.get("model_name", "")[1:-1]
    return None, ""


def sendable(parameters: Mapping[str, Any]) -> dict[str, bool | int | str]:
    """Turn floats and lists into text. BLS rejects them, and settings can parse the text."""
    return {name: _plain(value) for name, value in parameters.items() if value is not None}


def _plain(value: Any) -> bool | int | str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bool | int | str):
        return value
    return orjson.dumps(value).decode() if isinstance(value, list | tuple) else str(value)


def _as_file(view: View) -> bytes:
    """Encode a view as BMP, which is nearly free to write and read, unless it is too large."""
    height, width = view.size
    is_huge = height * (width * 3 + 3) + 1024 > MAX_FILE_BYTES
    file = view._original.file if is_huge and view._is_whole() else None
    if not file:
        options = {"format": "PNG", "compress_level": 1} if is_huge else {"format": "BMP"}
        view._cut(spare=3).save(buffer := io.BytesIO(), **options)
        file = buffer.getvalue()
    # Triton copies it twice on its way to the callee. The request holds the original anyway.
    view._require_memory(len(file) * (2 if file is view._original.file else 3))
    return file
