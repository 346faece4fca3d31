"""How `triton-model new` asks a preset about a network, and what the preset answers."""

import ast
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from triton_python_model._tensors import Array, Shape, Size, per_image
from triton_python_model.backend.model import Model
from triton_python_model.errors import ConfigError
from triton_python_model.labels import Labels
from triton_python_model.parameters import declarations
from triton_python_model.preprocess import PreImageModel
from triton_python_model.preprocess.pixels_output import RESIZE_MODES

ASSUMED = "assumed"
"""The source of a setting that is a guess. `new` writes it only with `--assume`."""
DEFAULT = "the preset's default"
"""The source of a setting that does not depend on the network, such as a threshold."""
TRIAL = "the trial run"
"""The source of a setting that was inferred from the outputs of a test run."""
ALL_METADATA = "metadata"  # The parameter in which a Triton config keeps all of ultralytics' keys.
_OF_A_MODE = ("pad_value", "pad_position", "crop_fraction", "size_multiple")


@dataclass(frozen=True)
class Tensor:
    """A network's input or output. `data_type` is Triton's name, such as "TYPE_FP32".

    An output's `values` come from a test run on one photo. Without that run, sizes may be -1. Its
    `operator`, such as "Sigmoid", is the last in an ONNX graph that changed those values.
    """

    name: str
    data_type: str
    shape: Shape
    values: Array | None = None
    operator: str = ""

    def __str__(self) -> str:
        text = f"{self.name!r}, {self.data_type.removeprefix('TYPE_')} {list(self.shape)}"
        if self.values is None or not self.values.size or self.values.dtype.kind not in "iuf":
            return text
        return f"{text}, from {self.values.min():.3g} to {self.values.max():.3g}"

    @property
    def is_float(self) -> bool:
        """Whether its type is a floating-point one."""
        return "FP" in self.data_type

    def dims(self, rank: int) -> Shape | None:
        """Return its shape without a batch axis, or None if that does not have `rank` axes."""
        return per_image(self.shape, rank)

    @property
    def is_vector(self) -> bool:
        """Whether it has one axis, besides any batch axis."""
        return len(self.shape) <= 2 and self.length is not None

    @property
    def length(self) -> int | None:
        """The number of its values if it is a vector, ignoring axes of size 1, or else None."""
        sizes = [size for size in self.shape if size != 1] or [1]
        return sizes[0] if len(sizes) == 1 else None


@dataclass(frozen=True, kw_only=True)
class Network:
    """What `new` knows about a network. A preset's `read` function takes one.

    Attributes:
        inputs: By name, with their shapes as the file states them.
        outputs: In the file's order, for one image.
        input_size: The height and width that gave those outputs.
        metadata: The ONNX file's metadata, or the parameters of its config.
        side_files: The text of each config file beside it, such as `config.json`, by name.
        labels: The class names from `--labels`.
        first_label: 1 if their ids begin at 1, or if id 0 is only the parent of the others.
        chosen: The settings from `--set`, as text.
    """

    inputs: Mapping[str, Tensor] = field(default_factory=dict)
    outputs: Sequence[Tensor] = ()
    input_size: Size = (0, 0)
    metadata: Mapping[str, str] = field(default_factory=dict)
    side_files: Mapping[str, str] = field(default_factory=dict)
    labels: Sequence[str] = ()
    first_label: int = 0
    chosen: Mapping[str, str] = field(default_factory=dict)
    _has_example: bool = False

    def output(self, *names: str) -> Tensor | None:
        """Return the first output that exists among these names, or None."""
        by_name = {output.name: output for output in self.outputs}
        return next((by_name[name] for name in names if name in by_name), None)

    @property
    def values(self) -> list[Array]:
        """Each output's values in the test run. The list is empty if there was none."""
        return [output.values for output in self.outputs if output.values is not None]

    def stated(self, key: str) -> Any:
        """Return a metadata value, parsed if it is a Python literal, or None if it is absent."""
        gathered = _literal(self.metadata.get(ALL_METADATA))
        return _literal((gathered if isinstance(gathered, dict) else self.metadata).get(key))

    @property
    def task(self) -> str | None:
        """The task that ultralytics wrote in the metadata, such as "detect" or "pose"."""
        tasks = ("detect", "segment", "pose", "obb", "classify", "semantic")
        return str(self.stated("task")) if self.stated("task") in tasks else None

    @property
    def architecture(self) -> str:
        """What transformers' `config.json` calls it, such as "ViTForImageClassification", or ""."""
        listed = self.side_file("config.json").get("architectures")
        return str(listed[0]) if listed and isinstance(listed, list) else ""

    def side_file(self, name: str) -> Mapping[str, Any]:
        """Parse a config file beside it, or return {} if absent. Bad JSON raises ConfigError."""
        try:
            keys = json.loads(self.side_files.get(name, "{}"))
        except ValueError as error:
            raise ConfigError(
                f"{name}, beside the network, is not JSON: {error}. Fix it, or move it away."
            ) from error
        return keys if isinstance(keys, dict) else {}


class Choice(NamedTuple):
    """A config parameter's text, and where it came from."""

    value: str
    source: str


Settings = dict[str, Choice]
"""Config parameters by name, each with its `value` as text and its `source`."""


