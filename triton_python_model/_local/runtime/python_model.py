"""A Python model on the fake backend, loaded in Triton's order."""

import builtins
import importlib
import inspect
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from triton_python_model._local.fake import messages
from triton_python_model._local.fake import module as fake
from triton_python_model._local.fake.messages import InferenceRequest, InferenceResponse
from triton_python_model._local.fake.monitoring import model_log
from triton_python_model._local.fake.scope import Scope
from triton_python_model._local.repository.config import Json, fill_in
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model._local.repository.rules import config_faults
from triton_python_model._local.runtime.local_model import LoadError, LocalModel, explain
from triton_python_model.backend.config import ModelConfig
from triton_python_model.errors import ConfigError, InferenceError, describe

# Triton drops every other change that auto_complete_config makes.
_COMPLETABLE = ("input", "output", "max_batch_size", "dynamic_batching", "model_transaction_policy")


class PythonModel(LocalModel):
    def __init__(
        self,
        folder: ModelFolder,
        version: int,
        call_model: Callable[[InferenceRequest], InferenceResponse],
        model_class: type | None = None,
    ) -> None:
        """Load `model_class` or, without one, the `TritonPythonModel` in the version's file."""
        self.folder, self._file = folder.path, folder.model_file(version)
        name, config = folder.config["name"], fill_in(folder.config)

        def fresh_class() -> Any:
            self._scope = Scope(self._file.parent, call_model, on_disk=model_class is None)
            with self.running():
                return model_class or _import_class(self._file)

        try:
            found = fresh_class()
            if hasattr(found, "auto_complete_config"):
                with self.running():
                    config = _completed(found, config)
                found = fresh_class()  # On Triton, that ran in a process of its own.
            LoadError.raise_if_any(name, config_faults(config))
            self.config = ModelConfig.from_dict(config)
            self._refuse_unsupported()
            with self.running():
                self.instance = self._scope.instance = found()
                if hasattr(self.instance, "initialize"):
                    self.instance.initialize(self._arguments(version))
        except LoadError:
            raise
        except (Exception, SystemExit) as error:
            raise LoadError(name, [explain(error, self.folder.parent)]) from error

    def close(self) -> None:
        if hasattr(self.instance, "finalize"):
            with self.running():
                self.instance.finalize()

    def _run(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        try:
            with self.running():
                responses = self.instance.execute(list(requests))
                if inspect.iscoroutine(responses):
                    responses = _await(responses)
        except (Exception, SystemExit) as cause:
            model_log.error("model %r failed", self.config.name, exc_info=True)
            error = InferenceError(
                f"Failed to process the request(s) for model {self.config.name!r}, message: "
                f"{type(cause).__name__}: {cause}"
            )
            error.__cause__ = cause
        else:
            if (
                isinstance(responses, list)
                and len(responses) == len(requests)
                and all(isinstance(response, InferenceResponse) for response in responses)
            ):
                return responses
            hangs = responses is None or (isinstance(responses, list) and None in responses)
            error = InferenceError(
                f"execute must return a list of {len(requests)} InferenceResponse; got "
                f"{describe(responses)}" + (". Triton would never answer." if hangs else "")
            )
        return [messages.failure(error)] * len(requests)

    @contextmanager
    def running(self) -> Iterator[None]:
        with fake.fake_backend(), self._scope.entered():
            yield

    def _refuse_unsupported(self) -> None:
        if self.config.raw.get("model_transaction_policy", {}).get("decoupled"):
            messages.unsupported("decoupled models")
        for feature in ("sequence_batching", "batch_input"):
            if self.config.raw.get(feature) not in (None, []):
                messages.unsupported(feature)

    def _arguments(self, version: int) -> dict[str, str]:
        group = self.config.raw["instance_group"][0]
        return {
            "model_config": json.dumps(self.config.raw, ensure_ascii=False),
            "model_instance_kind": "CPU",
            "model_instance_name": f"{group['name']}_0",
            "model_instance_device_id": "0",
            "model_repository": str(self.folder),
            "model_version": str(version),
            "model_name": self.config.name,
        }


def _import_class(file: Path) -> Any:
    """Import the file as Triton does: as `1.model`, before the backend has its classes."""
    importlib.invalidate_caches()
    package = ModuleType(file.parent.name)
    package.__path__ = [str(file.parent)]
    module = ModuleType(f"{package.__name__}.{file.stem}")
    vars(module).update(__file__=str(file), __package__=package.__name__, open=_open_as_on_triton)
    sys.modules.update({package.__name__: package, module.__name__: module})
    with fake.before_classes_are_attached():
        # Compiled afresh, because cached bytecode misses an edit made within the same second.
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    if not hasattr(module, "TritonPythonModel"):
        raise ConfigError(f"{file.name} needs a class named TritonPythonModel")
    return module.TritonPythonModel


def _open_as_on_triton(
    file: Any, mode: str = "r", buffering: int = -1, encoding: Any = None, *rest: Any, **named: Any
) -> Any:
    encoding = encoding or (None if "b" in mode else "ascii")
    return builtins.open(file, mode, buffering, encoding, *rest, **named)


def _completed(model_class: Any, config: Json) -> Json:
    result = model_class.auto_complete_config(fake.ModelConfig(json.dumps(config)))
    if not isinstance(result, fake.ModelConfig):
        raise ConfigError("auto_complete_config must return the object that it was given")
    changes = {key: value for key, value in result.as_dict().items() if key in _COMPLETABLE}
    return fill_in(config | changes)


def _await(coroutine: Any) -> Any:
    import asyncio  # Slow, and few models need it.

    with closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(coroutine)
