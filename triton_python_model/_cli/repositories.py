"""The commands that make, update and check a repository."""

import shlex
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from triton_python_model import core
from triton_python_model._cli import options
from triton_python_model._cli.options import Main
from triton_python_model._plugins import Plugins
from triton_python_model._repository.check.repository import check_repository
from triton_python_model._repository.examples.evidence import Evidence
from triton_python_model._repository.guesses import Command
from triton_python_model._repository.new.choosing import named
from triton_python_model._repository.new.create import add_network, plan_network
from triton_python_model._repository.new.pipelines import add_pipeline
from triton_python_model._repository.new.plan import conclusions
from triton_python_model._repository.photos import photos_among
from triton_python_model._repository.releases import CURRENT_RELEASE, require_release_name
from triton_python_model._repository.saving import unwinding_on_termination
from triton_python_model._repository.settings import CHOSEN
from triton_python_model._repository.update import switching
from triton_python_model._repository.update.planning import Given
from triton_python_model._text import printable
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import TASK_PLUGINS
from triton_python_model.presets._registry import PRESETS
from triton_python_model.presets.kit import settings_from

# Each of these flags selects the preset of the same name. Its values fill these settings.
_SHORTHANDS = {"cascade": ("first", "second"), "tiled": ("model",)}


def new(parser: ArgumentParser) -> Main:
    """Write a model repository around a network, or add a model to one."""
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="the repository to write")
    what = _add_network_group(parser)
    meaning = "add a pipeline that runs the model SECOND on each object that FIRST finds"
    what("--cascade", nargs=2, metavar=("FIRST", "SECOND"), help=meaning)
    what("--tiled", metavar="MODEL", help="add a pipeline that runs MODEL on tiles of each image")
    kind = parser.add_mutually_exclusive_group().add_argument
    meaning = f"the network's family, if it is not recognised: {_names(PRESETS)}"
    kind("--preset", metavar="NAME", help=meaning)
    meaning = f"write a post-processing hook for you to fill in: {_names(TASK_PLUGINS)}"
    kind("--task", metavar="NAME", help=meaning)
    add = parser.add_argument
    add("--name", "--model", help="the model's name; with it, DIRECTORY may hold other models")
    _add_network_options(parser)
    meaning = "use this output of the network; may be repeated (default: any output)"
    add("--output", action="append", default=[], metavar="NAME", help=meaning)
    add("--uint8", action="store_true", help="send UINT8 pixels, and normalise them in the graph")
    meaning = "lay out the models for a network that runs there (default: an ensemble, for either)"
    add("--device", choices=("cpu", "gpu"), help=meaning)
    meaning = f"the Triton container to build on (default: the Dockerfile's, or {CURRENT_RELEASE})"
    add("--release", metavar="YY.MM", help=meaning)
    return _new


def update(parser: ArgumentParser) -> Main:
    """Put new weights or class names in service, or roll back to earlier ones."""
    add = parser.add_argument
    add("repository", type=Path, metavar="REPOSITORY", help="the repository to change")
    what = _add_network_group(parser)
    what("--to-version", type=options.positive, metavar="N", help="return to an earlier version")
    add("--model", help="the model to update, if there are several")
    _add_network_options(parser)
    meaning = "check and compare the two versions on these (default: three sample photos)"
    add("--photos", nargs="+", metavar="IMAGE_OR_FOLDER", help=meaning)
    add("--dry-run", action="store_true", help="only show what would change")
    meaning = "switch even if the new version's answers differ greatly, or cannot be compared"
    add("--accept-changes", action="store_true", help=meaning)
    return _update


def check(parser: ArgumentParser) -> Main:
    """Find what would fail on a server, and answers that cannot be right."""
    add = parser.add_argument
    add("repository", type=Path, metavar="REPOSITORY", help="the repository to check")
    meaning = "the Triton container that must load the models (default: the Dockerfile's)"
    add("--release", metavar="YY.MM", help=meaning)
    meaning = "test the models' answers on these (default: three sample photos)"
    add("--photos", nargs="+", metavar="IMAGE_OR_FOLDER", help=meaning)
    return _check


def _add_network_group(parser: ArgumentParser) -> Callable[..., object]:
    """Add `--onnx` and `--config`. Returns the function that adds an alternative to them."""
    parser.set_defaults(usage_error=parser.error)
    what = parser.add_mutually_exclusive_group().add_argument
    meaning = "the network; for a pipeline, repeat it for each network that is new"
    what("--onnx", type=Path, action="append", default=[], metavar="FILE", help=meaning)
    meaning = "the config.pbtxt of a network for another backend, such as TensorRT"
    what("--config", type=Path, metavar="FILE", help=meaning)
    return what


def _add_network_options(parser: ArgumentParser) -> None:
    """Add the options for what the user knows of a network, and its file may not say."""
    add = parser.add_argument
    meaning = "the class names, as text, YAML, JSON or CSV (default: those that the network states)"
    add("--labels", type=Path, metavar="FILE", help=meaning)
    meaning = "learn the pre-processing by running your program, as in 'python detect.py {photo}'"
    add("--from-command", metavar="COMMAND", help=meaning)
    meaning = "your own function, from an upright RGB Pillow image to the network's input"
    add("--preprocess", metavar="FILE:FUNCTION", help=meaning)
    meaning = "a photo, and the .npy that your own code fed the network for it; may be repeated"
    pair = ("PHOTO", "TENSOR")
    add("--example", nargs=2, type=Path, action="append", default=[], metavar=pair, help=meaning)
    options.add_pairs(parser, "--set", help="a config parameter, such as size=640; may be repeated")
    meaning = "write guesses for the settings that nothing states; answers may then be wrong"
    add("--assume", action="store_true", help=meaning)


