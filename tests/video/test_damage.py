"""A damaged clip gives true frames with true numbers, and then an error."""

import av
import numpy as np
import pytest

from tests.support.clips import make_clip, numbered, packet_spans, stamped_in_decoding_order
from triton_python_model.errors import InvalidInputError
from triton_python_model.video import read_frames

REORDERED = {"x264-params": "b-adapt=0:bframes=3:scenecut=0:keyint=20"}
KINDS = {
    "a.mp4": {"options": REORDERED, "muxer": {"movflags": "faststart"}},
    "a.mkv": {"options": REORDERED},
    "a.avi": {"options": REORDERED},
    "a.ts": {"options": REORDERED},
    "a.webm": {"codec": "libvpx"},
    "divx.avi": {"codec": "mpeg4", "max_b_frames": 2},
}


def frames_before_the_error(clip, damaged):
    """How many there are. They must be the same as the sound clip's."""
    whole, kept = list(read_frames(clip)), []
    clip.write_bytes(damaged)
    with pytest.raises(InvalidInputError) as error:
        for frame in read_frames(clip):
            kept.append(frame)
    assert f"damaged after frame {len(kept) - 1}, at {kept[-1].time:.2f} s" in str(error.value)
    assert kept == whole[: len(kept)]
    return len(kept)


@pytest.mark.parametrize("packet", [29, 30, 31, 32])
@pytest.mark.parametrize("name", KINDS)
def test_a_file_that_is_cut_inside_a_frame(tmp_path, name, packet):
    clip = make_clip(tmp_path / name, numbered(50), **KINDS[name])
    start, size = packet_spans(clip)[packet]
    count = frames_before_the_error(clip, clip.read_bytes()[: start + size // 2])
    assert packet - 2 <= count <= packet


@pytest.mark.parametrize("other_size", [192, 204])
def test_a_cut_that_would_be_a_whole_packet_of_another_size(tmp_path, other_size):
    clip = make_clip(tmp_path / "a.ts", numbered(50), **KINDS["a.ts"])
    start, _ = packet_spans(clip)[30]
    end = next(n for n in range(start, 2 * start) if n % 188 and not n % other_size)
    assert frames_before_the_error(clip, clip.read_bytes()[:end]) >= 28


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.webm", "a.avi"])
def test_a_file_that_is_cut_between_frames(tmp_path, name):
    clip = make_clip(tmp_path / name, numbered(50), **KINDS[name])
    start, _ = packet_spans(clip)[30]
    assert 28 <= frames_before_the_error(clip, clip.read_bytes()[:start]) <= 30


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "divx.avi"])
def test_a_hole_in_the_middle(tmp_path, name):
    clip = make_clip(tmp_path / name, numbered(80), **KINDS[name])
    spans, data = packet_spans(clip), clip.read_bytes()
    start, end = spans[30][0], spans[34][0]
    holed = data[:start] + bytes(end - start) + data[end:]
    assert 25 <= frames_before_the_error(clip, holed) <= 30
    assert av.logging.get_level() is None


