"""The base class of all models: the methods that Triton calls, and the common settings."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from triton_python_model.backend import loading, triton
from triton_python_model.backend.config import ModelConfig, TensorSpec
from triton_python_model.backend.hooks import Hook
from triton_python_model.backend.loop import Loop, Stage
from triton_python_model.backend.metrics import Metrics
from triton_python_model.backend.unread import refuse_unread_keys, unread_keys
from triton_python_model.errors import ConfigError
from triton_python_model.geometry import MAX_IMAGE_PIXELS
from triton_python_model.parameters import ParameterResolver, Setting

if TYPE_CHECKING:
    from typing_extensions import Self

NOT_INITIALIZED = "initialize() must call super().initialize(args)"


class Model(ABC):
    """Subclasses add attributes freely, so every private name here begins with `_triton_`."""

    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    keep_batch_axis = False

    max_image_pixels = Setting(int, MAX_IMAGE_PIXELS, minimum=1)
    fixed_batch = Setting(int, minimum=1)
    send_metrics = Setting(bool, True)
    strict_config = Setting(bool, False)
    warm_up_at_load = Setting(bool, False)

    _triton_hook: Hook
    _triton_loop: Loop | None = None

    def __new__(cls, *_: Any, **__: Any) -> "Self":
        model = super().__new__(cls)

        def initialize(args: Mapping[str, str]) -> None:
            type(model).initialize(model, args)
            if model._triton_loop and model.warm_up_at_load:
                loading.warm_up(model._triton_loop)

        # Triton calls this attribute, and `super()` does not, so warm-up follows an override.
        if triton.is_real():
            vars(model)["initialize"] = initialize
        return model

    def __init__(
        self, input_names: Sequence[str] | None = None, output_names: Sequence[str] | None = None
    ) -> None:
        """Take the names of the hook's inputs and outputs. They default to the config's order."""
        if input_names is not None:
            self.input_names = input_names
        if output_names is not None:
            self.output_names = output_names

    def initialize(self, args: Mapping[str, str]) -> None:
        """Load the model from Triton's `args`. Raises ConfigError if its config is invalid.

        An override must call `super().initialize(args)` first.
        """
        triton.require_intact_tensors()
        loading.keep_freed_memory()
        config = ModelConfig.from_dict(json.loads(args["model_config"]))
        parameters = ParameterResolver(self, config.parameters, self._triton_siblings(config))
        if self.fixed_batch:
            config = config.as_batched(self.fixed_batch)
        loading.check_tensors(config)
        stages = self._triton_stages(config, parameters, args)
        self._triton_loop = loop = Loop(config, stages, args["model_repository"])
        refuse_unread_keys(loop.parameters.values(), loop.users_code, strictly=self.strict_config)
        tunable = [name for own in loop.parameters.values() for name in own.tunable]
        if "pipeline" in loop.parameters:
            tunable.append("parameters for the models that it calls")
        for warning in loading.cache_warnings(config, tunable):
            triton.warn(warning)
        if self.send_metrics:
            with suppress(Exception):  # Triton can be built without them.
                loop.metrics = Metrics(config.name, args["model_version"], list(loop.parameters))

    def execute(self, requests: Iterable[Any]) -> list[Any]:
        """Take Triton's requests, and return a response for each. Errors become error responses."""
        if not self._triton_loop:
            fault = ConfigError(NOT_INITIALIZED)
            return [triton.error_response(fault, type(self).__name__) for _ in requests]
        return self._triton_loop.execute(requests)

    def finalize(self) -> None:
        """Free the model's resources. Triton calls this once, at unload."""
        if self._triton_loop:
            self._triton_loop.close()

    @abstractmethod
    def _triton_stages(
        self, config: ModelConfig, parameters: ParameterResolver, args: Mapping[str, str]
    ) -> list[Stage]:
        """Make the hook and the stages. Raises ConfigError for a config that cannot work."""

    def _triton_siblings(self, config: ModelConfig) -> Sequence[type]:
        """Return the other classes whose settings this config holds."""
        return ()


def settings_of(model: Model) -> Mapping[str, Any]:
    """Return a loaded model's settings by name. In a hook, they equal `context.parameters`."""
    return model._triton_hook.values


def inputs_of(model: Model) -> Mapping[str, TensorSpec]:
    """The tensors that a loaded model's hook may take."""
    return model._triton_hook.inputs


def parts_of(model: Model) -> list[object]:
    """Return the object behind each step of a loaded model, in order. The last is the model."""
    steps = model._triton_loop.parameters.values() if model._triton_loop else ()
    return [parameters.owner for parameters in steps]


def unread_keys_of(model: Model) -> list[str]:
    """The parameters in a loaded model's config that nothing seems to read."""
    loop = model._triton_loop
    return unread_keys(loop.parameters.values(), loop.users_code) if loop else []


def has_users_code(model: Model) -> bool:
    """Whether the user overrides a method that a loaded model's results pass through."""
    return model._triton_hook.is_users
