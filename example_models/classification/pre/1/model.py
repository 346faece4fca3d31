from triton_python_model.presets import TimmPreprocess


class TritonPythonModel(TimmPreprocess):
    pass
