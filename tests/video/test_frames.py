"""Frames come in order, on time, and as a player shows them."""

import gc
import os
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from tests.support.clips import LOSSLESS, make_clip, make_sound, numbered, stamped_in_decoding_order
from tests.support.processes import open_files
from triton_python_model.errors import InvalidInputError
from triton_python_model.video import read_frames

PICTURE = next(numbered(1))
PQ, HLG = 16, 18


def flat(colour):
    return [np.full((32, 32, 3), colour, np.uint8)]


def only_frame(clip):
    (frame,) = read_frames(clip)
    return np.asarray(frame.image)


def test_pixels_are_exact_even_at_an_odd_size(tmp_path):
    frames = list(numbered(7, (33, 47)))
    clip = make_clip(tmp_path / "a.mkv", frames, **LOSSLESS)
    assert np.array_equal([frame.image for frame in read_frames(clip)], frames)
    chosen = list(read_frames(clip, every=2, skip={2}))
    assert [(frame.index, frame.time) for frame in chosen] == [(0, 0), (4, 0.16), (6, 0.24)]
    assert np.array_equal(chosen[1].image, frames[4])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{suffix}", {}) for suffix in ("mp4", "mov", "mkv", "ts", "avi", "flv", "h264")),
        ("fragments.mp4", {"muxer": {"movflags": "frag_keyframe+empty_moov"}}),
        ("browser.webm", {"codec": "libvpx", "muxer": {"live": "1"}}),
        ("divx.avi", {"codec": "mpeg4", "max_b_frames": 2}),
        ("camera.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p"}),
        ("a.mpg", {"codec": "mpeg2video", "max_b_frames": 2}),
    ],
)
def test_kinds_of_file(tmp_path, name, options):
    greys = [flat(20 * index)[0] for index in range(12)]
    frames = list(read_frames(make_clip(tmp_path / name, greys, rate=50, **options)))
    assert [round(frame.image.getpixel((9, 9))[1] / 20) for frame in frames] == list(range(12))
    assert [frame.time for frame in frames] == [index / 50 for index in range(12)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_variable_rate_and_a_late_start(tmp_path, name):
    clip = make_clip(tmp_path / name, numbered(5), milliseconds=[7000, 7040, 7100, 7900, 7920])
    assert [frame.time for frame in read_frames(clip)] == [0, 0.04, 0.1, 0.9, 0.92]


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv", "b.ts"])
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_b_frames_that_are_stamped_in_decoding_order(tmp_path, name, codec):
    options = {"bf": "3", "x264-params": "b-adapt=0", "x265-params": "log-level=0:b-adapt=0"}
    clip = make_clip(tmp_path / "a.mp4", numbered(100), codec=codec, options=options)
    frames = list(read_frames(stamped_in_decoding_order(clip, tmp_path / name)))
    assert frames == list(read_frames(clip))
    assert frames[-1].time == 3.96


def test_frames_that_a_trim_hides_do_not_count(tmp_path):
    times = list(range(-120, 120, 40))
    clip = make_clip(tmp_path / "a.mp4", numbered(6), milliseconds=times, **LOSSLESS)
    assert [(f.index, f.image.getpixel((0, 0))[0]) for f in read_frames(clip)] == [
        (0, 3),
        (1, 4),
        (2, 5),
    ]


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_rotation_and_mirror(tmp_path, quarters, is_mirrored):
    def matrix(stream):
        stream.set_display_rotation(90 * quarters, hflip=is_mirrored)

    clip = make_clip(tmp_path / "a.mov", [PICTURE] * 2, matrix=matrix, **LOSSLESS)
    turned = np.rot90(PICTURE, quarters)
    shown = turned[:, ::-1] if is_mirrored else turned
    assert np.array_equal([frame.image for frame in read_frames(clip)], [shown] * 2)


def crop(clip, width, height, right=0, down=0):
    """Adds a `clap` box, which places the picture by its centre, to a MOV whose index is last."""
    data = bytearray(clip.read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, right, 1, down, 1)
    at = data.rindex(b"moov")
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        at = data.index(parent, at)
        struct.pack_into(">I", data, at - 4, struct.unpack_from(">I", data, at - 4)[0] + len(box))
    at = data.index(b"avcC", at) - 4
    clip.write_bytes(data[:at] + box + data[at:])
    return clip


@pytest.mark.parametrize("quarters", [0, 1])
@pytest.mark.parametrize(("right", "down"), [(0, 0), (5, -9)])
def test_a_containers_crop_comes_before_its_turn(tmp_path, quarters, right, down):
    def matrix(stream):
        stream.set_display_rotation(90 * quarters)

    stored = next(numbered(1, (96, 128)))
    clip = make_clip(tmp_path / "a.mov", [stored], matrix=matrix, **LOSSLESS)
    shown = np.rot90(stored[16 + down : 80 + down, 16 + right : 112 + right], quarters)
    assert np.array_equal(only_frame(crop(clip, 96, 64, right, down)), shown)
    assert av.logging.get_level() is None


def test_a_crop_in_matroska(tmp_path):
    clip = crop(make_clip(tmp_path / "a.mov", [PICTURE], **LOSSLESS), 40, 30)
    with av.open(str(clip)) as source, av.open(str(tmp_path / "a.mkv"), "w") as copy:
        packet = next(source.demux())
        packet.stream = copy.add_stream_from_template(packet.stream)
        copy.mux(packet)
    assert np.array_equal(only_frame(tmp_path / "a.mkv"), PICTURE[9:39, 12:52])


@pytest.mark.parametrize("size", [(0, 0), (500, 500)])
def test_an_impossible_crop_is_ignored(tmp_path, size):
    clip = crop(make_clip(tmp_path / "a.mov", [PICTURE], **LOSSLESS), *size)
    assert np.array_equal(only_frame(clip), PICTURE)


def test_a_phone_held_upright_turns_clockwise_and_so_does_the_pixels_shape(tmp_path):
    def matrix(stream):
        stream.set_display_matrix([0, 1 << 16, 0, -1 << 16, 0, 0, 48 << 16, 0, 1 << 30])

    wide = Fraction(4, 3)
    clip = make_clip(
        tmp_path / "a.mov", [PICTURE], matrix=matrix, sample_aspect_ratio=wide, **LOSSLESS
    )
    (frame,) = read_frames(clip)
    assert np.array_equal(frame.image, np.rot90(PICTURE, -1))
    assert frame.pixel_aspect == 1 / wide


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("color_range", [1, 2], ids=["limited", "full"])
@pytest.mark.parametrize(("matrix", "tag"), [("ITU601", 6), ("ITU709", 1), ("ITU601", 2)])
def test_colour_matrix_and_range(tmp_path, matrix, tag, color_range, pix_fmt):
    clip = make_clip(
        tmp_path / "a.mp4",
        flat((220, 60, 30)),
        options={"qp": "0"},
        convert={"dst_colorspace": matrix, "dst_color_range": color_range},
        colorspace=tag,
        color_range=color_range,
        pix_fmt=pix_fmt,
    )
    assert only_frame(clip)[9, 9].tolist() == pytest.approx([220, 60, 30], abs=2)


@pytest.mark.parametrize(
    ("curve", "signal", "shown"),
    [
        # ITU-R BT.2408 puts a grey card at 38% of either signal, and white at 58% or 75%.
        (PQ, 97, (100, 100, 100)),
        (HLG, 97, (100, 100, 100)),
        (PQ, 148, (248, 248, 248)),
        (HLG, 191, (248, 248, 248)),
        (PQ, (123, 87, 64), (200, 60, 30)),
        (HLG, (157, 76, 42), (200, 60, 30)),
    ],
)
def test_hdr_becomes_srgb(tmp_path, curve, signal, shown):
    tags = {"color_trc": curve, "color_primaries": 9, "colorspace": 9, "pix_fmt": "yuv420p10le"}
    clip = make_clip(tmp_path / "a.mp4", flat(signal), options={"qp": "0"}, **tags)
    assert only_frame(clip)[9, 9].tolist() == pytest.approx(shown, abs=5)


def test_a_name_like_a_url_and_tags_that_are_not_utf8(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clip = make_clip(Path("cam:12 é.mp4"), [PICTURE], **LOSSLESS)
    clip.write_bytes(clip.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert np.array_equal(only_frame(clip), PICTURE)


@pytest.mark.parametrize("kind", [str, Path])
def test_an_address_is_refused_unless_it_is_a_file(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInputError, match="streams and URLs are not read"):
        only_frame(kind("cam://door/a.mp4"))
    make_clip(Path("cam:/door/a.mp4"), [PICTURE], **LOSSLESS)
    assert np.array_equal(only_frame(kind("cam://door/a.mp4")), PICTURE)


def test_files_without_frames(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("my notes")
    make_sound(tmp_path / "sound.mp4")
    causes = {"empty": "is empty", "text": "not a video", "sound": "only sound", "gone": "No such"}
    for name, cause in causes.items():
        with pytest.raises(InvalidInputError, match=cause):
            next(read_frames(tmp_path / f"{name}.mp4"))
    os.mkfifo(tmp_path / "pipe.ts")
    with pytest.raises(InvalidInputError, match="ordinary file"):
        next(read_frames(tmp_path / "pipe.ts"))
    with pytest.raises(InvalidInputError, match="every must be"):
        next(read_frames(tmp_path / "sound.mp4", every=0))


def test_frames_are_let_go_and_the_file_is_closed(tmp_path):
    def decoded_frames():
        return sum(type(item) is av.VideoFrame for item in gc.get_objects())

    clip = make_clip(tmp_path / "a.mp4", numbered(200))
    gc.collect()
    gc.disable()  # Frames are large and few, so the collector would come too late for them.
    try:
        frames = read_frames(clip)
        assert any(frame.index == 150 for frame in frames)
        assert 0 < decoded_frames() < 25
    finally:
        gc.enable()
    frames.close()
    assert str(clip) not in open_files()
