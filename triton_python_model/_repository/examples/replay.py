"""The examples that a repository keeps, and whether its pre-processing still gives them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from triton_python_model._local.runtime.python_model import PythonModel
from triton_python_model._local.runtime.stages import pre_of
from triton_python_model._tensors import Array
from triton_python_model.errors import ConfigError, TritonModelError
from triton_python_model.ops.pixels import layouts_of
from triton_python_model.preprocess.model import pixels_of
from triton_python_model.task.base import PostModel

STEM = "example_"
ONE_LEVEL = 1.125  # A grey level, and room for FP16's rounding.
LEAST_CONTRAST = 32  # In grey levels. With less, a photo says little about its normalisation.
_MAX_VALUES = 100_000_000


def read_tensor(file: Path) -> Array:
    advice = "Save the network's input with np.save(FILE, x), or x.cpu().numpy() for torch."
    try:
        mapped = np.lib.format.open_memmap(file, mode="r")  # type: ignore[no-untyped-call, unused-ignore]
    except ValueError as error:
        raise ConfigError(
            f"{file} is not a complete .npy file of numbers: {error}. {advice}"
        ) from error
    if mapped.dtype.kind not in "fiu" or not 0 < mapped.size <= _MAX_VALUES:
        raise ConfigError(
            f"{file} has {mapped.size:,} values of {mapped.dtype}. It must have 1 to "
            f"{_MAX_VALUES:,} numbers. {advice}"
        )
    tensor = np.array(mapped, np.float32)
    if not np.isfinite(tensor).all():
        raise ConfigError(f"{file} has a NaN or an infinity")
    return tensor


def apart(ours: Array, theirs: Array, level: Array | None = None) -> Array:
    """Differences in grey levels. Without `level`, a channel's range counts as 255 levels."""
    level = np.ptp(theirs, (1, 2)) / 255 if level is None else level
    levels: Array = np.abs(ours - theirs) / np.maximum(level, 1e-9)[:, None, None]
    return levels


def where_they_differ(levels: Array) -> str:
    """Describe (channels, height, width) differences, some of which exceed one grey level."""
    rows, columns = np.nonzero((levels > ONE_LEVEL).any(axis=0))
    return (
        f"off by up to {levels.max():.1f} grey levels, in {len(rows):,} of {levels[0].size:,} "
        f"pixels, within rows {rows.min()} to {rows.max()} and columns {columns.min()} to "
        f"{columns.max()}"
    )


def examples_of(model: Any) -> list[Path]:
    """A Python model's example tensors. A version that `update` added has its own."""
    version = model._file.parent
    is_pinned = "specific" in model.config.raw["version_policy"]
    is_added = version.name != "1" and is_pinned and isinstance(model.instance, PostModel)
    return sorted((version if is_added else model.folder).glob(f"{STEM}*.npy"))


def replay_faults(model: PythonModel) -> Iterator[str]:
    """How a model that pre-processes fails to give the tensors of its examples."""
    for file in examples_of(model):
        try:
            fault = _replay(model, file)
        except TritonModelError as error:
            fault = str(error)
        if fault:
            yield f"{file.name} does not match: {fault}"


def _replay(model: PythonModel, file: Path) -> str | None:
    photos = [p for p in file.parent.iterdir() if p.stem == file.stem and p.suffix != ".npy"]
    if len(photos) != 1:
        return f"it needs one photo of the same name beside it, and has {len(photos)}"
    pre: Any = pre_of(model)
    with model.running():
        ours = pixels_of(pre, photos[0].read_bytes())
    ours, theirs = (a.reshape(-1, *a.shape[-3:])[0] for a in (ours, read_tensor(file)))
    if ours.shape != theirs.shape:
        return f"it is {list(theirs.shape)}, but the network would get {list(ours.shape)}"
    if layouts_of(ours.shape, channels=(1, 3)) == ["hwc"]:
        ours, theirs = ours.transpose(2, 0, 1), theirs.transpose(2, 0, 1)
    # A hook may scale the pixels by itself, so the tensor's own range bounds a level too.
    level = np.minimum(
        1 / np.abs(pre.divide_by * np.array(pre.std)), np.ptp(theirs, (1, 2)) / LEAST_CONTRAST
    )
    levels = apart(ours, theirs, None if pre.input_function else level)
    if levels.max() <= ONE_LEVEL:
        return None
    return (
        f"the network's input would be {where_they_differ(levels)}. Undo the change to this "
        "model's settings or code, or replace the example."
    )