def _names(plugins: Plugins[Any]) -> str:
    names = ", ".join(entry.name for entry in plugins.entries())
    return f"{names}, or MODULE:NAME".replace("%", "%%")


def _new(arguments: Namespace) -> int:
    directory, name, files = arguments.directory, arguments.name, arguments.onnx
    require_release_name(arguments.release)
    typed, given = arguments.preset, settings_from(CHOSEN, **dict(arguments.set))
    for flag, keys in _SHORTHANDS.items():
        if values := getattr(arguments, flag):
            if typed or arguments.task or arguments.labels:
                raise InvalidInputError("--preset, --task and --labels are for a network")
            models = dict(zip(keys, [values] if isinstance(values, str) else values, strict=True))
            typed, given = flag, settings_from(f"--{flag}", **models) | given
    preset = None if typed is None else named(PRESETS, typed)
    if arguments.task:  # Refuse an unknown task before running the user's slow program.
        named(TASK_PLUGINS, arguments.task)
    is_pipeline = bool(preset.offered.assemble) if preset else len(files) > 1
    if not (is_pipeline or files or arguments.config or arguments.from_command):
        arguments.usage_error(
            "one of the arguments --from-command --onnx --config --cascade --tiled is required"
        )
    needs_one_file = arguments.uint8 or arguments.device == "cpu"
    if needs_one_file and (is_pipeline or arguments.config or files[1:]):
        what = "--uint8 edits the graph of" if arguments.uint8 else "--device cpu is for"
        raise InvalidInputError(
            f"{what} one --onnx network. It is not for --config or a pipeline; pass it when you "
            "add the networks that a pipeline will call."
        )
    if arguments.device and is_pipeline and not files:
        raise InvalidInputError(
            "--device is for networks. Pass it when you add those that the pipeline will call."
        )
    for flag in ("from-command", "preprocess", "example", "output"):
        if getattr(arguments, flag.replace("-", "_")) and is_pipeline:
            raise InvalidInputError(
                f"--{flag} is for one network. Pass it when you add that network."
            )
    if (arguments.config or arguments.task) if is_pipeline else len(files) > 1:
        raise InvalidInputError(
            "several --onnx files need the preset of a pipeline, and a pipeline takes "
            "neither --config nor --task"
        )
    command = Command(arguments.words, arguments.assume)
    if is_pipeline:
        name, lines = add_pipeline(arguments, preset, given, command)
    else:
        with _evidence(arguments, command) as evidence:
            plan = plan_network(arguments, preset, evidence, command)
            add_network(directory, plan, arguments.release, command)
            lines = [*conclusions(plan), *evidence.remarks(directory)]
    model = f" --model {name}" if name else ""
    trying = f"Try it: triton-model run {shlex.quote(str(directory))} PHOTO{model} --draw pictures"
    if arguments.task:
        trying = f"The hook in model.py is only a stub. Fill it in. {trying}"
    if arguments.config:
        trying = "Serve it with the Dockerfile, then call it with triton-model predict."
    print(*lines, trying, sep="\n")
    return 0


@contextmanager
def _evidence(arguments: Namespace, command: Command) -> Iterator[Evidence]:
    with unwinding_on_termination(), tempfile.TemporaryDirectory() as scratch:
        given = arguments.example, arguments.from_command, arguments.preprocess
        yield Evidence(Path(scratch), command, dict(arguments.set), *given)


def _update(arguments: Namespace) -> int:
    files, version, labels = arguments.onnx, arguments.to_version, arguments.labels
    if not (files or arguments.config or arguments.from_command or version or labels):
        arguments.usage_error(
            "one of the arguments --from-command --onnx --config --labels --to-version is required"
        )
    has_evidence = arguments.from_command or arguments.preprocess or arguments.example
    if version and (labels or has_evidence or arguments.set):
        raise InvalidInputError(
            "--from-command, --preprocess, --labels, --example and --set are for a new version"
        )
    command = Command(arguments.words, arguments.assume)
    with _evidence(arguments, command) as evidence:
        given = Given(files, arguments.config, labels, dict(arguments.set), evidence, command)
        lines = switching.update(arguments, version or given, photos_among(arguments.photos))
        print(*lines, *evidence.remarks(arguments.repository), sep="\n")
    return 0


def _check(arguments: Namespace) -> int:
    require_release_name(arguments.release)
    photos = photos_among(arguments.photos)
    findings = check_repository(arguments.repository, release=arguments.release, photos=photos)
    for finding in findings:
        stream = sys.stderr if finding.is_note else sys.stdout
        print(printable(finding, keep_lines=True), file=stream)
    levels = Counter(finding.level for finding in findings)
    errors, warnings = levels["error"], levels["warning"]
    print(f"{arguments.repository}: errors: {errors}, warnings: {warnings}", flush=True)
    print(f"The core in use: {core.IN_USE}.", file=sys.stderr)
    return int(errors > 0)
