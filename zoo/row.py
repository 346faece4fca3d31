"""What a row of the table is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from zoo import photos as all_photos
from zoo.compare import Bar


@dataclass(frozen=True)
class Reason:
    """A verified cause, in the library, of missing the bar. It excuses no more than `bound`."""

    text: str
    bound: Bar


@dataclass(frozen=True)
class Row:
    name: str
    maker: str  # "module.Class" under zoo.libraries. A name, so that reading rows needs no torch.
    options: Mapping[str, Any] = field(default_factory=dict)
    parameters: Mapping[str, Any] = field(default_factory=dict)  # Given to both sides.
    settings: tuple[str, ...] = ()  # For `--set`, where the file cannot tell.
    stated: bool = False  # Whether the export states its recipe, and so needs no `--assume`.
    labels: bool = False  # Whether `new` gets the labels.txt that lies beside the export.
    photos: tuple[str, ...] = all_photos.CONTRASTY
    needs_data: str | None = None  # A file in the folder of real test data.
    recorded: bool = False
    reason: Reason | None = None
    control_of: str | None = None  # The row whose export this one spoils with its settings.

    @property
    def export(self) -> str:
        """The name of its folder in the cache."""
        return self.control_of or self.name

    @property
    def recipe(self) -> str:
        return repr((self.maker, dict(self.options), dict(self.parameters), self.photos))

    @property
    def confidence(self) -> float | None:
        return self.parameters.get("confidence")
