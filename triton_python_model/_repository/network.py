"""What `new` needs from a network, whether that comes as an ONNX file or with a Triton config."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from triton_python_model._tensors import Shape, Size
from triton_python_model._text import read_text
from triton_python_model.backend.config import TensorSpec
from triton_python_model.errors import ConfigError
from triton_python_model.ops.pixels import PIXEL_TYPES, layouts_of
from triton_python_model.preprocess.extra_outputs import EXTRA_OUTPUTS, image_inputs
from triton_python_model.presets._sources import SIDE_FILES
from triton_python_model.presets.kit import Network, Reading, Settings, Tensor


@dataclass(frozen=True)
class Batching:
    """How many images share a request, and how the network takes them."""

    limit: int  # The ensemble's max_batch_size. 0: some tensor has no batch axis.
    reason: str
    is_free: bool = False  # Whether the network takes any batch size up to the limit.
    fixed: int = 0  # If set, the network takes exactly this batch size, which is above 1.
    across_requests: int = 0  # If set, Triton may still join this many inputs of one size.
    warm_up_size: Size | None = None  # Set if the network takes zeros of this size.

    @property
    def network_limit(self) -> int:
        """The max_batch_size of the network's own model. Triton batches only a free first axis."""
        return max(self.limit, self.across_requests) if self.is_free else 0


@dataclass(frozen=True)
class Signature:
    """A network's tensors. Their dims have the batch axis, if there is one."""

    image: TensorSpec
    extra_inputs: Sequence[TensorSpec]
    outputs: Mapping[str, TensorSpec]

    @classmethod
    def of(
        cls, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], where: Path
    ) -> Signature:
        images = image_inputs(inputs)
        extras = [spec for spec in inputs if spec not in images]
        if len(images) == 1 and images[0].dims[-3:] == (-1, -1, -1):
            # Hugging Face's exporter leaves even the channels open. A test run checks this guess.
            images = [replace(images[0], dims=(*images[0].dims[:-3], 3, -1, -1))]
        if len(images) != 1 or not _is_image(images[0]):
            raise ConfigError(
                f"{where} takes {', '.join(map(str, inputs))}. Expected one FP32, FP16 or UINT8 "
                "image, [batch, 3, height, width] or [batch, height, width, 3], and besides it "
                f"only {' or '.join(EXTRA_OUTPUTS)}. For other inputs, write the repository by "
                "hand, as docs/hooks.md shows."
            )
        return cls(images[0], extras, {spec.name: spec for spec in outputs})

    @property
    def inputs(self) -> list[TensorSpec]:
        return [self.image, *self.extra_inputs]

    @property
    def batch(self) -> int:
        """The size of the image's batch axis: -1 if it is free, and 0 if there is none."""
        return self.image.dims[0] if len(self.image.dims) == 4 else 0

    @property
    def is_channels_first(self) -> bool:
        return layouts_of(self.image.dims[-3:], channels=(1, 3)) == ["chw"]

    @property
    def channels(self) -> int:
        return self.image.dims[-3 if self.is_channels_first else -1]

    @property
    def size(self) -> Size:
        """The input's height and width, with -1 for a dynamic one."""
        height, width = self.image.dims[-2:] if self.is_channels_first else self.image.dims[-3:-1]
        return height, width

    def shapes_at(self, size: Size) -> dict[str, Shape]:
        """The least that each input can be for an image of this size. A mask ends in its sides."""
        shapes = {}
        for spec in self.inputs:
            is_last = spec is not self.image or self.is_channels_first
            sides = dict(zip((2, 1) if is_last else (3, 2), size, strict=True))
            if len(spec.dims) - bool(self.batch) < 2:
                sides = {}
            from_the_end = range(len(spec.dims), 0, -1)
            pairs = zip(spec.dims, from_the_end, strict=True)
            shapes[spec.name] = tuple(sides.get(at, 1) if n == -1 else n for n, at in pairs)
        return shapes


class Source(ABC):
    path: Path
    name: str  # For messages. The file may be a copy of ours.
    notes: Sequence[str] = ()  # For the user: how our copy differs.
    signature: Signature
    metadata: Mapping[str, str]
    name_in_place: str | None = None  # Set if it already is a model of the repository.
    was_tried: bool
    graph_edits: Sequence[Callable[[Any], None]] = ()  # What a copy needs before Triton loads it.

    @abstractmethod
    def describe(self, known: Network, size: Size | None) -> Network:
        """Add what the network's files show to what the user has made `known`, for the presets."""

    def with_free_batch(self, reading: Reading, size: Size) -> Source:
        """This network with a dynamic batch axis, if that edit can be made and verified."""
        return self

    @abstractmethod
    def batching(self, reading: Reading, size: Size) -> Batching:
        """The largest batch that gives right answers at this size."""


def static_batching(batch: int, outputs: Sequence[Shape]) -> Batching:
    """The batching of a network whose batch size is fixed, given its outputs' dims."""
    if batch == 1 and all(dims[:1] == (1,) for dims in outputs):
        return Batching(1, "the network's batch is fixed at 1")
    if batch <= 1:
        return Batching(0, "not every tensor has a batch axis")
    if any(dims[:1] not in ((batch,), (-1,)) for dims in outputs):
        raise ConfigError(
            f"the network takes {batch} images at once, but its outputs do not have a row for "
            "each. Export it with a batch of 1."
        )
    return Batching(batch, "the network's batch is fixed, so fewer are padded", fixed=batch)


def as_tensors(specs: Iterable[TensorSpec]) -> dict[str, Tensor]:
    return {spec.name: Tensor(spec.name, spec.data_type, spec.dims) for spec in specs}


def config_files_in(folder: Path) -> dict[str, str]:
    """Read the known config files. One that is not text is given as empty, and not refused."""
    found = dict.fromkeys((name for name in SIDE_FILES if (folder / name).is_file()), "")
    for name in found:
        with suppress(ConfigError):
            found[name] = read_text(folder / name)
    return found


def _is_image(spec: TensorSpec) -> bool:
    has_one_layout = len(layouts_of(spec.dims[-3:], channels=(1, 3))) == 1
    return spec.data_type in PIXEL_TYPES and len(spec.dims) in (3, 4) and has_one_layout


def texts_of(settings: Settings) -> dict[str, str]:
    """The settings' values as a config has them, without their sources."""
    return {name: choice.value for name, choice in settings.items()}
