from triton_python_model.presets import Cascade


class TritonPythonModel(Cascade):
    pass
