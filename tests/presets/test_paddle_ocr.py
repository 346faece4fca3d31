"""PP-OCRv4, from the package rapidocr-onnxruntime, which `make test` installs."""

import importlib.util
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from tests.new.creating import new
from tests.support.data import DATA
from tests.support.models import encoded
from tests.support.networks import constant_network
from tests.support.sides import Sides, caught
from tests.support.weights import update
from triton_python_model import View
from triton_python_model._local.repository.folders import ModelFolder
from triton_python_model._local.runtime.runner import Runner
from triton_python_model._repository.check.repository import check_repository
from triton_python_model.client.predictor import Predictor
from triton_python_model.errors import ConfigError, InvalidInputError
from triton_python_model.formats import parse_document
from triton_python_model.presets import kit
from triton_python_model.presets.paddle_ocr import lines, shapes
from triton_python_model.testing import load_model

pytestmark = pytest.mark.weights

WORDS = ["Gate 42", "Pallet 8035", "Exit 7", "Weight 19"]


@pytest.fixture(scope="module")
def networks():
    package = Path(importlib.util.find_spec("rapidocr_onnxruntime").origin).parent
    return {role: next(package.glob(f"models/*_{role}_*.onnx")) for role in ("cls", "rec", "det")}


def flags(*files):
    return [word for file in files for word in ("--onnx", file)]


@pytest.fixture(scope="module")
def repository(networks, tmp_path_factory):
    return new(tmp_path_factory.mktemp("ocr"), "--preset", "paddle-ocr", *flags(*networks.values()))


@pytest.fixture(params=["fake", pytest.param("grpc", marks=pytest.mark.server)])
def side(request, sides):
    return sides.named(request.param)


def page(ink="black", ground="white", mode="RGB"):
    """Two rows of two. The right ones stand a little higher."""
    image = Image.new(mode, (640, 480), ground)
    for word, place in zip(WORDS, [(40, 106), (360, 100), (40, 306), (360, 300)], strict=True):
        ImageDraw.Draw(image).text(place, word, ink, ImageFont.load_default(36))
    return image


def read(side, image):
    return parse_document(side["ocr"].predict(image))[0]


def squeezed(texts):
    return [text.replace(" ", "") for text in texts]


@pytest.mark.parametrize("degrees", [0, 12, 90, 180, 270])
def test_a_turned_page_is_read_in_its_order(sides, degrees):
    found = read(
        sides.named("fake"), page().rotate(degrees, Image.BICUBIC, True, fillcolor="white")
    )
    assert squeezed(found.texts) == squeezed(WORDS)
    x, y = (found.corners[:, 1] - found.corners[:, 0]).T
    error = (np.degrees(np.arctan2(-y, x)) - degrees + 180) % 360 - 180
    assert np.abs(error).max() < 5


def written(rows, size=28):
    image = Image.new("RGB", (400, 400), "white")
    for index, text in enumerate(rows):
        place = (50, 40 + 2 * size * index)
        ImageDraw.Draw(image).text(place, text, "black", ImageFont.load_default(size))
    return image


@pytest.mark.parametrize(("letters", "margin"), [(40, 10), (40, 0), (12, 3), (240, 40)])
def test_a_tight_crop_is_one_line(side, letters, margin):
    ink = Image.new("L", (12 * letters, 3 * letters))
    ImageDraw.Draw(ink).text((letters, 0), "AB 123 CD", 255, ImageFont.load_default(letters / 0.7))
    crop = ImageOps.invert(ImageOps.expand(ink.crop(ink.getbbox()), margin))
    assert squeezed(read(side, crop).texts) == ["AB123CD"]


@pytest.mark.parametrize("degrees", [0, 180])
def test_numbers_that_read_both_ways_follow_the_words_near_them(side, degrees):
    rows = ["Order total", "99", "89", "0.69", "66", "Weight 19"]
    assert squeezed(read(side, written(rows).rotate(degrees)).texts) == squeezed(rows)


