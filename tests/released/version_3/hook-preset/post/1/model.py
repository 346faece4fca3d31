from triton_python_model.presets import YoloDetection, kit


class TritonPythonModel(YoloDetection):
    confidence = 0.5

    def post_process_per_image(self, inputs, context):
        found = super().post_process_per_image(inputs, context)
        bars = [self.confidence + kit.settings_of(self)["iou"]] * len(found)
        return found.with_attributes(bar=bars)
