"""Real photos to try a network on.

The astronaut is by NASA, in the public domain. The cat, by Stefan van der Walt, and the coffee, by
Rachel Michetti, are CC0.
"""

import math
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from triton_python_model._runs.listing import find_images
from triton_python_model._tensors import Size
from triton_python_model._text import refuse_an_address
from triton_python_model.errors import InvalidInputError
from triton_python_model.ops.images import decode_image

PHOTOS = [Path(__file__).with_name(f"{name}.jpg") for name in ("astronaut", "chelsea", "coffee")]
_MOST_PHOTOS = 12
_RANGES = ((0, 255), (0, 255), (0, 255), (120, 245), (10, 130), (0, 255), (0, 255))


def made_photo(folder: Path, size: Size, number: int) -> Path:
    """Write a sample photo of this size, and return its path.

    Its noise reveals the resizing filter, and a pale or dark one reveals any adaptive step.
    """
    file = folder / f"photo_{size[1]}x{size[0]}.jpg"
    if not file.exists():
        low, high = _RANGES[number % len(_RANGES)]
        with Image.open(PHOTOS[number % len(PHOTOS)]) as photo:
            levels = np.asarray(photo.resize(size[::-1]), np.int16)
        levels += np.random.default_rng(number).integers(-10, 11, levels.shape, np.int16)
        made = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
        made.point(lambda level: low + level * (high - low) // 255).save(file, quality=95)
    return file


def photos_among(paths: list[str] | None) -> list[Path]:
    """An evenly spread selection of the user's photos or, if there are none, the samples.

    A bad file is refused here, so that no model is blamed for it.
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
