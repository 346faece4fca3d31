from itertools import combinations, product

import numpy as np
import pytest
from PIL import Image

from tests.support.models import encoded
from triton_python_model.draw import draw
from triton_python_model.draw.captions import object_colours
from triton_python_model.draw.labelling import Tag
from triton_python_model.formats import (
    Classification,
    Detections,
    Embedding,
    Instances,
    Keypoints,
    Matte,
    RawOutputs,
    Stuffs,
    Texts,
)

BLACK = Image.new("RGB", (640, 400))
BOX = {"xyxy": [[100, 100, 300, 300]], "scores": [0.5]}
POINTS = np.zeros((1, 17, 3))
POINTS[0, [5, 6, 7]] = [[150, 200, 1], [250, 200, 1], [150, 250, 0.1]]
HALF = np.repeat([[1, 0]], 100, axis=1).repeat(200, axis=0)
# Each result, with (x, y) places that must be painted and places that must not.
CASES = [
    (Detections(labels=["猫 cat"], **BOX), [(100, 200), (105, 90)], [(200, 200)]),
    (Texts(texts=["two\nlines"], **BOX), [(100, 200), (101, 90)], [(200, 200)]),
    (Instances(rles=[HALF], labels=[3], **BOX), [(150, 200)], [(250, 200)]),
    (Keypoints(keypoints=POINTS, **BOX), [(150, 200), (200, 200)], [(150, 250), (150, 225)]),
    (Stuffs(rles=["0,40000,216000"], labels=["sky"]), [(50, 300)], [(500, 300)]),
    (Classification(scores=[0.2, 0.8], top_k=2), [(1, 1), (1, 25)], [(300, 300)]),
    (RawOutputs(arrays={"a": np.ones(2)}), [(1, 1)], [(1, 25)]),
]


@pytest.mark.parametrize(("result", "painted", "untouched"), CASES)
def test_every_task(result, painted, untouched):
    picture = draw(BLACK, result)
    assert [point for point in painted if picture.getpixel(point) == (0, 0, 0)] == []
    assert [point for point in untouched if picture.getpixel(point) != (0, 0, 0)] == []
    assert BLACK.getbbox() is None


def test_an_array_is_an_image():
    assert draw(np.asarray(BLACK), CASES[0][0]) == draw(BLACK, CASES[0][0])


def test_masks_are_translucent():
    on_black, on_white = (
        draw(Image.new("RGB", (640, 400), c), CASES[2][0]) for c in ("black", "white")
    )
    assert on_black.getpixel((150, 200)) != on_white.getpixel((150, 200))


def test_the_picture_is_upright_and_a_tiny_one_is_enlarged():
    exif = Image.Exif()
    exif[0x0112] = 6
    picture = draw(encoded(Image.new("RGB", (32, 16)), "JPEG", exif=exif), Detections.empty())
    assert picture.size == (160, 320)


def test_a_box_far_outside():
    far = Detections(xyxy=[[-1e30, -1e30, 1e30, 1e30]], scores=[1], labels=["a"])
    assert draw(BLACK, far).getpixel((320, 200)) == (0, 0, 0)


def test_corners_are_drawn_and_not_their_hull():
    diamond = [[200, 100], [300, 200], [200, 300], [100, 200]]
    found = Detections(corners=[diamond], scores=[1], labels=["a"])
    pixels = np.asarray(draw(Image.new("RGB", (400, 400)), found))
    assert pixels[250, 250].any()
    assert not pixels[290:310, 290:310].any()


def test_attributes_are_drawn():
    ground = Image.new("RGB", (400, 400))
    found = Detections(xyxy=[[20, 100, 380, 380]], scores=[1], labels=["a"])
    inner = Texts(xyxy=[[200, 300, 260, 340]], texts=["b"])
    values = [None, 3.5, Classification(scores=[1]), inner]
    pictures = [draw(ground, found.with_attributes(more=[value])).tobytes() for value in values]
    assert len(set(pictures)) == len(values)
    assert pictures[0] == draw(ground, found).tobytes()
    assert draw(ground, Embedding(vector=[1])).getbbox()


GREY = (90, 90, 90)
SIZES = [(640, 400), (3840, 2160)]


def changed(result, size=(640, 400), **options):
    """Which pixels of a plain picture were painted."""
    return np.asarray(draw(Image.new("RGB", size, GREY), result, **options).convert("L")) != 90


