"""Real photos to try a network on.

The astronaut is by NASA, in the public domain. The cat, by Stefan van der Walt, and the coffee, by
Rachel Michetti, are CC0.
"""

import math
import sys
from pathlib import Path

from triton_python_model._runs.listing import find_images
from triton_python_model._text import refuse_an_address
from triton_python_model.errors import InvalidInputError
from triton_python_model.ops.images import decode_image

PHOTOS = [Path(__file__).with_name(f"{name}.jpg") for name in ("astronaut", "chelsea", "coffee")]
_MOST_PHOTOS = 12


def photos_among(paths: list[str] | None) -> list[Path]:
    """Ours, or some of the user's, evenly spread. A bad file is refused here, so that no model is
    blamed for it.
    """
    if not paths:
        return list(PHOTOS)
    found = list(find_images(paths)[0])
    photos = [Path(file) for file in found[:: math.ceil(len(found) / _MOST_PHOTOS)]]
    for photo in photos:
        try:
            refuse_an_address(photo)
            decode_image(photo.read_bytes(), bit_depth="auto")
        except InvalidInputError as error:
            raise InvalidInputError(f"{photo}: {error}") from error
    if len(photos) < len(found):
        print(f"note: probing with {len(photos)} of the {len(found)} photos", file=sys.stderr)
    return photos
