"""Write a whole repository round a network, or add to one."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from triton_python_model._local.repository.releases import CURRENT_RELEASE, require_release_name
from triton_python_model._tools.cli import options
from triton_python_model._tools.label_files.files import read_class_names
from triton_python_model._tools.new import pipelines
from triton_python_model._tools.new.choosing import is_named
from triton_python_model._tools.new.configured_network import ConfiguredNetwork
from triton_python_model._tools.new.create import add_network
from triton_python_model._tools.new.draft import refuse_to_overwrite
from triton_python_model._tools.new.onnx_network import OnnxNetwork
from triton_python_model._tools.new.plan import make_plan
from triton_python_model._tools.new.report import conclusions
from triton_python_model._tools.new.source import Names, Source
from triton_python_model._tools.new.uint8 import with_uint8
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats.base import TASKS
from triton_python_model.presets import PRESETS
from triton_python_model.presets.paddle_ocr.recognition import PRESET_NAME as OCR


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    what = parser.add_mutually_exclusive_group(required=True).add_argument
    what("--onnx", type=Path, action="append", metavar="FILE", help="for OCR, one for each network")
    what("--config", type=Path, metavar="FILE", help="the config.pbtxt of another backend's model")
    what("--cascade", nargs=2, metavar=("FIRST", "SECOND"), help="ask SECOND about FIRST's objects")
    what("--tiled", metavar="MODEL", help="run MODEL on tiles of each image")
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--preset", metavar="NAME", help=f"if it is not recognised: {', '.join([*PRESETS, OCR])}")
    kind("--task", metavar="NAME", help=f"a hook to fill in: {', '.join(TASKS)}")
    parser.add_argument("--name", help="the model's name; with it, DIRECTORY may hold others")
    parser.add_argument(
        "--labels", type=Path, metavar="FILE", help="text, YAML, JSON or CSV (default: its own)"
    )
    options.add_pairs(parser, "--set", help="a config parameter, such as size=640; may be repeated")
    parser.add_argument(
        "--uint8", action="store_true", help="send UINT8 pixels, and normalise them in the graph"
    )
    parser.add_argument(
        "--release",
        metavar="YY.MM",
        help=f"of NVIDIA's container (default: the Dockerfile's, or {CURRENT_RELEASE})",
    )


def main(arguments: argparse.Namespace) -> int:
    directory, name, chosen = arguments.directory, arguments.name, dict(arguments.set)
    require_release_name(release := arguments.release)
    is_ocr = arguments.preset is not None and is_named(arguments.preset, OCR)
    if arguments.uint8 and (is_ocr or len(arguments.onnx or ()) != 1):
        raise InvalidInputError(
            "--uint8 edits the graph of one --onnx network. It is not for --config, OCR or a "
            "pipeline; pass it when you add the networks of a cascade or a tiled model."
        )
    if arguments.cascade or arguments.tiled:
        if arguments.preset or arguments.task or arguments.labels:
            raise InvalidInputError("--preset, --task and --labels are for a network")
        if arguments.cascade:
            name, (first, second) = name or "cascade", arguments.cascade
            lines = pipelines.add_cascade(directory, name, first, second, chosen, release)
        else:
            name = name or "tiled"
            lines = pipelines.add_tiled(directory, name, arguments.tiled, chosen, release)
    elif is_ocr or len(arguments.onnx or ()) > 1:
        if arguments.config or arguments.task or (arguments.preset and not is_ocr):
            raise InvalidInputError(f"several --onnx files and --preset {OCR} go together")
        may_add, name = name is not None, name or "ocr"
        files, alphabet = arguments.onnx, arguments.labels
        lines = pipelines.add_ocr(
            directory, name, files, alphabet, chosen, release, may_add=may_add
        )
    else:
        lines = _add_network(arguments)
    print("\n".join(lines))
    if arguments.config:
        print("Serve it with the Dockerfile, then call it with triton-model predict.")
    else:
        model = f" --model {name}" if name else ""
        print(
            f"Try it: triton-model run {shlex.quote(str(directory))} PHOTO{model} --draw pictures"
        )
    return 0


def _add_network(arguments: argparse.Namespace) -> list[str]:
    directory, names = arguments.directory, Names.of(arguments.name)
    labels = read_class_names(arguments.labels) if arguments.labels else ()
    source: Source | None = arguments.config and ConfiguredNetwork(arguments.config, directory)
    if source and source.name_in_place:
        refuse_to_overwrite(directory, [names.pre, names.post, names.ensemble], may_add=True)
        names = names._replace(network=source.name_in_place)
    else:
        refuse_to_overwrite(directory, names, may_add=arguments.name is not None)
    source = source or OnnxNetwork(arguments.onnx[0])
    plan = make_plan(
        source,
        names,
        preset=arguments.preset,
        task=arguments.task,
        labels=labels,
        chosen=dict(arguments.set),
    )
    lines = conclusions(plan)
    if arguments.uint8 and isinstance(source, OnnxNetwork):
        plan, line = with_uint8(plan, source)
        lines.append(line)
    add_network(directory, plan, arguments.release)
    return lines
