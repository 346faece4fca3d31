"""The one `execute` loop, under every class that users subclass."""

from __future__ import annotations

import difflib
import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from triton_python_model.backend import triton
from triton_python_model.backend.config import ModelConfig, TensorSpec, shapes_agree
from triton_python_model.backend.context import Context, Inputs
from triton_python_model.dtypes import NUMPY_TYPES, Array, cast
from triton_python_model.errors import (
    ConfigError,
    HookError,
    InvalidInputError,
    ResultError,
    TritonModelError,
)
from triton_python_model.geometry import MAX_IMAGE_PIXELS, Geometry, check_image_size
from triton_python_model.parameters import ParameterResolver, Setting

GEOMETRY = "geometry"


class Model(ABC):
    """Splits each request into images, calls a hook on each, and keeps failures apart."""

    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    keep_batch_axis = False

    max_image_pixels = Setting(int, MAX_IMAGE_PIXELS, minimum=1)

    _hook_name: str
    _hook_advice = ""
    __name = ""
    __is_loaded = False

    def __init__(
        self, input_names: Sequence[str] | None = None, output_names: Sequence[str] | None = None
    ) -> None:
        """Names that are left out are the config's, in its order."""
        if input_names is not None:
            self.input_names = input_names
        if output_names is not None:
            self.output_names = output_names

    def initialize(self, args: Mapping[str, str]) -> None:
        """Triton calls this once, at load. An override calls `super().initialize(args)` first."""
        triton.require_intact_tensors()
        # Private names are mangled or specific, because subclasses add attributes freely.
        self._triton_config = config = ModelConfig.from_dict(json.loads(args["model_config"]))
        self.__name = config.name
        self.__parameters = ParameterResolver(self, config.parameters)
        vars(self).update(self.__parameters.settings)
        self.input_names = list(self.input_names or config.inputs)
        self.__required = {name for name, spec in config.inputs.items() if not spec.optional}
        self.__check_config()
        self.__warn_about_parameters()
        self.__hook = _with_context(getattr(self, self._hook_name))
        self._set_up(args["model_repository"])
        self.__is_loaded = True

    def execute(self, requests: Iterable[Any]) -> list[Any]:
        """Triton calls this with one or more requests. Each gets its own response."""
        return [self.__respond(request) for request in requests]

    def finalize(self) -> None:
        """Triton calls this once, at unload."""
        self.__is_loaded = False

    @abstractmethod
    def _set_up(self, model_folder: str) -> None:
        """Check the config against the task, and prepare."""

    @abstractmethod
    def _answer(self, request: Any, wanted: Collection[str]) -> dict[str, Array]:
        """The arrays of the wanted outputs."""

    def __respond(self, request: Any) -> Any:
        try:
            if not self.__is_loaded:
                raise ConfigError("initialize() must call super().initialize(args)")
            return triton.response(self._answer(request, request.requested_output_names()))
        except (Exception, SystemExit) as error:
            return triton.error_response(error, self.__name)

    def _split(self, request: Any) -> list[tuple[Inputs, Context]]:
        """A request's images."""
        arrays = triton.input_arrays(request)
        if missing := self.__required - arrays.keys():  # Triton only counts them.
            raise InvalidInputError(f"the request lacks the inputs {sorted(missing)}")
        parameters = self.__parameters.resolve(triton.request_parameters(request))
        parts: list[dict[str, Array]] = [arrays]
        if self._triton_config.batched:
            lengths = {name: len(array) for name, array in arrays.items()}
            if len(counts := set(lengths.values())) != 1:
                raise InvalidInputError(f"the inputs must share a batch length; got {lengths}")
            keep = self.keep_batch_axis
            parts = [
                {name: a[i : i + 1] if keep else a[i, ...] for name, a in arrays.items()}
                for i in range(counts.pop())
            ]
        return [
            (
                Inputs(map(part.get, self.input_names), self.input_names),
                Context(parameters, request.request_id(), index, self.__geometry(part, index)),
            )
            for index, part in enumerate(parts)
        ]

    def __geometry(self, arrays: dict[str, Array], index: int) -> Geometry | None:
        if GEOMETRY not in arrays:
            return None
        with blame(index):
            geometry = Geometry.from_array(arrays[GEOMETRY])
            check_image_size(geometry.image_size, self.max_image_pixels)
        return geometry

    def _call_hook(self, inputs: Inputs, context: Context) -> Any:
        return call_users_code(self._hook_name, self._hook_advice, self.__hook, inputs, context)

    def __check_config(self) -> None:
        config = self._triton_config
        if unknown := [name for name in self.input_names if name not in config.inputs]:
            raise ConfigError(
                f"input_names has {unknown}, but the config's inputs are {list(config.inputs)}"
            )
        if not config.inputs or not config.outputs:
            raise ConfigError("the config needs at least one input and one output")
        for spec in (*config.inputs.values(), *config.outputs.values()):
            if spec.data_type not in NUMPY_TYPES:
                raise ConfigError(f"{spec}: Triton's Python backend has no NumPy form of this type")
        for spec in filter(None, (config.inputs.get(GEOMETRY), config.outputs.get(GEOMETRY))):
            if spec.data_type != "TYPE_FP32" or spec.shape not in ((8,), (1, 8)):
                raise ConfigError(f"{spec} must be TYPE_FP32 with dims [8]")

    def __warn_about_parameters(self) -> None:
        config, tunable = self._triton_config, list(self.__parameters.tunable)
        if tunable and config.caches_responses:
            triton.warn(cache_warning(config.name, tunable))
        declared = [*tunable, *self.__parameters.settings]
        for key in self.__parameters.undeclared:
            for meant in difflib.get_close_matches(key.lower(), declared, n=1, cutoff=0.8):
                triton.warn(
                    f"model {config.name!r} does not declare the config parameter {key!r}. "
                    f"Did you mean {meant!r}?"
                )


def cache_warning(model_name: str, tunable: Sequence[str]) -> str:
    return (
        f"model {model_name!r} has the response cache on. Its key leaves out request parameters, "
        f"so a request can get the answer for another's {', '.join(tunable)}. "
        "Remove response_cache if callers set them."
    )


class blame:  # A class, because a generator would cost the hot path several microseconds.
    """Names the image in any of this library's errors from the block."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, TritonModelError):
            error.args = (f"image {self._index}: {error}",)


def call_users_code(name: str, advice: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except TritonModelError:
        raise
    except (Exception, SystemExit) as error:
        raise HookError(f"{name} raised {triton.summary(error)}{advice}") from error


def fit_output(array: Any, spec: TensorSpec, shape: Sequence[int]) -> Array:
    """An array as its output's type, checked against its shape. Triton checks neither."""
    try:
        result = cast(array, spec.data_type)
    except ValueError as error:
        raise ResultError(f"output {spec}: {error}") from error
    if not shapes_agree(result.shape, shape):
        raise ResultError(f"output {spec} needs the shape {list(shape)}; got {list(result.shape)}")
    return result


def _with_context(hook: Callable[..., Any]) -> Callable[[Inputs, Context], Any]:
    """A hook may leave out its second argument."""

    def accepts(*arguments: object, **keywords: object) -> bool:
        try:
            inspect.signature(hook).bind(*arguments, **keywords)
        except TypeError:
            return False
        return True

    if accepts("inputs", "context"):
        return hook
    if accepts("inputs", context="context"):
        return lambda inputs, context: hook(inputs, context=context)
    if accepts("inputs"):
        return lambda inputs, _: hook(inputs)
    raise ConfigError(f"{hook.__name__} must take (self, inputs) or (self, inputs, context)")
