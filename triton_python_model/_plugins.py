"""Entry points: the presets and tasks that installed packages offer, this one included."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from triton_python_model.errors import ConfigError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

T = TypeVar("T")


class PluginError(ConfigError):
    """A plug-in failed to load, or raised an exception."""


class Plugins(Generic[T]):
    """One entry point group. `accept` validates an entry's name and object, and may raise."""

    def __init__(self, kind: str, accept: Callable[[str, object], T]) -> None:
        self.kind, self._accept = kind, accept

    def entries(self) -> list[EntryPoint]:
        """List the entries unloaded. Built-in ones come first, so that they keep their names."""
        from importlib.metadata import distributions  # Slow, and a served model seldom needs it.

        installed = tuple(str(package.locate_file("")) for package in distributions())
        found = _entry_points(installed).select(group=f"{__package__}.{self.kind}s")
        return sorted(found, key=lambda entry: (not is_built_in(entry), entry.name))

    def load(self, entry: EntryPoint) -> T:
        with self.blaming(entry):
            return self._accept(entry.name, entry.load())

    def load_all(self) -> dict[EntryPoint, T]:
        """Load every entry. A broken one is skipped, with a warning on standard error."""
        found: dict[EntryPoint, T] = {}
        for entry in self.entries():
            with passing_over():
                if taken := [other.value for other in found if other.name == entry.name]:
                    raise PluginError(f"{self._named(entry)} has the name of {taken[0]}")
                found[entry] = self.load(entry)
        return found

    @contextmanager
    def blaming(self, entry: EntryPoint) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise PluginError(f"{self._named(entry)} is broken: {cause}") from error

    def _named(self, entry: EntryPoint) -> str:
        return f"the {self.kind} {entry.name!r}" + (f" ({entry.value})" if entry.dist else "")


@cache
def _entry_points(installed: tuple[str, ...]) -> Any:
    """Read all entry points. It takes 10 ms or more, so it is cached by installed packages."""
    from importlib.metadata import entry_points

    return entry_points()


def is_built_in(entry: EntryPoint) -> bool:
    return entry.value.startswith(f"{__package__}.")


@contextmanager
def passing_over() -> Iterator[None]:
    try:
        yield
    except PluginError as error:
        _warn_once(f"warning: {error}. It is skipped.")


@cache
def _warn_once(text: str) -> None:
    print(text, file=sys.stderr)
