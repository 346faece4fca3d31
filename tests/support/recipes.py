"""Pre-processing as users write it: with OpenCV, Pillow and NumPy, and none of this library."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from tests.support.data import PHOTOS


def _opencv(flag):
    return lambda pixels, h, w: cv2.resize(pixels, (w, h), interpolation=flag)


def _pillow(name):
    """Across and then down, as up to Pillow 12. The manual tells of 13's other order."""
    how = Image.Resampling[name]
    return lambda pixels, h, w: np.asarray(
        Image.fromarray(pixels).resize((w, len(pixels)), how).resize((w, h), how)
    )


def _by_index(pixels, height, width):
    rows, columns = (
        (np.arange(new) * (1 / (new / old))).astype(int)
        for old, new in zip(pixels.shape, (height, width), strict=False)
    )
    return pixels[rows][:, columns]


FILTERS = {
    **{f"pillow {name}": _pillow(name) for name in ("NEAREST", "BILINEAR", "BICUBIC", "LANCZOS")},
    **{
        f"opencv {name}": _opencv(getattr(cv2, f"INTER_{name}"))
        for name in ("NEAREST", "LINEAR", "CUBIC", "LANCZOS4", "AREA")
    },
    "floats": lambda pixels, h, w: cv2.resize(pixels.astype(np.float32), (w, h)),
    "numpy": _by_index,
}
IMAGENET = (255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
SCALINGS = [
    (255, 0, 1),
    (1, 0, 1),
    (127.5, 1, 1),
    (1, 127, 128),
    (1, (104, 117, 123), 1),
    (1, (103.53, 116.28, 123.675), (57.375, 57.12, 58.395)),
    (255, (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    IMAGENET,
]
PLACES = ("stretch", "letterbox", "square", "crop", "stretched crop", "edge", "stride")


@dataclass
class Recipe:
    size: tuple
    place: str = "stretch"
    filter: str = "opencv LINEAR"
    order: str = "rgb"
    scaling: tuple = (255, 0, 1)
    centred: bool = False
    pad: tuple = (0, 0, 0)
    rounding: object = round
    upscale: bool = True
    before_crop: int = 0
    channels_first: bool = True

    @classmethod
    def drawn(cls, seed):
        random = np.random.default_rng(seed)

        def one_of(*choices):
            return choices[random.integers(len(choices))]

        place, side = PLACES[seed % len(PLACES)], one_of(64, 96)
        is_oblong = place in ("stretch", "letterbox", "square") and one_of(True, False)
        return cls(
            size=(side, side + 32 * is_oblong),
            place=place,
            filter=list(FILTERS)[seed % len(FILTERS)],
            order=one_of("rgb", "rgb", "bgr", "bgr", "grey", "grey thrice"),
            scaling=one_of(*SCALINGS),
            centred=one_of(True, False),
            pad=one_of(
                (0,) * 3, (114,) * 3, (255,) * 3, tuple(random.integers(0, 256, 3).tolist())
            ),
            rounding=one_of(round, int),
            upscale=one_of(True, True, False),
            before_crop=side + int(random.integers(0, 30)),
            channels_first=one_of(True, True, False),
        )

    @property
    def shape(self):
        sides = ("h", "w") if self.place in ("edge", "stride") else self.size
        channels = 1 if self.order == "grey" else 3
        return (1, channels, *sides) if self.channels_first else (1, *sides, channels)

    def tensor(self, photo):
        pixels = cv2.imread(str(photo))
        pixels = pixels if self.order == "bgr" else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        if self.order.startswith("grey"):
            pixels = np.asarray(Image.fromarray(pixels).convert("L"))
        pixels = np.atleast_3d(self._placed(pixels))
        pixels = pixels.repeat(3, axis=2) if self.order == "grey thrice" else pixels
        divisor, mean, std = (np.resize(np.float32(v), pixels.shape[2]) for v in self.scaling)
        tensor = ((pixels / divisor - mean) / std).astype(np.float32)
        return (tensor.transpose(2, 0, 1) if self.channels_first else tensor)[None]

    def _placed(self, pixels):
        (height, width), (h, w), resize = self.size, pixels.shape[:2], FILTERS[self.filter]
        if self.place == "stretch":
            return resize(pixels, height, width)
        if self.place == "square":
            return resize(self._padded(pixels, max(h, w), max(h, w)), height, width)
        if self.place in ("letterbox", "stride"):
            ratio = min(height / h, width / w, np.inf if self.upscale else 1)
            h, w = self.rounding(h * ratio), self.rounding(w * ratio)
            if self.place == "stride":
                height, width = h + -h % 32, w + -w % 32
            return self._padded(resize(pixels, h, w), height, width)
        edge = height if self.place == "edge" else self.before_crop
        h, w = (
            (edge, edge)
            if self.place == "stretched crop"
            else (int(edge * side / min(h, w)) for side in (h, w))
        )
        pixels = resize(pixels, h, w)
        if self.place == "edge":
            return pixels
        top, left = self.rounding((h - height) / 2), self.rounding((w - width) / 2)
        return pixels[top : top + height, left : left + width]

    def _padded(self, pixels, height, width):
        down, across = height - pixels.shape[0], width - pixels.shape[1]
        top, left = (down // 2, across // 2) if self.centred else (0, 0)
        sides = top, down - top, left, across - left
        return cv2.copyMakeBorder(pixels, *sides, cv2.BORDER_CONSTANT, value=self.pad)


def photo_of(folder, width, height, name="coffee"):
    file = folder / f"{name}_{width}x{height}.png"
    with Image.open(PHOTOS / f"{name}.jpg") as photo:
        photo.resize((width, height)).save(file, compress_level=1)
    return file


def example(folder, recipe, photo):
    """The flag for `new`, with its two files."""
    np.save(file := folder / f"{photo.stem}.npy", recipe.tensor(photo))
    return ["--example", photo, file]
