"""Post-processing for TASK_EMBEDDING."""

from triton_python_model.formats import Embedding
from triton_python_model.task.base import PostModel

__all__ = ["Embedding", "PostEmbeddingModel"]


class PostEmbeddingModel(PostModel, result=Embedding):
    """The hook returns `Embedding`, or its vector.

    Examples:
        >>> class TritonPythonModel(PostEmbeddingModel):
        ...     def post_process_per_image(self, inputs):
        ...         return Embedding(vector=inputs[0].mean(axis=0))
    """
