"""Writing frames as a video file that ordinary players show."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter
from PIL import Image, ImageOps

from triton_python_model._tensors import Array
from triton_python_model.errors import InvalidInputError
from triton_python_model.video.container import file_url, open_clip
from triton_python_model.video.decoding import Frame
from triton_python_model.video.display import EXACT

_H264 = "libx264", {"crf": "20", "preset": "veryfast", "bf": "0"}
_VP9 = "libvpx-vp9", {"crf": "28", "b": "0", "deadline": "realtime", "cpu-used": "8"}
_TICK = Fraction(1, 90_000)  # In seconds. It divides the frame times of all the usual rates.
_BT709_MATRIX = 1  # As streams number it.


class ClipWriter:
    """Encodes frames, each at its own time and all at the size of the first."""

    def __init__(self, container: OutputContainer, rate: Fraction) -> None:
        self._container, self._rate = container, rate
        self._stream: av.VideoStream | None = None
        self._reformatter = VideoReformatter()
        self._last_tick = -1

    def add(self, frame: Frame) -> None:
        stream = self._stream = self._stream or self._add_stream(frame)
        pixels = _fitted(frame.image, stream.codec_context.width, stream.codec_context.height)
        converted = self._reformatter.reformat(
            av.VideoFrame.from_ndarray(pixels, "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            interpolation=EXACT,
        )
        self._last_tick = max(round(frame.time / _TICK), self._last_tick + 1)
        converted.pts, converted.time_base = self._last_tick, _TICK
        self.encode(converted)

    def encode(self, frame: av.VideoFrame | None) -> None:
        """None flushes the encoder."""
        for packet in self._stream.encode(frame) if self._stream else ():
            packet.duration = round(1 / self._rate / _TICK)  # Or the last frame would not show.
            self._container.mux(packet)

    def _add_stream(self, first: Frame) -> av.VideoStream:
        codec, options = _VP9 if self._container.format.name == "webm" else _H264
        if codec not in av.codecs_available:
            raise InvalidInputError(f"this build of PyAV lacks the encoder {codec}")
        stream = self._container.add_stream(codec, self._rate, options, time_base=_TICK)
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        # Players want yuv420p, which has only even sizes.
        context.width, context.height = (side + side % 2 for side in first.image.size)
        context.pix_fmt, context.sample_aspect_ratio = "yuv420p", first.pixel_aspect
        context.colorspace, context.color_range = _BT709_MATRIX, ColorRange.MPEG
        context.color_primaries, context.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        return stream


@contextmanager
def write_clip(file: str, rate: Fraction, comment: str) -> Iterator[ClipWriter]:
    """The suffix chooses the container. Without a frame, no file is made."""
    try:
        with av.open(file_url(file), "w") as container:
            container.metadata["comment"] = comment
            yield (writer := ClipWriter(container, rate))
            writer.encode(None)
    except av.FFmpegError as error:
        raise OSError(f"cannot write {file}: {error.strerror}") from error


def read_comment(file: str) -> str | None:
    try:
        with open_clip(file) as (container, _):
            return container.metadata.get("comment") or container.metadata.get("COMMENT")
    except InvalidInputError:
        return None


def _fitted(image: Image.Image, width: int, height: int) -> Array:
    """An odd side repeats its last pixels. A frame of another size is scaled, between bars."""
    if not (0 <= width - image.width <= 1 and 0 <= height - image.height <= 1):
        image = ImageOps.pad(image, (width, height))
    margins = (0, height - image.height), (0, width - image.width), (0, 0)
    return np.pad(np.asarray(image), margins, "edge")
