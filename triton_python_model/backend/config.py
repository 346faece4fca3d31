"""A model's config, from the JSON form in which Triton gives it to models and to clients."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from triton_python_model._tensors import NUMPY_TYPES, Array, Shape, cast, shapes_agree
from triton_python_model.errors import ConfigError, ResultError

GEOMETRY = "geometry"  # The name of the tensor that holds a `Geometry`.
# Either parameter makes a task's class do the work of a whole ensemble.
BLS_NETWORK = "bls_network"
NETWORK_KEYS = frozenset({"in_process_network", BLS_NETWORK})
# One token of a config's text: a comment, a string, a word or a punctuation mark.
PBTXT_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w.+-]+|\S""")


def beside_geometry(name: str, taken: Collection[str]) -> str:
    """Return a network output's name, with a prefix if it clashes with `geometry`."""
    if name == GEOMETRY:
        while name in taken:
            name = f"network_{name}"
    return name


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. Neither `dims` nor `shape` has the batch axis."""

    name: str
    data_type: str
    dims: Shape  # as clients see it
    reshape: Shape | None = None
    optional: bool = False
    allow_ragged_batch: bool = False
    label_filename: str = ""

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> TensorSpec:
        # Over gRPC, sizes are strings and keys with their default value are left out.
        reshape = entry.get("reshape")
        return cls(
            name=entry.get("name", ""),
            data_type=entry.get("data_type", "TYPE_INVALID"),
            dims=tuple(map(int, entry.get("dims", ()))),
            reshape=None if reshape is None else tuple(map(int, reshape.get("shape", ()))),
            optional=entry.get("optional", False),
            allow_ragged_batch=entry.get("allow_ragged_batch", False),
            label_filename=entry.get("label_filename", ""),
        )

    @classmethod
    def from_text(cls, text: str) -> TensorSpec:
        """Parse the NAME:TYPE:DIMS form that `to_text` writes."""
        found = re.fullmatch(r"(?s)(.+):(\w+):((?:-1|\d+)(?:x(?:-1|\d+))*)", text)
        if not found or (data_type := f"TYPE_{found[2].upper()}") not in NUMPY_TYPES:
            raise ConfigError(f"cannot read the tensor {text!r}. Write it as x:FP32:-1x3x224x224.")
        return cls(found[1], data_type, tuple(map(int, found[3].split("x"))))

    def to_text(self) -> str:
        """Format it as NAME:TYPE:DIMS, for a config parameter."""
        return f"{self.name}:{self.data_type.removeprefix('TYPE_')}:{'x'.join(map(str, self.dims))}"

    @cached_property
    def shape(self) -> Shape:
        """The shape that the model sees, after any `reshape`."""
        return self.dims if self.reshape is None else self.reshape

    def fit(self, values: Any, shape: Shape) -> Array:
        """Cast values to this output's type, and check their shape. Triton checks neither."""
        try:
            array = cast(values, self.data_type)
        except ValueError as error:
            raise ResultError(f"output {self}: {error}") from error
        if not shapes_agree(array.shape, shape):
            raise ResultError(
                f"output {self} needs the shape {list(shape)}; got {list(array.shape)}"
            )
        return array

    def __str__(self) -> str:
        return f"{self.name!r} ({self.data_type}, dims {list(self.dims)})"


GEOMETRY_SPEC = TensorSpec(GEOMETRY, "TYPE_FP32", (8,))


@dataclass(frozen=True)
class ModelConfig:
    """The parts of a config that this library reads often. `raw` has them all."""

    name: str
    max_batch_size: int
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    parameters: Mapping[str, str]
    raw: Mapping[str, Any]
    fixed_batch: int = 0  # If set, the network's tensors have this many rows, padding included.

    @classmethod
    def from_dict(cls, raw: Mapping[str, Any]) -> ModelConfig:
        inputs, outputs = (
            map(TensorSpec.from_dict, raw.get(key, ())) for key in ("input", "output")
        )
        parameters = raw.get("parameters", {})
        return cls(
            name=raw.get("name", ""),
            max_batch_size=int(raw.get("max_batch_size", 0)),
            inputs={spec.name: spec for spec in inputs},
            outputs={spec.name: spec for spec in outputs},
            parameters={key: value.get("string_value", "") for key, value in parameters.items()},
            raw=raw,
        )

    @cached_property
    def batched(self) -> bool:
        return self.max_batch_size > 0

    @property
    def caches_responses(self) -> bool:
        return bool(self.raw.get("response_cache", {}).get("enable"))

    def as_batched(self, size: int) -> ModelConfig:
        """Return the config as if Triton batched it. Triton can express a network's fixed batch
        only by including the batch axis in every tensor's dims.
        """
        specs = (*self.inputs.values(), *self.outputs.values())
        if self.batched or any(spec.shape[:1] not in ((-1,), (size,)) for spec in specs):
            raise ConfigError(
                f"fixed_batch needs max_batch_size: 0, and dims that begin with {size} for the "
                "network's tensors and with -1 for the others"
            )
        inputs, outputs = (
            {name: replace(s, dims=s.shape[1:], reshape=None) for name, s in side.items()}
            for side in (self.inputs, self.outputs)
        )
        return replace(self, max_batch_size=size, inputs=inputs, outputs=outputs, fixed_batch=size)

    def text_shape(self, name: str) -> Shape:
        """Return the shape of an output that holds one string for each image."""
        return self.full((1,) * len(self.outputs[name].shape))

    def full(self, shape: Shape) -> Shape:
        """Add the batch axis to a shape, if the model has one."""
        return (-1, *shape) if self.batched else shape
