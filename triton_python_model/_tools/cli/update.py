"""Put new weights in service, or go back to earlier ones."""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

from triton_python_model._local.repository.dockerfile import dockerfile_release
from triton_python_model._local.repository.folders import CONFIG_FILE, ModelFolder, version_numbers
from triton_python_model._local.repository.releases import release_remarks
from triton_python_model._tools.cli import check, compare, new, options
from triton_python_model._tools.label_files import first_class, read_class_names
from triton_python_model._tools.new.draft import unwinding_on_termination
from triton_python_model._tools.new.onnx_network import OnnxNetwork
from triton_python_model._tools.update import switching
from triton_python_model._tools.update.difference import Difference
from triton_python_model._tools.update.in_service import InService, entry_folder, own_networks
from triton_python_model._tools.update.names import UNNAMED, refuse_other_classes
from triton_python_model._tools.update.pipelines import write_pipeline_version
from triton_python_model._tools.update.planning import plan_update
from triton_python_model._tools.update.writing import write_version
from triton_python_model.errors import ConfigError, InvalidInputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repository", type=Path, metavar="REPOSITORY")
    what = parser.add_mutually_exclusive_group(required=True).add_argument
    meaning = "the new weights; for a pipeline, one for each network that changes"
    what("--onnx", type=Path, action="append", metavar="FILE", help=meaning)
    what("--to-version", type=options.positive, metavar="N", help="a version that it has had")
    parser.add_argument("--model", help="the model's name, if there are several")
    new.add_network_options(parser)
    meaning = "to probe with, and to compare the two versions on"
    parser.add_argument("--photos", nargs="+", metavar="IMAGE_OR_FOLDER", help=meaning)


def main(arguments: argparse.Namespace) -> int:
    repository, version = arguments.repository, arguments.to_version
    if version and (arguments.labels or arguments.example or arguments.set):
        raise InvalidInputError("--labels, --example and --set are for new weights")
    photos = check.some_of(arguments.photos)
    with (
        unwinding_on_termination(),
        switching.alone_in(repository),
        tempfile.TemporaryDirectory() as scratch,
    ):
        entry = entry_folder(repository, arguments.model)
        name, (current,) = entry.path.name, entry.versions
        if version == current:
            print(f"{name} serves version {current} already.")
            return 0
        (draft := Path(scratch, "next_version")).mkdir()
        lines: list[str] = []
        if not version:
            version, lines = _write_version(entry, arguments, draft)
        elif not (entry.path / str(version) / CONFIG_FILE).exists():
            kept = [
                n
                for n in version_numbers(entry.path)
                if (entry.path / str(n) / CONFIG_FILE).exists()
            ]
            raise ConfigError(
                f"{name} has no version {version} to go to. It has {sorted({*kept, current})}."
            )
        switching.as_it_would_be(entry, version, draft)
        # The way back must be open whatever the probes think of the old weights.
        if faults := switching.new_faults(entry, draft, photos if arguments.onnx else ()):
            headline = f"version {version} would not work, so {name} stays at version {current}:"
            raise ConfigError("\n".join([headline, *map(str, faults)]))
        if any(UNNAMED in line for line in lines):
            refuse_other_classes(entry.path, draft / name, photos)
        for path in draft.iterdir() if (release := dockerfile_release(repository)) else ():
            if not path.is_symlink():
                lines += [
                    f"Warning: {r}" for r in release_remarks(ModelFolder.read(path), str(release))
                ]
        if arguments.photos:
            compare.add_arguments(parser := argparse.ArgumentParser())
            sides = [str(repository), str(draft), *arguments.photos]
            compare.main(parser.parse_args([f"--model={name}", "--", *sides]))
        sys.stdout.flush()
        switching.put_in_service(entry, version, draft)
    model = ["--model", name] if arguments.model else []
    back = shlex.join(
        ["triton-model", "update", str(repository), *model, "--to-version", str(current)]
    )
    print(
        f"{name} is now at version {version}.",
        *lines,
        "A running Triton takes it up when it next polls, or is told to load the model.",
        f"The way back: {back}",
        sep="\n",
    )
    return 0


def _write_version(
    entry: ModelFolder, arguments: argparse.Namespace, draft: Path
) -> tuple[int, list[str]]:
    files, chosen = arguments.onnx, dict(arguments.set)
    if own_networks(entry):
        if arguments.example:
            raise InvalidInputError("--example is for one network, and not for a pipeline")
        version, lines = write_pipeline_version(
            entry, draft, files=files, labels=arguments.labels, chosen=chosen
        )
        return version, [f"  {line}" for line in lines]
    if len(files) > 1:
        raise InvalidInputError(f"{entry.path.name} has one network, so it takes one --onnx")
    labels = read_class_names(arguments.labels) if arguments.labels else ()
    network, now = OnnxNetwork(files[0]), InService.read(entry)
    old = OnnxNetwork(now.weights)
    plan, warnings = plan_update(
        now,
        old,
        network,
        labels=labels,
        first_label=first_class(arguments.labels, labels) if labels else 0,
        chosen=chosen,
        examples=arguments.example,
    )
    change = Difference(now, old, plan)
    version, copies = write_version(change, draft)
    lines = [f"  {line}" for line in change.lines()]
    own = ", ".join(copies.values()) or f"{now.names.ensemble}/{version} and the config beside it"
    lines.append(f"From now on, edit {own}. The older files are only the way back.")
    return version, lines + [f"Warning: {warning}" for warning in warnings]
