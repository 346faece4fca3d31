"""Files of several pages or frames: the commands answer for each, and a model refuses them."""

import json
import os

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import start
from tests.support.echo import labels_in, pixels, write_pipeline
from tests.support.gateways import curl, gateway_to
from tests.support.models import encoded
from tests.support.tiffs import tiff
from triton_python_model._cli import main
from triton_python_model._runs.pages import read_pages
from triton_python_model.errors import InferenceError
from triton_python_model.ops.images import decode_image

THUMBNAIL, MASK = (pixels(99), {254: 1}), (pixels(1)[..., :1], {254: 4, 262: 4})
SCAN = tiff((pixels(0), {}), THUMBNAIL, MASK, (pixels(10, (9, 5)), {}), (pixels(20), {}))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return write_pipeline(tmp_path_factory.mktemp("pages"))


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scan.tif").write_bytes(SCAN)


def run(*arguments):
    return main(list(map(str, arguments)))


def answers(file="out"):
    with open(file) as lines:
        return [(line.get("frame"), *labels_in(line)) for line in map(json.loads, lines)]


def animation(kind, **options):
    first, *others = (Image.fromarray(pixels(red)) for red in (0, 100, 200))
    return encoded(first, kind, save_all=True, append_images=others, **options)


def test_a_line_and_a_picture_for_each_page(side, repository, tmp_path):
    (tmp_path / "one.tif").write_bytes(tiff((pixels(7), {}), THUMBNAIL))
    arguments = [*start(side, repository), "scan.tif", "one.tif", "--output=out", "--draw=drawn"]
    assert run(*arguments) == 0
    assert answers() == [(0, "0"), (1, "10"), (2, "20"), (None, "7")]
    whole = (tmp_path / "out").read_bytes()
    assert list(json.loads(whole.splitlines()[0])) == ["source", "frame", "task", "task_outputs"]
    assert sorted(os.listdir("drawn/scan.tif.frames")) == ["0.png", "1.png", "2.png"]

    (tmp_path / "out").write_bytes(whole[: len(whole) // 3])
    assert [run(*arguments, "--resume") for _ in range(2)] == [0, 0]
    assert (tmp_path / "out").read_bytes() == whole


@pytest.mark.parametrize(
    ("kind", "options"),
    [("GIF", {}), ("PNG", {}), ("WEBP", {"lossless": True}), ("AVIF", {"quality": 100})],
)
def test_a_line_for_each_frame_of_an_animation(repository, tmp_path, kind, options):
    (tmp_path / "a").mkdir()
    (tmp_path / f"a/a.{kind.lower()}").write_bytes(animation(kind, **options))
    assert run("run", repository, "a", "--output=out") == 0
    frames, reds = zip(*answers(), strict=True)
    assert frames == (0, 1, 2)
    assert list(map(int, reds)) == pytest.approx([0, 100, 200], abs=2 * (kind == "AVIF"))


def test_resume_adds_the_pages_that_an_earlier_release_left_out(repository, tmp_path):
    (tmp_path / "scan.tif").write_bytes(encoded(pixels(0), "TIFF"))
    run("run", repository, "scan.tif", "--output=out")
    (tmp_path / "scan.tif").write_bytes(SCAN)
    assert run("run", repository, "scan.tif", "--output=out", "--resume") == 0
    assert answers() == [(None, "0"), (1, "10"), (2, "20")]
    assert run("compare", "out", repository) == 0


def test_compare_names_and_draws_the_page(repository, tmp_path, capfd):
    run("run", repository, "scan.tif", "--output=out")
    (tmp_path / "out").write_text((tmp_path / "out").read_text().replace('"10"', '"11"'))
    assert run("compare", "out", repository, "--draw=drawn") == 1
    assert "scan.tif, frame 1\n" in capfd.readouterr().out
    assert os.listdir("drawn") == ["01_scan_1.jpg"]


def test_a_bad_page_fails_alone_and_a_cut_is_reported(repository, tmp_path, capfd):
    pages = (pixels(0), {}), (pixels(1), {262: 1}), (pixels(2), {}), (pixels(3), {})
    (tmp_path / "scan.tif").write_bytes(tiff(*pages)[: len(tiff(*pages[:3]))])
    assert run("run", repository, "scan.tif", "--output=out") == 1
    assert answers() == [(0, "0"), (2, "2")]
    errors = capfd.readouterr().err
    assert "scan.tif, frame 1: the TIFF file has 3 bands" in errors
    assert "scan.tif, frame 3: the TIFF file is truncated" in errors


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_each_page_has_its_own_kind_of_pixels(compression):
    colour = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8))
    deep = Image.fromarray(np.arange(48, dtype=np.uint16).reshape(6, 8) * 80)
    pages = [
        colour.convert("P"),
        deep,
        colour.convert("1"),
        colour.convert("P").rotate(180),
        colour,
    ]
    pages[0].save("scan.tif", save_all=True, append_images=pages[1:], compression=compression)
    found = [decode_image(page.read(), bit_depth=12) for page in read_pages("scan.tif")]
    assert np.array_equal(found, [decode_image(encoded(page), bit_depth=12) for page in pages])


def test_twelve_bits_are_drawn_and_reach_a_model_that_sets_bit_depth(tmp_path, capfd):
    models, grey = write_pipeline(tmp_path / "models"), np.full((300, 400, 1), 3276, np.uint16)
    (tmp_path / "scan.tif").write_bytes(tiff((grey, {}), (grey // 4, {})))
    assert run("run", models, "scan.tif") == 1
    assert capfd.readouterr().err.count("bit_depth") == 2
    with (models / "pre/config.pbtxt").open("a") as config:
        config.write('parameters { key: "bit_depth" value { string_value: "12" } }')
    assert run("run", models, "scan.tif", "--output=out", "--draw=drawn") == 0
    assert answers() == [(0, "204"), (1, "51")]
    with Image.open("drawn/scan.tif.frames/0.png") as picture:
        assert picture.getpixel((200, 150)) == (204,) * 3


def test_a_model_refuses_the_file_and_names_the_count(side):
    for file, count in ((SCAN, "3 pages"), (animation("GIF"), "3 frames")):
        with pytest.raises(InferenceError, match=count) as refusal:
            side["ensemble"].predict(file)
        assert refusal.value.code == "INVALID_ARG"


@pytest.mark.server
def test_the_gateway_passes_the_refusal_on(sides):
    with gateway_to(sides.named("http").url("")) as gateway:
        reply = curl(f"{gateway}/models/ensemble", "--data-binary", "@scan.tif")
    assert (reply.status, "3 pages" in str(reply.json)) == (400, True)


def test_eval_refuses_the_file(repository, tmp_path, capfd):
    (tmp_path / "classes/cat").mkdir(parents=True)
    (tmp_path / "scan.tif").rename("classes/cat/scan.tif")
    assert run("eval", repository, "--images=classes") == 1
    assert "has 3 pages" in capfd.readouterr().err
