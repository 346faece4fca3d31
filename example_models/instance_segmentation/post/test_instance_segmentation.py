from triton_python_model.formats import parse_document
from triton_python_model.geometry import Geometry


def test_a_small_mask_is_stretched_over_its_box(load_model):
    left_half = [[1] * 14 + [0] * 14] * 28
    geometry = Geometry.stretch((100, 100), (200, 200)).to_array()
    inputs = {"boxes": [[[20, 20, 40, 60]]], "labels": [[3]], "scores": [[0.9]]}
    document = load_model(".").predict({**inputs, "masks": [[left_half]], "geometry": [geometry]})
    (found,) = parse_document(document)
    assert found.xyxy.tolist() == [[10, 10, 20, 30]]
    assert found.rles.tolist() == ["0,100,100"]
