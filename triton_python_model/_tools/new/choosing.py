"""Asking the presets which of them a network is for."""

from __future__ import annotations

import re
from collections.abc import Iterable

from triton_python_model.errors import ConfigError
from triton_python_model.presets import PRESETS
from triton_python_model.presets.recognition import Network, Output, Preset, Reading

HOOK_ADVICE = (
    "For any other network, --task NAME writes a repository with a hook for you to fill in, as "
    "docs/models.md describes."
)


def is_named(typed: str, name: str) -> bool:
    """In any letter case, with or without hyphens, so that a class's name does too."""
    return re.sub("[-_]", "", typed.lower()) == name.lower().replace("-", "")


def preset_named(name: str) -> Preset:
    for preset in PRESETS.values():
        if is_named(name, preset.name) or is_named(name, preset.model.__name__):
            return preset
    raise ConfigError(f"unknown preset {name!r}; the presets are {', '.join(PRESETS)}")


class Survey:
    """Every preset's answer about one network."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._readings: dict[Preset, Reading] = {}
        self._questions: dict[Preset, str] = {}  # From those that need a flag to go on.
        for preset in PRESETS.values():
            try:
                if reading := preset.read(network):
                    self._readings[preset] = reading
            except ConfigError as error:
                self._questions[preset] = str(error)
        self.recognised = [preset for preset, found in self._readings.items() if found.evidence]

    def only_reading(self) -> tuple[Preset, Reading]:
        """The one preset that has evidence, or a refusal that says what would settle it."""
        if len(self.recognised) == 1:
            return self.recognised[0], self._readings[self.recognised[0]]
        if self.recognised:
            lines = ["the network can be read in several ways.", *_offers(self.recognised)]
        elif self._questions:
            lines = list(dict.fromkeys(self._questions.values()))
            lines += ["--set NAME=VALUE sets a parameter.", *_offers(self._readings), HOOK_ADVICE]
        else:
            lines = ["nothing shows the network to be of a known family."]
            lines += [self._seen(), *_offers(self._readings), HOOK_ADVICE]
        raise ConfigError("\n".join(lines))

    def reading_by(self, preset: Preset) -> Reading:
        if preset in self._readings:
            return self._readings[preset]
        if others := self.others_than(preset):
            raise ConfigError(f"the network does not fit {preset.name}. {others}")
        if preset in self._questions:
            raise ConfigError(f"{self._questions[preset]}\n--set NAME=VALUE sets a parameter.")
        raise ConfigError(
            f"{preset.name} expects {preset.expects}, with values of those kinds.\n"
            f"{self._seen()}\n{HOOK_ADVICE}"
        )

    def others_than(self, preset: Preset) -> str:
        """A sentence on what the network is, if that is not what the user said."""
        others = [other for other in self.recognised if other.model is not preset.model]
        if len(others) != 1:
            return ""
        evidence = self._readings[others[0]].evidence
        return f"It looks like {others[0].what}: {evidence}. For that, leave out --preset."

    def _seen(self) -> str:
        network = self._network
        lines = [f"  output {_describe(output)}" for output in network.outputs]
        lines.append(f"  metadata: {', '.join(map(repr, network.metadata)) or 'none'}")
        lines.append(f"  side files: {', '.join(network.side_files) or 'none'}")
        height, width = network.input_size
        return "\n".join([f"For a {width} x {height} image it has:", *lines])


def _offers(presets: Iterable[Preset]) -> list[str]:
    return [f"If you know it to be {p.what}, pass --preset {p.name}." for p in presets]


def _describe(output: Output) -> str:
    text = f"{output.name!r}, {output.data_type.removeprefix('TYPE_')} {list(output.shape)}"
    values = output.values
    if values is None or not values.size or values.dtype.kind not in "iuf":
        return text
    return f"{text}, from {values.min():.3g} to {values.max():.3g}"
