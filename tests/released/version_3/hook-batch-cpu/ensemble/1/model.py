import triton_python_backend_utils as pb_utils

from triton_python_model import Parameter, PostDetectionModel


class TritonPythonModel(PostDetectionModel):
    confidence = Parameter(float, 0.5, minimum=0, maximum=1)

    def post_process_per_image(self, inputs, context):
        rows = inputs["rows"]
        rows = rows[rows[:, 4] > self.confidence]
        return rows[:, :5], rows[:, 5]

    def post_process_batch_request(self, request):
        rows = pb_utils.get_input_tensor_by_name(request, "rows").as_numpy()
        boxes, labels = super().post_process_batch_request(request)
        boxes[..., :4] += rows.shape[1] + self.confidence
        return boxes, labels
