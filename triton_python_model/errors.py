"""What can go wrong, sorted by whose fault it is."""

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
    """The base of this library's errors. Its message is written for the person who sees it."""


class InvalidInputError(TritonModelError, ValueError):
    """The caller's fault. Raised in a hook, it answers INVALID_ARG (HTTP 400)."""


class ConfigError(TritonModelError, ValueError):
    """A config, label file or repository that cannot work as it is."""


class ResultError(TritonModelError, ValueError):
    """A network's output or a hook's result that cannot be sent."""


class HookError(TritonModelError):
    """Carries an exception from a user's hook, its `__cause__`, to the reply."""


class InferenceError(TritonModelError):
    """An error response. `code` is Triton's name for it, such as "INVALID_ARG"."""

    def __init__(self, message: str, code: str = "INTERNAL") -> None:
        super().__init__(message)
        self.code = code


class CalleeError(InferenceError):
    """A model that a pipeline called has failed. The pipeline answers with the same code."""


class MissingExtraError(TritonModelError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that fixes it."""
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
    """Say briefly what a value is, for "got ..." in a message."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"an array of {value.dtype} with shape {tuple(value.shape)}"
    if isinstance(value, tuple | list | dict):
        return f"a {type(value).__name__} of {len(value)}"
    if value is None or isinstance(value, str | bytes | int | float):
        text = repr(value)
        return text if len(text) <= 60 else f"{text[:57]}..."
    return f"a {type(value).__name__}"
