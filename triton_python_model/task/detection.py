"""Post-processing for TASK_DETECTION."""

from triton_python_model.formats import Detections
from triton_python_model.task.base import PostModel

__all__ = ["Detections", "PostDetectionModel"]


class PostDetectionModel(PostModel, result=Detections):
    """The hook returns `Detections`, or boxes (n, 5) as x1, y1, x2, y2, score and labels (n,).

    Examples:
        >>> class TritonPythonModel(PostDetectionModel):
        ...     def post_process_per_image(self, inputs, context):
        ...         xyxy = context.geometry.boxes_to_image(inputs[0][:, :4])
        ...         return Detections(xyxy=xyxy, scores=inputs[0][:, 4], labels=inputs[0][:, 5])
    """
