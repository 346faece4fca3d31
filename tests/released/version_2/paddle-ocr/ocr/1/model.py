from triton_python_model.presets import PaddleOcr


class TritonPythonModel(PaddleOcr):
    pass
