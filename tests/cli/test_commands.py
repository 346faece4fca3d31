"""`triton-model run` and `predict`, which must behave alike."""

import fcntl
import json
import os
import pty
import shutil
import signal
import struct
import subprocess
import sys
import termios

import pytest
from PIL import Image

from tests.support.echo import labels_in, pixels, write_images, write_pipeline
from tests.support.models import COMMAND, command, encoded
from tests.support.processes import in_the_foreground, wait_until
from triton_python_model._local.server.process import Server, reserved_ports

pytestmark = pytest.mark.slow

SERVER_OPTIONS = {"header_pattern": "^x_"}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return write_pipeline(tmp_path_factory.mktemp("commands"))


@pytest.fixture
def start(side, repository):
    """The command's first two words."""
    return ["run", repository] if side.name == "fake" else ["predict", side.url("ensemble")]


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def sources_in(file):
    return [os.path.basename(line["source"]) for line in lines(file.read_text())]


def wait_for_lines(file, count):
    wait_until(lambda: file.exists() and file.read_bytes().count(b"\n") >= count)


def test_folders_bad_images_and_a_clean_standard_output(start, tmp_path):
    folder = write_images(tmp_path / "mes photos é", 12)
    write_images(folder / "more", 1)
    (folder / "00003.png").write_bytes(b"")
    (folder / "notes.txt").write_text("not an image")
    run = command(
        *start,
        folder,
        folder / "00000.png",
        tmp_path / "gone.png",
        "-p",
        "noisy=1",
        "-p",
        "x_prefix=a=",
    )
    found = lines(run.stdout)
    assert [labels_in(line) for line in found] == [
        [f"a={red}"] for red in (0, 1, 2, *range(4, 12), 0)
    ]
    assert found[0].keys() == {"source", "task", "task_outputs"}
    assert found[-1]["source"] == str(folder / "more" / "00000.png")
    assert run.returncode == 1
    assert all(
        text in run.stderr
        for text in ("00003.png", "is empty", "gone.png", "2 of 14 images failed")
    )


