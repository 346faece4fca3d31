from triton_python_model.task.classification import Classification, PostClassificationModel


class TritonPythonModel(PostClassificationModel):
    def post_process_per_image(self, inputs, context):
        # inputs["logits"] is FP32 [2]
        # TODO: turn those into the values below.
        return Classification(
            scores=inputs[0].ravel(),
        )