def test_so_they_do_without_a_direction_network(networks, tmp_path):
    rows = ["Order total", "99", "89", "0.69", "66", "Weight 19"]
    with load_model(new(tmp_path, *flags(networks["rec"], networks["det"])) / "ocr") as model:
        (found,) = parse_document(model.predict(written(rows).rotate(180)))
    assert squeezed(found.texts) == squeezed(rows)


@pytest.mark.parametrize("rows", [["99"], ["66"], ["99", "89", "0.69"]])
def test_with_no_word_near_them_they_are_upright(side, rows):
    assert squeezed(read(side, written(rows)).texts) == rows


def test_each_block_of_a_page_has_its_own_direction(side):
    blocks = {0: ["Gate North", "99"], 90: ["Pallet 8035", "89"], 180: ["Depot Exit", "696"]}
    mixed = Image.new("RGB", (1200, 400))
    for index, (degrees, rows) in enumerate(blocks.items()):
        mixed.paste(written(rows).rotate(degrees), (400 * index, 0))
    drawn = squeezed(text for rows in blocks.values() for text in rows)
    assert sorted(squeezed(read(side, mixed).texts)) == sorted(drawn)


def test_a_lone_character_that_the_first_look_misses(sides):
    cells = ["0", "V", "12", "Y", "U", "3.50", "Y", "0", "V", "7", "0", "481"]
    table = Image.new("RGB", (792, 352), "white")
    for index, text in enumerate(cells):
        place = 132 * (index % 4 + 1), 55 * (index // 4 + 1)
        ImageDraw.Draw(table).text(place, text, "black", ImageFont.load_default(22))
    assert read(sides.named("fake"), table).texts.tolist() == cells


PROSE = [
    "The river rose in the night, and by",
    "morning it had covered the low road",
    "that runs from the mill to the town.",
    "Nobody could cross it on foot, so we",
    "waited at the inn until the water fell",
    "and the carts began to move again.",
]


def drawn_on(size, *placed):
    """Each of the `placed` is a text, its x and y, and its size."""
    image = Image.new("RGB", size, "white")
    for text, x, y, letters in placed:
        ImageDraw.Draw(image).text((x, y), text, "black", ImageFont.load_default(letters))
    return image


def paragraph(rows, x, y, letters):
    return [(text, x, y + 1.3 * letters * row, letters) for row, text in enumerate(rows)]


@pytest.mark.parametrize("letters", [18, 30])
def test_prose_keeps_its_spaces(sides, letters):
    rows = [f"{left} {right}" for left, right in zip(PROSE[::2], PROSE[1::2], strict=True)]
    image = drawn_on((40 * letters, 20 * letters), *paragraph(rows, 30, 30, letters))
    assert read(sides.named("fake"), image).texts.tolist() == rows


@pytest.mark.parametrize("degrees", [0, 7, 90])
def test_two_columns_are_read_in_turn(sides, degrees):
    heading = "A short account of the flood, and of the days that followed it"
    columns = paragraph(PROSE[:3], 30, 90, 22) + paragraph(PROSE[3:], 440, 90, 22)
    image = drawn_on((860, 600), (heading, 30, 30, 24), *columns, ("Page 12", 30, 260, 22))
    found = read(sides.named("fake"), image.rotate(degrees, Image.BICUBIC, True, fillcolor="white"))
    assert squeezed(found.texts) == squeezed([heading, *PROSE, "Page 12"])


def test_a_gutter_of_one_em_parts_the_columns(sides):
    font = ImageFont.load_default(22)
    left = [(t, 400 - font.getlength(t), y, 22) for t, _, y, _ in paragraph(PROSE[:3], 0, 90, 22)]
    image = drawn_on((860, 800), *left, *paragraph(PROSE[3:], 421, 90, 22))
    assert squeezed(read(sides.named("fake"), image).texts) == squeezed(PROSE)


def test_a_long_screenshot_with_lines_across_its_seams(side):
    tops = (300, 945, 1905, 5000, 9970)  # The seams are 960 apart.
    placed = [(text, 20, top, 22) for text, top in zip(PROSE, tops, strict=False)]
    found = read(side, drawn_on((600, 10_000), *placed))
    assert found.texts.tolist() == PROSE[:5]
    assert np.abs(found.xyxy[:, 1] - tops).max() < 8


def test_a_page_too_long_for_opencv_to_warp(sides):
    image = drawn_on((400, 40_000), (PROSE[0], 10, 39_000, 22))
    assert read(sides.named("fake"), image).texts.tolist() == PROSE[:1]


def test_a_line_across_a_wide_image_is_whole(sides):
    line = " ".join(PROSE * 2)
    found = read(sides.named("fake"), drawn_on((6000, 200), (line, 700, 80, 22)))
    assert squeezed(found.texts) == squeezed([line])


def test_a_large_scan_with_a_heading_and_small_print(sides):
    image = drawn_on((5000, 7000), ("Notice", 600, 300, 500), *paragraph(PROSE, 3000, 4200, 18))
    assert squeezed(read(sides.named("fake"), image).texts) == squeezed(["Notice", *PROSE])


def test_small_print_in_a_corner_whose_sides_are_no_multiple_of_32(sides):
    image = drawn_on((4680, 4680), ("The river rose in the night", 4000, 4500, 16))
    found = read(sides.named("fake"), image)
    assert squeezed(found.texts) == ["Theriverroseinthenight"]
    assert np.abs(found.xyxy[0, :2] - (4000, 4500)).max() < 8


def test_a_closer_look_keeps_within_the_memory_limit(repository, tmp_path):
    image = drawn_on((600, 10_000), (PROSE[0], 20, 300, 22))
    with with_setting(repository, tmp_path, "max_decode_bytes", 60_000_000) as model:
        assert "small text would take 66 MB" in str(caught(model.predict, image))


def with_setting(repository, folder, name, value):
    config = shutil.copytree(repository, folder / "copy") / "ocr" / "config.pbtxt"
    setting = f'parameters {{ key: "{name}" value {{ string_value: "{value}" }} }}'
    config.write_text(f"{config.read_text()}\n{setting}\n")
    return load_model(config.parent)


def test_a_photo_of_a_page_takes_one_look(repository, tmp_path):
    """Its text lies in four parts, so a closer look would be refused."""
    image = drawn_on((3024, 4032), *paragraph(PROSE, 600, 800, 44))
    image = image.rotate(2, Image.BICUBIC, fillcolor="sienna").filter(ImageFilter.GaussianBlur(1))
    noise = np.random.default_rng(0).integers(0, 16, (4032, 3024, 1), np.uint8)
    with with_setting(repository, tmp_path, "max_tiles", 1) as model:
        (found,) = parse_document(model.predict(np.asarray(image) // 4 * 3 + noise))
    assert squeezed(found.texts) == squeezed(PROSE)


def test_too_much_small_text_is_refused(sides):
    image = drawn_on((100, 130_000), *(("Gate", 10, y, 22) for y in range(400, 130_000, 960)))
    message = str(caught(sides.named("fake")["ocr"].predict, image))
    assert "need 135 tiles; the limit is 128 (max_tiles)" in message


def test_a_line_past_the_limit_is_refused():
    line = View(Image.new("RGB", (30_001, 20)))
    with pytest.raises(InvalidInputError, match="30,001 pixels long; the limit is 30,000"):
        lines.as_batch(line.pixels, [line], lines.DIRECTION_SIZE)


@pytest.mark.parametrize("where", ["fake", pytest.param("grpc", marks=pytest.mark.server)])
def test_an_arabic_recogniser_orders_its_letters_and_its_row(
    networks, where, tmp_path, monkeypatch
):
    """The detector is the real one. The recogniser sees one word everywhere, from its left."""
    word = "رقم"
    steps = np.eye(len(word) + 2, dtype=np.float32)[None, [3, 2, 1]]
    options = {"shape": ("n", 3, 48, "w"), "metadata": {"character": "\n".join(word)}}
    arabic = constant_network(tmp_path / "arabic.onnx", {"y": steps}, **options)
    with Sides(new(tmp_path / "made", *flags(networks["det"], arabic))) as sides:
        found = read(sides.named(where), page())
    assert found.texts.tolist() == [word] * 4
    assert (found.corners.mean(axis=1) > (320, 240)).tolist() == [[1, 0], [0, 0], [1, 1], [0, 1]]

    monkeypatch.setitem(sys.modules, "bidi.algorithm", None)
    with pytest.raises(ConfigError, match=r'pip install ".\[ocr\]"'):
        load_model(tmp_path / "made/ocr")


@pytest.mark.parametrize("level", [0, 255])
def test_text_on_a_clear_ground(sides, level):
    clear = page((level,) * 3 + (255,), (level,) * 3 + (0,), "RGBA")
    for image in (encoded(clear), clear):
        assert squeezed(read(sides.named("fake"), image).texts) == squeezed(WORDS)


def test_a_thin_strip_and_a_single_pixel(sides):
    strip = Image.new("RGB", (1500, 50), "white")
    strip.paste(page().crop((340, 96, 640, 146)), (1100, 0))
    found = read(sides.named("fake"), strip)
    assert squeezed(found.texts) == ["Pallet8035"]
    assert 1100 < found.xyxy[0, 0] < 1125
    assert len(read(sides.named("fake"), Image.new("RGB", (1, 1)))) == 0


@pytest.mark.data
def test_the_pages(sides):
    right = 0
    for name, answer in json.loads((DATA / "pages" / "answers.json").read_text()).items():
        found = read(sides.named("fake"), DATA / "pages" / name)
        assert len(found) == len(answer["truth"])
        drawn = squeezed(line["text"] for line in answer["truth"])  # In reading order.
        right += sum(map(str.__eq__, squeezed(found.texts), drawn))
    assert right == 36


def test_four_clients_at_once_get_the_answers_of_one_in_process(real, sides):
    images = [page(), page().rotate(180), Image.new("RGB", (64, 64)), page("white", "navy")]
    expected = [sides.named("fake")["ocr"].predict(image) for image in images]
    with ThreadPoolExecutor(4) as clients:
        assert list(clients.map(real["ocr"].predict, images)) == expected


def test_check_passes_and_the_dockerfile_has_opencv(repository):
    assert check_repository(repository) == []
    assert '"/library[ocr]"' in (repository / "Dockerfile").read_text()


def test_an_alphabet_from_a_file_and_no_direction_network(networks, tmp_path):
    model = onnx.load(networks["rec"])
    characters = lines.split_alphabet(model.metadata_props.pop().value)
    onnx.save(model, tmp_path / "rec.onnx")
    two = flags(tmp_path / "rec.onnx", networks["det"])
    with pytest.raises(ConfigError, match="--labels"):
        new(tmp_path / "made", *two)
    (tmp_path / "keys.txt").write_text("\n".join(characters[5:]), encoding="utf-8")
    with pytest.raises(ConfigError, match="has 6618 characters"):
        new(tmp_path / "made", *two, "--labels", tmp_path / "keys.txt")
    (tmp_path / "keys.txt").write_text("\r\n".join([" ", *characters[1:]]), encoding="utf-16")
    made = new(tmp_path / "made", *two, "--labels", tmp_path / "keys.txt")
    written = (made / "ocr" / "alphabet.txt").read_text(encoding="utf-8")
    assert lines.split_alphabet(written) == [" ", *characters[1:]]
    with pytest.raises(ConfigError, match="expects a detection network"):
        new(tmp_path / "other", *flags(networks["det"], networks["cls"]))


def test_a_recogniser_with_another_dictionary_goes_in_and_comes_out(networks, tmp_path):
    """Its characters and the columns of its last layer are both turned round."""
    network, models = onnx.load(networks["rec"]), new(tmp_path / "m", *flags(*networks.values()))
    (entry,) = [entry for entry in network.metadata_props if entry.key == "character"]
    characters = lines.split_alphabet(entry.value)
    entry.value, count = "\n".join(characters[::-1]), len(characters) + 2
    constants = [attribute.t for node in network.graph.node for attribute in node.attribute]
    last_layer = [t for t in (*network.graph.initializer, *constants) if t.dims[-1:] == [count]]
    for tensor in last_layer:
        array = onnx.numpy_helper.to_array(tensor)[..., [0, *range(count - 2, 0, -1), count - 1]]
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    onnx.save(network, tmp_path / "turned.onnx")
    assert len(last_layer) == 2
    page().save(tmp_path / "page.png")
    for flag in (f"--onnx={tmp_path / 'turned.onnx'}", "--to-version=1"):
        update(models, flag, "--photos", tmp_path / "page.png")
        with load_model(models / "ocr") as model:
            assert squeezed(parse_document(model.predict(page()))[0].texts) == squeezed(WORDS)


def test_ctc_keeps_a_doubled_letter_and_a_space_of_the_alphabet():
    steps = np.eye(4)[[1, 1, 0, 1, 2, 3, 3, 0]]
    assert kit.read_ctc(steps, lines.characters_for(["a", " "], steps.shape[1])) == ("aa  ", 1)


@pytest.fixture(scope="module")
def for_a_gpu(networks, tmp_path_factory):
    return new(tmp_path_factory.mktemp("gpu"), *flags(*networks.values()), "--device=gpu")


def test_for_a_gpu_it_sends_few_shapes_and_reads_the_same(for_a_gpu, sides):
    images, sent = [page().crop((0, 0, 640 - n, 480 - n)) for n in (0, 33, 70)], {}
    images += [page().rotate(90, expand=True), page().crop((30, 100, 200, 150))]

    def note(model, request, _):
        sent.setdefault(model.config.name, set()).add(tuple(request.inputs()[0].shape()))

    with Runner(for_a_gpu, note) as runner:
        for image in images:
            (found,) = parse_document(Predictor(runner.model("ocr")).predict(image))
            assert list(found.texts) == list(read(sides.named("fake"), image).texts) != []
    assert {side for shape in sent["ocr_detection"] for side in shape[2:]} <= {
        *(256, 512, 768, 1024, 1536)
    }
    assert {shape[3] for shape in sent["ocr_recognition"]} <= {160, 320, 480}
    assert {shape[0] for each in sent.values() for shape in each} <= {1, 2, 4, 8}
    for name in sent.keys() - {"ocr"}:
        folder = ModelFolder.read(for_a_gpu / name)
        assert folder.asks_for_a_gpu and "dynamic_batching" not in folder.config


@pytest.mark.data
@pytest.mark.parametrize("side", ["fake", pytest.param("grpc", marks=pytest.mark.server)])
@pytest.mark.few("grpc")
def test_for_a_gpu_it_reads_the_same_on_real_pages(side, for_a_gpu, sides):
    with Sides(for_a_gpu) as padded:
        for name in json.loads((DATA / "pages/answers.json").read_text(encoding="utf-8")):
            found, expected = (
                read(s, DATA / "pages" / name) for s in (padded.named(side), sides.named("fake"))
            )
            assert list(found.texts) == list(expected.texts)


@pytest.mark.parametrize(
    ("rows", "width", "sent"), [(7, 321, 480), (8, 2560, 2560), (1, 2600, 3200)]
)
def test_padded_lines_come_back_in_their_rows_and_at_their_length(rows, width, sent):
    pixels, calls = np.random.default_rng(0).random((rows, 3, 2, width)), []

    def network(batch):
        calls.append(batch.shape)
        return batch[:, 0, 0, ::8]

    np.testing.assert_array_equal(shapes.recognise(network, pixels), pixels[:, 0, 0, ::8])
    assert {(n & (n - 1), w) for n, _, _, w in calls} == {(0, sent)}
