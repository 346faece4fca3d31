"""Loading a model in a test, and calling it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from triton_python_model._local.fake import messages
from triton_python_model._local.fake.messages import InferenceRequest, InferenceResponse
from triton_python_model._local.fake.module import fake_backend
from triton_python_model._local.repository.config import parse_config
from triton_python_model._local.repository.folders import PYTHON, ModelFolder
from triton_python_model._local.runtime.local_model import LocalModel, forwarded
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._text import read_text
from triton_python_model.client.inputs import Tensors, as_sent
from triton_python_model.client.predictor import Predictor
from triton_python_model.errors import InferenceError

Config = str | os.PathLike[str] | Mapping[str, Any]


class LoadedModel(Predictor):
    """A model in this process, from `load_model`. `close`, or `with`, runs its `finalize`."""

    def __init__(self, model: LocalModel, resources: ExitStack, raise_errors: bool) -> None:
        super().__init__(model)
        self._model, self._resources, self._raise_errors = model, resources, raise_errors

    @property
    def config(self) -> Mapping[str, Any]:
        """The config, filled in as the model got it."""
        return self._config.raw

    @property
    def instance(self) -> Any:
        """The `TritonPythonModel` object. An ensemble has None."""
        return self._model.instance

    def execute(self, requests: Sequence[InferenceRequest]) -> list[InferenceResponse]:
        """Run requests from `make_request`, batched as Triton could. Returns a response for each.

        With `raise_errors`, an exception in the model's code is raised here.
        """
        __tracebackhide__ = True
        responses = self._model.execute(requests)
        for error in filter(None, (response.error() for response in responses)):
            if self._raise_errors and error._cause:
                raise error._cause
        return responses

    def _send(self, tensors: Tensors, **options: Any) -> Tensors:
        __tracebackhide__ = True
        try:
            return super()._send(tensors, **options)
        except InferenceError as error:
            if not self._raise_errors or (cause := error.__cause__) is None:
                raise
        raise cause

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> "LoadedModel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load_model(
    model: str | os.PathLike[str] | type,
    config: Config | None = None,
    *,
    version: int | None = None,
    raise_errors: bool = True,
) -> LoadedModel:
    """Load a model's folder, an ensemble's, or a class.

    `config` is pbtxt text, a dict or a file's path; it replaces a folder's own. With
    `raise_errors`, an exception in the model's code reaches the caller as itself. Without, it
    becomes the error response that Triton would send.

    Returns:
        The model, at `version` or else at the latest version that its config serves.

    Raises:
        ConfigError: The config is invalid, or the model fails to load.

    Examples:
        >>> with load_model("example_models/unspecified/post") as model:
        ...     model.predict({"embedding": [[3, 4]]})["task"]
        'TASK_UNSPECIFIED'
    """
    file, parsed = None, None
    if isinstance(config, os.PathLike) or (isinstance(config, str) and config.endswith(".pbtxt")):
        file = Path(os.path.abspath(config))
    if config is not None:
        source: Any = read_text(file) if file else config
        parsed = parse_config(source, str(file or "the config"))
    with ExitStack() as resources:
        resources.enter_context(fake_backend())
        if isinstance(model, type):
            # Label files are read from the config's folder, or else from an empty one.
            folder = file.parent if file else resources.enter_context(TemporaryDirectory())
            path = Path(folder)
            parsed = {**(parsed or parse_config("")), "backend": PYTHON}
            parsed["name"] = parsed["name"] or (path.name if file else model.__name__)
            runner = resources.enter_context(Runner(path.parent if file else path))
            loaded = runner.from_class(model, ModelFolder.read(path, parsed))
        else:
            path = Path(os.path.abspath(model))
            loaded = resources.enter_context(Runner(path.parent)).model(path.name, version, parsed)
        return LoadedModel(loaded, resources.pop_all(), raise_errors)


def make_request(
    inputs: Mapping[str, Any],
    *,
    parameters: Mapping[str, Any] | None = None,
    headers: Mapping[str, Any] | None = None,
    outputs: Sequence[str] = (),
    request_id: str = "",
) -> InferenceRequest:
    """Build a request for `LoadedModel.execute`, or for a model's own `execute`.

    `inputs` maps names to arrays that include the batch axis. `outputs` names the outputs to
    return. Every header is forwarded as a parameter.
    """
    arrays = {name: as_sent(values) for name, values in inputs.items()}
    return messages.client_request(arrays, outputs, forwarded(parameters, headers), request_id)
