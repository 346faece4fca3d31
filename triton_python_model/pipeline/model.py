"""The class to subclass for a pipeline."""

import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, overload

from triton_python_model._tensors import Array
from triton_python_model.backend import Context, Inputs, triton
from triton_python_model.backend.config import ModelConfig
from triton_python_model.backend.hooks import Hook
from triton_python_model.backend.loading import find_labels
from triton_python_model.backend.loop import Stage
from triton_python_model.backend.model import Model
from triton_python_model.errors import ConfigError
from triton_python_model.formats import Result
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.labels import Labels
from triton_python_model.ops.images import MAX_FILE_BYTES
from triton_python_model.ops.memory import MAX_DECODE_BYTES
from triton_python_model.ops.pixels import LAYOUTS
from triton_python_model.parameters import Parameter, ParameterResolver, Setting, fold
from triton_python_model.pipeline.stages import Process
from triton_python_model.pipeline.view import MAX_CROPS, MAX_TILES, Original, View
from triton_python_model.preprocess.image_input import ImageInput
from triton_python_model.task.answer import Writer

Parameters = Mapping[str, Any]
TaskAndLabels = tuple[str | None, Labels]


class Pipeline(Model):
    """A model that calls other models. Like an ensemble, it takes `image` and gives `task_output`.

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
    max_decode_bytes = Setting(int, MAX_DECODE_BYTES, minimum=1)
    max_crops = Setting(int, MAX_CROPS, minimum=1)
    max_tiles = Setting(int, MAX_TILES, minimum=1)
    max_calls = Setting(int, 20_000, minimum=1)
    max_objects = Setting(int, 100_000, minimum=1)
    max_seconds = Setting(float, 600.0, minimum=0.001)
    # At least 1, so that a call has reached Triton before its request and its trace are freed.
    max_call_seconds = Setting(float, 60.0, minimum=1)
    include_class_id = Parameter(bool, False)

    _triton_image: ImageInput
    _triton_process: Process

    @abstractmethod
    def process_image(self, image: View, context: Context) -> Result:
        """Take a view of the whole image, and return its result. `context` may be left out."""

    @property
    def request_parameters(self) -> Parameters:
        """The parameters that the current request sent, without defaults, to pass to `call`."""
        return self._triton_process.calls.sent

    def parameters_for(self, name: str) -> Parameters:
        """Return the parameters that the request sent as `NAME.parameter`, without that prefix."""
        calls, start = self._triton_process.calls, f"{name}."
        calls.addressed.add(name)
        sent = calls.sent.items()
        return {
            key[len(start) :]: value for key, value in sent if fold(key).startswith(fold(start))
        }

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
        """Call the model `name`, and return its result for a view, or a list for several views.

        Results are in the original image's pixels. For a bare network, pass a dict of arrays to get
        a dict of arrays. Raises CalleeError if the model fails or times out, and InvalidInputError
        if the request exceeds `max_calls`, `max_objects` or `max_seconds`.
        """
        stage = self._triton_process
        if isinstance(views, Mapping):
            return stage.callee(name).arrays(stage.calls, views, parameters or {})
        is_one = not isinstance(views, Iterable)
        results = stage.call(name, [views] if is_one else list(views), parameters or {})
        return results[0] if is_one else results

    def callees(self) -> Mapping[str, Collection[str]]:
        """Return the names of the models that it calls, each with the tasks that it may have.

        `triton-model check` uses this. List no task for a bare network, which takes tensors.
        """
        return {}

    def task_and_labels(self, of: Callable[[str], TaskAndLabels]) -> TaskAndLabels:
        """Return the pipeline's task, or None, and its class names, for `triton-model check`.

        `of(name)` returns the same for a callee. Raise ConfigError for a setting that conflicts.
        """
        return None, Labels()

    def _triton_stages(
        self, config: ModelConfig, parameters: ParameterResolver, args: Mapping[str, str]
    ) -> list[Stage]:
        if list(config.outputs) != [JSON_OUTPUT]:
            raise ConfigError(f"a pipeline's one output is {JSON_OUTPUT!r} (TYPE_STRING, dims [1])")
        hook = Hook("process_image", "pipeline", parameters, config.inputs, batched=config.batched)
        self._triton_image = ImageInput(config, self.input_names, self.background, self.bit_depth)
        # Triton may load a new version before the networks that came with it. We cannot check
        # here: while 24.10 starts, `is_model_ready` can abort the server.
        is_update = triton.is_real() and args["model_version"] != "1"
        loaded_by = time.monotonic() + is_update * self.max_call_seconds
        labels = find_labels(config, args["model_repository"])
        process = Process(
            hook, self._triton_view, self.callees, labels, Writer(config), args, loaded_by
        )
        self._triton_hook, self._triton_process = hook, process
        return [process]

    def _triton_view(self, inputs: Inputs) -> View:
        tensor, file = inputs[self._triton_image.spec.name], None
        if tensor.dtype == object:
            opened = self._triton_image.open(tensor, self, self.request_parameters)
            image = opened.decode()
            # A callee would decode it without this model's settings.
            has_settings = self.background or self.bit_depth
            file = tensor.item() if opened.format == "JPEG" or not has_settings else None
        else:
            image = self._triton_image.from_array(tensor, self)
        return View(
            Original(image, file, self.max_crops, self.max_tiles, self._triton_image.budget)
        )


def batch_size_of(pipeline: Pipeline, name: str) -> int:
    """Return the largest batch that the pipeline's callee `name` takes, or 1 if unknown."""
    return pipeline._triton_process.callee(name).max_batch_size or 1
