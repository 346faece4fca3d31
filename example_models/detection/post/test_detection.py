import numpy as np

from triton_python_model.geometry import Geometry


def test_a_confident_query_becomes_a_box_in_the_photo(load_model):
    logits, boxes = np.zeros((1, 100, 92), np.float32), np.zeros((1, 100, 4), np.float32)
    logits[0, 0, 17], boxes[0, 0] = 30, [0.5, 0.5, 0.25, 0.5]
    geometry = Geometry.stretch((400, 600), (800, 1200)).to_array()[None]
    document = load_model(".").predict(
        {"logits": logits, "pred_boxes": boxes, "geometry": geometry}
    )
    box = {"top": 100, "left": 225, "width": 150, "height": 200}
    assert document["task_outputs"][0]["detection"]["objects"] == [
        {"category": "cat", "score": 1, "bounding_box": box}
    ]
