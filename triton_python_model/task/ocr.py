"""Post-processing for TASK_OCR."""

from triton_python_model.formats import Texts
from triton_python_model.task.base import PostModel

__all__ = ["PostOcrModel", "Texts"]


class PostOcrModel(PostModel, result=Texts):
    """The hook returns `Texts`, or ltwh boxes (n, 4), texts and, if it has them, scores.

    Examples:
        >>> class TritonPythonModel(PostOcrModel):
        ...     def post_process_per_image(self, inputs, context):
        ...         text = "".join(str(digit) for digit in inputs[0].argmax(axis=1))
        ...         return Texts(xyxy=[context.geometry.visible_box], texts=[text])
    """
