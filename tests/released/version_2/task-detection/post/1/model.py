from triton_python_model.task.detection import Detections, PostDetectionModel


class TritonPythonModel(PostDetectionModel):
    def post_process_per_image(self, inputs, context):
        # inputs["logits"] is FP32 [2]
        # TODO: turn those into the values below.
        return Detections(
            xyxy=context.geometry.boxes_to_image([]),  # (n, 4), from input pixels
            scores=[],  # (n,)
            labels=[],  # (n,) class indices or names
        )
