"""`run --dump`: what each model was given for an image, and what it gave."""

import os
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from triton_python_model._local.fake.messages import InferenceRequest, InferenceResponse, arrays_of
from triton_python_model._local.runtime.local_model import LocalModel
from triton_python_model._local.runtime.stages import network_tensors, pre_of
from triton_python_model._runs.outcomes import Outcome
from triton_python_model._runs.pictures import save_picture
from triton_python_model._tensors import Array
from triton_python_model.backend.triton import input_arrays
from triton_python_model.errors import InvalidInputError
from triton_python_model.ops.pixels import layouts_of
from triton_python_model.preprocess import PreImageModel


class Dumps:
    def __init__(self, folder: Path) -> None:
        if folder.is_file():
            raise InvalidInputError(f"--dump takes a folder, but {folder} is a file")
        self.folder = folder
        # Each model that was called, all its tensors, and those that it fed to a network.
        self._calls: list[tuple[LocalModel, dict[str, Array], dict[str, Array]]] = []

    def record(
        self, model: LocalModel, request: InferenceRequest, answer: InferenceResponse
    ) -> None:
        if model.instance:  # An ensemble only passes its steps' tensors on.
            arrays = input_arrays(request)
            inputs = {name: a for name, a in arrays.items() if a.dtype != object}  # Not the file.
            fed, given = network_tensors(model, request, answer)
            outputs = {} if answer.has_error() else arrays_of(answer)
            self._calls.append((model, inputs | fed | given | outputs, fed))

    def saving(self, outcomes: Iterable[Outcome], names: Mapping[str, str]) -> Iterator[Outcome]:
        """Save each outcome's tensors, even if it failed. Only one request may be in flight."""
        used: Counter[str] = Counter()
        self._calls.clear()  # Forget the calls with which the model described itself.
        for outcome in outcomes:
            frame = "" if outcome.frame is None else f".{outcome.frame}"
            self._save(self.folder / f"{_numbered(names[outcome.source] + frame, used)}.dump")
            self._calls.clear()
            yield outcome

    def _save(self, folder: Path) -> None:
        for stale in (*folder.glob("*.npz"), *folder.glob("*.png")):
            stale.unlink()
        used: Counter[str] = Counter()
        pre: Any = None
        for model, tensors, fed in self._calls:
            os.makedirs(folder, exist_ok=True)
            name = _numbered(model.config.name, used)
            # np.savez would take a tensor that is named `file` for its own argument.
            with zipfile.ZipFile(folder / f"{name}.npz", "w") as archive:
                for key, array in tensors.items():
                    with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                        np.save(file, array.astype(bytes) if array.dtype == object else array)
            for picture in _pictures(fed.values(), pre_of(model) or pre):
                stem = _numbered(f"{model.config.name}.input", used)
                save_picture(picture, str(folder / f"{stem}.png"))
            pre = model.instance if isinstance(model.instance, PreImageModel) else None


def _numbered(name: str, used: Counter[str]) -> str:
    used[name.casefold()] += 1
    return name if used[name.casefold()] == 1 else f"{name}-{used[name.casefold()]}"


def _pictures(inputs: Iterable[Array], pre: Any) -> Iterator[Image.Image]:
    """Images of the inputs, with the normalisation of `pre` undone or else at full contrast."""
    pre = None if pre and pre.input_function else pre
    for array in inputs:
        layouts = layouts_of(array.shape[-3:], channels=(1, 3))
        if not layouts or array.dtype.kind not in "fu":
            continue
        for pixels in array.reshape(-1, *array.shape[-3:]).astype(np.float32):
            pixels = pixels.transpose(1, 2, 0) if layouts == ["chw"] else pixels
            if array.dtype != np.uint8 and pre:
                pixels = (pixels * pre.std + pre.mean) * pre.divide_by
            elif array.dtype != np.uint8:
                pixels = (pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1)
            pixels = pixels[..., ::-1] if pre and pre.channel_order == "bgr" else pixels
            levels = np.rint(pixels).clip(0, 255).astype(np.uint8)
            yield Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
