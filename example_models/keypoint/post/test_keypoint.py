import numpy as np

from triton_python_model.formats import parse_document
from triton_python_model.geometry import Geometry


def test_one_confident_cell_is_one_face(load_model):
    model = load_model(".")
    inputs = {i["name"]: np.zeros((1, *i["dims"]), np.float32) for i in model.config["input"]}
    inputs["geometry"][0] = Geometry.stretch((640, 640), (640, 640)).to_array()
    inputs["cls_32"][0, 2 * 20 + 3] = inputs["obj_32"][0, 2 * 20 + 3] = 1  # row 2, column 3
    (faces,) = parse_document(model.predict(inputs))
    assert faces.xyxy.tolist() == [[80, 48, 112, 80]]
    assert faces.keypoints.tolist() == [[[96, 64, 1]] * 5]
