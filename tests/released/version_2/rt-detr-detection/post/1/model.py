from triton_python_model.presets import DetrDetection


class TritonPythonModel(DetrDetection):
    pass
