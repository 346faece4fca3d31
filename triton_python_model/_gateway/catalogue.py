"""The models of a Triton that take an image, and calling one."""

import io
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache

from PIL import Image

from triton_python_model._local.repository.ensembles import running_order, steps_of
from triton_python_model._runs.spelling import resembled
from triton_python_model.backend.config import ModelConfig
from triton_python_model.backend.describing import DESCRIBE, description_in, joined
from triton_python_model.backend.triton import CALLERS
from triton_python_model.client.channel import Target
from triton_python_model.client.connection import Connection, is_restricted
from triton_python_model.client.inputs import image_requests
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
        self._has_told = False

    @property
    def has_a_task(self) -> bool:
        return JSON_OUTPUT in self.connection.config.outputs or bool(self.description["task"])

    def describe(self) -> None:
        """Ask it afresh. If this returns, the model is alive."""
        config = self.connection.config
        # An ensemble passes on only what its last step says, so its first is asked directly.
        first, last = self._end_of(config, 0), self._end_of(config, -1)
        parts = [self._parameters_of(first)] if first != last else []
        (tensors,) = image_requests(_any_image(), config)
        try:
            outputs = self.connection.infer(
                tensors,
                outputs=[JSON_OUTPUT] if JSON_OUTPUT in config.outputs else [],
                parameters={DESCRIBE: last},
            )
            self.description = joined([*parts, description_in(outputs)])
        except InferenceError as error:
            if error.code != "INVALID_ARG":  # A refusal is an answer too.
                raise
        self._has_told = True

    def check(self, query: list[tuple[str, str]]) -> None:
        """Refuse what would be ignored. Other unknown names pass, since a hook may read them."""
        names = [fold(name) for name, _ in query]
        if len(set(names)) < len(names):
            twice = describe(max(names, key=names.count))
            raise InvalidInputError(f"the query has {twice} twice. Give a list with commas.")
        if ours := {DESCRIBE, CALLERS}.intersection(names):
            raise InvalidInputError(f"the parameter {ours.pop()!r} is reserved")
        if self._misspelling(names) or (names and not self._has_told):
            self.describe()  # It may have been reloaded with that parameter.
        if fault := self._misspelling(names):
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

    def _end_of(self, config: ModelConfig, end: int) -> str:
        """The model that does its first or its last step, within any inner ensembles."""
        if not (steps := running_order(config)):
            return config.name
        with suppress(InferenceError, NoSuchModelError):
            return self._end_of(self._connect(steps[end].model).config, end)
        return steps[end].model

    def _parameters_of(self, name: str) -> Json:
        with suppress(TritonModelError):  # The ensemble's own answer shows whether it is alive.
            step = self._connect(name)
            (tensors,) = image_requests(_any_image(), step.config)
            told = description_in(step.infer(tensors, parameters={DESCRIBE: name}))
            return {"parameters": told["parameters"]}
        return {}

    def _misspelling(self, names: list[str]) -> str | None:
        known = sorted(map(fold, self.description["parameters"]))
        for name in names:
            if name not in known and (meant := resembled(name, known)) in known:
                return f"the model has no parameter {describe(name)}. Did you mean {meant!r}?"
        return None


class Catalogue:
    """What it keeps only saves time: it is all read from the server again when it is in doubt."""

    def __init__(self, server: Target, headers: Mapping[str, str]) -> None:
        self._server, self._headers = server, headers
        self._root = self._connect("")
        self._models: dict[str, ServedModel] = {}

    def model(self, name: str) -> ServedModel:
        model = self._models.get(name) or self._opened(name)
        takes_an_image = _takes_an_image(model.connection.config)
        if takes_an_image and not model.has_a_task:
            model.describe()
        if not (takes_an_image and model.has_a_task):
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
        steps = {step.model for config in configs.values() for step in steps_of(config)}
        listed, dead = {}, []
        for name, model in loaded.items():
            if name in steps or not _takes_an_image(configs[name]):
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


def _takes_an_image(config: ModelConfig) -> bool:
    """The server may have models of text too, which must not be sent a picture."""
    specs = [spec for spec in config.inputs.values() if not spec.optional]
    if len(specs) != 1 or (specs[0].name != "image" and JSON_OUTPUT not in config.outputs):
        return False
    (spec,) = specs
    return spec.data_type == "TYPE_STRING" or (
        spec.data_type == "TYPE_UINT8" and len(spec.dims) > 2
    )


@cache
def _any_image() -> bytes:
    Image.linear_gradient("L").save(file := io.BytesIO(), "PNG")
    return file.getvalue()
