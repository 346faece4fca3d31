"""The library's exceptions, by who has to fix the cause."""

from collections.abc import Iterator
from contextlib import contextmanager

__all__ = [
    "CalleeError",
    "ConfigError",
    "InferenceError",
    "InvalidInputError",
    "MissingExtraError",
    "ResultError",
    "TritonModelError",
]


class TritonModelError(Exception):
    """The base class of this library's errors. Its message is safe to show to a caller."""


class InvalidInputError(TritonModelError, ValueError):
    """The caller's input is invalid. Raised in a hook, it is sent as INVALID_ARG (HTTP 400)."""


class ConfigError(TritonModelError, ValueError):
    """A config, label file or model repository is invalid."""


class ResultError(TritonModelError, ValueError):
    """A network's output or a hook's result is invalid, and cannot be sent."""


class HookError(TritonModelError):
    """A user's hook raised an exception, which is this one's `__cause__`."""


class InferenceError(TritonModelError):
    """A model sent an error response. `code` is Triton's name for it, such as "INVALID_ARG"."""

    def __init__(self, message: str, code: str = "INTERNAL") -> None:
        super().__init__(message)
        self.code = code


class CalleeError(InferenceError):
    """A model that a pipeline called has failed. The pipeline answers with the same code."""


class MissingExtraError(TritonModelError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into a MissingExtraError that gives the install command."""
    try:
        yield
    except MissingExtraError:
        raise
    except (ImportError, RuntimeError) as error:
        # tritonclient reports a missing protocol as a RuntimeError from an ImportError.
        cause = error if isinstance(error, ImportError) else error.__cause__
        if not isinstance(cause, ImportError):
            raise
        raise MissingExtraError(f"{cause}. {install_hint(extra)}") from error


def install_hint(extra: str) -> str:
    return f'In a checkout of triton-python-model, run: pip install ".[{extra}]"'


def describe(value: object) -> str:
    """Describe a value briefly, for the "got ..." part of a message."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"an array of {value.dtype} with shape {tuple(value.shape)}"
    if isinstance(value, tuple | list | dict):
        return f"a {type(value).__name__} of {len(value)}"
    if value is None or isinstance(value, str | bytes | int | float):
        text = repr(value)
        return text if len(text) <= 60 else f"{text[:57]}..."
    return f"a {type(value).__name__}"
