from triton_python_model.presets import BoxDetection


class TritonPythonModel(BoxDetection):
    pass
