"""Choosing a preset or a task: the one that the user named, or the one that fits the network."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import EntryPoint
from itertools import groupby
from pathlib import Path
from typing import Generic, TypeVar

from triton_python_model._local.fake.scope import is_installed
from triton_python_model._plugins import Plugins, is_built_in, passing_over
from triton_python_model.errors import ConfigError, ResultError
from triton_python_model.ops.scores import are_probabilities
from triton_python_model.presets._registry import PRESETS
from triton_python_model.presets.kit import Assembly, Network, Parts, Preset, Reading, Tensor

T = TypeVar("T")

SET_ADVICE = "--set NAME=VALUE sets a parameter."
_MOST_RUNS = 5


@dataclass(frozen=True, eq=False)
class Plugin(Generic[T]):
    """A preset or a task, with the entry point that it came from."""

    entry: EntryPoint
    offered: T
    files: Mapping[str, str] = field(default_factory=dict)  # Its code, if it is not installed.

    def remarks(self, model: str) -> list[str]:
        """What a server needs before `model` can load."""
        if self.files:
            return [f"{model} has a copy of {', '.join(self.files)}, and imports that."]
        if is_built_in(self.entry):
            return []
        package = self.entry.dist.name if self.entry.dist else self.entry.module
        return [f"{model} needs the package {package}. Add it to the Dockerfile."]


def installed_presets() -> list[Plugin[Preset]]:
    return [Plugin(entry, preset) for entry, preset in PRESETS.load_all().items()]


def preset_of(model_class: type) -> Plugin[Preset] | None:
    """The installed preset whose class is the nearest base of this class."""
    fitting = [p for p in installed_presets() if issubclass(model_class, p.offered.model)]
    return max(fitting, key=lambda p: len(p.offered.model.__mro__), default=None)


def named(plugins: Plugins[T], typed: str) -> Plugin[T]:
    """Find a plug-in by its entry point's name, by a preset's class name, or as module:NAME."""
    if ":" in typed:
        return _from_module(plugins, EntryPoint(typed, typed, ""))
    entries = plugins.entries()
    wanted = _plain(typed).removeprefix(plugins.kind)
    for entry in entries:
        if _plain(entry.name).removeprefix(plugins.kind) == wanted:
            return Plugin(entry, plugins.load(entry))
    for entry, offered in plugins.load_all().items():
        if isinstance(offered, Preset) and _plain(typed) == _plain(offered.model.__name__):
            return Plugin(entry, offered)
    names = ", ".join(entry.name for entry in entries)
    raise ConfigError(f"unknown {plugins.kind} {typed!r}; the {plugins.kind}s are {names}")


def _plain(name: str) -> str:
    return re.sub("[-_]", "", name.lower())


def _from_module(plugins: Plugins[T], entry: EntryPoint) -> Plugin[T]:
    """Import a plug-in, perhaps from the working folder, and keep its files for the server."""
    before, folder = set(sys.modules), os.getcwd()
    sys.path.append(folder)
    try:
        offered = plugins.load(entry)
    finally:
        sys.path.remove(folder)
    packages = {name.partition(".")[0] for name in (entry.module, *(sys.modules.keys() - before))}
    packages.discard("triton_python_model")
    files = {}
    for name, module in sorted(sys.modules.items()):
        package, file = name.partition(".")[0], getattr(module, "__file__", None) or ""
        if package in packages and file.endswith(".py") and not is_installed(name):
            ending = "/__init__.py" if hasattr(module, "__path__") else ".py"
            files[name.replace(".", "/") + ending] = Path(file).read_text(encoding="utf-8-sig")
    return Plugin(entry, offered, files)


class _Answers(Generic[T]):
    """What each preset answers. A broken plug-in is skipped, unless the user `named` it."""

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
            except ResultError:  # The test run's values cannot be this family's, as with a NaN.
                return
            if isinstance(answer, self._kind):
                self.found[preset] = answer
            elif answer is not None:
                raise TypeError(f"it gave {answer!r}, which is not a kit.{self._kind.__name__}")


def choose_reading(
    network: Network, named: Plugin[Preset] | None, hook_advice: str
) -> tuple[Plugin[Preset], Reading, str]:
    """Return the `named` preset or the one that recognises the network, and its reading.

    The third item is a warning if the network looks like another family's than the one named.
    Raises ConfigError, with the flags to try, unless exactly one preset is chosen.
    """
    answers = _ask(network, named)
    readings, questions = answers.found, answers.questions
    recognised = [preset for preset, reading in readings.items() if reading.evidence]
    other_family = ""
    if named is None:
        if len(recognised) == 1:
            return recognised[0], readings[recognised[0]], ""
        fault = "nothing shows the network to be of a known family."
        if misfits := [p for p, text in questions.items() if text.startswith("--labels has")]:
            fault = f"it may be {misfits[0].offered.what}, but then --labels has the wrong count."
        fault = "the network can be read in several ways." if recognised else fault
        advice = _offers(recognised or readings)
        # Several presets of one family may ask the same.
        for question, preset in {text: p for p, text in reversed(questions.items())}.items():
            advice += [f"For {preset.offered.what}, pass --preset {preset.entry.name}; {question}"]
    else:
        others = [other for other in recognised if other.offered.model is not named.offered.model]
        if len(others) == 1:
            what, evidence = others[0].offered.what, readings[others[0]].evidence
            other_family = f"It looks like {what}: {evidence}. For that, leave out --preset."
        if named in readings:
            return named, readings[named], other_family
        fault = f"{named.entry.name} expects {named.offered.expects}, with values of those kinds."
        if other_family:
            fault = f"the network does not fit {named.entry.name}. {other_family}"
        elif named in questions:
            fault = f"{questions[named]}\n{SET_ADVICE}"
        advice = [] if other_family or named in questions else _offers(readings)
    if not (readings or questions) and (stride := _stride_of_heads(network)):
        advice = [
            f"Its outputs are heads on one grid, at stride {stride}, as CenterNet's are. Decode "
            "them in a hook, with --task detection or --task keypoint."
        ]
    elif not (readings or questions) and len(network.outputs) > 1 and network.outputs[0].is_float:
        first = network.outputs[0]
        fitting = _ask(replace(network, outputs=[first]), named).found
        advice = _offers(fitting, f"--output {shlex.quote(first.name)} ")
    raise ConfigError("\n".join([fault, described(network), *advice, hook_advice]))


def _stride_of_heads(network: Network) -> int:
    """The stride, if the outputs are coarse maps that differ only in their channels. Else 0."""
    shapes = {output.dims(rank=3) or (0, 0, 0) for output in network.outputs}
    (_, height, _), *others = shapes
    is_one_grid = others and len({shape[1:] for shape in shapes}) == 1
    return network.input_size[0] // height if is_one_grid and height < network.input_size[0] else 0


def _ask(network: Network, named: Plugin[Preset] | None) -> _Answers[Reading]:
    presets = installed_presets()
    return _Answers(Reading, lambda p: p.read(network) if p.read else None, named, presets)


def choose_assembly(parts: Parts, named: Plugin[Preset] | None) -> tuple[Plugin[Preset], Assembly]:
    """The preset that was `named`, or the only one that can make a pipeline of the parts."""
    asked = [named] if named else [p for p in installed_presets() if p.offered.assemble]
    answers = _Answers(Assembly, lambda p: p.assemble(parts) if p.assemble else None, named, asked)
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


def with_outputs(network: Network, names: Sequence[str]) -> Network:
    """Keep only the outputs that `--output` names. With no names, all stay."""
    by_name = {output.name: output for output in network.outputs}
    if unknown := [name for name in names if name not in by_name]:
        raise ConfigError(f"it has no output {unknown[0]!r}.\n{described(network)}")
    return replace(network, outputs=[by_name[name] for name in dict.fromkeys(names or by_name)])


def described(network: Network) -> str:
    lines = [f"  output {output}{_columns(output)}" for output in network.outputs]
    lines.append(f"  metadata: {', '.join(map(repr, network.metadata)) or 'none'}")
    lines.append(f"  config files: {', '.join(network.side_files) or 'none'}")
    height, width = network.input_size
    return "\n".join([f"For a {width} x {height} image it has:", *lines])


def _columns(output: Tensor) -> str:
    """Describe a table's columns, in runs that could or could not be probabilities."""
    shape = output.dims(rank=2)
    if output.values is None or not output.values.size or not shape or not output.is_float:
        return ""
    columns = output.values.reshape(shape)
    columns = columns.T if shape[1] < shape[0] else columns
    places = range(len(columns))
    runs = [list(run) for _, run in groupby(places, lambda at: are_probabilities(columns[at]))]
    if not 1 < len(runs) <= _MOST_RUNS or max(shape) < 2 * min(shape):
        return ""
    return "".join(
        f"\n    {f'column {run[0]}' if len(run) == 1 else f'columns {run[0]} to {run[-1]}'}: "
        f"from {columns[run].min():.3g} to {columns[run].max():.3g}"
        for run in runs
    )
