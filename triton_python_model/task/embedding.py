"""Post-processing for TASK_EMBEDDING."""

from triton_python_model.formats import Embedding
from triton_python_model.task.base import PostModel

__all__ = ["Embedding", "PostEmbeddingModel"]


class PostEmbeddingModel(PostModel, result=Embedding):
    """The hook returns `Embedding`, or its vector."""

    _triton_stub = ("Embedding", "vector=inputs[0].ravel(),")
