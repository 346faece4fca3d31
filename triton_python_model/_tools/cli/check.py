"""Find what would fail on a server, and answers that cannot be right."""

import argparse
import math
import sys
from collections import Counter
from pathlib import Path

from triton_python_model import core
from triton_python_model._local.repository.releases import require_release_name
from triton_python_model._text import refuse_an_address
from triton_python_model._tools.check.repository import check_repository
from triton_python_model._tools.images.listing import find_images
from triton_python_model._tools.photos import PHOTOS
from triton_python_model.errors import InvalidInputError
from triton_python_model.ops.images import decode_image

_MOST_PHOTOS = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def main(arguments: argparse.Namespace) -> int:
    require_release_name(arguments.release)
    photos = some_of(arguments.photos)
    findings = check_repository(arguments.repository, release=arguments.release, photos=photos)
    for finding in findings:
        print(finding, file=sys.stderr if finding.is_note else sys.stdout)
    levels = Counter(finding.level for finding in findings)
    errors, warnings = levels["error"], levels["warning"]
    print(f"{arguments.repository}: errors: {errors}, warnings: {warnings}", flush=True)
    print(f"The core in use: {core.IN_USE}.", file=sys.stderr)
    return int(errors > 0)


def some_of(paths: list[str] | None) -> list[Path]:
    """Evenly spread. A bad file is refused here, so that no model is blamed for it."""
    if not paths:
        return list(PHOTOS)
    found = list(find_images(paths)[0])
    photos = [Path(file) for file in found[:: math.ceil(len(found) / _MOST_PHOTOS)]]
    for photo in photos:
        try:
            refuse_an_address(photo)
            decode_image(photo.read_bytes())
        except InvalidInputError as error:
            raise InvalidInputError(f"{photo}: {error}") from error
    if len(photos) < len(found):
        print(f"note: probing with {len(photos)} of the {len(found)} photos", file=sys.stderr)
    return photos
