from triton_python_model.presets import DetrPreprocess


class TritonPythonModel(DetrPreprocess):
    pass
