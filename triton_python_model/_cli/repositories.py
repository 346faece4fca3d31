"""The commands that make, update and check a repository."""

import shlex
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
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
from triton_python_model._repository.layouts import layout_for
from triton_python_model._repository.new.choosing import Plugin, named
from triton_python_model._repository.new.create import add_network, add_pipeline, source_for
from triton_python_model._repository.new.plan import Plan, conclusions, make_plan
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
from triton_python_model.presets.kit import Preset, settings_from

# Flags that are short for the preset of their name, with these of its settings.
_SHORTHANDS = {"cascade": ("first", "second"), "tiled": ("model",)}


def new(parser: ArgumentParser) -> Main:
    """Write a whole repository round a network, or add to one."""
    parser.set_defaults(usage_error=parser.error)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    what = parser.add_mutually_exclusive_group().add_argument
    what(
        "--onnx",
        type=Path,
        action="append",
        metavar="FILE",
        help="for a pipeline, one for each network",
    )
    what("--config", type=Path, metavar="FILE", help="the config.pbtxt of another backend's model")
    what("--cascade", nargs=2, metavar=("FIRST", "SECOND"), help="ask SECOND about FIRST's objects")
    what("--tiled", metavar="MODEL", help="run MODEL on tiles of each image")
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--preset", metavar="NAME", help=f"if it is not recognised: {_names(PRESETS)}")
    kind("--task", metavar="NAME", help=f"a hook to fill in: {_names(TASK_PLUGINS)}")
    parser.add_argument(
        "--name", "--model", help="the model's name; with it, DIRECTORY may hold others"
    )
    _add_network_options(parser)
    parser.add_argument(
        "--output",
        action="append",
        default=[],
        metavar="NAME",
        help="an output of the network to use; may be repeated (default: any)",
    )
    parser.add_argument(
        "--uint8", action="store_true", help="send UINT8 pixels, and normalise them in the graph"
    )
    parser.add_argument(
        "--device",
        choices=("cpu", "gpu"),
        help="where the network will run, for a layout that suits it (default: any)",
    )
    parser.add_argument(
        "--release",
        metavar="YY.MM",
        help=f"of NVIDIA's container (default: the Dockerfile's, or {CURRENT_RELEASE})",
    )
    return _new


def update(parser: ArgumentParser) -> Main:
    """Put new weights or class names in service, or go back to earlier ones."""
    parser.set_defaults(usage_error=parser.error)
    parser.add_argument("repository", type=Path, metavar="REPOSITORY")
    what = parser.add_mutually_exclusive_group().add_argument
    meaning = "the new weights; for a pipeline, one for each network that changes"
    what("--onnx", type=Path, action="append", metavar="FILE", help=meaning)
    what("--config", type=Path, metavar="FILE", help="the config.pbtxt of another backend's model")
    what("--to-version", type=options.positive, metavar="N", help="a version that it has had")
    parser.add_argument("--model", help="the model's name, if there are several")
    _add_network_options(parser)
    meaning = "to probe with, and to compare the two versions on; default: three of ours"
    parser.add_argument("--photos", nargs="+", metavar="IMAGE_OR_FOLDER", help=meaning)
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")
    meaning = "go on where the comparison of the two versions would stop"
    parser.add_argument("--accept-changes", action="store_true", help=meaning)
    return _update


def check(parser: ArgumentParser) -> Main:
    """Find what would fail on a server, and answers that cannot be right."""
    parser.add_argument("repository", type=Path, metavar="REPOSITORY")
    parser.add_argument(
        "--release", metavar="YY.MM", help="of NVIDIA's container, which must load the ONNX files"
    )
    parser.add_argument(
        "--photos",
        nargs="+",
        metavar="IMAGE_OR_FOLDER",
        help="to probe with; default: three of ours",
    )
    return _check


def _add_network_options(parser: ArgumentParser) -> None:
    """What the user knows of a network, and its file may not say."""
    parser.add_argument(
        "--labels", type=Path, metavar="FILE", help="text, YAML, JSON or CSV (default: its own)"
    )
    parser.add_argument(
        "--from-command",
        metavar="COMMAND",
        help="your own program, as in 'python detect.py {photo}', to learn the recipe from",
    )
    parser.add_argument(
        "--preprocess",
        metavar="FILE:FUNCTION",
        help="your own function, from an upright RGB Pillow image to the network's input",
    )
    parser.add_argument(
        "--example",
        nargs=2,
        type=Path,
        action="append",
        default=[],
        metavar=("PHOTO", "TENSOR"),
        help="a photo, and the .npy that your own code fed the network for it; may be repeated",
    )
    options.add_pairs(parser, "--set", help="a config parameter, such as size=640; may be repeated")
    meaning = "write guesses for the settings that nothing states; answers may then be wrong"
    parser.add_argument("--assume", action="store_true", help=meaning)


