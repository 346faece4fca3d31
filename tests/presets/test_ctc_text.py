"""A network that reads one line."""

import importlib.util
import json
import math
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.new.creating import new, parameters
from tests.support.models import encoded
from tests.support.networks import constant_network
from tests.support.sides import Sides, caught
from tests.support.weights import update
from triton_python_model import load_model, parse_document
from triton_python_model.errors import ConfigError, TritonModelError
from triton_python_model.presets import kit

ALPHABET = "A\n1\nU+0020\n"
LINES = ["Gate 40377", "Invoice Total 83454 Return Pallet Weight Order 96350", "7"]


@pytest.fixture(scope="module")
def recogniser():
    package = Path(importlib.util.find_spec("rapidocr_onnxruntime").origin).parent
    return package / "models/ch_PP-OCRv4_rec_infer.onnx"


def written(text):
    font = ImageFont.load_default(30)
    image = Image.new("RGB", (int(font.getlength(text)) + 8, 40), (250, 240, 200))
    ImageDraw.Draw(image).text((4, 2), text, (20, 30, 120), font)
    return image


def as_paddle_feeds_it(image):
    ratio = image.width / image.height
    tensor = np.zeros((1, 3, 48, max(320, int(48 * ratio))), np.float32)
    width = min(math.ceil(48 * ratio), tensor.shape[3])
    pixels = cv2.resize(np.asarray(image)[..., ::-1], (width, 48))
    tensor[0, :, :, :width] = (pixels.transpose(2, 0, 1) / 255 - 0.5) / 0.5
    return tensor


@pytest.mark.weights
@pytest.mark.parametrize("side", ["fake", pytest.param("grpc", marks=pytest.mark.server)])
def test_pp_ocrs_recogniser_alone_reads_cropped_lines(recogniser, side, tmp_path):
    with Sides(new(tmp_path / "made", "--onnx", recogniser)) as sides:
        model = sides.named(side)["ensemble"]
        found = parse_document(model.predict([written(line) for line in LINES]))
        assert [texts.texts[0] for texts in found] == LINES
        assert found[0].xyxy.tolist() == [[0, 0, *written(LINES[0]).size]]
        assert len(parse_document(model.predict(written("  ")))[0]) == 0
        assert "max_resized_pixels" in str(caught(model.predict, Image.new("RGB", (9000, 10))))


@pytest.mark.weights
@pytest.mark.parametrize("level", [0, 255])
def test_a_line_on_a_clear_ground(recogniser, level, tmp_path):
    image = Image.new("RGBA", (170, 40), (level, level, level, 0))
    ImageDraw.Draw(image).text((4, 2), LINES[0], (level,) * 3, ImageFont.load_default(30))
    with load_model(new(tmp_path / "made", "--onnx", recogniser) / "ensemble") as model:
        assert parse_document(model.predict(encoded(image)))[0].texts.tolist() == LINES[:1]


@pytest.mark.parametrize(("third", "text"), [("\u7684", "a bab\u7684"), ("c", "ababc")])
def test_only_a_reader_of_chinese_has_its_faint_spaces_kept(third, text):
    steps = np.eye(5)[[1, 0, 2, 0, 1, 0, 0, 2, 0, 3]]
    steps[[1, 3, 6, 8], 4] = 0.1, 0.05, 0.005, 0.1  # A peak, its tail, noise, and no word's end.
    assert kit.read_ctc(steps, ["", "a", "b", third, " "]) == (text, 1)


@pytest.mark.weights
def test_an_example_settles_a_lines_pixels(recogniser, tmp_path):
    written(LINES[0]).save(tmp_path / "line.png")
    np.save(tmp_path / "x.npy", as_paddle_feeds_it(written(LINES[0])))
    example = ["--example", tmp_path / "line.png", tmp_path / "x.npy"]
    with load_model(new(tmp_path / "made", "--onnx", recogniser, *example) / "pre") as pre:
        for image in map(written, LINES):
            ours = pre.infer({"image": [[encoded(image)]]})["pixels"]
            np.testing.assert_allclose(ours, as_paddle_feeds_it(image), atol=1 / 127.5)


