"""What a pipeline demands of the models that it calls."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from triton_python_model._local.repository.ensembles import steps_of
from triton_python_model.backend.config import ModelConfig
from triton_python_model.errors import ConfigError
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.labels import Labels
from triton_python_model.pipeline import Pipeline
from triton_python_model.task.base import PostModel, labels_of, result_class


class CallGraph:
    """`configs` has every model that could be read, and `instances` the Python ones that loaded."""

    def __init__(self, configs: Mapping[str, ModelConfig], instances: Mapping[str, object]) -> None:
        self._configs, self._instances = configs, instances

    def faults(self, name: str) -> Iterator[str]:
        pipeline = self._instances.get(name)
        if not isinstance(pipeline, Pipeline):
            return
        if circle := self._circle_from([name]):
            yield f"the calls go in a circle: {' -> '.join(circle)}. Break it."
            return
        for callee, tasks in pipeline.callees().items():
            if callee not in self._configs:
                known = [
                    other
                    for other, config in self._configs.items()
                    if other != name and (not tasks or _takes_images(config))
                ]
                advice = f"Use one of {known}." if known else "Add it."
                yield f"it calls {callee!r}, but there is no such model. {advice}"
            # With no inputs, it completes its own config, and did not load.
            elif (
                tasks and self._configs[callee].inputs and not _takes_images(self._configs[callee])
            ):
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
        """The bare networks that pipelines call. Only they know what to send those."""
        pipelines = [item for item in self._instances.values() if isinstance(item, Pipeline)]
        return {name for p in pipelines for name, tasks in p.callees().items() if not tasks}

    def _callees(self, name: str) -> list[str]:
        instance = self._instances.get(name)
        if isinstance(instance, Pipeline):
            return list(instance.callees())
        return (
            [step.model for step in steps_of(self._configs[name])] if name in self._configs else []
        )

    def _circle_from(self, path: list[str]) -> list[str] | None:
        for callee in self._callees(path[-1]):
            if callee in path:
                return [*path, callee]
            if circle := self._circle_from([*path, callee]):
                return circle
        return None

    def _task_and_labels(self, name: str) -> tuple[str | None, Labels]:
        """Of the results that a model gives, as far as they are known."""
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


def _takes_images(config: ModelConfig) -> bool:
    image = config.inputs.get("image")
    return image is not None and image.data_type == "TYPE_STRING" and JSON_OUTPUT in config.outputs
