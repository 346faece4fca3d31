import numpy as np

from triton_python_model.backend import Inputs
from triton_python_model.task.unspecified import PostUnspecifiedModel, RawOutputs


class TritonPythonModel(PostUnspecifiedModel):
    """An embedding of length 1, ready for cosine similarity."""

    def post_process_per_image(self, inputs: Inputs) -> RawOutputs:
        embedding = inputs["embedding"]
        length = np.linalg.norm(embedding)
        return RawOutputs(arrays={"embedding": embedding / length if length else embedding})
