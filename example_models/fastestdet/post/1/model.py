import numpy as np

from triton_python_model.backend import Context, Inputs
from triton_python_model.ops.boxes import cxcywh_to_xyxy
from triton_python_model.ops.nms import nms
from triton_python_model.ops.scores import above, finite, sigmoid
from triton_python_model.parameters import Parameter
from triton_python_model.task.detection import Detections, PostDetectionModel


class TritonPythonModel(PostDetectionModel):
    confidence = Parameter(float, 0.65, minimum=0, maximum=1)
    iou = Parameter(float, 0.45, minimum=0, maximum=1)

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Detections:
        # For each cell of a square grid: objectness, x, y, width, height, then the class scores.
        side = inputs["grid"].shape[-1]
        cells = finite(inputs["grid"]).reshape(-1, side * side).T
        scores = cells[:, 0] ** 0.6 * cells[:, 5:].max(axis=1) ** 0.4
        found = above(scores, context.parameters["confidence"])

        corners = np.column_stack([found % side, found // side])
        centres = (corners + np.tanh(cells[found, 1:3])) / side
        boxes = cxcywh_to_xyxy(np.hstack([centres, sigmoid(cells[found, 3:5])]))
        kept = nms(boxes, scores[found], context.parameters["iou"])
        return Detections(
            xyxy=context.geometry.boxes_to_image(boxes[kept], normalized=True),
            scores=scores[found[kept]],
            labels=cells[found[kept], 5:].argmax(axis=1),
        )
