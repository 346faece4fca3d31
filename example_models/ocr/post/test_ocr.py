import numpy as np

from triton_python_model.formats import parse_document
from triton_python_model.geometry import Geometry


def test_repeats_merge_unless_a_blank_parts_them(load_model):
    path = [36, 36, 25, 0, 25, 25]  # Z Z O - O O
    letters = 20 * np.eye(37, dtype=np.float32)[path][None, None]
    geometry = Geometry.stretch((100, 100), (200, 200)).to_array()[None]
    inputs = {"boxes": [[[20, 20, 80, 40]]], "letters": letters, "geometry": geometry}
    (words,) = parse_document(load_model(".").predict(inputs))
    assert words.texts.tolist() == ["ZOO"]
    assert words.xyxy.tolist() == [[10, 10, 40, 20]]
