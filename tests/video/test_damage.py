"""A damaged clip gives true frames with true numbers, and then an error."""

import av
import pytest

from tests.support.clips import make_clip, numbered, packet_spans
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


def test_a_cameras_stray_data_is_not_damage(tmp_path):
    clip = make_clip(tmp_path / "a.h264", numbered(50), options=REORDERED)
    (start, _), data = packet_spans(clip)[10], clip.read_bytes()
    shorter_than_it_says = b"\0\0\0\x01\x06\x05\x70abc\x80"
    clip.write_bytes(data[:start] + shorter_than_it_says + data[start:])
    assert len(list(read_frames(clip))) == 50
