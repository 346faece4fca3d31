"""Write a whole repository round a network, or add to one."""

import argparse
import shlex
from pathlib import Path
from typing import Any

from triton_python_model._local.repository.releases import CURRENT_RELEASE, require_release_name
from triton_python_model._plugins import Plugins
from triton_python_model._tools.cli import options
from triton_python_model._tools.label_files import first_class, read_class_names
from triton_python_model._tools.new.best_class import with_best_class
from triton_python_model._tools.new.configured_network import ConfiguredNetwork
from triton_python_model._tools.new.create import add_network
from triton_python_model._tools.new.devices import in_one_model, what_they_would_save
from triton_python_model._tools.new.draft import refuse_to_overwrite
from triton_python_model._tools.new.onnx_network import OnnxNetwork
from triton_python_model._tools.new.pipelines import add_pipeline
from triton_python_model._tools.new.plan import make_plan
from triton_python_model._tools.new.plugins import Plugin, named
from triton_python_model._tools.new.report import conclusions, way_to_certainty
from triton_python_model._tools.new.settings import CHOSEN
from triton_python_model._tools.new.source import Names, Source
from triton_python_model._tools.new.uint8 import with_uint8
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import TASK_PLUGINS
from triton_python_model.presets._registry import PRESETS
from triton_python_model.presets.kit import Preset, settings_from

# Flags that are short for the preset of their name, with these of its settings.
_SHORTHANDS = {"cascade": ("first", "second"), "tiled": ("model",)}
# What each device changes in the plan.
_DEVICES = {"cpu": [in_one_model], "gpu": [with_uint8, with_best_class]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    add_network_options(parser)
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
        choices=list(_DEVICES),
        help="where the network will run, for a layout that copies less (default: any)",
    )
    parser.add_argument(
        "--release",
        metavar="YY.MM",
        help=f"of NVIDIA's container (default: the Dockerfile's, or {CURRENT_RELEASE})",
    )


def add_network_options(parser: argparse.ArgumentParser) -> None:
    """What the user knows of a network, and its file may not say."""
    parser.add_argument(
        "--labels", type=Path, metavar="FILE", help="text, YAML, JSON or CSV (default: its own)"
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


def _names(plugins: Plugins[Any]) -> str:
    names = ", ".join(entry.name for entry in plugins.entries())
    return f"{names}, or MODULE:NAME".replace("%", "%%")


def main(arguments: argparse.Namespace) -> int:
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
    is_pipeline = bool(preset.offered.assemble) if preset else len(files) > 1
    if not (is_pipeline or files or arguments.config):
        arguments.usage_error("one of the arguments --onnx --config --cascade --tiled is required")
    if (arguments.uint8 or arguments.device) and (is_pipeline or len(files) != 1):
        what = "--uint8 edits the graph of" if arguments.uint8 else "--device is for"
        raise InvalidInputError(
            f"{what} one --onnx network. It is not for --config or a pipeline; pass it when you "
            "add the networks that a pipeline will call."
        )
    for flag in ("example", "output"):
        if getattr(arguments, flag) and is_pipeline:
            raise InvalidInputError(
                f"--{flag} is for one network. Pass it when you add that network."
            )
    if (arguments.config or arguments.task) if is_pipeline else len(files) > 1:
        raise InvalidInputError("several --onnx files and the preset of a pipeline go together")
    ending: list[str] = []
    if is_pipeline:
        name, lines = add_pipeline(
            directory,
            name,
            preset,
            files=files,
            labels=arguments.labels,
            given=given,
            release=arguments.release,
        )
    else:
        lines, ending = _add_network(arguments, preset)
    model = f" --model {name}" if name else ""
    trying = f"Try it: triton-model run {shlex.quote(str(directory))} PHOTO{model} --draw pictures"
    if arguments.config:
        trying = "Serve it with the Dockerfile, then call it with triton-model predict."
    print(*lines, trying, *ending, sep="\n")
    return 0


def _add_network(
    arguments: argparse.Namespace, preset: Plugin[Preset] | None
) -> tuple[list[str], list[str]]:
    directory, names = arguments.directory, Names.of(arguments.name)
    if arguments.device == "cpu":
        names = Names(*[names.ensemble] * len(names))
    labels = read_class_names(arguments.labels) if arguments.labels else ()
    source: Source | None = arguments.config and ConfiguredNetwork(arguments.config, directory)
    if source and source.name_in_place:
        refuse_to_overwrite(directory, [names.pre, names.post, names.ensemble], may_add=True)
        names = names._replace(network=source.name_in_place)
    else:
        refuse_to_overwrite(directory, names, may_add=arguments.name is not None)
    source = source or OnnxNetwork(arguments.onnx[0])
    command = ["triton-model", "new", str(directory), "--config" if arguments.config else "--onnx"]
    command += [str(source.path), *(["--name", arguments.name] if arguments.name else [])]
    plan = make_plan(
        source,
        names,
        preset=preset,
        task=arguments.task,
        labels=labels,
        first_label=first_class(arguments.labels, labels) if labels else 0,
        chosen=dict(arguments.set),
        example_files=arguments.example,
        outputs=arguments.output,
        command=command,
    )
    lines, ending = conclusions(plan), way_to_certainty(plan)
    if isinstance(source, OnnxNetwork):
        if not (arguments.device or arguments.uint8):
            lines.append(what_they_would_save(plan))
        for change in dict.fromkeys(
            [with_uint8] * arguments.uint8 + _DEVICES.get(arguments.device, [])
        ):
            plan, line = change(plan)
            lines.append(line)
    add_network(directory, plan, arguments.release)
    return lines, ending
