import numpy as np

from triton_python_model.geometry import Geometry


def test_the_right_half_is_a_cat(load_model):
    logits = np.zeros((1, 21, 2, 2), np.float32)
    logits[0, 0, :, 0] = logits[0, 8, :, 1] = 5
    geometry = Geometry.stretch((10, 20), (64, 64)).to_array()[None]
    document = load_model(".").predict({"logits": logits, "geometry": geometry})
    assert document["task_outputs"][0]["semantic_segmentation"]["stuffs"] == [
        {"rle": "0,100,100", "category": "background"},
        {"rle": "100,100", "category": "cat"},
    ]
