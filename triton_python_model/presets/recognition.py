"""How `triton-model new` asks a preset about a network, and what the preset answers."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from triton_python_model._tensors import Array, Shape, Size, per_image
from triton_python_model.errors import ConfigError
from triton_python_model.parameters import all_declarations
from triton_python_model.preprocess import PreImageModel
from triton_python_model.task.base import PostModel

ASSUMED = "assumed"
TRIAL = "the trial run"


@dataclass(frozen=True)
class Output:
    """An output for one image. Without a trial run it has no `values`, and sizes may be -1."""

    name: str
    data_type: str
    shape: Shape
    values: Array | None = None

    @property
    def is_float(self) -> bool:
        return "FP" in self.data_type

    def dims(self, rank: int) -> Shape | None:
        """Its shape without a batch axis, if that has `rank` axes."""
        return per_image(self.shape, rank)

    @property
    def is_vector(self) -> bool:
        """Whether it has one axis, besides any batch axis."""
        return len(self.shape) <= 2 and self.length is not None

    @property
    def length(self) -> int | None:
        """The number of its values, if it is a vector. Axes of 1 do not count."""
        sizes = [size for size in self.shape if size != 1] or [1]
        return sizes[0] if len(sizes) == 1 else None


@dataclass(frozen=True)
class Network:
    """All that is known of a network, in plain values."""

    sides: Size  # The input's height and width, or -1 where the file leaves them open.
    extra_inputs: Sequence[str] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)
    side_files: Mapping[str, str] = field(default_factory=dict)  # The text of each, by its name.
    labels: Sequence[str] = ()  # From --labels.
    chosen: Mapping[str, str] = field(default_factory=dict)  # From --set.
    outputs: Sequence[Output] = ()
    input_size: Size = (0, 0)  # The size that gave those outputs.

    def output(self, *names: str) -> Output | None:
        """The output with the first of these names that there is."""
        by_name = {output.name: output for output in self.outputs}
        return next((by_name[name] for name in names if name in by_name), None)

    def side_file(self, name: str) -> Mapping[str, Any]:
        """The keys of a JSON file beside the network. A file that is not there has none."""
        try:
            keys = json.loads(self.side_files.get(name, "{}"))
        except ValueError as error:
            raise ConfigError(
                f"{name}, beside the network, is not JSON: {error}. Mend it, or move it away."
            ) from error
        return keys if isinstance(keys, dict) else {}


class Choice(NamedTuple):
    """A config parameter's text, and where it came from."""

    value: str
    source: str


Settings = dict[str, Choice]


class ClassNames(NamedTuple):
    names: Sequence[str] = ()
    source: str = ""


@dataclass(frozen=True)
class Reading:
    """How a preset would serve a network."""

    evidence: str | None  # Why the network is of this family. None: only its shapes fit.
    outputs: Sequence[Output]  # Those that are needed, in the order that the preset takes them.
    settings: Settings  # For pre-processing and for the preset.
    classes: ClassNames = field(default_factory=ClassNames)
    network_parameters: Mapping[str, str] = field(default_factory=dict)  # For its own config.
    largest_batch: int | None = None  # If it is known to go wrong beyond some size.


@dataclass(frozen=True)
class Preset:
    """`read` gives None for a network that cannot be of its family. For one that may be, but
    that needs a flag, it raises a ConfigError that names the flag.
    """

    name: str  # for --preset
    what: str  # such as "a YOLO detector"
    model: type[PostModel]
    expects: str  # the tensors that it takes
    read: Callable[[Network], Reading | None]


def settings_from(source: str, **values: object) -> Settings:
    return {name: Choice(_as_text(value), source) for name, value in values.items()}


def preprocessing_from(
    source: str, base: type[PreImageModel] = PreImageModel, **changes: object
) -> Settings:
    """Every setting that decides a network's pixels: those of `base`, with some changes."""
    values = {name: s._default for name, s in all_declarations(base).items()} | changes
    by_mode = {
        "letterbox": ["pad_value", "pad_position"],
        "center_crop": ["crop_fraction"],
        "stretch_crop": ["crop_fraction"],
    }
    names = ["resize", "size", "max_size", *by_mode.get(str(values["resize"]), [])]
    if values["resize"] != "none":
        names += ["interpolation", "antialias"]
    if values["round_down"]:
        names.append("round_down")
    names += ["channel_order", "divide_by", "mean", "std"]
    return settings_from(source, **{n: values[n] for n in names if values[n] is not None})


def _as_text(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(_as_text(item) for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
