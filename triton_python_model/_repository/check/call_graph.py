"""What a pipeline or a front model demands of the models that it calls."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from triton_python_model._local.repository.ensembles import inner_models, steps_of
from triton_python_model._tensors import shapes_agree
from triton_python_model.backend.config import BLS_NETWORK, ModelConfig, TensorSpec
from triton_python_model.backend.model import parts_of
from triton_python_model.errors import ConfigError
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.labels import Labels
from triton_python_model.pipeline import Pipeline
from triton_python_model.task.base import PostModel, labels_of, result_class
from triton_python_model.task.network import BlsNetwork


class CallGraph:
    """`configs` has every model that could be read, and `instances` the Python ones that loaded."""

    def __init__(self, configs: Mapping[str, ModelConfig], instances: Mapping[str, object]) -> None:
        self._configs, self._instances = configs, instances

    def faults(self, name: str) -> Iterator[str]:
        instance = self._instances.get(name)
        if isinstance(instance, Pipeline):
            yield from self._pipeline_faults(name, instance)
        for part in parts_of(instance) if isinstance(instance, PostModel) else ():
            if isinstance(part, BlsNetwork):
                yield from self._network_faults(self._configs[name], part)

    def _pipeline_faults(self, name: str, pipeline: Pipeline) -> Iterator[str]:
        if cycle := self._cycle_from([name]):
            yield f"the calls form a cycle: {' -> '.join(cycle)}. Break it."
            return
        for callee, tasks in pipeline.callees().items():
            if not (config := self._configs.get(callee)):
                others = {n: c for n, c in self._configs.items() if n != name}
                known = [n for n, c in others.items() if not tasks or _takes_images(c)]
                advice = f"Use one of {known}." if known else "Add it."
                yield f"it calls {callee!r}, but there is no such model. {advice}"
            # A callee without inputs completes its own config, but did not load.
            elif tasks and config.inputs and not _takes_images(config):
                yield (
                    f"it calls {callee!r}, which does not go from 'image' (TYPE_STRING) to "
                    f"{JSON_OUTPUT!r}. Call an ensemble or a pipeline."
                )
            elif tasks and (task := self._task_and_labels(callee)[0]) and task not in tasks:
                yield f"it calls {callee!r}, which gives {task}. It needs {' or '.join(tasks)}."
        try:
            pipeline.task_and_labels(self._task_and_labels)
        except ConfigError as error:
            yield str(error)

    def called_with_tensors(self) -> set[str]:
        """The bare networks that pipelines call. Only a pipeline knows what to send to one."""
        pipelines = [item for item in self._instances.values() if isinstance(item, Pipeline)]
        return {name for p in pipelines for name, tasks in p.callees().items() if not tasks}

    def _network_faults(self, front: ModelConfig, stage: BlsNetwork) -> Iterator[str]:
        name = stage.bls_network
        if not (network := self._configs.get(name)):
            yield f"it calls {name!r}, but there is no such model. Add it, or fix {BLS_NETWORK}."
            return
        if 0 < network.max_batch_size < front.max_batch_size:
            yield f"{name} takes batches of {network.max_batch_size}. Give both one max_batch_size."
        sides = {"input": network.inputs, "output": network.outputs}
        for side, specs in sides.items() if network.inputs else ():  # It may complete its config.
            stated = {spec.name: spec for spec in stage.stated[side]}
            actual = {n: replace(s, dims=network.full(s.dims)) for n, s in specs.items()}
            needed = [n for n, spec in specs.items() if side == "input" and not spec.optional]
            if not all(_fit(stated.get(n), actual.get(n)) for n in (*stated, *needed)):
                known = ",".join(spec.to_text() for spec in actual.values())
                yield f"bls_{side}s does not fit {name}, whose {side}s are {known}."

    def _callees(self, name: str) -> list[str]:
        instance = self._instances.get(name)
        if isinstance(instance, Pipeline):
            return list(instance.callees())
        inner = inner_models(self._configs[name]) if name in self._configs else []
        return [step.model for step in inner]

    def _cycle_from(self, path: list[str]) -> list[str] | None:
        for callee in self._callees(path[-1]):
            if callee in path:
                return [*path, callee]
            if cycle := self._cycle_from([*path, callee]):
                return cycle
        return None

    def _task_and_labels(self, name: str) -> tuple[str | None, Labels]:
        """The task and the class names of a model's results, as far as they are known."""
        instance = self._instances.get(name)
        if isinstance(instance, PostModel):
            return result_class(type(instance)).task, labels_of(instance)
        if isinstance(instance, Pipeline):
            with suppress(ConfigError):  # That is among the other pipeline's own faults.
                return instance.task_and_labels(self._task_and_labels)
        for step in steps_of(self._configs[name]) if name in self._configs else ():
            if JSON_OUTPUT in step.outputs.values():
                return self._task_and_labels(step.model)
        return None, Labels()


def _fit(stated: TensorSpec | None, actual: TensorSpec | None) -> bool:
    if not (stated and actual):
        return False
    return stated.data_type == actual.data_type and shapes_agree(stated.dims, actual.dims)


def _takes_images(config: ModelConfig) -> bool:
    image = config.inputs.get("image")
    return image is not None and image.data_type == "TYPE_STRING" and JSON_OUTPUT in config.outputs
