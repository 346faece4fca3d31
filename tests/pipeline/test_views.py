import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import Detections, Instances, Keypoints, Stuffs, Texts
from triton_python_model.ops.quads import oriented_corners
from triton_python_model.pipeline import View

NOISE = np.random.default_rng(0).integers(0, 255, (100, 100, 3), np.uint8)


def at(*boxes, key="xyxy"):
    return Detections(**{key: boxes}, scores=[1] * len(boxes), labels=[0] * len(boxes))


def point(x, y):
    return Keypoints(keypoints=[[[x, y, 1]]], xyxy=[[x, y, x, y]], scores=[1])


def test_a_crop_past_the_edge():
    (crop,) = View(NOISE).crops(at([-5, 10, 20, 30]))
    np.testing.assert_array_equal(crop.pixels, NOISE[10:30, :20])
    assert crop.to_original(point(3, 4)).keypoints.tolist() == [[[3, 14, 1]]]


def test_every_object_gets_a_pixel_and_a_margin_grows_each_side():
    crops = View(NOISE).crops(at([200, 200, 300, 300], [5, 5, 5, 5], [-9, -9, -1, -1]))
    assert [crop.pixels.shape for crop in crops] == [(1, 1, 3)] * 3
    (wide,) = View(NOISE).crops(at([40, 40, 60, 50]), margin=0.5)
    np.testing.assert_array_equal(wide.pixels, NOISE[35:55, 30:70])
    flat, far = View(NOISE).crops(
        at([[5, 5]] * 4, [[0, 0], [1e6, 0], [1e6, 9], [0, 9]], key="corners")
    )
    assert (flat.pixels.shape, far.size) == ((1, 1, 3), (9, 141))


def test_views_nest_and_take_results_in_the_originals_pixels():
    tile = View(NOISE).tiles(50, overlap=0)[3]
    (crop,) = tile.crops(at([40, 60, 70, 80]))
    np.testing.assert_array_equal(crop.pixels, NOISE[60:80, 50:70])
    assert crop.to_original(point(1, 2)).xyxy.tolist() == [[51, 62, 51, 62]]


@given(st.tuples(*[st.integers(1, 90)] * 2), st.integers(4, 60), st.sampled_from([0, 0.2, 0.5]))
def test_tiles_cover_the_image_and_overlap(image_size, size, overlap):
    tiles = View(NOISE[: image_size[0], : image_size[1]]).tiles(size, overlap)
    assert {tile.size for tile in tiles} == {tuple(min(size, side) for side in image_size)}
    for axis, length in enumerate(image_size[::-1]):
        starts = np.unique([tile.corners[0, axis] for tile in tiles])
        assert (starts[0], starts[-1]) == (0, max(0, length - size))
        assert (np.diff(starts) <= size * (1 - overlap)).all()


# Its top left is the image's (60, 10), and it runs downwards: 30 long and 20 high.
QUARTER_TURN = [[60, 10], [60, 40], [40, 40], [40, 10]]


def test_a_straightened_view_has_the_turned_pixels_and_maps_every_kind_back():
    (view,) = View(NOISE).crops(Texts(corners=[QUARTER_TURN], texts=["down"]))
    np.testing.assert_array_equal(view.pixels, np.rot90(NOISE[10:40, 40:60]))
    np.testing.assert_allclose(view.to_original(point(3, 4)).keypoints, [[[56, 13, 1]]])
    found = view.to_original(at([0, 0, 30, 20]).with_attributes(inner=[point(3, 4)]))
    np.testing.assert_allclose(found.corners, [QUARTER_TURN], atol=1e-9)
    np.testing.assert_allclose(found.attributes["inner"][0].xyxy, [[56, 13, 56, 13]])

    mask = view.pixels[:, :, 0] > 128
    expected = np.zeros((100, 100), bool)
    expected[10:40, 40:60] = NOISE[10:40, 40:60, 0] > 128
    instances = view.to_original(Instances.from_image_masks([mask], scores=[1], labels=[0]))
    np.testing.assert_array_equal(instances.mask(0, (100, 100)), expected)
    stuffs = view.to_original(Stuffs(rles=[mask], labels=[0]))
    np.testing.assert_array_equal(stuffs.mask(0), expected)

    (inner,) = view.crops(at([45, 20, 55, 30]))
    np.testing.assert_array_equal(inner.pixels, np.rot90(NOISE[20:30, 45:55]))


@pytest.mark.parametrize("degrees", [-3, 0, 30, -44, 45])
def test_every_spelling_of_a_rectangle_gives_the_crop_that_turns_least(degrees):
    sides = [(48, 12), (12, 48)] * 2
    spellings = [[50, 50, *sides[k], np.radians(degrees + 90 * k)] for k in range(4)]
    corners = oriented_corners(np.array(spellings, np.float32))
    for crop in View(NOISE).crops(at(*corners, key="corners")):
        assert crop.size == (12, 48)
        np.testing.assert_allclose(crop.corners, corners[0], atol=1e-3)


def test_a_crop_of_a_turned_view_turns_least_from_that_view():
    (view,) = View(NOISE).crops(Texts(corners=[QUARTER_TURN], texts=["down"]))
    (crop,) = view.crops(at(np.roll(QUARTER_TURN, 1, axis=0), key="corners"))
    np.testing.assert_array_equal(crop.pixels, view.pixels)


@pytest.mark.parametrize("margin", [0, 0.1])
def test_a_quadrilateral_in_perspective_fills_its_view(margin):
    corners = [[20, 20], [80, 30], [70, 60], [25, 80]]
    (view,) = View(NOISE).crops(at(corners, key="corners"), margin)
    height, width = view.size
    inset = margin / (1 + 2 * margin)
    box = np.array([inset, inset, 1 - inset, 1 - inset]) * [width, height, width, height]
    np.testing.assert_allclose(view.to_original(at(box)).corners, [corners], atol=1e-6)


def test_too_many_views_are_refused_before_any_is_made():
    with pytest.raises(
        InvalidInputError, match=r"1,000,000 tiles; the limit is 10,000 \(max_tiles"
    ):
        View(np.zeros((1000, 1000, 3), np.uint8)).tiles(1)
    with pytest.raises(InvalidInputError, match="max_crops"):
        View(NOISE).crops(at(*[[0, 0, 1, 1]] * 10_001))
