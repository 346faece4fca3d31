"""The models of a Triton that take an image, and calling one."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from triton_python_model._local.repository.ensembles import inner_names
from triton_python_model.backend.describing import DESCRIBE, joined
from triton_python_model.backend.triton import CALLERS
from triton_python_model.client.channel import Target
from triton_python_model.client.connection import Connection, is_restricted
from triton_python_model.client.describing import description_of, parameter_fault, takes_an_image
from triton_python_model.client.predictor import Predictor
from triton_python_model.errors import InferenceError, InvalidInputError, TritonModelError, describe
from triton_python_model.formats.base import Json
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.parameters import fold

log = logging.getLogger(__package__)

_NAME = re.compile(r"\w[^/]{0,254}")  # It goes into a path.


class NoSuchModelError(TritonModelError):
    def __init__(self, name: str) -> None:
        super().__init__(f"no model {describe(name)} takes an image. GET /models lists those.")


class ServedModel:
    def __init__(self, connection: Connection, connect: Callable[[str], Connection]) -> None:
        self.connection, self._connect = connection, connect
        self.description = joined([])

    @property
    def has_a_task(self) -> bool:
        return JSON_OUTPUT in self.connection.config.outputs or bool(self.description["task"])

    def describe(self) -> None:
        """Ask it afresh. If this returns, the model is alive."""
        self.description = description_of(self.connection, self._connect)

    def check(self, query: list[tuple[str, str]]) -> None:
        """Refuse what would be ignored."""
        names = [fold(name) for name, _ in query]
        if len(set(names)) < len(names):
            twice = describe(max(names, key=names.count))
            raise InvalidInputError(f"the query has {twice} twice. Give a list with commas.")
        if ours := {DESCRIBE, CALLERS}.intersection(names):
            raise InvalidInputError(f"the parameter {ours.pop()!r} is reserved")
        if parameter_fault(names, self.description):
            self.describe()  # It may have been reloaded with that parameter.
        if fault := parameter_fault(names, self.description):
            raise InvalidInputError(fault)

    def predict(self, file: bytes, parameters: Mapping[str, str], request_id: str) -> Json:
        config = self.connection.config
        task = None if JSON_OUTPUT in config.outputs else self.description["task"]
        try:
            return Predictor(self.connection, task).predict(
                file, parameters=parameters, request_id=request_id
            )
        except InferenceError as error:
            if error.code == "INVALID_ARG":  # As after a reload with another shape of input.
                self.connection.read_config()
            if self.connection.config == config:
                raise
        return self.predict(file, parameters, request_id)


class Catalogue:
    """What it keeps only saves time: it is all read from the server again when it is in doubt."""

    def __init__(self, server: Target, headers: Mapping[str, str]) -> None:
        self._server, self._headers = server, headers
        self._root = self._connect("")
        self._models: dict[str, ServedModel] = {}

    def model(self, name: str) -> ServedModel:
        model = self._models.get(name) or self._opened(name)
        is_for_images = takes_an_image(model.connection.config)
        if is_for_images and not model.has_a_task:
            model.describe()
        if not (is_for_images and model.has_a_task):
            raise NoSuchModelError(name)
        return model

    def survey(self) -> tuple[dict[str, Json], list[str]]:
        """The description of each model that a caller would want, and those that do not answer."""
        index, loaded = self._root.index(), {}
        for name in self._models.keys() - {entry["name"] for entry in index}:
            del self._models[name]
        for name in sorted({entry["name"] for entry in index if entry.get("state") == "READY"}):
            with suppress(NoSuchModelError):
                loaded[name] = self._opened(name)
        configs = {name: model.connection.config for name, model in loaded.items()}
        steps = inner_names(configs.values())
        listed, dead = {}, []
        for name, model in loaded.items():
            if name in steps or not takes_an_image(configs[name]):
                continue
            try:
                model.describe()
                if fault := model.description["error"]:
                    raise InferenceError(f"model {name!r} fails on a plain picture: {fault}")
            except InferenceError as error:
                log.error("%s", error)
                dead.append(name)
            if model.has_a_task:
                listed[name] = model.description
        return listed, dead

    def _opened(self, name: str) -> ServedModel:
        """With the config that it has now."""
        if model := self._models.get(name):
            model.connection.read_config()
            return model
        if not _NAME.fullmatch(name):
            raise NoSuchModelError(name)
        try:
            return self._models.setdefault(name, ServedModel(self._connect(name), self._step))
        except InferenceError as error:
            if error.code not in ("NOT_FOUND", "INVALID_ARG") and "unknown model" not in str(error):
                raise
            # A server that is stopping or loading does not know a model that it has.
            if self._may_have(name):
                raise InferenceError(str(error), "UNAVAILABLE") from None
            raise NoSuchModelError(name) from None

    def _step(self, name: str) -> Connection:
        return self._opened(name).connection

    def _may_have(self, name: str) -> bool:
        try:
            return name in [entry["name"] for entry in self._root.index() if "state" in entry]
        except InferenceError as error:
            return not is_restricted(error)

    def _connect(self, name: str) -> Connection:
        target = replace(self._server, address=replace(self._server.address, model=name))
        return Connection(target, retries=0, headers=self._headers)
