from triton_python_model.task.keypoint import Keypoints, PostKeypointDetectionModel


class TritonPythonModel(PostKeypointDetectionModel):
    def post_process_per_image(self, inputs, context):
        # inputs["logits"] is FP32 [2]
        # TODO: turn those into the values below.
        return Keypoints(
            keypoints=context.geometry.points_to_image([]),  # (n, K, 3), from input pixels
            xyxy=context.geometry.boxes_to_image([]),  # (n, 4), from input pixels
            scores=[],  # (n,)
        )
