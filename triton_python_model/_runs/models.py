"""Opening the model that a command names, in this process or on a server."""

import argparse
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from triton_python_model._local.fake.module import fake_backend
from triton_python_model._local.fake.monitoring import filtered_log
from triton_python_model._local.repository.ensembles import inner_models, names_in_use
from triton_python_model._local.repository.entry import entry_model
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._runs.listing import tidied
from triton_python_model._runs.result_file import Provenance, files_digest
from triton_python_model.client.connection import Connection
from triton_python_model.client.describing import best_description, parameter_fault
from triton_python_model.client.inputs import image_input
from triton_python_model.client.predictor import Predictor
from triton_python_model.client.remote import TritonRemoteModel
from triton_python_model.errors import InferenceError, InvalidInputError, TritonModelError
from triton_python_model.formats.base import Json, result_type
from triton_python_model.parameters import fold

_FAILURE = re.compile(r"model '.*' failed:?\n")
_FRAME = re.compile(r'^ +File ".*", line \d+', re.MULTILINE)
_CAUSED = "\nThe above exception was the direct cause of the following exception:\n"
_HOOK_ERROR, _CALLEE_ERROR = (
    f"\ntriton_python_model.errors.{name}: " for name in ("HookError", "CalleeError")
)


class OpenModel(NamedTuple):
    predict: Callable[..., Json]  # It takes one image and returns its document.
    describe: Callable[[], Json]
    provenance: Callable[[], Provenance]  # It identifies the model and the request parameters.


def any_model(
    target: str, arguments: argparse.Namespace
) -> tuple[AbstractContextManager[OpenModel], int]:
    """Open a repository or a URL. Also returns how many requests it may get at once."""
    if os.path.isdir(target) or ":" not in target:
        return local_model(target, arguments), 1
    return remote_model(target, arguments), arguments.in_flight


@contextmanager
def local_model(
    repository: str, arguments: argparse.Namespace, on_answer: Callable[..., None] | None = None
) -> Iterator[OpenModel]:
    repository = tidied(repository)
    name = arguments.model or entry_model(Path(repository))
    version = getattr(arguments, "model_version", None)  # `run` does not have it.
    folder = Path(os.path.abspath(Path(repository, name)))
    with fake_backend(), Runner(folder.parent, on_answer) as runner, _each_traceback_once():
        model = runner.with_inner_models(folder.name, version)
        describe = partial(best_description, model, runner.model)
        predict = _predict_with(Predictor(model), describe, arguments)
        asked = _asked(folder.name, arguments)

        def provenance() -> Provenance:
            return asked | {"set of files": files_digest(runner.reached_from(model))}

        yield OpenModel(predict, describe, provenance)


@contextmanager
def remote_model(url: str, arguments: argparse.Namespace) -> Iterator[OpenModel]:
    model = TritonRemoteModel(
        url,
        arguments.model or "",
        version=arguments.model_version or "",
        timeout=arguments.timeout,
        retries=arguments.retries,
        headers=dict(arguments.header),
        root_certificates=arguments.root_certificates,
    )
    with model, ExitStack() as stack:
        predict = _predict_with(model, model._describe, arguments)
        versions = Versions(model._connection, stack)

        def predict_with_one_version(image: Any, **options: Any) -> Json:
            document = predict(image, **options)
            versions.check()
            return document

        served = {"version": model._connection._address.version or "the latest"}
        served |= {f"version of {name!r}": number for name, number in versions.at_start.items()}
        asked = _asked(model.endpoint, arguments)
        yield OpenModel(predict_with_one_version, model._describe, lambda: asked | served)


def _asked(model: str, arguments: argparse.Namespace) -> dict[str, object]:
    """The model and the parameters, where 0.5 equals .50. Headers are omitted as secrets."""
    sent = {fold(name): value for name, value in arguments.parameter}
    for name, value in sent.items():
        with suppress(ValueError):
            sent[name] = str(float(value))
    return {"model": model, "set of parameters": sent}


def _predict_with(
    model: Predictor, describe: Callable[[], Json], arguments: argparse.Namespace
) -> Callable[..., Json]:
    # A fault that would affect every image is reported once, here.
    image_input(model._config)
    sent = dict(arguments.parameter)
    if sent and (fault := parameter_fault(sent, describe())):
        raise InvalidInputError(fault)
    task = arguments.task and result_type(arguments.task).task
    headers = dict(getattr(arguments, "header", ()))
    return partial(model.predict, task=task, parameters=sent, headers=headers)


def _each_traceback_once() -> AbstractContextManager[None]:
    """Show a model's traceback once, however many images fail in that place."""
    seen: set[tuple[str, ...]] = set()

    def is_new_failure(record: logging.LogRecord) -> bool:
        text = logging.Formatter().format(record)
        if not _FAILURE.match(text):
            return True
        cause, _, last = text.rpartition(_CAUSED)
        if _CALLEE_ERROR in last:  # The model that was called has shown its own.
            return False
        if cause and _HOOK_ERROR in last:  # It only carries the hook's exception to the reply.
            record.msg, record.args = cause, ()
        frames = tuple(_FRAME.findall(text))
        is_new = frames not in seen
        seen.add(frames)
        return is_new

    return filtered_log(is_new_failure)


class ModelChangedError(TritonModelError):
    """The server switched versions. This ends the run, unlike the failure of one image."""


class Versions:
    """The versions of a served model, its steps and its callees, so that no run mixes two.

    Models that the server does not reveal are left out.
    """

    def __init__(self, connection: Connection, stack: ExitStack) -> None:
        self._connection = connection
        self._callees: list[Connection] = []
        self.at_start: dict[str, str] = {}
        reached, others = [connection], set()
        with suppress(InferenceError):
            others = {m["name"] for m in connection.index() if m.get("state") == "READY"}
            others.discard(connection.config.name)
        for model in reached:
            with suppress(InferenceError):
                self.at_start[model.config.name] = model.version()
                for name in others.intersection(names_in_use(model.config)):
                    others.remove(name)
                    reached.append(stack.enter_context(closing(connection.to_model(name))))
                    if not inner_models(model.config):
                        self._callees.append(reached[-1])

    def check(self) -> None:
        """Call it after each answer. An answer names its model's version, but not a callee's."""
        seen = [(self._connection.config.name, v) for v in tuple(self._connection.versions_seen)]
        for name, version in seen + [(c.config.name, c.version()) for c in self._callees]:
            if version != (first := self.at_start.setdefault(name, version)):
                raise ModelChangedError(
                    f"the server's {name!r} went from version {first} to {version}, so the run "
                    "stops before it mixes their answers. Start again, with another --output."
                )
