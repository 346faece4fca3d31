"""An ensemble's steps, and what Triton demands of their wiring."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from triton_python_model._tensors import shapes_agree
from triton_python_model.backend.config import BLS_NETWORK, ModelConfig, TensorSpec


@dataclass(frozen=True)
class Step:
    model: str
    version: int | None
    inputs: Mapping[str, str]  # the model's name -> the ensemble's
    outputs: Mapping[str, str]


def steps_of(config: ModelConfig) -> list[Step]:
    return [
        Step(
            step["model_name"],
            None if step["model_version"] == -1 else step["model_version"],
            step["input_map"],
            step["output_map"],
        )
        for step in config.raw.get("ensemble_scheduling", {}).get("step", ())
    ]


def inner_models(config: ModelConfig) -> list[Step]:
    """An ensemble's steps, or the network behind a front model."""
    network = config.parameters.get(BLS_NETWORK)
    return [Step(network, None, {}, {})] if network else steps_of(config)


def inner_names(configs: Iterable[ModelConfig]) -> set[str]:
    return {step.model for config in configs for step in inner_models(config)}


def names_in_use(config: ModelConfig) -> list[str]:
    """The names of its inner models or, for a pipeline, its settings, which may name callees."""
    return [step.model for step in inner_models(config)] or list(config.parameters.values())


def running_order(config: ModelConfig) -> list[Step]:
    """Each step after those that feed it. Steps that can never start are left out."""
    ready, waiting, ordered = set(config.inputs), steps_of(config), []
    while startable := [step for step in waiting if ready.issuperset(step.inputs.values())]:
        ordered += startable
        waiting = [step for step in waiting if step not in startable]
        ready.update(name for step in startable for name in step.outputs.values())
    return ordered


def ensemble_faults(config: ModelConfig, models: Mapping[str, ModelConfig]) -> Iterator[str]:
    """Yield the ensemble's faults. `models` has the configs of the steps that could be read."""
    steps = steps_of(config)
    if not steps:
        yield "the ensemble has no steps. Add them under ensemble_scheduling."
    yield from _wiring_faults(config, steps)
    # Each tensor's first description; the others must agree with it.
    known = {
        spec.name: (config, spec) for spec in (*config.inputs.values(), *config.outputs.values())
    }
    for step in steps:
        if (model := models.get(step.model)) is None:
            continue
        yield from _step_faults(config, step, model)
        for mapping, specs in ((step.inputs, model.inputs), (step.outputs, model.outputs)):
            for name, tensor in mapping.items():
                if name in specs:
                    first = known.setdefault(tensor, (model, specs[name]))
                    yield from _mismatch(tensor, *first, model, specs[name])


def _wiring_faults(config: ModelConfig, steps: list[Step]) -> Iterator[str]:
    produced = [*config.inputs, *(name for step in steps for name in step.outputs.values())]
    used = [*config.outputs, *(name for step in steps for name in step.inputs.values())]
    unproduced = [name for name in dict.fromkeys(used) if name not in produced]
    for name in unproduced:
        yield f"nothing produces the tensor {name!r}. Map an output to it, or use {produced}."
    for name in dict.fromkeys(produced):
        if produced.count(name) > 1:
            yield f"the tensor {name!r} is produced twice. Give each its own name."
        if name not in used:
            yield f"nothing uses the tensor {name!r}. Map it to an input, or remove it."
    if not unproduced and len(running_order(config)) < len(steps):
        yield "the steps wait for each other in a cycle. Break it."


def _step_faults(config: ModelConfig, step: Step, model: ModelConfig) -> Iterator[str]:
    if step.version == 0:
        yield f"the step {step.model!r} has no model_version. Add model_version: -1 for the latest."
    if 0 < model.max_batch_size < config.max_batch_size:
        yield (
            f"max_batch_size is {config.max_batch_size}, but that of the step {step.model!r} is "
            f"{model.max_batch_size}. Lower the one or raise the other."
        )
    for name, spec in model.inputs.items():
        if name not in step.inputs and not spec.optional:
            yield f"nothing feeds the input {name!r} of {step.model!r}. Add an input_map for it."
    sides = (("input", step.inputs, model.inputs), ("output", step.outputs, model.outputs))
    for side, mapping, specs in sides:
        for name in (name for name in mapping if name not in specs):
            yield f"{step.model!r} has no {side} {name!r}. As the key, use one of {list(specs)}."


def _mismatch(
    tensor: str, first: ModelConfig, one: TensorSpec, second: ModelConfig, other: TensorSpec
) -> Iterator[str]:
    fits = shapes_agree(first.full(one.dims), second.full(other.dims))
    if one.data_type != other.data_type or not (fits or shapes_agree(one.dims, other.dims)):
        yield (
            f"the tensor {tensor!r} is {one} in {first.name!r}, but {other} in {second.name!r}. "
            "Give both the same type and dims."
        )
