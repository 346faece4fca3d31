from triton_python_model.presets import CtcText


class TritonPythonModel(CtcText):
    pass
