"""The base of every post-processing class, the library's and yours."""

import dataclasses
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from triton_python_model.backend.context import Context, Inputs
from triton_python_model.backend.model import Model
from triton_python_model.formats import Result
from triton_python_model.labels import Labels
from triton_python_model.parameters import Parameter
from triton_python_model.task.driver import PostDriver

__all__ = ["PostModel"]


class PostModel(Model):
    """The base of every task's class. For a task of your own, name its result class.

    Examples:
        >>> from triton_python_model import Embedding
        >>> class TritonPythonModel(PostModel, result=Embedding):
        ...     def post_process_per_image(self, inputs):
        ...         return Embedding(vector=inputs[0].ravel())
    """

    labels: Labels  # Left unset, it is the label file, once the model is loaded.
    include_class_id = Parameter(bool, False, attribute=False)

    _result_type: ClassVar[type[Result]]
    _triton_stub: ClassVar[
        Sequence[str]
    ] = ()  # For `new --task`: a call that gives an empty answer.
    _driver_type: ClassVar[type[PostDriver]] = PostDriver
    _triton_driver: PostDriver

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
        """Give one image's result: the task's result class, or its plain tuple.

        `inputs` has no batch axis. An override may leave out `context`.
        """

    def post_process_batch_request(self, request: Any) -> Any:
        """Give a whole request's tensor form, in `output_names` order.

        An override may give a list with a result class for each image instead.
        """
        return self._triton_driver.whole_request.hand_out(request)
