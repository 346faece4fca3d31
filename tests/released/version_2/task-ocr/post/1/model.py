from triton_python_model.task.ocr import PostOcrModel, Texts


class TritonPythonModel(PostOcrModel):
    def post_process_per_image(self, inputs, context):
        # inputs["logits"] is FP32 [2]
        # TODO: turn those into the values below.
        return Texts(
            xyxy=context.geometry.boxes_to_image([]),  # (n, 4), from input pixels
            texts=[],  # (n,)
            scores=[],  # (n,)
        )
