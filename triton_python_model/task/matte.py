"""Post-processing for TASK_MATTE."""

from triton_python_model.formats import Matte
from triton_python_model.task.maps import PostMapModel

__all__ = ["Matte", "PostMatteModel"]


class PostMatteModel(PostMapModel, result=Matte):
    """The hook returns `Matte`, or its alpha. It covers the whole image, at any resolution.

    Examples:
        >>> class TritonPythonModel(PostMatteModel):
        ...     def post_process_per_image(self, inputs, context):
        ...         return Matte(alpha=context.geometry.map_to_image(inputs[0] > 0, fill=0))
    """
