"""The class to subclass for a pipeline."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, overload

from triton_python_model._tensors import Array
from triton_python_model.backend import Context
from triton_python_model.backend.model import Model
from triton_python_model.formats import Result
from triton_python_model.labels import Labels
from triton_python_model.ops.images import MAX_FILE_BYTES
from triton_python_model.ops.pixels import LAYOUTS
from triton_python_model.parameters import Parameter, Setting
from triton_python_model.pipeline.driver import PipelineDriver
from triton_python_model.pipeline.view import MAX_CROPS, MAX_TILES, View

Parameters = Mapping[str, Any]
TaskAndLabels = tuple[str | None, Labels]


class Pipeline(Model):
    """Takes `image` and gives `task_output`, as an ensemble does.

    Examples:
        >>> class TritonPythonModel(Pipeline):
        ...     def process_image(self, image):
        ...         found = self.call("detect", image)
        ...         return found.with_attributes(kind=self.call("classify", image.crops(found)))
    """

    background = Setting(tuple[str, ...])
    bit_depth = Setting(int, minimum=8, maximum=16)
    input_layout = Setting(str, choices=LAYOUTS)
    max_file_bytes = Setting(int, MAX_FILE_BYTES, minimum=1)
    max_crops = Setting(int, MAX_CROPS, minimum=1)
    max_tiles = Setting(int, MAX_TILES, minimum=1)
    max_calls = Setting(int, 20_000, minimum=1, attribute=False)
    max_objects = Setting(int, 100_000, minimum=1, attribute=False)
    max_seconds = Setting(float, 600.0, minimum=0.001, attribute=False)
    # At least 1, so that a call has reached Triton before its request and its trace are freed.
    max_call_seconds = Setting(float, 60.0, minimum=1, attribute=False)
    include_class_id = Parameter(bool, False, attribute=False)

    _driver_type = PipelineDriver
    _triton_driver: PipelineDriver

    @abstractmethod
    def process_image(self, image: View, context: Context) -> Result:
        """Give one image's result, of any task. An override may leave out `context`."""

    @property
    def request_parameters(self) -> Parameters:
        """Only what the current request sent, to pass on in a `call`."""
        return self._triton_driver.sent

    @overload
    def call(self, name: str, views: View, parameters: Parameters | None = None) -> Any: ...

    @overload
    def call(
        self, name: str, views: Mapping[str, Array], parameters: Parameters | None = None
    ) -> dict[str, Array]: ...

    @overload
    def call(
        self, name: str, views: Iterable[View], parameters: Parameters | None = None
    ) -> list[Any]: ...

    def call(self, name: str, views: Any, parameters: Parameters | None = None) -> Any:
        """Another model's result for a view, or its results for several, in their order.

        They come back in the original image's pixels. A bare network takes a dict of arrays in
        place of views, and gives one.
        """
        driver = self._triton_driver
        if isinstance(views, Mapping):
            return driver.callee(name).arrays(driver.calls, views, parameters or {})
        is_one = not isinstance(views, Iterable)
        results = driver.call(name, [views] if is_one else list(views), parameters or {})
        return results[0] if is_one else results

    def callees(self) -> Mapping[str, Collection[str]]:
        """For `triton-model check`: the models that it calls, and the tasks that each may have.

        A bare network, which takes tensors and not images, has no task: list none for it.
        """
        return {}

    def task_and_labels(self, of: Callable[[str], TaskAndLabels]) -> TaskAndLabels:
        """For `triton-model check`: the task that it answers with, or None, and its class names.

        `of` gives the same for a callee. Raise a `ConfigError` for a setting that those rule out.
        """
        return None, Labels()
