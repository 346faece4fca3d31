"""Label files: one class name on each line, in index order."""

from __future__ import annotations

import difflib
import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from triton_python_model._text import read_text
from triton_python_model.errors import ConfigError, InvalidInputError, ResultError, describe

__all__ = ["Labels"]


def _composed(text: str) -> str:
    """Normalise accents, which can be typed as part of a letter or after it."""
    return unicodedata.normalize("NFC", text)


@dataclass(frozen=True)
class Labels:
    """The names of a model's classes. With none, a class is named by its index."""

    names: tuple[str, ...] = ()
    source: str = "the label file"

    @classmethod
    def read(cls, path: str | os.PathLike[str], source: str | None = None) -> Labels:
        """Read a label file. Raises ConfigError if it is unreadable or empty.

        Messages call the file `source`, which keeps the server's paths out of them.
        """
        source = source or os.fspath(path)
        text = read_text(path, source).rstrip()
        if not text:
            raise ConfigError(f"{source} is empty. Write one label a line.")
        return cls(tuple(line.strip() for line in text.split("\n")), source)

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        """Return a class's name, or its index if blank. Raises ResultError if out of range."""
        if index < 0:
            raise ResultError(f"class index {index} is negative")
        if not self.names:
            return str(index)
        if index >= len(self.names):
            raise ResultError(
                f"class index {index} needs {index + 1} labels, "
                f"but {self.source} has {len(self.names)}"
            )
        return self.names[index] or str(index)

    def index_of(self, name: str) -> int:
        """Return the index of this name. Raises ResultError unless exactly one class has it."""
        if not self.names and name.isascii() and name.isdigit() and len(name) < 10:
            return int(name)
        found = [index for index in range(len(self)) if self.name(index) == name]
        if len(found) != 1:
            raise ResultError(
                f"the label {describe(name)} has no class_id: {len(found)} lines of {self.source} "
                "have that name. Give the labels as class indices, or give class_ids too."
            )
        return found[0]

    def indices(self, classes: Iterable[str]) -> list[int]:
        """Return the indices of class names or numbers. Raises InvalidInputError if unknown."""
        return [i for wanted in dict.fromkeys(classes) for i in self._indices_of(wanted, "classes")]

    @cached_property
    def _composed_names(self) -> list[str]:
        return list(map(_composed, self.names))

    def _indices_of(self, wanted: str, parameter: str) -> list[int]:
        composed = _composed(wanted)
        matches = [index for index, name in enumerate(self._composed_names) if name == composed]
        is_number = wanted.isascii() and wanted.isdigit() and len(wanted) < 10
        if not matches and is_number and (not self.names or int(wanted) < len(self)):
            matches = [int(wanted)]
        if not matches:
            known = f"{self.source} has {len(self)}" if self.names else "there are no"
            by_case = {name.casefold(): name for name in self.names}
            nearest = difflib.get_close_matches(wanted[:200].casefold(), by_case, n=1, cutoff=0)
            raise InvalidInputError(
                f"{parameter}: {describe(wanted)} is not a label or a class index ({known} labels)"
                + "".join(f". The nearest is {by_case[name]!r}." for name in nearest)
            )
        return matches

    def expect(self, class_count: int) -> None:
        """Raise ConfigError if there are names, but not `class_count`: they would be misaligned."""
        if self.names and class_count != len(self.names):
            cause = ""
            if "" in self.names:
                gap = self.names.index("")
                cause = f"Class {gap} has no name: ids start at 0, and a blank line counts. "
            raise ConfigError(
                f"{self.source} has {len(self.names)} labels, but the network has {class_count} "
                f"classes. {cause}Give one line for each class, in the network's order."
            )
