import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from triton_python_model.errors import InvalidInputError
from triton_python_model.geometry import Geometry
from triton_python_model.ops.placement import center_crop, letterbox, shortest_edge

sizes = st.tuples(st.integers(1, 5000), st.integers(1, 5000))


def test_letterbox_rounding():
    geometry = letterbox((1571, 3775), (1280, 1280))
    assert (geometry.resized_size, geometry.offset) == ((533, 1280), (0, 373))
    np.testing.assert_allclose(
        geometry.points_to_image([[0, 373], [1280, 906]]), [[0, 0], [3775, 1571]]
    )


def test_the_unpadded_axis_has_no_offset():
    geometry = letterbox((720, 1280), (640, 640))
    assert geometry.boxes_to_image([[100, 140, 200, 240]]).tolist() == [[200, 0, 400, 200]]


def test_boxes_are_clipped_unless_asked_and_confidences_pass():
    geometry = Geometry.stretch((10, 20), (20, 40))
    assert geometry.boxes_to_image([[-2, 2, 50, 30]]).tolist() == [[0, 1, 20, 10]]
    assert geometry.boxes_to_image([[-2, 2, 50, 30]], clip=False).tolist() == [[-1, 1, 25, 15]]
    assert geometry.points_to_image([[0.5, 0.5, 99]], normalized=True).tolist() == [[10, 5, 99]]
    assert geometry.points_to_image([[np.inf, 0]]).tolist() == [[np.inf, 0]]
    assert geometry.boxes_to_image([]).shape == (0, 4)


@given(sizes, sizes, st.sampled_from([letterbox, center_crop, Geometry.stretch]))
def test_the_images_corners_come_back_through_the_tensor(image, network, place):
    placed = place(image, network)
    geometry = Geometry.from_array(placed.to_array())
    (left, top), (height, width) = placed.offset, placed.resized_size
    box = geometry.boxes_to_image([left, top, left + width, top + height], clip=False)
    np.testing.assert_allclose(box, [0, 0, image[1], image[0]], atol=0.01)


@pytest.mark.parametrize(
    ("image", "resized"),
    [((427, 640), (800, 1199)), ((640, 480), (1066, 800)), ((100, 1000), (133, 1333))],
)
def test_shortest_edge(image, resized):
    assert shortest_edge(image, 800, 1333).input_size == resized


def test_a_line_keeps_one_pixel():
    assert letterbox((1, 100_000), (640, 640)).resized_size == (1, 640)
    assert shortest_edge((1, 100_000), 800, 1333).input_size[0] == 1


def test_masks_map_back_without_the_padding_and_mark_what_was_cropped():
    padded = np.array([[9, 9], [1, 2], [9, 9]])
    assert letterbox((2, 4), (3, 2)).mask_to_image(padded).tolist() == [[1, 1, 2, 2]] * 2
    cropped = center_crop((1, 3), (1, 1)).mask_to_image(np.uint8([[200]]), fill=-1)
    assert cropped.tolist() == [[-1, 200, -1]]


@pytest.mark.parametrize(
    ("index", "value"), [(4, 0), (5, -1), (4, np.nan), (6, np.inf), (0, 0), (1, 2.5), (2, np.nan)]
)
def test_a_bad_geometry_is_the_callers_fault(index, value):
    array = Geometry.stretch((10, 10), (5, 5)).to_array()
    array[index] = value
    with pytest.raises(InvalidInputError, match="geometry"):
        Geometry.from_array(array)