def _names(plugins: Plugins[Any]) -> str:
    names = ", ".join(entry.name for entry in plugins.entries())
    return f"{names}, or MODULE:NAME".replace("%", "%%")


def _new(arguments: Namespace) -> int:
    directory, name, files = arguments.directory, arguments.name, arguments.onnx or []
    require_release_name(arguments.release)
    typed, given = arguments.preset, settings_from(CHOSEN, **dict(arguments.set))
    for flag, keys in _SHORTHANDS.items():
        if values := getattr(arguments, flag):
            if typed or arguments.task or arguments.labels:
                raise InvalidInputError("--preset, --task and --labels are for a network")
            models = dict(zip(keys, [values] if isinstance(values, str) else values, strict=True))
            typed, given = flag, settings_from(f"--{flag}", **models) | given
    preset = None if typed is None else named(PRESETS, typed)
    if arguments.task:  # Before the user's program takes its time.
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
        raise InvalidInputError("several --onnx files and the preset of a pipeline go together")
    command = Command(arguments.words, arguments.assume)
    if is_pipeline:
        name, lines = add_pipeline(
            directory,
            name,
            preset,
            files=files,
            labels=arguments.labels,
            given=given,
            device=arguments.device,
            release=arguments.release,
            command=command,
        )
    else:
        with _evidence(arguments, command) as evidence:
            plan = _plan(arguments, preset, evidence, command)
            add_network(directory, plan, arguments.release, command)
            lines = [*conclusions(plan), *evidence.remarks(directory)]
    model = f" --model {name}" if name else ""
    trying = f"Try it: triton-model run {shlex.quote(str(directory))} PHOTO{model} --draw pictures"
    if arguments.config:
        trying = "Serve it with the Dockerfile, then call it with triton-model predict."
    print(*lines, trying, sep="\n")
    return 0


@contextmanager
def _evidence(arguments: Namespace, command: Command) -> Iterator[Evidence]:
    with unwinding_on_termination(), tempfile.TemporaryDirectory() as scratch:
        given = arguments.example, arguments.from_command, arguments.preprocess
        yield Evidence(Path(scratch), command, dict(arguments.set), *given)


def _plan(
    arguments: Namespace, preset: Plugin[Preset] | None, evidence: Evidence, command: Command
) -> Plan:
    directory, name, config = arguments.directory, arguments.name, arguments.config
    layout = layout_for(arguments.device, arguments.uint8, name)
    file = arguments.onnx[0] if arguments.onnx else None
    source, layout = source_for(directory, layout, file, config, evidence, may_add=bool(name))
    return make_plan(
        source,
        layout,
        preset=preset,
        task=arguments.task,
        label_file=arguments.labels,
        chosen=dict(arguments.set),
        evidence=evidence,
        outputs=arguments.output,
        command=command,
    )


def _update(arguments: Namespace) -> int:
    files, version, labels = arguments.onnx or [], arguments.to_version, arguments.labels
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
        lines = switching.update(
            arguments.repository,
            arguments.model,
            version
            or Given(files, arguments.config, labels, dict(arguments.set), evidence, command),
            photos_among(arguments.photos),
            accept_changes=arguments.accept_changes,
            dry_run=arguments.dry_run,
        )
        print(*lines, *evidence.remarks(arguments.repository), sep="\n")
    return 0


def _check(arguments: Namespace) -> int:
    require_release_name(arguments.release)
    photos = photos_among(arguments.photos)
    findings = check_repository(arguments.repository, release=arguments.release, photos=photos)
    for finding in findings:
        print(
            printable(finding, keep_lines=True), file=sys.stderr if finding.is_note else sys.stdout
        )
    levels = Counter(finding.level for finding in findings)
    errors, warnings = levels["error"], levels["warning"]
    print(f"{arguments.repository}: errors: {errors}, warnings: {warnings}", flush=True)
    print(f"The core in use: {core.IN_USE}.", file=sys.stderr)
    return int(errors > 0)
