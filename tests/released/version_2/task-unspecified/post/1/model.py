from triton_python_model.task.unspecified import PostUnspecifiedModel, RawOutputs


class TritonPythonModel(PostUnspecifiedModel):
    def post_process_per_image(self, inputs, context):
        # inputs["logits"] is FP32 [2]
        # TODO: turn those into the values below.
        return RawOutputs(
            arrays={"output": inputs[0]},
        )
