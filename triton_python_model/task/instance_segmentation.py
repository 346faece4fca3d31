"""Post-processing for TASK_INSTANCE_SEGMENTATION."""

from triton_python_model.formats import Instances
from triton_python_model.task.base import PostModel

__all__ = ["Instances", "PostInstanceSegmentationModel"]


class PostInstanceSegmentationModel(PostModel, result=Instances):
    """The hook returns `Instances`, or box-sized masks, ltwh boxes (n, 4), labels and scores.

    Examples:
        >>> class TritonPythonModel(PostInstanceSegmentationModel):
        ...     def post_process_per_image(self, inputs, context):
        ...         found = {"geometry": context.geometry, "scores": [1], "labels": [0]}
        ...         return Instances.from_input_masks(inputs[0][None], **found)
    """