@pytest.mark.weights
def test_its_dictionary_may_come_as_labels(recogniser, tmp_path):
    model = onnx.load(recogniser)
    (tmp_path / "keys.txt").write_text(model.metadata_props.pop().value, encoding="utf-8")
    onnx.save(model, file := tmp_path / "bare.onnx")
    with pytest.raises(ConfigError, match=r"--preset ctc-text; it does not list its characters"):
        new(tmp_path / "made", "--onnx", file)
    flags = ["--onnx", file, "--labels", tmp_path / "keys.txt", "--preset=ctc-text"]
    with pytest.raises(ConfigError, match="PP-OCR's dictionaries need that as a last line"):
        new(tmp_path / "made", *flags)
    with (tmp_path / "keys.txt").open("a", encoding="utf-8") as keys:
        keys.write("U+0020" if (tmp_path / "keys.txt").read_bytes().endswith(b"\n") else "\nU+0020")
    made = new(tmp_path / "made", *flags)
    with load_model(made / "ensemble") as reader:
        assert parse_document(reader.predict(written("Exit")))[0].texts.tolist() == ["Exit"]


def plate_reader(tmp_path, blank, *, logits=False, batch_second=False, steps="AA-A  1" + "-" * 9):
    characters = "-A1 " if blank == "first" else "A1 -"
    scores = np.eye(4, dtype=np.float32)[[characters.index(step) for step in steps]]
    scores = scores * 20 - 10 if logits else scores
    outputs = {"y": scores[:, None] if batch_second else scores[None]}
    return constant_network(tmp_path / "plate.onnx", outputs, shape=(1, 1, 32, 128))


def read_with(tmp_path, file, alphabet, *flags, name="abc.txt"):
    (tmp_path / name).write_text(alphabet, encoding="utf-8")
    made = new(
        tmp_path / "made", "--onnx", file, "--labels", tmp_path / name, "--preset=ctc-text", *flags
    )
    with load_model(made / "ensemble") as model:
        (found,) = parse_document(model.predict(Image.new("RGB", (900, 20))))
    return (
        found.texts.tolist(),
        round(float(found.scores[0]), 3),
        parameters(made / "post")["blank"],
    )


@pytest.mark.parametrize("blank", ["first", "last"])
@pytest.mark.parametrize("form", [{}, {"logits": True}, {"batch_second": True}])
def test_the_trial_settles_the_blank_and_the_softmax(blank, form, tmp_path):
    file = plate_reader(tmp_path, blank, **form)
    assert read_with(tmp_path, file, ALPHABET) == (["AA 1"], 1, blank)


@pytest.mark.parametrize(
    ("alphabet", "text"),
    [
        ("A1#", "AA#1"),
        ("A\r\n \r\n1\r\n", "AA1 "),
        ("[blank]\nA\n1\nU+0020\n", "AA 1"),
        ('["A", "1", " "]', "AA 1"),
    ],
)
def test_an_alphabet_as_people_write_it(alphabet, text, tmp_path):
    name = "abc.json" if alphabet.startswith('["') else "abc.txt"
    assert read_with(tmp_path, plate_reader(tmp_path, "first"), alphabet, name=name)[0] == [text]


# Each line's pieces from the left of the picture, and whether a piece's letters run from the right.
SEEN = {
    "لوحة 123 سيارة": [("سيارة", True), (" 123 ", False), ("لوحة", True)],
    "رقم AB 12.5 جديد": [("جديد", True), (" AB 12.5 ", False), ("رقم", True)],
    "رقم ١٢٣": [("١٢٣ ", False), ("رقم", True)],
    "رقم (45)": [("(45) ", False), ("رقم", True)],
    "Gate 4 שער north": [("Gate 4 ", False), ("שער", True), (" north", False)],
    "12 (AB) 34": [("12 (AB) 34", False)],
}


def steps_of(pieces):
    glyphs = "".join(text[::-1] if from_right else text for text, from_right in pieces)
    characters = ["", *sorted(set(glyphs))]
    classes = [index for glyph in glyphs for index in (characters.index(glyph), 0, 0)]
    return np.eye(len(characters), dtype=np.float32)[classes], characters


@pytest.mark.parametrize("line", SEEN)
def test_right_to_left_text_comes_in_reading_order(line):
    assert kit.read_ctc(*steps_of(SEEN[line]), reading_order=True) == (line, 1)


