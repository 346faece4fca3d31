"""Writing a new `config.pbtxt`, and editing one while keeping its comments and formatting."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from triton_python_model._local.repository.config import Json, as_pbtxt, parse_config
from triton_python_model._local.repository.ensembles import Step
from triton_python_model._local.repository.rules import THREADS, has_dynamic_batch
from triton_python_model._repository.graph_edits import Served
from triton_python_model._repository.network import texts_of
from triton_python_model._repository.settings import CHOSEN
from triton_python_model.backend.config import PBTXT_TOKEN, ModelConfig, TensorSpec
from triton_python_model.backend.onnx_session import usable_cores
from triton_python_model.errors import ConfigError
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.presets.kit import ASSUMED, TRIAL, Settings

_ESCAPES = {**{code: f"\\{code:03o}" for code in (*range(32), 127)}, 34: '\\"', 92: "\\\\"}
IMAGE = TensorSpec("image", "TYPE_STRING", (1,))
JSON = TensorSpec(JSON_OUTPUT, "TYPE_STRING", (1,))
PIPELINE_BATCH_SIZE = 8
DYNAMIC_BATCHING = "dynamic_batching {}"
_ONNX_PLATFORM = 'platform: "onnxruntime_onnx"'
_ONE_THREAD = (
    f'parameters {{ key: "{THREADS}" value {{ string_value: "1" }} }}'
    "  # On a CPU, more would spin. To use more cores, add instances."
)
_ON_GPU = "instance_group { kind: KIND_GPU }"  # With no kind, it could silently use the CPU.
_MOST_CORES = 8  # Instances use cores better than threads do, but each is a process.
_REST_OF_LINE = re.compile(r"[ \t]*[,;]?[ \t]*(?:#(.*))?")


def quote(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def model_config(
    first_line: str,
    max_batch_size: int,
    inputs: Iterable[TensorSpec],
    outputs: Iterable[TensorSpec],
    *more: str,
) -> str:
    tensors = [*(_tensor("input", s) for s in inputs), *(_tensor("output", s) for s in outputs)]
    blocks = [f"{first_line}\nmax_batch_size: {max_batch_size}", "\n".join(tensors), *more]
    return "\n\n".join(filter(None, blocks)) + "\n"


def parameters(values: Mapping[str, str], comments: Mapping[str, str] | None = None) -> str:
    lines = []
    for key, value in values.items():
        line = f"parameters {{ key: {quote(key)} value {{ string_value: {quote(value)} }} }}"
        lines.append(f"{line}  # {comments[key].translate(_ESCAPES)}" if comments else line)
    return "\n".join(lines)


def scheduling(steps: Iterable[Step]) -> str:
    lines = ["ensemble_scheduling {"]
    for step in steps:
        lines += ["  step {", f"    model_name: {quote(step.model)}", "    model_version: -1"]
        for side, mapping in (("input", step.inputs), ("output", step.outputs)):
            lines += [
                f"    {side}_map {{ key: {quote(key)} value: {quote(value)} }}"
                for key, value in mapping.items()
            ]
        lines.append("  }")
    return "\n".join([*lines, "}"])


def ensemble_config(max_batch_size: int, steps: Iterable[Step]) -> str:
    return model_config('platform: "ensemble"', max_batch_size, [IMAGE], [JSON], scheduling(steps))


def _warm_up(inputs: Sequence[TensorSpec]) -> str:
    """A `model_warmup` block that sends zeros, or "" if there are no inputs."""
    lines = [
        f"  inputs {{ key: {quote(spec.name)} value {{ data_type: {spec.data_type} "
        f"dims: {list(spec.dims or [1])} zero_data: true }} }}"
        for spec in inputs
    ]
    head = 'model_warmup {\n  name: "zeros" batch_size: 1 count: 2'
    return "\n".join([head, *lines, "}"]) if lines else ""


def _tensor(side: str, spec: TensorSpec) -> str:
    text = f"name: {quote(spec.name)} data_type: {spec.data_type} dims: {list(spec.dims)}"
    if spec.reshape is not None:
        text += f" reshape {{ shape: {list(spec.reshape)} }}"
    return f"{side} {{ {text} }}"


def network_config(network: Served, *, on_gpu: bool) -> str:
    """The config of an ONNX network. A first axis that is not dynamic stays in the dims."""
    signature, reading, batching = network.signature, network.reading, network.batching
    limit = batching.network_limit
    shapes = signature.shapes_at(batching.warm_up_size) if batching.warm_up_size else {}
    zeros = [replace(s, dims=shapes[s.name][bool(limit) :]) for s in signature.inputs if shapes]
    return model_config(
        _ONNX_PLATFORM,
        limit,
        [as_configured(spec, limit) for spec in signature.inputs],
        [as_configured(signature.outputs[output.name], limit) for output in reading.outputs],
        DYNAMIC_BATCHING if limit > 1 else "",
        _ON_GPU if on_gpu else "",
        parameters(reading.network_parameters),
        _ONE_THREAD,
        _warm_up(zeros),
    )


def bare_network_config(network: ModelConfig, *, on_gpu: bool = False) -> str:
    """The config of an ONNX network that a pipeline calls with tensors of any size."""
    limit = PIPELINE_BATCH_SIZE if has_dynamic_batch(network) else 0
    inputs, outputs = (
        [as_configured(spec, limit) for spec in side.values()]
        for side in (network.inputs, network.outputs)
    )
    scheduling = DYNAMIC_BATCHING if limit else ""
    if on_gpu:  # CUDA plans for each new shape, and dynamic batching would make more shapes.
        scheduling = _ON_GPU
    return model_config(_ONNX_PLATFORM, limit, inputs, outputs, scheduling, _ONE_THREAD)


def python_config(
    max_batch_size: int,
    settings: Settings,
    device: str | None = None,
    scheduling: str = "",
    *,
    inputs: Sequence[TensorSpec] = (IMAGE,),
    outputs: Sequence[TensorSpec] = (JSON,),
) -> str:
    """The config of a Python model. Each setting has its source as a comment."""
    values = texts_of(settings)
    own = parameters(values, {name: choice.source for name, choice in settings.items()})
    switched_on = [name for name in ("strict_config", "warm_up_at_load") if name not in settings]
    ours = parameters(dict.fromkeys(switched_on, "true"), dict.fromkeys(switched_on, "new"))
    count = f"count: {instances(device)} " if device else ""
    on_cpu = f"instance_group {{ {count}kind: KIND_CPU }}"  # Or there is a process for each GPU.
    more = scheduling, on_cpu, ours, own
    return model_config('backend: "python"', max_batch_size, inputs, outputs, *more)


def instances(device: str | None) -> int:
    """The instance count for this machine. It doubles for a GPU, since half are then waiting."""
    return min(usable_cores(), _MOST_CORES) * (2 if device == "gpu" else 1)


def as_configured(spec: TensorSpec, max_batch_size: int) -> TensorSpec:
    """A config leaves out the batch axis, and has no empty dims."""
    dims = spec.dims[1:] if max_batch_size else spec.dims
    return replace(spec, dims=dims or (1,), reshape=None if dims or not max_batch_size else ())


class _Field(NamedTuple):
    name: str
    start: int
    end: int  # It includes any comment on the field's last line.
    comment: str
    value: Any


def comments_of(text: str) -> dict[str, str]:
    """The comment after each parameter. `new` writes the source of the value there."""
    return {key: f.comment for f in _fields(text) if f.name == "parameters" for key in f.value}


def edited(text: str, wanted: Json, comments: Mapping[str, str] | None = None) -> str:
    """Edit `text` to give the config `wanted`. `comments` go after parameters that change."""
    comments, now = comments or {}, parse_config(text)
    changed = [name for name in {**now, **wanted} if now.get(name) != wanted.get(name)]
    unwritten = {name: wanted[name] for name in changed if name in wanted}
    parts, position = [], 0
    for field in (field for field in _fields(text) if field.name in changed):
        rest = unwritten.pop(field.name, None)
        own = rest
        if field.name == "parameters" and rest is not None:
            own = {key: rest[key] for key in field.value if key in rest}
            unwritten[field.name] = {key: rest[key] for key in rest if key not in own}
        elif isinstance(rest, list):
            own, unwritten[field.name] = rest[: len(field.value)], rest[len(field.value) :]
        if own != field.value:
            inner = [t for t in PBTXT_TOKEN.findall(text[field.start : field.end]) if t[0] == "#"]
            keys = field.value if field.name == "parameters" else ()
            comment = next((comments[key] for key in keys if key in comments), field.comment)
            line = _printed(field.name, own, comment)
            kept_comments = inner[:-1] if field.comment else inner
            parts += [text[position : field.start], "\n".join([*kept_comments, line])]
            position = field.end
    added = [
        _printed("parameters", {key: value}, comments.get(key, ""))
        for key, value in unwritten.pop("parameters", {}).items()
    ]
    added += [_printed(name, value, "") for name, value in unwritten.items()]
    result = "\n".join(["".join([*parts, text[position:]]).rstrip(), *filter(None, added), ""])
    if parse_config(result) != wanted:
        raise ConfigError(f"cannot change {', '.join(changed)} in a config with this formatting")
    return result


def _fields(text: str) -> Iterator[_Field]:
    """Yield the top-level fields of a config."""
    depth, name = 0, None
    tokens = [token for token in PBTXT_TOKEN.finditer(text) if token[0][0] != "#"]
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        depth += (token[0] in "{[<") - (token[0] in "}]>")
        if depth or token[0] in ":,;" or (following and name and following[0][0] in "\"'"):
            continue
        if name is None:
            name = token
            continue
        rest = _REST_OF_LINE.match(text, token.end())
        assert rest
        value = parse_config(text[name.start() : token.end()])[name[0]]
        yield _Field(name[0], name.start(), rest.end(), (rest[1] or "").strip(), value)
        name = None


def _printed(name: str, value: Any, comment: str) -> str:
    is_short = name != "ensemble_scheduling"
    line = as_pbtxt({name: value}, as_one_line=is_short, use_short_repeated_primitives=True)
    line = line.rstrip()
    return f"{line}  # {' '.join(comment.split())}".lstrip() if comment else f"{line} "


def with_sources(text: str, wanted: Json, sources: Mapping[str, str], *earlier: str) -> str:
    """`edited`, with the source of each new value after it, unless the user has a comment there.

    `earlier` are the sources that the old values may have had.
    """
    ours, comments = {"", ASSUMED, TRIAL, CHOSEN, *earlier, *sources.values()}, comments_of(text)
    return edited(text, wanted, {k: v for k, v in sources.items() if comments.get(k, "") in ours})


def pinned(text: str, version: int) -> str:
    policy = {"specific": {"versions": [version]}}
    return edited(text, parse_config(text) | {"version_policy": policy})
