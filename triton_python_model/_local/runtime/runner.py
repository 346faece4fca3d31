"""A repository in this process: it loads models on demand, and passes requests between them."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from triton_python_model._local.fake import messages
from triton_python_model._local.fake.messages import InferenceRequest, InferenceResponse, failure
from triton_python_model._local.repository.config import Json, fill_in
from triton_python_model._local.repository.ensembles import (
    ensemble_faults,
    inner_models,
    running_order,
    steps_of,
)
from triton_python_model._local.repository.folders import ENSEMBLE, ONNX, PYTHON, ModelFolder
from triton_python_model._local.repository.rules import config_faults, folder_faults
from triton_python_model._local.runtime import onnx_backend
from triton_python_model._local.runtime.local_model import LoadError, LocalModel
from triton_python_model._local.runtime.python_model import PythonModel
from triton_python_model._tensors import Array, shapes_agree
from triton_python_model.backend.config import ModelConfig
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.pipeline import Pipeline

NOT_IN_PROCESS = "only Python, ONNX and ensemble models run in process"


class Runner(ExitStack):
    """Loads the models of one repository. Closing it unloads them."""

    def __init__(
        self, repository: str | os.PathLike[str], on_answer: Callable[..., None] | None = None
    ) -> None:
        super().__init__()
        self._on_answer = on_answer
        self.path = Path(os.path.abspath(repository))
        self._models: dict[tuple[str, int], LocalModel] = {}
        self._latest: dict[str, int] = {}
        self._loading: list[str] = []

    def model(
        self, name: str, version: int | None = None, config: Json | None = None
    ) -> LocalModel:
        """Load a model, or return it if it is loaded. `config` replaces its config file."""
        if loaded := self._models.get((name, version or self._latest.get(name, -1))):
            return loaded
        if name in self._loading:
            raise LoadError(name, [f"it needs itself: {' -> '.join([*self._loading, name])}"])
        folder = ModelFolder.read(self.path / name, config)
        LoadError.raise_if_any(name, folder_faults(folder))
        self._latest[name] = folder.versions[-1]
        version = version or folder.versions[-1]
        if version not in folder.versions:
            raise LoadError(name, [f"it has no version {version}. Use one of {folder.versions}."])
        self._loading.append(name)
        try:
            model = self._models[name, version] = self._load(folder, version)
        finally:
            self._loading.pop()
        model.on_answer = self._on_answer
        self.callback(model.close)
        return model

    def with_inner_models(self, name: str, version: int | None = None) -> LocalModel:
        """Load a model and its inner models. A front model alone loads without its network."""
        model = self.model(name, version)
        for step in inner_models(model.config):
            self.model(step.model, step.version)
        return model

    def reached_from(self, model: LocalModel) -> list[LocalModel]:
        """The model, its steps, any models that it is known to call, and so on."""
        found = [model]
        for caller in found:
            inner = [self.model(step.model, step.version) for step in inner_models(caller.config)]
            for name in caller.instance.callees() if isinstance(caller.instance, Pipeline) else ():
                with suppress(ConfigError):  # A request would report it.
                    inner.append(self.with_inner_models(name))
            found += [other for other in dict.fromkeys(inner) if other not in found]
        return found

    def from_class(self, model_class: type, folder: ModelFolder) -> LocalModel:
        """A Python model that has no `model.py`."""
        model = PythonModel(folder, 1, self._call, model_class)
        self.callback(model.close)
        return model

    def _load(self, folder: ModelFolder, version: int) -> LocalModel:
        if folder.kind == ENSEMBLE:
            return _Ensemble(folder, self.model)
        if folder.kind in (PYTHON, ONNX):
            backend = onnx_backend.TritonPythonModel if folder.kind == ONNX else None
            return PythonModel(folder, version, self._call, backend)
        fault = f"{NOT_IN_PROCESS}; this is {folder.kind!r}"
        raise LoadError(folder.path.name, [fault]) from NotImplementedError()

    def _call(self, request: InferenceRequest) -> InferenceResponse:
        """One model's call to another (BLS). A failure comes back as a response."""
        name, version = request._model_name, request._model_version
        try:
            model = self.model(name, None if version == -1 else version)
        except ConfigError as error:
            return failure(InferenceError(f"Failed for execute the inference request: {error}"))
        (response,) = model.execute([request])
        if refusal := response.error():  # Triton drops the code.
            flattened = InferenceError(refusal.message())
            flattened.__cause__ = refusal._cause
            return failure(flattened)
        return response


class _Ensemble(LocalModel):
    def __init__(self, folder: ModelFolder, load: Callable[[str, int | None], LocalModel]) -> None:
        self.folder, self.config = folder.path, ModelConfig.from_dict(fill_in(folder.config))
        LoadError.raise_if_any(self.config.name, config_faults(folder.config))
        # A step without a version reads as 0, which the rules below explain.
        configs = {s.model: load(s.model, s.version or None).config for s in steps_of(self.config)}
        LoadError.raise_if_any(self.config.name, ensemble_faults(self.config, configs))
        self._steps = [(s, load(s.model, s.version)) for s in running_order(self.config)]

    def label_file(self, output: str) -> Path | None:
        """The ensemble's own label file, or that of the step that produces the output."""
        inherited = (
            model.label_file(name)
            for step, model in self._steps
            for name, tensor in step.outputs.items()
            if tensor == output
        )
        return super().label_file(output) or next(inherited, None)

    def _run(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: InferenceRequest) -> InferenceResponse:
        parameters, request_id = request._parameters, request.request_id()
        # Each tensor, and whether the model that made it has a batch axis.
        tensors = {t.name(): (t.as_numpy(), self.config.batched) for t in request.inputs()}
        try:
            for step, model in self._steps:
                specs, batched = model.config.inputs, model.config.batched
                inputs = {
                    name: _rebatched(*tensors[tensor], specs[name].dims, batched)
                    for name, tensor in step.inputs.items()
                    if tensor in tensors
                }
                call = messages.client_request(inputs, step.outputs, parameters, request_id)
                for name, array in messages.arrays_of(model.execute([call])[0]).items():
                    tensors[step.outputs[name]] = (array, batched)
        except InferenceError as error:
            error.args = (f"in ensemble '{self.config.name}', {error}",)
            return failure(error)
        outputs = {
            name: _rebatched(*tensors[name], spec.dims, self.config.batched)
            for name, spec in self.config.outputs.items()
            if name in tensors
        }
        return messages.response_of(outputs)


def _rebatched(array: Array, is_batch: bool, dims: tuple[int, ...], wants_batch: bool) -> Array:
    """Between a model that batches and one that does not, Triton adds or drops an axis of 1."""
    fits = shapes_agree(array.shape, dims)
    if wants_batch and not is_batch and fits:
        return array[None]
    if is_batch and not wants_batch and not fits and len(array) == 1:
        return array[0, ...]
    return array
