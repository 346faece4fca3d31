"""One repository, called in process or on a real server through the same interface."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property

from triton_python_model._local.fake.messages import arrays_of
from triton_python_model._local.server.process import Server
from triton_python_model.client import TritonRemoteModel
from triton_python_model.client.predictor import Predictor
from triton_python_model.errors import InferenceError
from triton_python_model.testing import load_model, make_request


class Sides(ExitStack):
    def __init__(self, repository, **server_options):
        super().__init__()
        self.repository, self._server_options = repository, server_options
        self._sides = {}

    @cached_property
    def server(self):
        server = self.enter_context(Server(self.repository, **self._server_options))
        self.callback(server.process.kill)  # Asked to stop, it would take three seconds.
        return server

    def named(self, name):
        return self._sides.setdefault(name, Side(self, name))


class Side:
    def __init__(self, sides, name):
        self._sides, self.name, self._models = sides, name, {}

    def url(self, model):
        return f"{self.name}://{self._sides.server.address(self.name)}/{model}"

    def __getitem__(self, model):
        if model not in self._models:
            if self.name == "fake":
                opened = load_model(self._sides.repository / model, raise_errors=False)
            else:
                opened = TritonRemoteModel(self.url(model), retries=0)
            self._models[model] = self._sides.enter_context(opened)
        return self._models[model]

    def together(self, model, calls):
        """Send (inputs, options) pairs at once. Each gives its arrays, or its InferenceError."""
        target = self[model]
        if self.name == "fake":
            responses = target.execute([make_request(inputs, **rest) for inputs, rest in calls])
            return [caught(arrays_of, response) for response in responses]
        target = Predictor(target._connection)  # The client's own question would join the batch.
        with ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(lambda call: caught(target.infer, call[0], **call[1]), calls))


def caught(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except InferenceError as error:
        return error
