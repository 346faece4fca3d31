"""An object that a seam cuts comes out once, and whole."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from tests.support.pipelines import painted, write_preset, write_seeing
from triton_python_model.formats import Detections, parse_document
from triton_python_model.ops.quads import oriented_corners, quad_iou
from triton_python_model.presets.tiled.joining import joined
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
    settings = {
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
