"""Run a repository on images or videos, in this process."""

import argparse

from triton_python_model._tools.cli import images, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repository", metavar="REPOSITORY")
    images.add_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    return images.main(arguments, options.local_model(arguments.repository, arguments))
