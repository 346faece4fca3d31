"""Run a repository on images or videos, in this process."""

import argparse
from pathlib import Path

from triton_python_model._tools.cli import images, options
from triton_python_model._tools.images.dumps import Dumps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repository", metavar="REPOSITORY")
    images.add_arguments(parser)
    parser.add_argument(
        "--dump", type=Path, metavar="DIR", help="save the network's input and each step's tensors"
    )


def main(arguments: argparse.Namespace) -> int:
    dumps = Dumps(arguments.dump) if arguments.dump else None
    model = options.local_model(arguments.repository, arguments, dumps.record if dumps else None)
    return images.main(arguments, model, dumps=dumps)
