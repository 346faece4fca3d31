"""A model repository in this process. Models load when they are first needed."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from triton_python_model._local.fake.messages import InferenceRequest, InferenceResponse, failure
from triton_python_model._local.repository.config import Json
from triton_python_model._local.repository.ensembles import steps_of
from triton_python_model._local.repository.folders import ENSEMBLE, ONNX, PYTHON, ModelFolder
from triton_python_model._local.repository.rules import folder_faults
from triton_python_model._local.runtime import onnx_backend
from triton_python_model._local.runtime.ensemble import Ensemble
from triton_python_model._local.runtime.local_model import LoadError, LocalModel, refuse_faults
from triton_python_model._local.runtime.python_model import PythonModel
from triton_python_model.errors import ConfigError, InferenceError
from triton_python_model.pipeline import Pipeline

NOT_IN_PROCESS = "only Python, ONNX and ensemble models run in process"


class Runner(ExitStack):
    """Closing it unloads its models."""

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
        """The loaded model. `config` replaces its file."""
        if loaded := self._models.get((name, version or self._latest.get(name, -1))):
            return loaded
        if name in self._loading:
            raise LoadError(name, [f"it needs itself: {' -> '.join([*self._loading, name])}"])
        folder = ModelFolder.read(self.path / name, config)
        refuse_faults(name, folder_faults(folder))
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

    def reached_from(self, model: LocalModel) -> list[LocalModel]:
        """The model, its steps, any models that it is known to call, and so on."""
        found = [model]
        for caller in found:
            inner = [self.model(step.model, step.version) for step in steps_of(caller.config)]
            for name in caller.instance.callees() if isinstance(caller.instance, Pipeline) else ():
                with suppress(ConfigError):  # A request would report it.
                    inner.append(self.model(name))
            found += [other for other in dict.fromkeys(inner) if other not in found]
        return found

    def from_class(self, model_class: type, folder: ModelFolder) -> LocalModel:
        """A Python model that has no `model.py`."""
        model = PythonModel(folder, 1, self._call, model_class)
        self.callback(model.close)
        return model

    def _load(self, folder: ModelFolder, version: int) -> LocalModel:
        if folder.kind == ENSEMBLE:
            return Ensemble(folder, self.model)
        if folder.kind in (PYTHON, ONNX):
            backend = onnx_backend.TritonPythonModel if folder.kind == ONNX else None
            return PythonModel(folder, version, self._call, backend)
        raise LoadError(
            folder.path.name,
            [f"{NOT_IN_PROCESS}; this is {folder.kind!r}"],
        ) from NotImplementedError()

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