def boxes(xyxy, label="thing", scores=None):
    return Detections(xyxy=xyxy, scores=scores or [0.5] * len(xyxy), labels=[label] * len(xyxy))


@pytest.fixture
def labels(monkeypatch):
    """The text and the rectangle of each label, as it is painted."""
    painted, paint = [], Tag.paint

    def record(tag, left, top, colour):
        painted.append((tag._lines, tag.at(left, top)))
        paint(tag, left, top, colour)

    monkeypatch.setattr(Tag, "paint", record)
    return painted


def overlap(first, second):
    return all(max(first[i], second[i]) < min(first[i + 2], second[i + 2]) for i in (0, 1))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("place", [(0, 0), (1, 0), (0.5, 0.5), (0, 1), (1, 1)])
def test_a_small_object_is_labelled_and_not_hidden(size, place, labels):
    x, y = (round(share * (side - 20)) for share, side in zip(place, size, strict=True))
    painted = changed(boxes([[x, y, x + 20, y + 20]]), size)
    ((lines, rectangle),) = labels
    assert lines == ["thing 0.50"]
    assert not overlap(rectangle, (x, y, x + 20, y + 20))
    assert min(rectangle) >= 0
    assert rectangle[2] <= size[0]
    assert rectangle[3] <= size[1]
    assert not painted[y + 5 : y + 15, x + 5 : x + 15].any()


def test_no_label_hides_the_text_of_a_full_page(labels):
    lines = [[20, top, 400, top + 30] for top in range(0, 390, 32)]
    painted = changed(Texts(xyxy=lines, texts=["what was read"] * len(lines)))
    assert len(labels) == len(lines)
    for left, top, right, bottom in lines:
        assert not painted[top + 2 : bottom - 2, left + 2 : right - 2].any()


def test_the_label_of_a_slanted_line_lies_over_it(labels):
    rising = [[100, 200], [400, 100], [406, 118], [106, 218]]
    changed(Texts(corners=[rising], texts=["up"], scores=[0.9]))
    ((lines, (_, _, right, bottom)),) = labels
    assert lines == ["up (0.90)"]
    assert 400 <= right <= 407
    assert 97 <= bottom <= 100


def test_in_a_crowd_labels_move_shrink_or_go(labels):
    corners = np.random.default_rng(0).uniform((150, 100), (450, 300), (150, 2)).round()
    crowd = np.hstack([corners, corners + 12]).tolist()
    changed(boxes(crowd))
    rectangles = [rectangle for _, rectangle in labels]
    assert 20 < len(labels) < len(crowd)
    assert {lines[0] for lines, _ in labels} == {"thing 0.50", "thing"}
    assert not any(overlap(*pair) for pair in combinations(rectangles, 2))
    assert not any(overlap(*pair) for pair in product(rectangles, crowd))


def test_the_labels_of_its_neighbours_do_not_bury_a_larger_object(labels):
    larger = (280, 165, 360, 235)  # Just over 2% of the picture.
    ring = [[x, y, x + 8, y + 8] for x in (270, 362) for y in range(145, 250, 10)]
    changed(boxes([larger, *ring]))
    assert len(labels) > 10
    assert not any(overlap(rectangle, (283, 168, 357, 232)) for _, rectangle in labels)


def test_the_best_score_gets_the_best_place(labels):
    changed(boxes([[100, 100, 120, 120]] * 2, scores=[0.6, 0.9]))
    tops = {lines[0]: rectangle[1] for lines, rectangle in labels}
    assert tops["thing 0.90"] < 100 < tops["thing 0.60"]


def test_a_label_that_moved_away_is_joined_to_its_object(labels):
    ring = [[x, y, x + 10, y + 10] for x in (288, 300, 312) for y in (188, 200, 212)]
    painted = changed(boxes(ring, scores=[0.1] * 4 + [0.9] + [0.1] * 4))
    lines, (_, _, _, bottom) = labels[0]
    assert lines == ["thing 0.90"]
    assert bottom <= 188
    assert painted[bottom:200, 305].all()


def test_an_object_that_fills_the_picture_is_labelled_inside(labels):
    changed(boxes([[0, 0, 640, 400]]))
    assert [lines for lines, _ in labels] == [["thing 0.50"]]


def test_an_object_outside_the_picture_leaves_no_trace():
    assert not changed(boxes([[700, 10, 720, 30], [-50, -50, -10, -10]])).any()


