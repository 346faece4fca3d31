from triton_python_model.presets import YoloOrientedDetection


class TritonPythonModel(YoloOrientedDetection):
    pass