def test_a_frame_that_the_decoder_would_patch_up(tmp_path):
    clip = make_clip(tmp_path / "a.mp4", numbered(50), options=REORDERED)
    (start, size), data = packet_spans(clip)[20], bytearray(clip.read_bytes())
    data[start + size // 2 : start + size] = bytes(size - size // 2)
    assert frames_before_the_error(clip, data) == 20


def test_a_broadcast_that_was_joined_between_key_frames_is_sound(tmp_path):
    clip = make_clip(tmp_path / "a.ts", numbered(50), options=REORDERED)
    whole = [frame.image for frame in read_frames(clip)]
    clip.write_bytes(clip.read_bytes()[packet_spans(clip)[7][0] :])
    assert [frame.image for frame in read_frames(clip)] == whole[20:]


def segments(folder, codec="libx264", **muxer):
    """The bytes of 250 frames in five parts."""
    options = {"g": "50", "sc_threshold": "0", "x265-params": "log-level=0:scenecut=0"}
    options |= {"qmax": "3"} if codec == "mpeg2video" else {}  # Or its colours drift.
    muxer |= {"segment_time": "2"}
    make_clip(
        folder / "%d.ts", numbered(250), codec=codec, options=options, kind="segment", muxer=muxer
    )
    return [(folder / f"{number}.ts").read_bytes() for number in range(5)]


@pytest.mark.parametrize(
    ("codec", "muxer"),
    [
        ("libx264", {}),
        ("libx265", {}),
        ("mpeg2video", {}),
        ("libx264", {"reset_timestamps": "1"}),
        ("libx264", {"segment_format_options": "mpegts_m2ts_mode=1"}),
        ("libx264", {"segment_format_options": "muxrate=500000"}),
    ],
)
def test_joined_segments_are_sound(tmp_path, codec, muxer):
    (clip := tmp_path / "a.ts").write_bytes(b"".join(segments(tmp_path, codec, **muxer)))
    frames = list(read_frames(clip))
    assert [frame.time for frame in frames] == [index / 25 for index in range(250)]
    reds = [np.asarray(frame.image)[..., 0].mean() for frame in frames]
    assert reds[30:220] == pytest.approx(range(30, 220), abs=10)


def test_a_missing_segment_shows_in_the_times(tmp_path):
    first, _, third, *_ = segments(tmp_path)
    (clip := tmp_path / "a.ts").write_bytes(first + third)
    times = [index / 25 for index in (*range(50), *range(100, 150))]
    assert [frame.time for frame in read_frames(clip)] == times


@pytest.mark.parametrize("lost", [75, 98, 100])
def test_a_lost_packet_is_not_taken_for_a_join(tmp_path, lost):
    (clip := tmp_path / "a.ts").write_bytes(data := b"".join(segments(tmp_path)))
    start, _ = packet_spans(clip)[lost]
    assert lost - 6 <= frames_before_the_error(clip, data[:start] + data[start + 188 :]) <= lost


@pytest.mark.parametrize("name", ["a.ts", "a.m2ts"])
@pytest.mark.parametrize("offset", [1, 77, 187])
def test_a_recording_that_starts_inside_a_packet(tmp_path, name, offset):
    clip = make_clip(tmp_path / name, numbered(50), options=REORDERED)
    whole, data = [frame.image for frame in read_frames(clip)], clip.read_bytes()
    clip.write_bytes(data := data[packet_spans(clip)[7][0] + offset :])
    assert [frame.image for frame in read_frames(clip)] == whole[20:]
    assert frames_before_the_error(clip, data[: packet_spans(clip)[-5][0] + 50]) >= 22


@pytest.mark.parametrize(
    ("name", "options", "past_the_start"),
    [
        *(("a.flv", {}, extra) for extra in (0, 3, 20)),
        ("live.flv", {"muxer": {"flvflags": "no_duration_filesize"}}, 3),
        *(("a.y4m", {"codec": "rawvideo"}, extra) for extra in (-3, 0, 2000)),
        ("a.dv", {"codec": "dvvideo"}, 70_000),
    ],
)
def test_a_cut_that_ffmpeg_takes_for_the_end(tmp_path, name, options, past_the_start):
    size = (576, 720) if name == "a.dv" else (48, 64)
    clip = make_clip(tmp_path / name, numbered(8, size), options={"bf": "0"}, **options)
    start, _ = packet_spans(clip)[5]
    assert frames_before_the_error(clip, clip.read_bytes()[: start + past_the_start]) == 5


@pytest.mark.parametrize("flags", ["frag_keyframe+empty_moov", "frag_keyframe", "dash"])
@pytest.mark.parametrize("past_the_start", [1, 7, 8, 30, 60, 90])
def test_a_cut_in_a_fragments_header(tmp_path, flags, past_the_start):
    muxer = {"movflags": f"{flags}+frag_keyframe"}
    clip = make_clip(tmp_path / "a.mp4", numbered(100), options=REORDERED, muxer=muxer)
    data = clip.read_bytes()
    start = data.rindex(b"moof", 0, packet_spans(clip)[20][0]) - 4
    assert frames_before_the_error(clip, data[: start + past_the_start]) == 20


@pytest.mark.parametrize("packet", [29, 30, 31, 32])
def test_a_cut_among_frames_that_are_stamped_in_decoding_order(tmp_path, packet):
    clip = make_clip(tmp_path / "a.mp4", numbered(50), options=REORDERED)
    clip = stamped_in_decoding_order(clip, tmp_path / "b.mp4", {"movflags": "faststart"})
    start, _ = packet_spans(clip)[packet]
    assert frames_before_the_error(clip, clip.read_bytes()[:start]) >= packet - 4


def test_an_mxf_file_that_is_cut_between_frames(tmp_path):
    clip = make_clip(tmp_path / "a.mxf", numbered(20), codec="mpeg2video")
    start, _ = packet_spans(clip)[12]
    assert 10 <= frames_before_the_error(clip, clip.read_bytes()[:start]) <= 12


def test_a_cut_in_a_stream_that_began_late(tmp_path):
    clip = make_clip(tmp_path / "a.flv", numbered(300), options={"bf": "0"})
    start, _ = packet_spans(clip)[290]
    sound_tag = b"\x08\0\0\x40" + bytes(7) + b"\x2e" + bytes(9)
    assert frames_before_the_error(clip, clip.read_bytes()[:start] + sound_tag) == 290


@pytest.mark.parametrize(("name", "codec"), [("a.ogv", "libvpx"), ("a.wmv", "wmv2")])
def test_a_cut_in_a_file_of_pages(tmp_path, name, codec):
    clip = make_clip(tmp_path / name, numbered(100), codec=codec)
    data, (start, _) = clip.read_bytes(), packet_spans(clip)[70]
    for end in (start, start + 10, start + 500):
        clip.write_bytes(data)
        assert 30 < frames_before_the_error(clip, data[:end]) < 100


def test_a_cameras_stray_data_is_not_damage(tmp_path):
    clip = make_clip(tmp_path / "a.h264", numbered(50), options=REORDERED)
    (start, _), data = packet_spans(clip)[10], clip.read_bytes()
    shorter_than_it_says = b"\0\0\0\x01\x06\x05\x70abc\x80"
    clip.write_bytes(data[:start] + shorter_than_it_says + data[start:])
    assert len(list(read_frames(clip))) == 50
