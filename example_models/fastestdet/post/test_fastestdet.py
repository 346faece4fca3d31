import numpy as np

from triton_python_model.formats import parse_document
from triton_python_model.geometry import Geometry


def test_the_middle_cell_finds_a_car(load_model):
    grid = np.zeros((1, 85, 22, 22), np.float32)
    grid[0, [0, 5 + 2], 11, 11] = 1
    geometry = Geometry.stretch((400, 600), (352, 352)).to_array()[None]
    (found,) = parse_document(load_model(".").predict({"grid": grid, "geometry": geometry}))
    assert found.labels.tolist() == ["car"]
    np.testing.assert_allclose(found.xyxy, [[150, 100, 450, 300]], atol=0.01)
