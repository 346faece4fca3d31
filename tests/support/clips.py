"""Small video files whose frames show their own number."""

from fractions import Fraction

import av
import numpy as np

LOSSLESS = {"codec": "libx264rgb", "pix_fmt": "rgb24", "options": {"crf": "0"}}


def numbered(count, size=(48, 64)):
    """Frames whose red is their number. Their green is a pattern that moves."""
    pattern = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    for index in range(count):
        red, green = np.full(size, index % 256, np.uint8), np.roll(pattern, index, axis=1)
        yield np.dstack([red, green, np.zeros_like(red)])


def make_clip(
    path,
    frames,
    *,
    codec="libx264",
    rate=25,
    milliseconds=None,
    options=None,
    muxer=None,
    kind=None,
    matrix=None,
    convert=None,
    **settings,
):
    """`settings` go to the encoder, and `convert` to the conversion from RGB."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tick = Fraction(1, 1000) if milliseconds else 1 / Fraction(rate)
    with av.open(f"file:{path}", "w", kind, options=muxer) as container:
        stream = container.add_stream(codec, rate, options, time_base=tick)
        encoder = stream.codec_context
        for name, value in ({"pix_fmt": "yuv420p"} | settings).items():
            setattr(encoder, name, value)
        if matrix:
            matrix(stream)
        for index, pixels in enumerate(frames):
            if index == 0:
                encoder.height, encoder.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.colorspace = encoder.colorspace  # PyAV 17 takes BT.2020 in no other way.
            frame = frame.reformat(format=encoder.pix_fmt, **convert or {})
            frame.pts, frame.time_base = milliseconds[index] if milliseconds else index, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def stamped_in_decoding_order(clip, path, muxer=None):
    """A copy whose pts equal its dts, as one from an AVI file has them."""
    with av.open(str(clip)) as source, av.open(str(path), "w", options=muxer) as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux() if packet.size]
        first = packets[0].dts
        for packet in packets:
            packet.pts = packet.dts = packet.dts - first
            packet.stream = stream
            copy.mux(packet)
    return path


def make_sound(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def packet_spans(path):
    """Where each frame's data starts in the file, and its length."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def played(path):
    """Each frame's time and pixels, by PyAV alone."""
    with av.open(str(path)) as container:
        return [
            (frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)
        ]
