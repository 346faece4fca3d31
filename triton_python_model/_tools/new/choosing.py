"""Asking the presets which of them a network, or a pipeline's parts, are for."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Generic, TypeVar

from triton_python_model._plugins import passing_over
from triton_python_model._tools.new.outputs import described
from triton_python_model._tools.new.plugins import Plugin, installed_presets
from triton_python_model.errors import ConfigError, ResultError
from triton_python_model.presets._registry import PRESETS
from triton_python_model.presets.kit import Assembly, Network, Parts, Preset, Reading

T = TypeVar("T")

SET_ADVICE = "--set NAME=VALUE sets a parameter."


class _Answers(Generic[T]):
    """What each of some presets says. One that the user `named` may not be passed over."""

    def __init__(
        self,
        kind: type[T],
        ask: Callable[[Preset], T | None],
        named: Plugin[Preset] | None,
        others: Iterable[Plugin[Preset]],
    ) -> None:
        self._kind, self._ask = kind, ask
        self.found: dict[Plugin[Preset], T] = {}
        self.questions: dict[Plugin[Preset], str] = {}  # From those that need a flag to go on.
        if named:
            self._record(named)
        for preset in others:
            with passing_over():
                if not named or preset.offered is not named.offered:
                    self._record(preset)

    def _record(self, preset: Plugin[Preset]) -> None:
        with PRESETS.blaming(preset.entry):
            try:
                answer = self._ask(preset.offered)
            except ConfigError as error:
                self.questions[preset] = str(error)
                return
            except ResultError:  # The trial's values cannot be this family's, as with a NaN.
                return
            if isinstance(answer, self._kind):
                self.found[preset] = answer
            elif answer is not None:
                raise TypeError(f"it gave {answer!r}, which is no kit.{self._kind.__name__}")


def choose_reading(
    network: Network, named: Plugin[Preset] | None, way_out: str
) -> tuple[Plugin[Preset], Reading, str]:
    """The preset that was `named`, or the one that has evidence, or a refusal that says what would
    settle it. Last comes a sentence on what the network is, if that is not what the user said.
    """
    answers = _ask(network, named)
    readings, questions = answers.found, answers.questions
    recognised = [preset for preset, reading in readings.items() if reading.evidence]
    doubt = ""
    if named is None:
        if len(recognised) == 1:
            return recognised[0], readings[recognised[0]], ""
        fault = "nothing shows the network to be of a known family."
        fault = "the network can be read in several ways." if recognised else fault
        advice = _offers(recognised or readings)
        # Several presets of one family may ask the same.
        for question, preset in {text: p for p, text in reversed(questions.items())}.items():
            advice += [f"For {preset.offered.what}, pass --preset {preset.entry.name}; {question}"]
    else:
        others = [other for other in recognised if other.offered.model is not named.offered.model]
        if len(others) == 1:
            what, evidence = others[0].offered.what, readings[others[0]].evidence
            doubt = f"It looks like {what}: {evidence}. For that, leave out --preset."
        if named in readings:
            return named, readings[named], doubt
        fault = f"{named.entry.name} expects {named.offered.expects}, with values of those kinds."
        if doubt:
            fault = f"the network does not fit {named.entry.name}. {doubt}"
        elif named in questions:
            fault = f"{questions[named]}\n{SET_ADVICE}"
        advice = [] if doubt or named in questions else _offers(readings)
    if not (readings or questions) and len(network.outputs) > 1:
        first = network.outputs[0]
        fitting = _ask(replace(network, outputs=[first]), named).found
        advice = _offers(fitting, f"--output {shlex.quote(first.name)} ")
    raise ConfigError("\n".join([fault, described(network), *advice, way_out]))


def _ask(network: Network, named: Plugin[Preset] | None) -> _Answers[Reading]:
    def read(preset: Preset) -> Reading | None:
        return preset.read(network) if preset.read else None

    return _Answers(Reading, read, named, installed_presets())


def choose_assembly(parts: Parts, named: Plugin[Preset] | None) -> tuple[Plugin[Preset], Assembly]:
    """The preset that was `named`, or the only one that can make a pipeline of the parts."""
    asked = [named] if named else [p for p in installed_presets() if p.offered.assemble]
    answers = _Answers(
        Assembly, lambda preset: preset.assemble(parts) if preset.assemble else None, named, asked
    )
    if len(answers.found) == 1:
        return next(iter(answers.found.items()))
    if answers.found:
        lines = ["the files can be put together in several ways.", *_offers(answers.found)]
    elif not (lines := list(answers.questions.values())):
        lines = [f"{preset.entry.name} expects {preset.offered.expects}." for preset in asked]
        lines += [
            f"  {file} takes {', '.join(map(str, network.inputs.values()))} "
            f"and gives {', '.join(map(str, network.outputs))}"
            for file, network in parts.networks.items()
        ]
    raise ConfigError("\n".join(lines))


def _offers(presets: Iterable[Plugin[Preset]], more_flags: str = "") -> list[str]:
    return [
        f"If you know it to be {p.offered.what}, pass {more_flags}--preset {p.entry.name}."
        for p in presets
    ]
