from triton_python_model.presets import YoloSegmentation


class TritonPythonModel(YoloSegmentation):
    pass