def test_a_ligature_keeps_its_own_order():
    steps = np.eye(4)[[1, 2, 3]]
    assert kit.read_ctc(steps, ["", "م", "لا", "س"], reading_order=True)[0] == "سلام"


@pytest.mark.parametrize("side", ["fake", pytest.param("grpc", marks=pytest.mark.server)])
def test_a_recogniser_with_an_arabic_alphabet(side, tmp_path):
    line = "رقم AB 12.5 جديد"
    steps, characters = steps_of(SEEN[line])
    file = constant_network(tmp_path / "arabic.onnx", {"y": steps[None]}, shape=(1, 1, 32, 256))
    (tmp_path / "abc.json").write_text(json.dumps(characters[1:]))
    flags = ["--onnx", file, "--labels", tmp_path / "abc.json", "--preset=ctc-text"]
    with Sides(new(tmp_path / "made", *flags)) as sides:
        found = sides.named(side)["ensemble"].predict(Image.new("RGB", (256, 32)))
    assert parse_document(found)[0].texts.tolist() == [line]


def reader_of(tmp_path, letters):
    """Flags for a network that sees these letters, from the left."""
    steps = np.eye(len(letters) + 1, dtype=np.float32)[None, [0, *range(len(letters) + 1), 0, 0]]
    options = {"shape": (1, 1, 32, 256), "metadata": {"character": "\n".join(letters)}}
    return ["--onnx", constant_network(tmp_path / "reader.onnx", {"y": steps}, **options)]


def test_only_an_alphabet_from_the_right_needs_the_extra_and_at_load(tmp_path, monkeypatch):
    latin = new(tmp_path / "latin", *reader_of(tmp_path, "ab"))
    hebrew = new(tmp_path / "hebrew", *reader_of(tmp_path, "aב"))
    monkeypatch.setitem(sys.modules, "bidi.algorithm", None)
    with load_model(latin / "ensemble") as model:
        assert parse_document(model.predict(Image.new("RGB", (256, 32))))[0].texts[0] == "ab"
    with pytest.raises(TritonModelError, match=r'pip install ".\[ocr\]"'):
        load_model(hebrew / "ensemble")


@pytest.mark.parametrize(
    ("flag", "extras"),
    [
        ("--uint8", "ocr"),
        ("--device=cpu", "cpu,ocr"),
        ("--device=gpu", "ocr"),
        ("--task=ocr", "ocr"),
    ],
)
def test_the_dockerfile_of_any_reader_installs_the_extra(tmp_path, flag, extras):
    made = new(tmp_path / "made", *reader_of(tmp_path, "ab"), flag)
    assert f'"/library[{extras}]"' in (made / "Dockerfile").read_text()


@pytest.mark.parametrize("flags", [[], ["--device=cpu"]])
def test_an_update_adds_the_extra_to_an_earlier_dockerfile(tmp_path, flags):
    file = new(tmp_path / "made", *reader_of(tmp_path, "ab"), *flags) / "Dockerfile"
    file.write_text(file.read_text().replace(",ocr]", "]").replace('"/library[ocr]"', "/library"))
    assert "ocr" not in file.read_text()
    update(file.parent, *reader_of(tmp_path, "אב"), "--accept-changes", "--assume")
    assert 'ocr]"' in file.read_text()


def test_what_nothing_settles_is_refused_by_name(tmp_path):
    file = plate_reader(tmp_path, "first", steps="A1A1A1-")
    for alphabet, count in (("ABCDE", 5), (" A1", 2), ("A\n1\n", 2)):
        with pytest.raises(ConfigError, match=f"has {count} characters, but the network has 3"):
            read_with(tmp_path, file, alphabet)
    with pytest.raises(ConfigError, match="Pass --set blank=first or blank=last"):
        read_with(tmp_path, file, ALPHABET)
    assert read_with(tmp_path, file, ALPHABET, "--set=blank=first")[0] == ["A1A1A1"]


def test_it_might_be_a_reader_with_attention_so_the_user_names_the_preset(tmp_path):
    (tmp_path / "abc.txt").write_text(ALPHABET)
    with pytest.raises(ConfigError, match="one line of text, pass --preset ctc-text"):
        new(
            tmp_path / "made",
            "--onnx",
            plate_reader(tmp_path, "first"),
            "--labels",
            tmp_path / "abc.txt",
        )
