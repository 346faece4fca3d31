"""Mattes and depth maps."""

import numpy as np
from PIL import Image

from triton_python_model._tensors import Array
from triton_python_model.draw.canvas import WHITE, Canvas
from triton_python_model.draw.labelling import Tag
from triton_python_model.formats.maps import Depth, Map, Matte
from triton_python_model.ops.frames import Frame

# From the lowest value to the highest. They grow lighter, so they read in grey too.
_RAMP = np.array([(20, 10, 70), (120, 30, 130), (220, 70, 80), (250, 160, 40), (250, 250, 170)])
_NO_VALUE, _SUBJECT = (128, 128, 128), (64, 224, 255)


def cut_out(image: Image.Image, matte: Matte) -> Image.Image:
    """Return an RGBA copy that is transparent except on the subject."""
    alpha = matte.resized((image.height, image.width))._as_levels()[0]
    # Colours under clear pixels would let anyone restore the background.
    return Image.fromarray(np.dstack([np.asarray(image) * (alpha > 0)[..., None], alpha]))


def on_chequerboard(picture: Image.Image) -> Image.Image:
    """Return an RGB copy of a cut-out, over a chequerboard."""
    rows, columns = (np.arange(side) // 12 % 2 == 0 for side in picture.size[::-1])
    board = Image.fromarray(np.where(rows[:, None] ^ columns, 255, 204).astype(np.uint8))
    board = board.convert("RGB")
    board.paste(picture, mask=picture)
    return board


def draw_map(canvas: Canvas, found: Map) -> None:
    """Draw depth in colours, or a matte as a tint, so that several can share a picture."""
    if isinstance(found, Matte):
        layer = Image.new("RGBA", list(found.alpha.shape[::-1]), _SUBJECT)
        layer.putalpha(Image.fromarray((found.alpha * 160).astype(np.uint8)))
    else:
        assert isinstance(found, Depth)
        low, high = map(float, found._range())
        layer = _coloured((found.values.astype(np.float64) - low) / (high - low or 1))
    _paste(canvas, layer.convert("RGBA"), found.corners)


def draw_scale(canvas: Canvas, depth: Depth) -> None:
    """Draw the colour bar along the top, between the lowest and the highest value."""
    low, high = (Tag(canvas, [f"{end:.4g}"], canvas.text_size) for end in depth._range())
    width = canvas.image.width // 3
    low.paint(0, 0, WHITE)
    canvas.image.paste(
        _coloured(np.tile(np.linspace(0, 1, width), (low.height, 1))), (low.width, 0)
    )
    high.paint(low.width + width, 0, WHITE)


def _coloured(shares: Array) -> Image.Image:
    channels = [np.interp(shares, np.linspace(0, 1, len(_RAMP)), stops) for stops in _RAMP.T]
    colours = np.where(np.isnan(shares)[..., None], _NO_VALUE, np.dstack(channels))
    return Image.fromarray(colours.astype(np.uint8))


def _paste(canvas: Canvas, layer: Image.Image, corners: Array | None) -> None:
    smooth = Image.Resampling.BILINEAR
    if corners is None:
        layer = layer.resize(canvas.image.size, smooth)
        canvas.image.paste(layer, mask=layer)
    elif hull := canvas.room.hull(outline := canvas.place(corners)):
        left, top, right, bottom = hull
        frame = Frame.whole(canvas.image.size[::-1]).straightened(outline - (left, top), margin=0)
        back = np.linalg.inv(frame.matrix)
        layer = layer.resize(frame.size[::-1], smooth).transform(
            (right - left, bottom - top),
            Image.Transform.PERSPECTIVE,
            (back / back[2, 2]).ravel()[:8].tolist(),
            smooth,
        )
        canvas.image.paste(layer, (left, top), layer)
