"""A clip's outcomes, and its annotated video."""

import os
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.support.clips import LOSSLESS, make_clip, numbered, played
from triton_python_model._runs.clips import predict_clip
from triton_python_model._runs.listing import find_images
from triton_python_model._runs.pictures import picture_paths
from triton_python_model._runs.result_file import open_results
from triton_python_model.errors import InferenceError, InvalidInputError
from triton_python_model.formats import Detections
from triton_python_model.formats.document import make_document

NOTHING = make_document(Detections.task, [Detections.empty().to_json()])
ORANGE = np.full((241, 321, 3), (220, 60, 30), np.uint8)


def annotate(clip, video, predict=lambda image: NOTHING, **options):
    return list(predict_clip(predict, str(clip), earlier={}, video=str(video), **options))


@pytest.mark.parametrize("suffix", [".mp4", ".m4v", ".mov", ".mkv", ".webm"])
def test_the_video_keeps_times_and_colours_and_is_known_as_ours(tmp_path, suffix):
    times = [500, 540, 600, 1400, 1420]
    clip = make_clip(tmp_path / "in" / "a.mkv", [ORANGE] * 5, milliseconds=times, **LOSSLESS)
    video = tmp_path / "drawn" / f"a{suffix}"
    assert [outcome.frame for outcome in annotate(clip, video, every=2)] == [0, 2, 4]
    shown = played(video)
    assert [time for time, _ in shown] == pytest.approx([0, 0.1, 0.92])
    assert shown[0][1].shape == (242, 322, 3)
    assert np.abs(shown[0][1] - ORANGE[0, 0].astype(int)).max() <= 5
    assert picture_paths({str(clip): video.name}, video.parent) == {str(clip): str(video)}
    assert list(find_images([str(tmp_path)], [video.parent], videos=True)[0]) == [str(clip)]


def test_a_turned_clip_is_drawn_upright_and_keeps_its_proportions(tmp_path):
    clip = make_clip(
        tmp_path / "a.mov",
        [ORANGE] * 2,
        matrix=lambda stream: stream.set_display_rotation(-90),
        sample_aspect_ratio=Fraction(4, 3),
        **LOSSLESS,
    )
    annotate(clip, tmp_path / "b.mov")
    with av.open(tmp_path / "b.mov") as video:
        frame = next(video.decode(video=0))
        assert (frame.width, frame.height, frame.rotation) == (242, 322, 0)
        assert video.streams.video[0].sample_aspect_ratio == Fraction(3, 4)
        assert video.duration == 80_000


def test_a_clip_whose_size_changes(tmp_path):
    parts = [make_clip(tmp_path / "a.h264", numbered(2, (n, 320))).read_bytes() for n in (48, 96)]
    (tmp_path / "a.h264").write_bytes(b"".join(parts))
    heights = []
    annotate(tmp_path / "a.h264", tmp_path / "b.mp4", lambda i: heights.append(i.height) or NOTHING)
    assert heights == [48, 48, 96, 96]
    assert [pixels.shape for _, pixels in played(tmp_path / "b.mp4")] == [(48, 320, 3)] * 4


@pytest.mark.parametrize("in_flight", [1, 4])
def test_a_refused_frame_has_an_error_and_stays_in_the_video(tmp_path, in_flight):
    def predict(image):
        if image.getpixel((0, 0))[0] == 0:
            raise InferenceError("too dark", "INVALID_ARG")
        return NOTHING

    clip = make_clip(tmp_path / "a.mp4", numbered(3), **LOSSLESS)
    outcomes = annotate(clip, tmp_path / "b.mp4", predict, in_flight=in_flight)
    assert [(o.frame, o.document) for o in outcomes] == [(0, None), (1, NOTHING), (2, NOTHING)]
    assert [pixels.shape for _, pixels in played(tmp_path / "b.mp4")] == [(240, 320, 3)] * 3


def test_a_run_that_stops_leaves_the_earlier_video(tmp_path):
    def predict(image):
        if image.getpixel((0, 0))[0] == 15:
            raise InferenceError("gone", "UNAVAILABLE")
        return NOTHING

    clip, video = make_clip(tmp_path / "a.mp4", numbered(20), **LOSSLESS), tmp_path / "b.mp4"
    annotate(clip, video)
    with pytest.raises(InferenceError, match="gone"):
        annotate(clip, video, predict)
    assert (sorted(os.listdir(tmp_path)), len(played(video))) == (["a.mp4", "b.mp4"], 20)


def test_videos_are_named_after_their_clips_and_replace_nobodys(tmp_path):
    names = {"x/a.MOV": "a.MOV", "y/a.mov": "a.mov", "b.avi": "b.avi"}
    paths = picture_paths(names, tmp_path).values()
    assert [os.path.basename(path) for path in paths] == ["a.MOV", "a-2.mov", "b.avi.mp4"]
    theirs = make_clip(tmp_path / "c.mp4", numbered(1))
    annotate(theirs, ours := tmp_path / "d.mp4")
    for source, name in ((theirs, "c.mp4"), ("elsewhere/c.mp4", "c.mp4"), (ours, "d.mp4")):
        with pytest.raises(InvalidInputError, match="a video would replace"):
            picture_paths({str(source): name}, tmp_path)


def test_earlier_frames_are_found_in_a_file_that_another_program_saved(tmp_path):
    lines = [
        '{"source": "a.mp4", "frame": 0, "task": "é"}',
        '{"source": "./a.mp4", "frame": "2", "task": "b"}',
        '{"source": "a.jpg", "frame": "a column of my own"}',
    ]
    (tmp_path / "out").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    file, done = open_results(tmp_path / "out", dict, resume=True)
    file.close()
    assert {n: line["task"] for n, line in done.frames_of("a.mp4").items()} == {0: "é", 2: "b"}
    assert done.has_image("a.jpg")
