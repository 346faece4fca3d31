from triton_python_model.presets import YoloDetection


class TritonPythonModel(YoloDetection):
    pass
