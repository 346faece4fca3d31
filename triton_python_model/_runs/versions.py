"""Which versions of a server's models give a run's answers, so that no result mixes two."""

from contextlib import ExitStack, closing, suppress

from triton_python_model._local.repository.ensembles import inner_models, names_in_use
from triton_python_model.client.connection import Connection
from triton_python_model.errors import InferenceError, TritonModelError


class ModelChangedError(TritonModelError):
    """It ends the run, and is no failure of one image."""


class Versions:
    """Those of a model, its steps and its callees. What the server keeps to itself is left out."""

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
