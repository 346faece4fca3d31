from triton_python_model import Detections, Parameter, PostDetectionModel, Setting


class TritonPythonModel(PostDetectionModel):
    confidence = Parameter(float, 0.5, minimum=0, maximum=1)
    margin = Setting(float, 2.0)

    def initialize(self, args):
        super().initialize(args)
        self.labels = ["cat", "dog"]

    def post_process_per_image(self, inputs, context):
        rows = inputs["rows"]
        rows = rows[rows[:, 4] > self.confidence]
        xyxy = context.geometry.boxes_to_image(rows[:, :4]) + self.margin
        return Detections(xyxy=xyxy, scores=rows[:, 4], labels=rows[:, 5])
