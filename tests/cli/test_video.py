"""Clips in `triton-model run` and `predict`."""

import json
import os
import signal
import subprocess
import sys
import zlib

import numpy as np
import pytest

from tests.support.clips import LOSSLESS, make_clip, make_sound, numbered, packet_spans, played
from tests.support.commands import running, start
from tests.support.echo import labels_in, pixels, write_images, write_pipeline
from tests.support.models import command
from tests.support.pipelines import write_seeing
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow
in_process_and_over_grpc = pytest.mark.parametrize(
    "side", ["fake", pytest.param("grpc", marks=pytest.mark.server)], indirect=True
)

# Its label is a checksum of the pixels. It refuses the frame whose red is the parameter `refuse`.
CHECKSUM = """import zlib
        if str(pixels[0, 0, 0]) == context.parameters.get("refuse"):
            raise InvalidInputError("not this one")
        label = str(zlib.crc32(pixels.tobytes()))
        return f.Detections(xyxy=[[0, 0, 1, 1]], scores=[1], labels=[label])"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = write_pipeline(tmp_path_factory.mktemp("video"))
    write_seeing(root, "checksum", "Detections", CHECKSUM)
    return root


def red_clip(path, count, **options):
    """Frame n has the red value n, which the model `ensemble` gives as its label."""
    return make_clip(path, (pixels(red, (240, 320)) for red in range(count)), **LOSSLESS, **options)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_annotated(video, frames):
    """The box round each frame is all that has any green."""
    shown = played(video)
    assert [time for time, _ in shown] == pytest.approx([frame / 25 for frame in frames])
    assert [image[120, 160, 0] for _, image in shown] == pytest.approx(list(frames), abs=6)
    assert all(image[-1, 160, 1] > 50 > image[120, 160, 1] for _, image in shown)


def test_a_clip_becomes_lines_and_an_annotated_video(side, repository, tmp_path):
    clip = red_clip(tmp_path / "my clip.mp4", 20)
    run = command(*start(side, repository), clip, "--draw", tmp_path / "drawn")
    found = lines(run.stdout)
    assert run.returncode == 0
    assert list(found[0]) == ["source", "frame", "time", "task", "task_outputs"]
    assert [(line["source"], line["frame"], line["time"], labels_in(line)) for line in found] == [
        (str(clip), frame, frame / 25, [str(frame)]) for frame in range(20)
    ]
    assert os.listdir(tmp_path / "drawn") == ["my clip.mp4"]
    assert_annotated(tmp_path / "drawn" / "my clip.mp4", range(20))


@pytest.mark.server
@pytest.mark.parametrize(("protocol", "stop"), [("http", signal.SIGINT), ("grpc", signal.SIGKILL)])
def test_a_stopped_run_resumes_to_one_line_for_each_frame(sides, tmp_path, protocol, stop):
    clip, output, drawn = red_clip(tmp_path / "a.mp4", 60), tmp_path / "out", tmp_path / "drawn"
    url = sides.named(protocol).url("ensemble")
    arguments = ["predict", url, clip, "--output", output, "--resume", "--draw", drawn]
    with running(*arguments, "-p", "sleep=0.05") as process:
        wait_until(lambda: output.exists() and output.read_text().count("\n") >= 20)
        process.send_signal(stop)
        assert process.wait() in (130, -signal.SIGKILL)
    before = output.read_text().count("\n")
    assert before < 60
    assert [name for name in os.listdir(drawn) if stop == signal.SIGINT or name[0] != "."] == []
    (tmp_path / ".out.origin").unlink()  # So that another prefix may show which frames are new.
    assert command(*arguments, "-p", "x_prefix=new").returncode == 0
    assert [(line["frame"], labels_in(line)) for line in lines(output.read_text())] == [
        (frame, [f"{frame}" if frame < before else f"new{frame}"]) for frame in range(60)
    ]
    assert os.listdir(drawn) == ["a.mp4"]
    assert_annotated(drawn / "a.mp4", range(60))


def test_resume_with_every_mends_a_cut_line(repository, tmp_path):
    clip, output = red_clip(tmp_path / "a.mkv", 20), tmp_path / "out"
    arguments = ["run", repository, "--model", "ensemble", "--every", 3, "--output", output]
    command(*arguments, clip)
    whole = output.read_bytes()
    assert [line["frame"] for line in lines(whole)] == list(range(0, 20, 3))
    output.write_bytes(whole[: len(whole) // 2])
    assert command(*arguments, clip, "--resume").returncode == 0
    assert command(*arguments, "./a.mkv", "--resume", "--draw", "d", cwd=tmp_path).returncode == 0
    assert output.read_bytes() == whole
    assert_annotated(tmp_path / "d" / "a.mkv", range(0, 20, 3))


@in_process_and_over_grpc
def test_the_model_gets_exact_upright_pixels_and_may_refuse_a_frame(side, repository, tmp_path):
    frames = list(numbered(4, (33, 47)))
    clip = make_clip(
        tmp_path / "a.mov", frames, matrix=lambda s: s.set_display_rotation(-90), **LOSSLESS
    )
    run = command(*start(side, repository, "checksum"), clip, "-p", "refuse=2")
    assert {line["frame"]: labels_in(line) for line in lines(run.stdout)} == {
        frame: [str(zlib.crc32(np.rot90(frames[frame], -1).tobytes()))] for frame in (0, 1, 3)
    }
    assert run.returncode == 1
    assert f"error: {clip}, frame 2: " in run.stderr
    assert "1 of 4 frames failed" in run.stderr


@in_process_and_over_grpc
def test_bad_clips_keep_their_good_frames_and_the_rest_go_on(side, repository, tmp_path):
    cut = red_clip(tmp_path / "cut.mp4", 20, muxer={"movflags": "faststart"})
    cut.write_bytes(cut.read_bytes()[: packet_spans(cut)[12][0] + 5])
    sources = cut, make_sound(tmp_path / "sound.mp4"), red_clip(tmp_path / "good.mp4", 2)
    run = command(*start(side, repository), *sources, "--draw", tmp_path / "drawn")
    assert [line["frame"] for line in lines(run.stdout)] == [*range(12), 0, 1]
    assert run.returncode == 1
    assert f"error: {cut}: the clip is damaged after frame 11, at 0.44 s" in run.stderr
    assert "sound.mp4: the file has no video, only sound" in run.stderr
    assert "2 of 3 videos failed" in run.stderr
    assert sorted(os.listdir(tmp_path / "drawn")) == ["cut.mp4", "good.mp4"]
    assert_annotated(tmp_path / "drawn" / "cut.mp4", range(12))


def test_folders_are_searched_for_videos_only_when_asked(repository, tmp_path):
    folder = write_images(tmp_path / "a", 2)
    red_clip(folder / "00000b.MP4", 3)
    arguments = ["run", repository, "--model", "ensemble", folder, "--every", 2]
    plain, asked = command(*arguments), command(*arguments, "--videos")
    assert all(text in plain.stderr for text in (".mp4 (1)", "add --videos", "warning: --every"))
    assert [line.get("frame") for line in lines(asked.stdout)] == [None, 0, 2, None]
    assert asked.stdout.splitlines()[::3] == plain.stdout.splitlines()


def test_without_pyav_only_clips_fail(repository, tmp_path):
    program = (
        "import sys; sys.modules['av'] = None\n"
        "from triton_python_model._cli import main; sys.exit(main())"
    )

    def run(*more):
        line = [sys.executable, "-c", program, "run", repository, "--model", "ensemble", *more]
        return subprocess.run(line, capture_output=True, text=True)

    folder = write_images(tmp_path / "a", 1)
    refused = run(red_clip(folder / "a.mp4", 1), "--output", tmp_path / "out")
    (line,) = refused.stderr.splitlines()
    assert line.endswith('pip install ".[video]"')
    assert (refused.returncode, (tmp_path / "out").exists()) == (1, False)
    assert run(folder, "--draw", folder / "drawn").returncode == 0