def test_no_file_in_a_folder_is_skipped_in_silence(start, tmp_path):
    second_view = {"save_all": True, "append_images": [Image.fromarray(pixels(9))]}
    files = {
        "a.jpg": encoded(pixels(0), "JPEG"),
        "b.jpe": encoded(pixels(0), "JPEG"),
        "c.mpo": encoded(pixels(0), "MPO", **second_view),
        "d.HIF": b"\0\0\0\x18ftypheix" + bytes(20),
        "e.jp2": b"\0\0\0\x0cjP  \r\n\x87\n" + bytes(20),
        "f.pgm": b"P5 1 1 255 \0",
        "g.nef": encoded(pixels(0), "TIFF"),
        "h": encoded(pixels(0), "JPEG"),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    run = command(*start, tmp_path)
    assert [os.path.basename(line["source"]) for line in lines(run.stdout)] == list(files)[:3]
    assert all(f"error: {tmp_path / name}: " in run.stderr for name in list(files)[3:6])
    assert ".nef (1), no suffix (1)" in run.stderr


def test_resume_says_what_it_skips_and_notices_another_task(tmp_path):
    models, images = write_pipeline(tmp_path / "m"), write_images(tmp_path / "a", 3)
    output = tmp_path / "results.jsonl"
    line = {"source": str(images / "00000.png"), "task": "TASK_OCR", "task_outputs": []}
    output.write_text(json.dumps(line) + "\n")
    errors = command("run", models, images, "--output", output, "--resume").stderr
    assert "has 1 of the images, which are skipped" in errors
    assert "error: --output has lines of TASK_OCR, and this model gives TASK_DETECTION" in errors
    assert output.read_text() == json.dumps(line) + "\n"


def test_resume_refuses_another_model_or_other_parameters(tmp_path):
    models, images = write_pipeline(tmp_path / "m"), write_images(tmp_path / "a", 3)
    output = tmp_path / "results.jsonl"

    def resume(repository, *flags):
        return command("run", repository, images, "--output", output, "--resume", *flags)

    assert (
        command("run", models, images / "00000.png", "--output", output, "-psleep=0").returncode
        == 0
    )
    before = output.read_bytes()
    assert "another set of parameters: {'sleep': '0.0'}, not {}" in resume(models).stderr
    other = shutil.copytree(models, tmp_path / "other")
    (other / "post/labels.txt").write_text("cat\ndog\nowl\n")
    refused = resume(other, "-psleep=0")
    assert (refused.returncode, "another set of files" in refused.stderr) == (1, True)
    assert output.read_bytes() == before

    # Neither its place, nor a model beside it, nor a number's spelling makes it another model.
    moved = models.rename(tmp_path / "moved")
    shutil.copytree(moved / "post", moved / "unused")
    assert resume(moved, "-pSleep=.00", "--model=ensemble").returncode == 0
    assert len(sources_in(output)) == 3
    output.unlink()
    assert resume(other).returncode == 0


def test_a_file_for_a_folder_or_the_reverse(tmp_path):
    images = write_images(tmp_path / "a", 1)
    assert "is a folder" in command("run", "m", images, "--output", images).stderr
    assert "is a file" in command("run", "m", images, "--draw", images / "00000.png").stderr


@pytest.mark.few("fake", "http")
def test_output_is_never_overwritten_and_resume_mends_a_cut_line(start, tmp_path):
    folder, output = write_images(tmp_path / "images", 5), tmp_path / "out" / "results.jsonl"
    assert command(*start, folder, "--output", output).stdout == ""
    whole = output.read_bytes()
    assert "--resume" in command(*start, folder, "--output", output).stderr
    output.write_bytes(whole[: len(whole) // 2 + 3])
    assert command(*start, folder, "--output", output, "--resume").returncode == 0
    assert output.read_bytes() == whole
    # The same files under another spelling are done too.
    assert (
        command(*start, "./images/", "--output", output, "--resume", cwd=tmp_path).returncode == 0
    )
    assert output.read_bytes() == whole


@pytest.mark.parametrize(
    "text",
    [
        "my notes",
        '{"other": 1}\n',
        '{"source":"a"}\r{"source":"b"}\r',
        '{"source":"cut\n{"source":"b"}\n',
    ],
)
def test_resume_leaves_another_kind_of_file_alone(repository, tmp_path, text):
    (tmp_path / "file").write_text(text)
    run = command(
        "run",
        repository,
        write_images(tmp_path / "images", 1),
        "--output",
        tmp_path / "file",
        "--resume",
    )
    assert (run.returncode, "line 1" in run.stderr, (tmp_path / "file").read_bytes().decode()) == (
        1,
        True,
        text,
    )


def test_a_file_name_that_is_not_utf8(repository, tmp_path):
    name = os.fsdecode(b"caf\xe9.png")
    (tmp_path / name).write_bytes(encoded(pixels(1)))
    for _ in range(2):
        assert (
            command(
                "run", repository, tmp_path, "--output", tmp_path / "out", "--resume"
            ).returncode
            == 0
        )
    assert sources_in(tmp_path / "out") == [name]


@pytest.mark.few("fake", "grpc")
def test_an_interruption_keeps_its_lines(start, tmp_path):
    folder, output = write_images(tmp_path / "images", 100), tmp_path / "results.jsonl"
    arguments = [*map(str, start), str(folder), "--output", str(output), "--resume"]
    arguments += ["-p", "sleep=0.03"]
    process = subprocess.Popen(in_the_foreground([*COMMAND, *arguments]))
    wait_for_lines(output, 3)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert 3 <= len(sources_in(output)) < 100
    assert command(*arguments).returncode == 0
    assert sources_in(output) == sorted(os.listdir(folder))


@pytest.fixture
def ports():
    """They stay this test's between two servers."""
    with reserved_ports("127.0.0.1", [0, 0]) as (http, grpc):
        yield {"http_port": http, "grpc_port": grpc}


@pytest.mark.server
@pytest.mark.parametrize("protocol", ["http", "grpc"])
@pytest.mark.few("http")
def test_a_server_that_stops_and_starts(repository, tmp_path, protocol, ports):
    folder, output = write_images(tmp_path / "images", 200), tmp_path / "results.jsonl"
    with Server(repository, **ports) as server:
        arguments = ["predict", f"{protocol}://{server.address(protocol)}/ensemble", str(folder)]
        arguments += ["--output", str(output), "--resume", "--retries", "1"]
        arguments += ["-p", f"slow_while={tmp_path / 'slow'}"]
        (tmp_path / "slow").touch()
        process = subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE)
        wait_for_lines(output, 3)
    assert b"--resume goes on" in process.communicate()[1]
    assert process.returncode == 1
    (tmp_path / "slow").unlink()
    with Server(repository, **ports):
        assert command(*arguments).returncode == 0
    found = {
        os.path.basename(line["source"]): labels_in(line) for line in lines(output.read_text())
    }
    assert len(sources_in(output)) == 200
    assert found == {f"{red:05}.png": [str(red)] for red in range(200)}


@pytest.mark.few("fake")
def test_pictures_never_replace_an_image_or_each_other(start, tmp_path):
    first, second = (write_images(tmp_path / name, 1) for name in "ab")
    for _ in range(2):  # The second time, the pictures lie inside a folder that is searched.
        assert len(lines(command(*start, first, second, "--draw", first / "drawn").stdout)) == 2
    assert sorted(os.listdir(first / "drawn")) == ["00000-2.png", "00000.png"]
    with Image.open(first / "drawn" / "00000.png") as picture:
        assert len(picture.getcolors(10_000)) > 2
    original = write_images(second / "inner", 1) / "00000.png"
    for target in (second, second / "inner", first):
        assert "would replace" in command(*start, second, "--draw", target).stderr
    assert original.read_bytes() == encoded(pixels(0))


def test_links_to_folders_are_followed_once(repository, tmp_path):
    folder = write_images(tmp_path / "a", 1)
    (folder / "more").symlink_to(write_images(tmp_path / "b", 2))
    (folder / "circle").symlink_to(folder)
    assert len(lines(command("run", repository, folder).stdout)) == 3


def test_headers(real, tmp_path):
    run = command(
        "predict", real.url("ensemble"), write_images(tmp_path / "a", 1), "-H", "X_Prefix: a:b"
    )
    assert labels_in(json.loads(run.stdout)) == ["a:b0"]


def test_a_terminal_gets_a_progress_bar(repository, tmp_path):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    arguments = ["run", str(repository), str(write_images(tmp_path / "a", 3)), "-p", "sleep=0.6"]
    subprocess.run([*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"3/3" in os.read(screen, 10_000)
    assert "3/3" not in command(*arguments).stderr
    os.close(screen)
    os.close(terminal)


def test_choosing_a_model(tmp_path):
    root, image = write_pipeline(tmp_path / "models"), write_images(tmp_path / "a", 1)
    (root / "other" / "1").mkdir(parents=True)
    (root / "other" / "config.pbtxt").write_bytes(
        (root / "ensemble" / "config.pbtxt").read_text().replace("\n", "\r\n").encode("utf-16")
    )
    assert "--model: ensemble, other" in command("run", root, image).stderr
    assert labels_in(json.loads(command("run", root, image, "--model", "other").stdout)) == ["0"]
    assert "not an image" in command("run", root, image, "--model", "post").stderr
    assert "Give the repository that holds it" in command("run", root / "post", image).stderr


def test_a_missing_extra_gives_its_install_command(repository, tmp_path):
    program = (
        "import sys; sys.modules['tritonclient'] = None\n"
        "from triton_python_model._cli import main; sys.exit(main())"
    )
    run = subprocess.run(
        [sys.executable, "-c", program, "check", repository], capture_output=True, text=True
    )
    assert (run.returncode, "Traceback" in run.stderr) == (1, False)
    assert 'pip install ".[client]"' in run.stderr
