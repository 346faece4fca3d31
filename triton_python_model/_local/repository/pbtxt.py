"""Writing configs that are short enough to read. Every name is quoted."""

from collections.abc import Iterable, Mapping, Sequence

from triton_python_model._local.repository.ensembles import Step
from triton_python_model.backend.config import TensorSpec

_ESCAPES = {**{code: f"\\{code:03o}" for code in (*range(32), 127)}, 34: '\\"', 92: "\\\\"}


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


def warm_up(inputs: Sequence[TensorSpec]) -> str:
    """With zeros. For no inputs, there is none."""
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
