from triton_python_model.task.embedding import Embedding, PostEmbeddingModel


class TritonPythonModel(PostEmbeddingModel):
    def post_process_per_image(self, inputs, context):
        # inputs["logits"] is FP32 [2]
        # TODO: turn those into the values below.
        return Embedding(
            vector=inputs[0].ravel(),
        )