def test_labels_grow_with_the_picture_but_do_not_fill_a_panorama(labels):
    for size in (*SIZES, (4000, 100)):
        changed(Embedding(vector=[1]), size)
    small, large, panorama = (rectangle[3] for _, rectangle in labels)
    assert large > 4 * small
    assert panorama < 25


def test_text_wider_than_the_picture_is_cut_short(labels):
    changed(Texts(xyxy=[[10, 100, 600, 120]], texts=["word " * 5000]))
    (((line,), rectangle),) = labels
    assert line.startswith("word word")
    assert line.endswith("...")
    assert 500 < rectangle[2] <= 640


def test_each_attribute_has_a_line(labels):
    ranking = {"scores": [0.8, 0.6], "labels": ["red", "old"]}
    found = boxes([[100, 200, 300, 300]]).with_attributes(
        kind=[Classification(top_k=2, **ranking)],
        tags=[Classification(match_count=2, **ranking)],
        speed=[1 / 3],
        parked=[False],
        plate=[None],
        ground=[Stuffs(rles=["0,256000"], labels=["road"])],
    )
    changed(found)
    assert labels[0][0] == [
        "thing 0.50",
        "kind: red 0.80",
        "tags: red 0.80, old 0.60",
        "speed: 0.333333",
        "parked: False",
        "ground: road",
    ]


def test_an_outer_label_keeps_off_inner_text(labels):
    sign = [100, 70, 300, 98]
    changed(boxes([[100, 100, 300, 300]]).with_attributes(ocr=[Texts(xyxy=[sign], texts=["A1"])]))
    assert [lines for lines, _ in labels] == [["thing 0.50"], ["A1"]]
    assert not any(overlap(rectangle, sign) for _, rectangle in labels)


def test_a_legend_counts_what_it_has_no_room_for(labels):
    changed(Classification(scores=np.linspace(1, 0, 100), top_k=100))
    assert labels[-1][0] == [f"and {100 - len(labels) + 1} more"]
    assert labels[-1][1][3] <= 400


def test_a_class_keeps_its_colour_whatever_else_is_there():
    alone = boxes([[100, 100, 300, 300]], "cat")
    second = Detections.concatenate([boxes([[400, 100, 500, 300]], "dog"), alone])
    first, then = draw(BLACK, alone), draw(BLACK, second)
    assert first.getpixel((100, 200)) == then.getpixel((100, 200)) != then.getpixel((400, 200))

    left, right = "0,128000,128000", "128000,128000"
    first = draw(BLACK, Stuffs(rles=[right], labels=["sky"]))
    then = draw(BLACK, Stuffs(rles=[left, right], labels=["sea", "sky"]))
    assert first.getpixel((500, 300)) == then.getpixel((500, 300)) != then.getpixel((100, 300))


def test_every_class_shows_on_a_dark_photo():
    colours = object_colours(
        Detections(xyxy=np.ones((99, 4)), scores=[1] * 99, labels=np.arange(99))
    )
    assert min(Image.new("RGB", (1, 1), c).convert("L").getpixel((0, 0)) for c in colours) > 130


def test_a_mask_lands_on_its_own_pixels():
    mask = np.zeros((400, 640), bool)
    mask[200:390, 300:500] = np.tri(190, 200)
    painted = changed(Stuffs(rles=[mask], labels=["a"]))
    assert np.array_equal(painted[100:], mask[100:])


def test_a_border_parts_regions_of_one_colour():
    picture = draw(BLACK, Stuffs(rles=["0,128000,128000", "128000,128000"], labels=["a", "a"]))
    left, border, right = (picture.getpixel((x, 300)) for x in (300, 320, 340))
    assert left == right
    assert sum(border) > 2 * sum(left)


def test_refusals():
    with pytest.raises(ValueError, match=r"masks have shape \(640, 400\)"):
        draw(BLACK, Stuffs(rles=[np.ones((640, 400))], labels=["a"]))
    with pytest.raises(OSError, match=r"cannot load the font absent\.ttf"):
        draw(BLACK, Embedding(vector=[1]), font="absent.ttf")
    with pytest.raises(TypeError, match="one result"):
        draw(BLACK, [Detections.empty()])


def test_a_cut_out_keeps_nothing_of_the_background():
    photo, alpha = np.full((8, 8, 3), 200, np.uint8), np.eye(8, dtype=np.float32)
    cut = np.asarray(draw(photo, Matte(alpha=alpha)))
    assert np.array_equal(cut, alpha[..., None] * [200, 200, 200, 255])
