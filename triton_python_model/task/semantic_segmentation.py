"""Post-processing for TASK_SEMANTIC_SEGMENTATION."""

from triton_python_model.formats import Stuffs
from triton_python_model.task.base import PostModel

__all__ = ["PostSemanticSegmentationModel", "Stuffs"]


class PostSemanticSegmentationModel(PostModel, result=Stuffs):
    """The hook returns `Stuffs`, or image-sized masks and their labels.

    Examples:
        >>> class TritonPythonModel(PostSemanticSegmentationModel):
        ...     def post_process_per_image(self, inputs, context):
        ...         return Stuffs.from_class_map(context.geometry.mask_to_image(inputs[0] > 0))
    """
