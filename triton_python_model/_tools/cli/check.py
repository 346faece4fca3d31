"""Find what would fail at load or at the first request, without a server."""

import argparse
import sys
from pathlib import Path

from triton_python_model import core
from triton_python_model._local.repository.releases import require_release_name
from triton_python_model._tools.check.repository import check_repository


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repository", type=Path, metavar="REPOSITORY")
    parser.add_argument(
        "--release", metavar="YY.MM", help="of NVIDIA's container, which must load the ONNX files"
    )


def main(arguments: argparse.Namespace) -> int:
    require_release_name(arguments.release)
    findings = check_repository(arguments.repository, release=arguments.release)
    for finding in findings:
        print(finding)
    warnings = sum(finding.is_warning for finding in findings)
    errors = len(findings) - warnings
    print(f"{arguments.repository}: errors: {errors}, warnings: {warnings}", flush=True)
    print(f"The core in use: {core.IN_USE}.", file=sys.stderr)
    return int(errors > 0)
