"""The base class of post-processing models."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from triton_python_model.backend import triton
from triton_python_model.backend.config import NETWORK_KEYS, ModelConfig
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.hooks import Hook, Method, overrides
from triton_python_model.backend.loading import find_labels
from triton_python_model.backend.loop import Stage
from triton_python_model.backend.model import Model, parts_of
from triton_python_model.errors import ConfigError, ResultError, describe
from triton_python_model.formats import Objects, Result
from triton_python_model.labels import Labels
from triton_python_model.parameters import Parameter, ParameterResolver, fold
from triton_python_model.task.answer import BATCH_HOOK, Answer, Outputs

__all__ = ["PostModel"]

OWN_LABELS = "self.labels"  # The source of names that a subclass has set.


class PostModel(Model):
    """The base class of post-processing models. For a custom task, pass its result class.

    Examples:
        >>> from triton_python_model import Embedding
        >>> class TritonPythonModel(PostModel, result=Embedding):
        ...     def post_process_per_image(self, inputs):
        ...         return Embedding(vector=inputs[0].ravel())
    """

    labels: Labels  # Left unset, it is the label file, once the model is loaded.

    include_class_id = Parameter(bool, False)

    _result_type: ClassVar[type[Result]]
    _triton_answer: Answer
    _triton_outputs: Outputs

    def __init_subclass__(cls, result: type[Result] | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if result is not None:
            if not (issubclass(result, Result) and hasattr(result, "task")):
                raise TypeError(f'{result.__name__} must be a Result with a task = "TASK_..."')
            if any(isinstance(value, dataclasses.Field) for value in vars(result).values()):
                raise TypeError(
                    f"put @dataclass(frozen=True, eq=False, kw_only=True) on {result.__name__}"
                )
            cls._result_type = result

    @abstractmethod
    def post_process_per_image(self, inputs: Inputs, context: Context) -> Any:
        """Return one image's result, as the task's result class or as its tuple of arrays.

        `inputs` holds the network's outputs, without the batch axis. An override may leave out
        `context`. Raising InvalidInputError answers INVALID_ARG, and other errors answer INTERNAL.
        """

    def post_process_batch_request(self, request: Any) -> Any:
        """Take Triton's request, and return its batched output arrays in `output_names` order.

        An override may instead return a list with a result object for each image.
        """
        return self._triton_answer.tensor_form(triton.input_arrays(request))

    def finalize(self) -> None:
        """Finalize the model, and any pre-processor inside it. Triton calls this at unload."""
        super().finalize()
        for part in parts_of(self)[:-1]:
            if isinstance(part, Model):
                part.finalize()

    def _triton_siblings(self, config: ModelConfig) -> Sequence[type]:
        if NETWORK_KEYS.isdisjoint(map(fold, config.parameters)):
            return ()
        from triton_python_model.task.network import sibling_classes  # It loads Pillow.

        return sibling_classes(self, config)

    def _triton_stages(
        self, config: ModelConfig, parameters: ParameterResolver, args: Mapping[str, str]
    ) -> list[Stage]:
        first, inputs = list[Stage](), config.inputs
        if self._triton_siblings(config):
            from triton_python_model.task.network import first_stages

            first, inputs = first_stages(self, config, args)

        hook = Hook("post_process_per_image", "post", parameters, inputs, batched=config.batched)
        batch_hook = Method(self, BATCH_HOOK) if overrides(self, BATCH_HOOK) else None
        hook.is_users |= bool(batch_hook)
        outputs = Outputs(config, result_class(type(self)), self.output_names)
        self.output_names = list(self.output_names or outputs.tensor_names)
        label_file = find_labels(config, args["model_repository"])
        if not hasattr(self, "labels"):
            self.labels = label_file
        answer = Answer(hook, batch_hook, self._triton_result, partial(labels_of, self), outputs)
        self._triton_hook, self._triton_answer, self._triton_outputs = hook, answer, outputs
        return [*first, answer]

    def _triton_result(self, returned: Any, context: Context) -> Result:
        """Turn what a hook returned into a validated result that fits the image."""
        result_type = self._result_type
        if type(returned) is tuple:  # `isinstance` is slow on the classes below.
            result = result_type.from_tuple(returned)
        elif isinstance(returned, result_type):
            # A user's code may have written to its arrays since it was made and checked.
            result = returned._rechecked() if self._triton_hook.is_users else returned
        elif isinstance(returned, Result):
            raise ResultError(f"got {describe(returned)}. Return {result_type.__name__}(...).")
        else:
            result = result_type.from_tuple(returned)
        if context._truncations and isinstance(result, Objects):
            result = result._replace_unchecked({"is_truncated": True})
        return result._fitted_to(context.geometry.image_size) if context.geometry else result


def result_class(model_class: type[PostModel]) -> type[Result]:
    """Return the result class of a post-processing class."""
    if not hasattr(model_class, "_result_type"):
        raise ConfigError(
            "subclass a task's class, such as PostDetectionModel, or name a result class: "
            "class TritonPythonModel(PostModel, result=...)"
        )
    return model_class._result_type


def labels_of(model: PostModel) -> Labels:
    """Return a model's `self.labels` as `Labels`. Raises ConfigError unless they are names."""
    own: object = model.labels
    if isinstance(own, Labels):
        return own
    names = own.tolist() if isinstance(own, np.ndarray) else own
    if not (isinstance(names, list | tuple) and all(isinstance(n, str | bytes) for n in names)):
        raise ConfigError(
            f"self.labels must be a list of the class names; got {describe(own)}. "
            "If it means something else, rename it."
        )
    return Labels(tuple(n.decode() if isinstance(n, bytes) else n for n in names), OWN_LABELS)
