"""From a decoded frame to what a person sees: cropped, upright, 8-bit RGB."""

from fractions import Fraction
from functools import cache

import av
import numpy as np
from av.video.reformatter import ColorTrc, Interpolation, VideoReformatter
from PIL import Image, ImageFilter

from triton_python_model._tensors import Array

# Without these flags, the conversion is off by a few levels, and differs between processors.
# PyAV 17, the last for Python 3.10, has no names for them.
_ACCURATE_ROUNDING, _FULL_CHROMA = 0x40000, 0x2000
EXACT = int(Interpolation.BILINEAR) | _ACCURATE_ROUNDING | _FULL_CHROMA

# By the signs of a, b, c and d in a display matrix, which shows (x, y) at (ax + cy, bx + dy).
_UPRIGHT: dict[tuple[int, ...], Image.Transpose] = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


class Display:
    """How one clip is to be shown, as its stream and its first frame tell."""

    def __init__(
        self, stream: av.VideoStream, first: av.VideoFrame, margins: tuple[int, ...]
    ) -> None:
        self._margins = margins
        signs = _matrix_signs(first)
        self._turn = _UPRIGHT.get(signs)
        stored = stream.sample_aspect_ratio or Fraction(1)
        aspect = Fraction(stored.numerator, stored.denominator)
        self.pixel_aspect = aspect if signs[0] else 1 / aspect
        self._reformatter = VideoReformatter()

    def image(self, frame: av.VideoFrame) -> Image.Image:
        rgb = self._reformatter.reformat(frame, format="rgb24", interpolation=EXACT)
        pixels, (left, right, top, bottom) = rgb.to_ndarray(), self._margins
        if left + right < frame.width and top + bottom < frame.height:
            pixels = pixels[top : frame.height - bottom, left : frame.width - right]
        image = Image.fromarray(pixels)
        if frame.color_trc in _TO_NITS:  # It is HDR, and must be tone-mapped to sRGB.
            image = image.filter(_table(frame.color_trc))
        return image if self._turn is None else image.transpose(self._turn)


def _matrix_signs(frame: av.VideoFrame) -> tuple[int, ...]:
    """The display matrix's signs, at the nearest quarter turn. `rotation` would miss a mirror."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1, 0, 0, 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return 0, int(np.sign(b)), int(np.sign(c)), 0
    return int(np.sign(a)) or 1, 0, 0, int(np.sign(d))


# Phones record HDR by default. Read as if it were the sRGB that models were trained on, such a
# frame is pale and grey. The curves are those of ITU-R BT.2100.
_WHITE_NITS = 203  # A white page in an HDR picture. Only highlights are brighter.
_KNEE = 0.75  # Light above this share of white is squeezed, so that highlights keep some detail.
_TABLE_SIDE = 52  # An entry for every fifth level. Pillow interpolates between them.
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])
_BT2020_TO_SRGB = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def _pq_to_nits(signal: Array) -> Array:
    root = signal ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return np.asarray(10_000 * ratio ** (1 / 0.1593017578125))


def _hlg_to_nits(signal: Array) -> Array:
    """On the reference display, whose peak is 1,000 nits."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return np.asarray(1000 * scene * (scene @ _BT2020_LUMINANCE)[:, None] ** 0.2)


_TO_NITS = {int(ColorTrc.SMPTE2084): _pq_to_nits, int(ColorTrc.ARIB_STD_B67): _hlg_to_nits}


@cache
def _table(transfer_curve: int) -> ImageFilter.Color3DLUT:
    blue, green, red = np.indices((_TABLE_SIDE,) * 3).reshape(3, -1) / (_TABLE_SIDE - 1)
    nits = _TO_NITS[transfer_curve](np.column_stack([red, green, blue]))
    light = np.maximum(nits @ _BT2020_TO_SRGB.T / _WHITE_NITS, 0)
    squeezed = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    light = np.where(light > _KNEE, squeezed, light)
    srgb = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(_TABLE_SIDE, srgb.astype(np.float32))
