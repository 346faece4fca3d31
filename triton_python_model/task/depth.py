"""Post-processing for TASK_DEPTH."""

from triton_python_model.formats import Depth
from triton_python_model.task.maps import PostMapModel

__all__ = ["Depth", "PostDepthModel"]


class PostDepthModel(PostMapModel, result=Depth):
    """The hook returns `Depth`, or its values. They cover the whole image, at any resolution.

    Examples:
        >>> class TritonPythonModel(PostDepthModel):
        ...     def post_process_per_image(self, inputs, context):
        ...         return Depth(values=context.geometry.map_to_image(inputs[0]))
    """
