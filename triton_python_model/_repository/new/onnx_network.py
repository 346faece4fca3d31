"""A network in an ONNX file. Test runs on sample photos show what the file does not say."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from triton_python_model._repository.examples.evidence import Evidence
from triton_python_model._repository.examples.fitting import Example
from triton_python_model._repository.network import (
    Batching,
    Signature,
    Source,
    as_tensors,
    config_files_in,
    static_batching,
)
from triton_python_model._repository.new.free_batch import free_batch
from triton_python_model._repository.new.trial import Tester, are_close
from triton_python_model._repository.onnx_file import (
    MODEL_FILE,
    copy_network,
    declared_shapes,
    free_input,
    inferred_shapes,
    last_operators,
    read_model,
    state_shape,
)
from triton_python_model._repository.photos import PHOTOS
from triton_python_model._tensors import NUMPY_TYPES, Array, Size, shapes_agree
from triton_python_model.backend.onnx_session import describe_network, open_session
from triton_python_model.errors import ConfigError
from triton_python_model.presets._sources import stated_size
from triton_python_model.presets.kit import Network, Reading, Tensor

_BATCH_SIZES = (8, 4, 2)
_LARGEST_TEST = 640  # The longest side at which batches of a dynamic-size network are tested.


class OnnxNetwork(Source):
    was_tried = True

    def __init__(self, path: Path, original: Path | None = None) -> None:
        """If `path` is a copy, the config files are those beside the `original`."""
        self.path, self._original = path, original or path
        self.name = str(self._original)
        session = open_session(path)
        described = describe_network(session)
        self.metadata = described.parameters
        tensors = [spec for spec in described.outputs.values() if spec.data_type in NUMPY_TYPES]
        self.signature = Signature.of(list(described.inputs.values()), tensors, path)
        self._tester = Tester(session, self.signature)

    def freed(self, example: Example, folder: Path) -> OnnxNetwork:
        """A copy that takes any size, if it then runs at this example's."""
        signature, image = self.signature, self.signature.image
        channels = signature.channels
        sides = (channels, -1, -1) if signature.is_channels_first else (-1, -1, channels)
        dims = (*(-1 if size > 1 else size for size in image.dims[:-3]), *sides)
        copy_network(self.path, folder, [partial(free_input, name=image.name, dims=dims)])
        try:
            freed = OnnxNetwork(folder / MODEL_FILE, self._original)
            freed._tester.first_run(example.size)
        except ConfigError as error:
            raise ConfigError(
                f"{example.tensor_name} has a height and width of {list(example.size)}, but the "
                f"network takes {list(image.dims)}, and fails with those freed. It must be the "
                "exact tensor that goes into the network."
            ) from error
        freed.name = self.name
        freed.notes = [f"It declares its input as {list(image.dims)}. Our copy has {list(dims)}."]
        return freed

    def with_free_batch(self, reading: Reading, size: Size) -> OnnxNetwork:
        if self.signature.batch != 1:
            return self
        result, edits = copy(self), [*self.graph_edits, free_batch]
        try:
            with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                copy_network(self.path, Path(folder), edits)
                freed = self._proved(Path(folder, MODEL_FILE), size, reading)
        except ConfigError as error:
            note = f"Its batch could not be freed: {error}. A dynamic export uses a GPU better."
        else:
            note = "Its batch is fixed at 1. Our copy takes any, and gave the same answers."
            result._tester, result.signature = freed._tester, freed.signature
            result.graph_edits = edits
        result.notes = [*self.notes, note]
        return result

    def _proved(self, file: Path, size: Size, reading: Reading) -> OnnxNetwork:
        """The file's network, if each image of a batch gets from it what this one gives."""
        photos = [Image.open(photo).convert("RGB") for photo in PHOTOS]
        names = [output.name for output in reading.outputs]
        try:
            freed = OnnxNetwork(file)
            together = freed._tester.run(photos, size, names)
        except ConfigError:
            raise ConfigError("its graph fails on several images") from None
        alone = [self._tester.run([photo], size, names) for photo in photos]
        for name, found in together.items():
            rows = [outputs[name] for outputs in alone]
            has_rows = found.shape[:1] == (len(rows),)
            if not has_rows or any(row.shape != found[:1].shape for row in rows):
                raise ConfigError(f"its output {name!r} has no row for each image")
            if (found == found[0]).all():
                raise ConfigError(f"{name!r} is the same for all photos, so no mix-up would show")
            if not are_close(found, np.concatenate(rows)).all():
                raise ConfigError("its answers changed in a batch")
        if not freed._tester.keeps_images_apart(size, names):
            raise ConfigError("its answers changed in a batch")
        return freed

    def describe(self, known: Network, size: Size | None) -> Network:
        # Links are not followed: in Hugging Face's cache, the config files are beside the link.
        folder = Path(os.path.abspath(self._original)).parent
        above = config_files_in(folder.parent) if folder.name == "onnx" else {}
        network = replace(
            known,
            inputs=as_tensors(self.signature.inputs),
            metadata=self.metadata,
            side_files=above | config_files_in(folder),
        )
        size, arrays = self._tester.first_run(size or stated_size(network))
        model, outputs = read_model(self.path), []
        operators = last_operators(model)
        self._correct_shapes(model, arrays)
        for name, array in arrays.items():
            is_padded = self.signature.batch > 1 and array.shape[:1] == (self.signature.batch,)
            values = array[:1] if is_padded else array
            operator = operators.get(name, "") if array.dtype.kind == "f" else ""
            data_type = self.signature.outputs[name].data_type
            outputs.append(Tensor(name, data_type, values.shape, values, operator))
        return replace(network, outputs=outputs, input_size=size)

    def _correct_shapes(self, model: Any, arrays: Mapping[str, Array]) -> None:
        """Triton refuses an output that has no declared shape, or another than its own."""
        specs, declared = dict(self.signature.outputs), declared_shapes(model)
        wrong = {
            name: array.shape
            for name, array in arrays.items()
            if not shapes_agree(array.shape, declared[name] or specs[name].dims)
        }
        inferred = inferred_shapes(model) if any(map(declared.get, wrong)) else {}
        for name, shape in wrong.items():
            known = (specs[name].dims, inferred.get(name, ()), (-1,) * len(shape))
            dims = next(dims for dims in known if shapes_agree(shape, dims))
            specs[name] = replace(specs[name], dims=dims)
            self.graph_edits = [*self.graph_edits, partial(state_shape, name=name, dims=dims)]
            if declared[name]:
                note = f"It declares {name!r} as {list(declared[name])}, but gives {list(shape)}."
                self.notes = [*self.notes, f"{note} Our copy has {list(dims)}."]
        self.signature = replace(self.signature, outputs=specs)

    def batching(self, reading: Reading, size: Size) -> Batching:
        warm_up_size = size if self._tester.takes_zeros(size) else None
        if self.signature.size == (-1, -1) and max(size) > _LARGEST_TEST:
            height, width = (64 * max(1, side * _LARGEST_TEST // max(size) // 64) for side in size)
            with suppress(ConfigError):  # Whether a batch mixes its images shows at any size.
                found = self._largest_batch(reading, (height, width))
                if found.limit == _BATCH_SIZES[0]:
                    return replace(found, warm_up_size=warm_up_size)
        return replace(self._largest_batch(reading, size), warm_up_size=warm_up_size)

    def _largest_batch(self, reading: Reading, size: Size) -> Batching:
        batch, names = self.signature.batch, [output.name for output in reading.outputs]
        dims = [self.signature.outputs[name].dims for name in names]
        alone = self._tester.run([self._tester.photo], size, names)
        if batch > 1:
            fixed = static_batching(batch, [array.shape for array in alone.values()])
            is_sound = self._tester.is_sound(batch, size, alone)
            if is_sound and self._tester.keeps_images_apart(size, names):
                return fixed
            return replace(fixed, limit=1, reason="in a test run, answers changed within a batch")
        # A free first size proves nothing: it may count objects. Only a run with two tells.
        is_free = batch == -1 and all(shape[:1] == (-1,) for shape in dims)
        if not is_free or not self._tester.has_a_row_for_each(size, alone):
            return static_batching(batch, dims)
        if any(array.dtype.kind == "f" and not array.any() for array in alone.values()):
            reason = "a test run found no object, so a larger batch could not be checked"
            return Batching(1, reason, is_free=True)
        was_checked = free_batch in self.graph_edits  # `_proved` has made this check already.
        counts = _BATCH_SIZES if was_checked or self._tester.keeps_images_apart(size, names) else ()
        limit = next((count for count in counts if self._tester.is_sound(count, size, alone)), 1)
        if limit == _BATCH_SIZES[0]:
            return Batching(limit, "a test run gave the same answers in a batch", is_free=True)
        return Batching(limit, "in a test run, answers changed in a larger batch", is_free=True)


def open_onnx(files: Sequence[Path], evidence: Evidence) -> OnnxNetwork:
    """Open the file of `--onnx` or, if `files` is empty, the one that the user's program runs."""
    named = files[0] if files else None
    file = evidence.network_file(named)
    network = OnnxNetwork(file, named)
    if not named and file.is_relative_to(evidence.scratch):
        network.name = "The program's network"
    for example in evidence.examples(network.signature):
        is_odd = not shapes_agree(example.size, network.signature.size)
        if is_odd and not evidence.is_of_another_graph:
            return network.freed(example, evidence.scratch / "freed")
    return network
