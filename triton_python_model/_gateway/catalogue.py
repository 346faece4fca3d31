"""The models of a Triton that take an image, and calling one."""

import logging
import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from triton_python_model._local.repository.ensembles import inner_names
from triton_python_model._tensors import Array
from triton_python_model.backend.config import ModelConfig
from triton_python_model.backend.describing import DESCRIBE, joined
from triton_python_model.backend.triton import CALLERS, DEAD_PROCESS
from triton_python_model.client.channel import Call, Target
from triton_python_model.client.connection import Connection, is_restricted
from triton_python_model.client.describing import description_of, parameter_fault, takes_an_image
from triton_python_model.client.inputs import Tensors, image_input, image_requests
from triton_python_model.client.predictor import Predictor
from triton_python_model.errors import InferenceError, InvalidInputError, TritonModelError, describe
from triton_python_model.formats.base import Json
from triton_python_model.formats.document import JSON_OUTPUT
from triton_python_model.ops.images import ImageFile
from triton_python_model.ops.memory import MAX_DECODE_BYTES, MemoryBudget
from triton_python_model.parameters import fold

log = logging.getLogger(__package__)

_NAME = re.compile(r"\w[^/]{0,254}")  # It goes into a path.
_BYTES_TO_SEND = 13  # For each pixel of an array, as its copies become a request.
_SECONDS_IN_DOUBT = 5  # After a request has met a dead process. The next may meet a live one.
_writing = threading.Lock()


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

    def predict(
        self, read: Callable[[], bytes], parameters: Mapping[str, str], request_id: str, call: Call
    ) -> Json:
        """The document for one file. While the model works, only the request holds that file."""
        config, call.writing = self.connection.config, _writing
        task = None if JSON_OUTPUT in config.outputs else self.description["task"]
        inputs = {image_input(config).name: lambda: _as_tensor(read(), config)}

        def infer(_: object, **options: Any) -> Tensors:
            return self.connection.infer(inputs, call=call, **options)

        try:
            predictor = Predictor(SimpleNamespace(config=config, infer=infer), task)
            return predictor.predict({}, parameters=parameters, request_id=request_id)
        except InferenceError as error:
            if error.code == "INVALID_ARG":  # As after a reload with another shape of input.
                self.connection.read_config()
            if self.connection.config == config:
                raise
        return self.predict(read, parameters, request_id, call)


def _as_tensor(data: bytes, config: ModelConfig) -> Array:
    spec, image = image_input(config), None
    if spec.data_type != "TYPE_STRING":
        file = ImageFile(data, budget=MemoryBudget(MAX_DECODE_BYTES))
        image = file.decode(spare=_BYTES_TO_SEND * math.prod(file.size))
    return next(image_requests(image or data, config))[spec.name]


class Catalogue:
    """What it keeps only saves time: it is all read from the server again when it is in doubt."""

    def __init__(self, server: Target, headers: Mapping[str, str]) -> None:
        self._server, self._headers = server, headers
        self._root = self._connect("")
        self._models: dict[str, ServedModel] = {}
        self._last_death = -math.inf

    def model(self, name: str) -> ServedModel:
        model = self._models.get(name) or self._opened(name)
        is_for_images = takes_an_image(model.connection.config)
        if is_for_images and not model.has_a_task:
            model.describe()
        if not (is_for_images and model.has_a_task):
            raise NoSuchModelError(name)
        return model

    @contextmanager
    def noting_deaths(self) -> Iterator[None]:
        try:
            yield
        except InferenceError as error:
            if error.code != "INVALID_ARG" and DEAD_PROCESS.search(str(error)):
                self._last_death = time.monotonic()
            raise

    def survey(self, *, each_instance: bool) -> tuple[dict[str, Json], bool]:
        """The description of each model that a caller would want, and whether they all answer.

        Idle instances take requests in turn, so `each_instance` asks as often as there are any.
        """
        index, loaded = self._root.index(), {}
        for name in self._models.keys() - {entry["name"] for entry in index}:
            self._models.pop(name, None)  # Another survey may be running.
        for name in sorted({entry["name"] for entry in index if entry.get("state") == "READY"}):
            with suppress(NoSuchModelError):
                loaded[name] = self._opened(name)
        configs = {name: model.connection.config for name, model in loaded.items()}
        steps = inner_names(configs.values())
        listed, all_answer = {}, True
        for name, model in loaded.items():
            if name in steps or not takes_an_image(configs[name]):
                continue
            try:
                for _ in range(_most_instances(name, configs) if each_instance else 1):
                    with self.noting_deaths():
                        model.describe()
                        if fault := model.description["error"]:
                            raise InferenceError(f"model {name!r} fails on a picture: {fault}")
            except InferenceError as error:
                log.error("%s", error)
                all_answer = False
            if model.has_a_task:
                listed[name] = model.description
        return listed, all_answer and time.monotonic() > self._last_death + _SECONDS_IN_DOUBT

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


def _most_instances(name: str, configs: Mapping[str, ModelConfig]) -> int:
    """Of this model, or of any that it calls and that the gateway cannot ask by itself."""
    groups = configs[name].raw.get("instance_group", ())
    inner = inner_names([configs[name]]) & configs.keys() - {name}
    own = sum(int(group.get("count", 1)) * len(group.get("gpus") or [0]) for group in groups)
    return max([1, own, *(_most_instances(step, configs) for step in inner)])
