"""Send images or videos to a served model."""

import argparse

from triton_python_model._tools.cli import images, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="such as http://127.0.0.1:8000/ensemble")
    images.add_arguments(parser)
    options.add_server_options(parser)
    parser.add_argument(
        "--failures-in-a-row",
        type=options.positive,
        default=5,
        metavar="N",
        help="stop after so many failures that are not an image's own; default: 5",
    )


def main(arguments: argparse.Namespace) -> int:
    model = options.remote_model(arguments.url, arguments)
    return images.main(arguments, model, arguments.in_flight, arguments.failures_in_a_row)