@dataclass(frozen=True)
class ClassScores:
    """Where an output has a score for each class: `count` columns from `start`, along `axis`.

    `new --device gpu` replaces them with three columns, which `pick_dense` reads. So the model must
    pass exactly these columns to `pick_dense`, and count the classes with `class_count`.
    """

    output: Tensor
    axis: int
    start: int
    count: int


@dataclass(frozen=True)
class Reading:
    """How a preset would serve a network. Raises TypeError if an item has the wrong type.

    Attributes:
        evidence: Why the network is of this family. With None, only its shapes fit, and the user
            must name the preset.
        outputs: The outputs that the model needs, in the order in which it takes them.
        settings: For pre-processing and for the model, each with its source.
        classes: The class names: the family's own, or what `class_names` finds. `--labels` wins.
        network_parameters: Parameters for the network's own config.
        largest_batch: The batch size beyond which the network gives wrong results, if any.
        class_scores: Set if the model needs only each candidate's best class.
        model: The class that serves this network, if that is not the preset's own.
    """

    evidence: str | None
    outputs: Sequence[Tensor]
    settings: Settings = field(default_factory=dict)
    classes: Labels = field(default_factory=Labels)
    network_parameters: Mapping[str, str] = field(default_factory=dict)
    largest_batch: int | None = None
    class_scores: ClassScores | None = None
    model: type[Model] | None = None

    def __post_init__(self) -> None:
        parts = [(self.classes, Labels), *((output, Tensor) for output in self.outputs)]
        for part, kind in parts + [(choice, Choice) for choice in self.settings.values()]:
            if not isinstance(part, kind):
                raise TypeError(f"a Reading takes a {kind.__name__} in place of {part!r}")


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What `new` can build a pipeline from. A preset's `assemble` function takes one.

    Attributes:
        networks: Each `--onnx` file, by its path. None has been run.
        models: The config of each model that the repository has already, in Triton's JSON form.
        chosen: The settings from `--set`, as text.
        labels: The text of the `--labels` file.
    """

    networks: Mapping[str, Network] = field(default_factory=dict)
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    chosen: Mapping[str, str] = field(default_factory=dict)
    labels: str | None = None


@dataclass(frozen=True)
class Assembly:
    """How a preset would make a pipeline of some parts.

    Attributes:
        name: The pipeline's name, unless `--name` gives another.
        summary: What `new` prints after that name.
        settings: For the pipeline, each with its source.
        networks: For each setting that names a network's model, the file to make that model of.
        files: The text of further files for the pipeline's folder, by their names.
        extra: An extra of this library that the pipeline needs on the server.
    """

    name: str
    summary: str
    settings: Settings = field(default_factory=dict)
    networks: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    extra: str = ""


@dataclass(frozen=True)
class Preset:
    """A family of networks, or a kind of pipeline. Its name is that of its entry point.

    Attributes:
        what: Completes "It is ...", as "a YOLO detector" does.
        model: The class that `model.py` will subclass.
        expects: Completes "It expects ...", in an error message.
        read: Recognises a network. It returns None if the network is of another family, and
            raises a ConfigError that names the option if the user must settle something.
        assemble: Takes the place of `read` for a `Pipeline`, with the same rules.

    Examples:
        >>> from triton_python_model.presets import ImageEmbedding
        >>> def read(network):
        ...     vector = network.output("fingerprint")
        ...     return vector and Reading("it has the output 'fingerprint'", [vector])
        >>> PRESET = Preset("a fingerprinter", ImageEmbedding, "one vector", read)
        >>> PRESET.read(Network(outputs=[Tensor("fingerprint", "TYPE_FP32", (1, 128))])).evidence
        "it has the output 'fingerprint'"
    """

    what: str
    model: type[Model]
    expects: str
    read: Callable[[Network], Reading | None] | None = None
    assemble: Callable[[Parts], Assembly | None] | None = None


def settings_from(source: str, **values: object) -> Settings:
    """Return `Settings` with these values and this source. Join several with `|`; the later wins.

    `new` prints the source. It rejects settings from `ASSUMED`, unless run with `--assume`.

    Examples:
        >>> settings_from("the metadata", size=(480, 640))
        {'size': Choice(value='480,640', source='the metadata')}
    """
    return {name: Choice(_as_text(value), source) for name, value in values.items()}


def preprocessing_from(
    source: str, base: type[PreImageModel] = PreImageModel, **changes: object
) -> Settings:
    """Return `Settings` with all the pre-processing defaults of `base`, updated with `changes`.

    Examples:
        >>> preprocessing_from(ASSUMED, resize="letterbox")["pad_value"].value
        '114'
    """
    values = {name: s.default for name, s in declarations(base).items()} | changes
    of_mode = RESIZE_MODES.get(str(values["resize"]), ())
    names = ["resize", "size", "max_size"]
    names += [name for name in _OF_A_MODE if name in of_mode]
    if values["resize"] != "none":
        names += ["interpolation", "antialias"]
    if values["round_down"]:
        names.append("round_down")
    names += ["channel_order", "divide_by", "mean", "std", *changes]
    return settings_from(source, **{n: values[n] for n in names if values[n] is not None})


def _literal(text: Any) -> Any:
    try:
        return ast.literal_eval(text.strip()) if isinstance(text, str) else text
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _as_text(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(_as_text(item) for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
