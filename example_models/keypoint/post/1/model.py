import numpy as np

from triton_python_model.backend import Context, Inputs
from triton_python_model.ops.boxes import cxcywh_to_xyxy
from triton_python_model.ops.nms import nms
from triton_python_model.ops.scores import above, finite
from triton_python_model.parameters import Parameter
from triton_python_model.task.keypoint import Keypoints, PostKeypointDetectionModel


class TritonPythonModel(PostKeypointDetectionModel):
    """YuNet: faces, each with two eyes, a nose and two corners of the mouth."""

    confidence = Parameter(float, 0.6, minimum=0, maximum=1)
    iou = Parameter(float, 0.3, minimum=0, maximum=1)

    def post_process_per_image(self, inputs: Inputs, context: Context) -> Keypoints:
        levels = [decode_level(inputs, context, stride) for stride in (8, 16, 32)]
        scores, boxes, points = map(np.concatenate, zip(*levels, strict=True))
        kept = nms(boxes, scores, context.parameters["iou"])

        # YuNet scores no single point, so each gets its face's score.
        confidences = np.broadcast_to(scores[kept, None], (len(kept), 5))
        return Keypoints(
            keypoints=context.geometry.points_to_image(np.dstack([points[kept], confidences])),
            xyxy=context.geometry.boxes_to_image(boxes[kept]),
            scores=scores[kept],
        )


def decode_level(inputs: Inputs, context: Context, stride: int) -> tuple[np.ndarray, ...]:
    """The scores, boxes and points, in input pixels, of one grid's confident cells."""
    kinds = ("cls", "obj", "bbox", "kps")
    face, objectness, box, points = (finite(inputs[f"{kind}_{stride}"]) for kind in kinds)
    scores = np.sqrt(np.clip(face * objectness, 0, 1)).ravel()
    found = above(scores, context.parameters["confidence"])

    columns = context.geometry.input_size[1] // stride
    cells = np.column_stack([found % columns, found // columns])
    boxes = cxcywh_to_xyxy(np.hstack([cells + box[found, :2], np.exp(box[found, 2:])]))
    return (
        scores[found],
        boxes * stride,
        (cells[:, None] + points[found].reshape(-1, 5, 2)) * stride,
    )
