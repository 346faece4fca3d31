"""Another model of the repository, called through Triton's business logic scripting (BLS)."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from triton_python_model._tensors import object_array
from triton_python_model._text import read_text
from triton_python_model.backend import triton
from triton_python_model.errors import CalleeError, ConfigError
from triton_python_model.formats import Result, parse_document
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.ops.images import MAX_FILE_BYTES
from triton_python_model.pipeline.view import View

_STRINGS_AND_COMMENTS = re.compile(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'|#.*""")


class Callee:
    def __init__(self, name: str, repository: str) -> None:
        self.name = name
        self.max_batch_size = _configured_batch_size(os.path.join(repository, name, "config.pbtxt"))

    def results(self, views: Sequence[View], parameters: Mapping[str, Any]) -> list[Result]:
        """One for each view, in the original's pixels. One batch is cut at a time."""
        results: list[Result] = []
        step = self.max_batch_size or 1
        sent = sendable(parameters)
        for start in range(0, len(views), step):
            batch = views[start : start + step]
            documents = self._documents([_as_file(view) for view in batch], sent)
            if len(documents) != len(batch):
                found = f"{len(documents)} results for {len(batch)} images"
                raise CalleeError(f"model {self.name!r} gave {found}")
            for view, document in zip(batch, documents, strict=True):
                results.append(view.to_original(parse_document(document)[0]))
        return results

    def _documents(self, files: list[bytes], parameters: Mapping[str, Any]) -> list[bytes]:
        def send(shape: tuple[int, ...]) -> list[bytes]:
            inputs = {"image": object_array(files, shape)}
            outputs = triton.call_model(self.name, inputs, [JSON_OUTPUT], parameters)
            return list(outputs[JSON_OUTPUT].flat) if JSON_OUTPUT in outputs else []

        if self.max_batch_size is not None:
            return send((len(files), 1) if self.max_batch_size else (1,))
        # Without its config, only trying tells whether it has a batch axis.
        try:
            documents, self.max_batch_size = send((1, 1)), 1
        except CalleeError as with_batch_axis:
            try:
                documents, self.max_batch_size = send((1,)), 0
            except CalleeError as without:
                # One of the two is Triton's complaint about the shape. The other is the real fault.
                raise (without if "shape" in str(with_batch_axis) else with_batch_axis) from None
        return documents


def _configured_batch_size(config_file: str) -> int | None:
    """BLS cannot ask for a model's config, and a model has no protobuf to parse one with."""
    with suppress(ConfigError):
        bare = _STRINGS_AND_COMMENTS.sub("", read_text(config_file))
        if found := re.search(r"\bmax_batch_size\s*:\s*(\d+)", bare):
            return int(found[1])
    return None


def sendable(parameters: Mapping[str, Any]) -> dict[str, bool | int | str]:
    """BLS refuses floats and lists. A parameter reads either from text."""
    return {name: _plain(value) for name, value in parameters.items() if value is not None}


def _plain(value: Any) -> bool | int | str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bool | int | str):
        return value
    return orjson.dumps(value).decode() if isinstance(value, list | tuple) else str(value)


def _as_file(view: View) -> bytes:
    """BMP costs nearly nothing to write or read. It is too large only for a huge view."""
    height, width = view.size
    is_huge = height * (width * 3 + 3) + 1024 > MAX_FILE_BYTES
    if is_huge and view._is_whole() and view._original.file:
        return view._original.file
    file = io.BytesIO()
    if is_huge:
        view._cut().save(file, "PNG", compress_level=1)
    else:
        view._cut().save(file, "BMP")
    return file.getvalue()
