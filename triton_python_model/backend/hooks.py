"""Calling a user's code, and saying where it failed."""

import inspect
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any, TypeVar

from triton_python_model.backend import triton
from triton_python_model.backend.context import Context
from triton_python_model.errors import ConfigError, HookError, TritonModelError

T = TypeVar("T")


class Hook:
    """A method that users override. It may leave out the argument `context`."""

    def __init__(self, model: object, name: str) -> None:
        self.name = name
        self.advice = ""  # Added to the message of a failure.
        self._method = getattr(model, name)
        signature = inspect.signature(self._method)
        self._context_by_position = _accepts(signature, "inputs", "context")
        self._context_by_name = _accepts(signature, "inputs", context="context")
        if not (
            self._context_by_position or self._context_by_name or _accepts(signature, "inputs")
        ):
            raise ConfigError(f"{name} must take (self, inputs) or (self, inputs, context)")

    def __call__(self, inputs: object, context: Context | None = None) -> Any:
        """Any exception but the library's own becomes a HookError that names the method."""
        try:
            if context and self._context_by_position:
                return self._method(inputs, context)
            if context and self._context_by_name:
                return self._method(inputs, context=context)
            return self._method(inputs)
        except TritonModelError:
            raise
        except (Exception, SystemExit) as error:
            raise HookError(f"{self.name} raised {triton.summary(error)}{self.advice}") from error


def for_each_image(
    function: Callable[..., T], *arguments: Iterable[Any], threads: Executor | None = None
) -> list[T]:
    """Like `map`, but one of the library's errors gains the image's place in its request."""
    results: list[T] = []
    try:
        for result in (threads.map if threads else map)(function, *arguments):
            results.append(result)
    except TritonModelError as error:
        error.args = (f"image {len(results)}: {error}",)
        raise
    return results


def overrides(instance: object, name: str) -> bool:
    """Whether the method of this name is the user's, and not the library's."""
    owner = next(base for base in type(instance).__mro__ if name in vars(base))
    return not owner.__module__.startswith("triton_python_model.")


def _accepts(signature: inspect.Signature, *arguments: object, **keywords: object) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True
