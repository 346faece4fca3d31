"""An object that a seam cuts comes out once, and whole."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from tests.support.pipelines import painted, write_preset, write_seeing
from triton_python_model.errors import InferenceError, InvalidInputError
from triton_python_model.formats import Detections, Instances, parse_document
from triton_python_model.ops.quads import oriented_corners, quad_iou
from triton_python_model.presets.tiled import joined, matching
from triton_python_model.presets.tiled.matching import Sightings
from triton_python_model.testing import load_model

TILES = np.array([[0, 0, 100, 100], [80, 0, 180, 100]])


def join(*results):
    return joined(Sightings(results, TILES, (100, 180)))


def seen(*rows, label="a"):
    table = np.reshape(rows, (-1, 5))
    return Detections(xyxy=table[:, :4], scores=table[:, 4], labels=[label] * len(table))


def test_a_whole_box_beats_a_better_piece_of_it():
    found = join(seen([60, 10, 90, 40, 0.8]), seen([80, 10, 90, 40, 0.9]))
    assert found.xyxy.tolist() == [[60, 10, 90, 40]]


def test_neighbours_and_other_classes_stay_apart():
    inner, outer = [84, 20, 90, 26, 0.5], [60, 10, 95, 60, 0.9]
    assert len(join(seen(outer), seen(inner))) == 2
    assert len(join(seen(inner), seen(inner, label="b"))) == 2
    assert len(join(seen(inner, inner), seen())) == 2  # Within a tile, the model has decided.


def test_a_piece_that_stops_short_of_the_seam_is_still_a_piece():
    found = join(seen([50, 10, 96, 40, 0.9]), seen([80, 10, 140, 40, 0.5]))
    assert found.xyxy.tolist() == [[50, 10, 140, 40]]


def test_oriented_pieces_make_their_rectangle_and_leave_a_parallel_one():
    def ship(start, end, offset):
        angle, middle = 0.5, (start + end) / 2
        centre = np.array([90, 50 + offset]) + middle * np.array([np.cos(angle), np.sin(angle)])
        return oriented_corners(np.array([[*centre, end - start, 6, angle]]))[0]

    left, right = (
        Detections(
            corners=[ship(*span, offset) for offset in (0, 8)], scores=[1, 0.5], labels=[0, 0]
        )
        for span in ((-50, 11), (-11, 50))
    )
    found = join(left, right)
    assert quad_iou(found.corners, [ship(-50, 50, 0), ship(-50, 50, 8)]) == pytest.approx([1, 1])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiled")
    write_seeing(root, "instances", "Instances", batch=8)
    write_seeing(root, "detections", "Detections", batch=8)
    one_class = "return f.Instances.from_image_masks(masks, scores=scores, labels=[0] * len(masks))"
    write_seeing(root, "alike", "Instances", one_class, batch=8)
    by_side = "[f'{pixels[0, 0, 1]} {context.parameters.get(\"agnostic\")}'] * len(boxes)"
    body = f"return f.Detections(xyxy=boxes, scores=scores, labels={by_side})"
    write_seeing(root, "fickle", "Detections", body, batch=8)
    settings = {
        "two_classes": {"model": "fickle"},
        "agnostic": {"model": "fickle", "agnostic": True},
        "few_pairs": {"model": "detections", "max_pairs": 1},
        "one_class": {"model": "alike"},
        "plain": {"model": "instances"},
        "butted": {"model": "instances", "overlap": 0},
        "boxes": {"model": "detections"},
        "whole": {"model": "detections", "whole_image": True},
    }
    for name, own in settings.items():
        write_preset(root, name, "Tiled", tile_size=40, **own)
    loaded = {name: load_model(root / name) for name in settings}
    yield loaded
    for model in loaded.values():
        model.close()


@st.composite
def boxes(draw):
    left, top = draw(st.integers(0, 110)), draw(st.integers(0, 70))
    return [left, top, draw(st.integers(left + 6, 120)), draw(st.integers(top + 6, 80))]


@pytest.mark.parametrize("name", ["plain", "butted", "whole"])
@given(box=boxes())
def test_an_object_of_any_size_in_any_place(models, name, box):
    (found,) = parse_document(models[name].predict(painted((80, 120), box)))
    assert found.xyxy.tolist() == [box]
    assert name == "whole" or found.mask(0).all()


@pytest.mark.parametrize("name", ["plain", "butted", "boxes", "whole"])
@given(box=boxes(), rises=st.booleans())
def test_a_slanted_object_in_any_place(models, name, box, rises):
    left, top, right, bottom = box
    picture = Image.new("RGB", (120, 80))
    ends = (left, bottom, right, top) if rises else box
    ImageDraw.Draw(picture).line(ends, (10, 0, 0), width=7)
    (found,) = parse_document(models[name].predict(picture))
    assert found.xyxy.tolist() == [list(picture.getbbox())]


def test_parallel_slanted_masks_stay_apart(models):
    picture = Image.new("RGB", (120, 80))
    for shift in (0, 12):
        ImageDraw.Draw(picture).line((5 + shift, 5, 100 + shift, 70), (10 + shift, 0, 0), width=5)
    (found,) = parse_document(models["one_class"].predict(picture))
    masks = {found.mask(row, (80, 120)).tobytes() for row in range(len(found))}
    assert masks == {(np.asarray(picture)[:, :, 0] == red).tobytes() for red in (10, 22)}


def test_oriented_pieces_from_tiles_that_do_not_overlap():
    left, right = (
        Detections(
            corners=oriented_corners(np.array([[*centre, 50, 6, 0.6]])), scores=[1], labels=[0]
        )
        for centre in ((79, 36), (121, 64))
    )
    tiles = np.array([[0, 0, 100, 100], [100, 0, 200, 100]])
    assert len(joined(Sightings([left, right], tiles, (100, 200)))) == 1


def test_a_small_image_is_one_call(models, monkeypatch):
    model, calls = models["whole"], []
    call = model.instance.call
    monkeypatch.setattr(model.instance, "call", lambda *a: calls.append(a[1]) or call(*a))
    assert len(parse_document(model.predict(painted((30, 40), [1, 1, 9, 9])))[0]) == 1
    assert [[view.size for view in views] for views in calls] == [[(30, 40)]]


@pytest.mark.parametrize(
    ("name", "sent", "labels"),
    [
        ("two_classes", {}, ["0 None", "20 None"]),
        ("two_classes", {"agnostic": True}, ["0 True"]),
        ("agnostic", {}, ["0 True"]),
        ("agnostic", {"agnostic": False}, ["0 False", "20 False"]),
    ],
)
def test_agnostic_joins_two_classes_and_reaches_the_model(models, name, sent, labels):
    picture = painted((40, 60), [25, 10, 35, 20])
    picture[:, :, 1] = np.arange(60)  # The model names an object by where its tile begins.
    (found,) = parse_document(models[name].predict(picture, parameters=sent))
    assert sorted(found.labels) == labels


def drawn(*boxes):
    return painted((100, 260), *boxes)[:, :, 0] > 0


def in_tiles(lefts, *sightings):
    """The masks that come of these, each given with the position of the tile that sees it."""
    tiles = np.array([[left, 0, left + 100, 100] for left in lefts])
    results = []
    for position, tile in enumerate(tiles):
        masks = [mask & drawn(tile) for own, mask in sightings if own == position]
        ones = [1] * len(masks)
        results.append(Instances.from_image_masks(masks, scores=ones, labels=ones))
    found = joined(Sightings(results, tiles, (100, 260)))
    return sorted(found.mask(row, (100, 260)).tobytes() for row in range(len(found)))


@pytest.mark.parametrize("lefts", [(0, 80), (0, 100), (0, 80, 160)])
@pytest.mark.parametrize("count", [2, 3])
def test_arms_that_meet_in_another_tile_are_one_object(lefts, count):
    bend = lefts[-1] + 50
    arms = [drawn([30, top, bend, top + 10]) for top in (10, 70, 25)[:count]]
    whole = np.any([*arms, drawn([bend, 10, bend + 10, 80])], axis=0)
    in_its_mouth = drawn([60, 45, 120, 55])
    last = len(lefts) - 1
    sightings = [(tile, arm) for tile in range(last) for arm in arms]
    found = in_tiles(lefts, *sightings, (last, whole), (0, in_its_mouth), (1, in_its_mouth))
    assert found == sorted([whole.tobytes(), in_its_mouth.tobytes()])


def test_a_cut_object_in_front_of_another_stays_apart():
    behind, front = drawn([30, 10, 150, 80]), drawn([50, 30, 130, 40])
    found = in_tiles((0, 80), (0, behind), (0, front), (1, behind), (1, front))
    assert found == sorted([behind.tobytes(), front.tobytes()])


def test_masks_that_a_tile_keeps_on_top_of_each_other_stay_apart():
    mask, inner = drawn([30, 10, 150, 80]), drawn([50, 30, 100, 40])
    assert in_tiles((0, 80), *[(0, mask), (1, mask)] * 3) == [mask.tobytes()] * 3
    assert len(in_tiles((0, 80), (0, mask), (0, inner), (1, mask))) == 2


def test_pieces_of_one_tile_stay_apart_unless_they_are_cut_masks():
    cut, uncut = drawn([30, 10, 150, 40]), drawn([60, 50, 90, 60])
    assert len(in_tiles((0, 80), (0, cut), (0, uncut), (1, cut | uncut))) == 2
    arms = seen([30, 10, 100, 20, 1], [30, 70, 100, 80, 1])
    assert len(join(arms, seen([80, 10, 140, 80, 1]))) == 2


def test_only_sightings_that_meet_are_compared():
    column = seen(*([85, top / 10, 95, top / 10 + 0.05, 1] for top in range(1000)))
    found = joined(Sightings([column, column], TILES, (100, 180)), max_pairs=1000)
    assert sorted(found.xyxy.tolist()) == column.xyxy.tolist()


def test_too_many_pairs_are_refused_before_any_is_compared(models, monkeypatch):
    monkeypatch.delattr(matching, "areas_within")
    crowd = seen(*[[85, 10, 95, 20, 1]] * 10_000)
    with pytest.raises(InvalidInputError, match=r"more than 1,000,000 pairs .* \(max_pairs\)"):
        join(crowd, crowd)
    with pytest.raises(InferenceError, match="max_pairs"):
        models["few_pairs"].predict(painted((40, 60), [25, 5, 35, 15], [25, 20, 35, 30]))
